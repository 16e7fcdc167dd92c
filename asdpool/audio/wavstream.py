"""Endless WAV or raw samples, from bytes that come in pieces of any size.

A writer that cannot seek states no true length, so a length is believed only if metadata follows
it. A recorder that is started again writes a new header.
"""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass

import soundfile

from asdpool.audio.decoders import Samples, unpad
from asdpool.audio.headers import BITS_FIELD, METADATA, is_padded
from asdpool.audio.waves import check_rate
from asdpool.common.errors import ClipError

_MAGIC = re.compile(rb"(?:RIFF|RF64|BW64)....WAVE[ -~]{4}", re.DOTALL)
_EXAMPLES = (b"RIFF....WAVEfmt ", b"RF64....WAVEds64", b"BW64....WAVEds64")
_MAGIC_BYTES, _CHUNK_BYTES = 16, 8
_MAX_METADATA = 1 << 24
_WIDTHS = {"PCM_U8": 1, "ULAW": 1, "ALAW": 1, "PCM_16": 2, "PCM_24": 3, "PCM_32": 4}
_WIDTHS |= {"FLOAT": 4, "DOUBLE": 8}
_REMEDY = "have ffmpeg convert it, with -f wav at the end"


@dataclass(frozen=True)
class SampleFormat:
    rate: int
    channels: int
    subtype: str
    padded: bool = False

    @classmethod
    def from_chunk(cls, chunk: bytes) -> "SampleFormat":
        """What a whole ``fmt`` chunk says, as libsndfile reads it."""
        if padded := is_padded(chunk):
            chunk = chunk[:BITS_FIELD] + b"\x20" + chunk[BITS_FIELD + 1 :]
        body = b"WAVE" + chunk + b"data\0\0\0\0"
        try:
            found = soundfile.info(io.BytesIO(b"RIFF" + len(body).to_bytes(4, "little") + body))
        except soundfile.SoundFileError:
            raise ClipError(f"its WAV header is damaged or of a rare kind; {_REMEDY}") from None
        if int.from_bytes(chunk[20:22], "little") > found.channels * _WIDTHS.get(found.subtype, -1):
            raise ClipError(f"its samples ({found.subtype}) are compressed or padded; {_REMEDY}")
        check_rate(found.samplerate)
        return cls(found.samplerate, found.channels, found.subtype, padded)

    @property
    def frame_bytes(self) -> int:
        return self.channels * _WIDTHS[self.subtype]

    @property
    def own_scale(self) -> bool:
        return self.subtype in ("FLOAT", "DOUBLE")

    def decode(self, data: bytes | bytearray) -> Samples:
        """The floats that these bytes give in a file."""
        raw = (self.rate, self.channels, self.subtype, "LITTLE", "RAW")
        with soundfile.SoundFile(io.BytesIO(data), "r", *raw) as file:
            samples: Samples = file.read(dtype="float32", always_2d=True)
        return unpad(samples) if self.padded else samples


class WavStream:
    """Decodes a pipe. With `raw`, bytes without a header are mono 16-bit samples at that rate."""

    def __init__(self, raw: int | None) -> None:
        self.format = SampleFormat(raw, 1, "PCM_16") if raw else None
        self._buffer = bytearray()
        self._in_header = False
        self._left: int | None = None  # bytes of sound that are left, by the header
        self._padded = self.headers = 0

    def push(self, data: bytes) -> Iterator[tuple[Samples, SampleFormat]]:
        """The samples that are whole now. No `data` means that none follows at once."""
        self._buffer += data
        while self._skip_header() if self._in_header else self._buffer:
            found = _MAGIC.search(self._buffer)
            count = found.start() if found else len(self._buffer) - self._held_back(bool(data))
            if self._left is not None and self._left < 1:
                if not self._skip_trailer():
                    return
                continue
            if count and not self.format:
                raise ClipError(
                    "it is not WAV; for mono 16-bit samples without a header give --raw RATE, and "
                    f"otherwise {_REMEDY}"
                )
            if count and self.format:
                size = self.format.frame_bytes
                whole = min(count, count if self._left is None else self._left) // size * size
                if whole:
                    sound = self._buffer[:whole]
                    del self._buffer[:whole]
                    self._left = self._left and self._left - whole
                    yield self.format.decode(sound), self.format
                    continue
            if not found:
                return
            del self._buffer[: count + 12]  # with half a sample, if the recorder was cut off
            self._in_header, self.format, self.headers = True, None, self.headers + 1

    def _held_back(self, more: bool) -> int:
        """How many of the last bytes may start a header. Up to three wait only if `more` comes."""
        for count in range(min(len(self._buffer), _MAGIC_BYTES - 1), 0, -1):
            tail = bytes(self._buffer[-count:])
            if any(_MAGIC.match(tail + example[count:]) for example in _EXAMPLES):
                return count if more or count > 3 or not self.format else 0
        return 0

    def _skip_header(self) -> bool:
        """Read the chunks before the sound. False if they have not all come yet."""
        while len(self._buffer) >= _CHUNK_BYTES:
            name, size = self._chunk(0)
            if name == b"data" and self.format:
                del self._buffer[:_CHUNK_BYTES]
                self._left = None if size % self.format.frame_bytes else size or None
                self._in_header, self._padded = False, size % 2
                return True
            if name == b"data" or size > _MAX_METADATA:
                raise ClipError(f"its WAV header is damaged; {_REMEDY}")
            if len(self._buffer) < (end := _CHUNK_BYTES + size + size % 2):
                break
            if name == b"fmt ":
                self.format = SampleFormat.from_chunk(bytes(self._buffer[:end]))
            del self._buffer[:end]
        return False

    def _skip_trailer(self) -> bool:
        """Past the stated length, drop one chunk of metadata. False if it is too early to tell."""
        if len(self._buffer) < self._padded + _CHUNK_BYTES:
            return False
        name, size = self._chunk(self._padded)
        if name == b"RIFF" or size > _MAX_METADATA or not METADATA.fullmatch(name):
            self._left = None
        elif len(self._buffer) < (end := self._padded + _CHUNK_BYTES + size):
            return False
        else:
            del self._buffer[:end]
            self._padded = size % 2
        return True

    def _chunk(self, at: int) -> tuple[bytes, int]:
        head = bytes(self._buffer[at : at + _CHUNK_BYTES])
        return head[:4], int.from_bytes(head[4:], "little")
