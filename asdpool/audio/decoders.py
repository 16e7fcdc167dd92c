"""The two decoders, behind one interface.

FFmpeg decodes streams of frames (FLAC, MP3, M4A, WebM and the like), and goes on past damage and
past a header's length. libsndfile decodes WAV and its relatives, for which it takes a tenth of the
time, and Ogg, since FFmpeg gives Opus at 48 kHz only, which would change stored results.
The plain 16-bit WAV files of most data sets need neither.
"""

import io
import math
import os
import re
import struct
from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import TYPE_CHECKING

import numpy as np
import soundfile
from numpy.typing import NDArray

from asdpool.audio.headers import FilePart
from asdpool.common.errors import ClipError

if TYPE_CHECKING:
    import av

Samples = NDArray[np.float32]  # (time, channels)

_BLOCK_VALUES = 1 << 20
_PCM_16 = np.float32(2**-15)  # NumPy scales to the same floats as libsndfile, three times as fast
_PLAIN_WAV = struct.Struct("<4sI8sIHHIIHH4sI")
# These need no header, so FFmpeg also claims to find them in data that is no sound.
_HEADERLESS = "mp3,aac,ac3,eac3,loas,mpeg"
# Only formats that hold their own sound and rate: no playlists, and no raw samples.
_CONTAINERS = (
    "wav,w64,aiff,caf,au,sox,flac,ogg,mov,matroska,asf,amr,wv,ape,tta,avi,flv,mpegts,mxf,nut,rm,dv,"
    "wtv,gxf,dhav,tak,dsf,mpc,mpc8,dss,oma,qcp"
)
# libsndfile invents a rate for these, or sees them in any data that starts with a few such bytes.
_UNRATED = ("MAT4", "MAT5", "XI", "HTK", "MPC2K")
_OPTIONS = {"format_whitelist": f"{_CONTAINERS},{_HEADERLESS}", "protocol_whitelist": "none"}
_TRIAL_PACKETS, _MAX_TRIAL_FAILURES = 32, 3
_CODEC_PADDING = 0.25  # seconds by which a lossy stream may differ from its stated length
_MP3_FRAMES = re.compile(rb"(?:Xing|Info)\0\0\0[\x01-\x0f](.{4})", re.DOTALL)
# An MP3 of "free" bit rate, which only libsndfile reads.
_FREE_MP3 = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb][\0-\x0b]")


@dataclass
class DecodedSound:
    """A decoder's output. `notes` is complete once `blocks` has ended.

    `blocks` gives samples with their rate, which a stream may change. `length` is what the header
    states, or 0. With `own_scale` the values are floats in any unit, so 1 is not full scale.
    `columns` are the headings of what is heard in a table.
    """

    rate: int
    channels: int
    length: int
    own_scale: bool
    blocks: Generator[tuple[Samples, int], None, None]
    notes: list[str] = field(default_factory=list)
    lossy: bool = False
    columns: tuple[str, ...] = ()


def decode(part: FilePart) -> DecodedSound | None:
    """The sound in `part`, by its content, or None if neither decoder finds any."""
    head = part.head(4)
    if part.oversized or head.startswith((b"fLaC", b"\xff")):
        sound = _ffmpeg(part) or (_libsndfile(part) if _FREE_MP3.match(head) else None)
    else:
        sound = _libsndfile(part) or _ffmpeg(part)
    if sound and part.padded:
        sound.blocks = ((unpad(block), rate) for block, rate in sound.blocks)
    return sound


def plain_wav(file: io.FileIO, head: bytes) -> DecodedSound | None:
    """The sound of a 16-bit WAV file that is exactly the usual header and the samples it states."""
    channels, rate = struct.unpack_from("<HI", head.ljust(_PLAIN_WAV.size), 22)
    size, align = file.seek(0, io.SEEK_END) - _PLAIN_WAV.size, 2 * channels
    fields = b"RIFF", size + 36, b"WAVEfmt ", 16, 1, channels, rate, rate * align, align, 16
    if size < 1 or _PLAIN_WAV.unpack_from(head.ljust(_PLAIN_WAV.size)) != (*fields, b"data", size):
        return None

    def blocks() -> Generator[tuple[Samples, int], None, None]:
        file.seek(_PLAIN_WAV.size)
        for start in range(0, size // align, step := _BLOCK_VALUES // channels):
            block = np.empty((min(step, size // align - start), channels), "<i2")
            if file.readinto(block.data) != block.nbytes:
                raise ClipError("it was cut short while it was being read")
            yield block * _PCM_16, rate

    is_whole = 0 < channels <= 64 and not size % align
    return DecodedSound(rate, channels, size // align, False, blocks()) if is_whole else None


def unpad(samples: Samples) -> Samples:
    """24-bit values from the low bytes of 32-bit ones, whose top byte is the sign or zero."""
    values = samples * np.float32(256)
    if ((values < -1) | (values >= 2)).any():
        raise ClipError("its header states 24 bits in 4 bytes, but it has more; record S32_LE")
    return np.where(values >= 1, values - 2, values)


class _SequentialFile(soundfile.SoundFile):  # type: ignore[misc]
    """soundfile seeks after each read if it can, which garbles the next samples of some codecs."""

    def seekable(self) -> bool:
        return False


def _libsndfile(part: FilePart) -> DecodedSound | None:
    part.seek(0)
    descriptor = part.descriptor()
    try:
        # libsndfile closes its descriptor, even when it fails to open.
        file = _SequentialFile(part if descriptor is None else os.dup(descriptor))
    except soundfile.SoundFileError:
        return None
    if file.format in _UNRATED:
        file.close()
        return None
    estimated = file.frames >= 2**62 or file.subtype.startswith("MPEG")
    length = 0 if estimated else file.frames
    notes: list[str] = []
    dtype = "int16" if file.format.startswith("WAV") and file.subtype == "PCM_16" else "float32"

    def blocks() -> Generator[tuple[Samples, int], None, None]:
        count, size = 0, max(1, _BLOCK_VALUES // file.channels)
        with file:
            with suppress(soundfile.SoundFileError):
                while wanted := min(size, file.frames - count):
                    if not len(block := file.read(wanted, dtype, always_2d=True)):
                        break
                    count += len(block)
                    yield block * _PCM_16 if dtype == "int16" else block, file.samplerate
            if count < length or (file.format == "OGG" and not _ogg_is_closed(part)):
                notes.append("it is damaged or cut short")
        if count < length or not length:  # FFmpeg goes on where libsndfile gives up
            yield from _skip_seconds(_ffmpeg(part), count / file.samplerate)

    own_scale = file.subtype in ("FLOAT", "DOUBLE")
    lossy = not own_scale and not file.subtype.startswith(("PCM", "DPCM", "ALAC", "DWVW"))
    return DecodedSound(file.samplerate, file.channels, length, own_scale, blocks(), notes, lossy)


def _ogg_is_closed(part: FilePart) -> bool:
    part.seek(-(1 << 16), os.SEEK_END)  # the largest page
    return bool(re.search(rb"OggS\0[\x04-\x07]", part.read()))


def _skip_seconds(sound: DecodedSound | None, seconds: float) -> Iterator[tuple[Samples, int]]:
    for block, rate in sound.blocks if sound else ():
        skipped = min(len(block), max(0, round(seconds * rate)))
        seconds -= skipped / rate
        yield block[skipped:], rate


def _ffmpeg(part: FilePart) -> DecodedSound | None:
    import av  # it takes a tenth of a second, which WAV files need not pay

    part.seek(0)
    try:
        container = av.open(part, "r", container_options=_OPTIONS, metadata_errors="replace")
    except av.FFmpegError:
        return None
    tracks = [track for track in container.streams.audio if track.codec_context]
    frames = _frames(container, tracks[0]) if tracks else iter(())
    if headerless := container.format.name in _HEADERLESS.split(","):
        trial = list(islice(frames, _TRIAL_PACKETS))
        kinds = {(frame.sample_rate, frame.layout.nb_channels) for frame in trial if frame}
        if len(kinds) != 1 or trial.count(None) > min(_MAX_TRIAL_FAILURES, len(trial) // 3):
            return None
        frames = chain(trial, frames)
    opening = next(frames, None)
    if (first := opening or next(filter(None, frames), None)) is None:
        return None
    rate, codec = first.sample_rate, tracks[0].codec_context.codec
    length = _stated_length(container, part, rate)
    slack = 0 if codec.lossless and not codec.lossy else _CODEC_PADDING
    notes = [f"only the first of its {len(tracks)} tracks is used"] if len(tracks) > 1 else []

    def blocks() -> Generator[tuple[Samples, int], None, None]:
        seconds, failed, damaged = 0.0, opening is None, False
        ahead = math.inf  # seconds by which the time stamps lead the sound so far
        with container:
            for frame in chain([first], frames):
                if frame is None:
                    failed = True
                    continue
                damaged |= failed  # what fails after the last sound is a tag, or alters the length
                if frame.time is not None:  # containers skip damage without an error
                    before, ahead = ahead, frame.time - seconds
                    damaged |= ahead - before > _CODEC_PADDING
                seconds, failed = seconds + frame.samples / frame.sample_rate, False
                yield _as_floats(frame), frame.sample_rate
        ends_badly = abs(seconds - length / rate) > slack + 0.002 if length else failed
        if damaged or (ends_badly and (length or not headerless)):
            notes.append("it is damaged, or its length is not what its header states")

    channels, lossy = first.layout.nb_channels, not codec.lossless
    own_scale = not lossy and first.format.name.startswith(("flt", "dbl"))
    return DecodedSound(rate, channels, length, own_scale, blocks(), notes, lossy)


def _frames(
    container: "av.container.InputContainer", track: "av.AudioStream"
) -> Iterator["av.AudioFrame | None"]:
    """Each frame, and None for each packet that does not decode."""
    import av

    codec = track.codec_context
    codec.thread_count = 1
    if codec.name == "flac":
        codec.options = {"err_detect": "crccheck+explode"}
    try:
        for packet in container.demux(track):
            try:
                yield from codec.decode(packet)
            except av.FFmpegError:
                yield None
    except av.FFmpegError:
        yield None


def _stated_length(container: "av.container.InputContainer", part: FilePart, rate: int) -> int:
    """The samples that the header states, or 0. FFmpeg's estimates from a bit rate do not count."""
    name, track = container.format.name, container.streams.audio[0]
    if name == "mp3":
        counted = _MP3_FRAMES.search(part.head(64))
        return int.from_bytes(counted[1]) * (1152 if rate >= 32_000 else 576) if counted else 0
    if name.startswith("matroska") and len(container.streams) == 1 and track.duration is None:
        return round((container.duration or 0) * rate / 1e6)
    if name.startswith(("flac", "mov", "wv", "ape", "tta")) and track.duration and track.time_base:
        return round(track.duration * track.time_base * rate)
    return 0


def _as_floats(frame: "av.AudioFrame") -> Samples:
    """Integers are scaled by a power of two, which gives the very floats that libsndfile does."""
    values = frame.to_ndarray()
    values = values.T if frame.format.is_planar else values.reshape(frame.samples, -1)
    with np.errstate(over="ignore"):
        floats = values.astype(np.float32, order="C")
    if values.dtype.kind == "u":
        floats -= 128
    if values.dtype.kind != "f":
        floats *= 2.0 ** (1 - 8 * values.itemsize)
    return floats
