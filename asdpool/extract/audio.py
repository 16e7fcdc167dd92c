"""Decoding audio files, whole or in blocks."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

from asdpool.common.errors import ClipError
from asdpool.extract.waves import as_samples, check_rate

MAX_VALUES = 2**30  # samples times channels that are ever decoded at once: 4 GiB
_UNKNOWN_LENGTH = 2**62
_MP4_SUFFIXES = (".m4a", ".mp4", ".aac", ".wma", ".webm", ".3gp", ".amr")
# libsndfile quietly reads what a damaged file holds, and tells only its log.
_CLAIMED_SIZE = re.compile(
    r"^\s*(?:RIFF|RIFX|riff|Riff size|FORM|data|SSND) : (\d+) \(should be (\d+)\)", re.MULTILINE
)
_SIZE_SLACK = 16  # bytes; some writers miscount the header, or a pad byte


class _Sequential(soundfile.SoundFile):  # type: ignore[misc]
    """soundfile seeks after each read if it can, which garbles the next samples of an MP3."""

    def seekable(self) -> bool:
        return False


class Recording:
    """An open audio file. Its errors give the cause alone, and the caller adds the name.

    `note` is set once the last sample is read, if header and content disagree.
    """

    def __init__(self, sound: soundfile.SoundFile, path: Path, descriptor: int) -> None:
        self._sound, self._path, self._descriptor = sound, path, descriptor
        self._position = 0
        self.sample_rate: int = sound.samplerate
        self.channels: int = sound.channels
        self.length: int = sound.frames  # samples per channel
        self.note: str | None = None
        check_rate(self.sample_rate)
        if not 0 < self.length < _UNKNOWN_LENGTH:
            raise ClipError(
                "its header gives no samples: it is empty, or its recorder never closed it; "
                f"if it holds sound, {_conversion_advice(path)}"
            )

    @property
    def seconds(self) -> float:
        """The duration according to the header."""
        return self.length / self.sample_rate

    def seek(self, position: int) -> None:
        """Go on reading from this sample."""
        try:
            self._position = self._sound.seek(min(position, self.length))
        except soundfile.SoundFileError as error:
            raise ClipError(f"it is damaged or cut short ({_cause(error)})") from error

    def read(self, count: int | None = None) -> NDArray[np.float32]:
        """The next `count` samples, or all the rest, as (time, channels). Fewer at the end."""
        left = self.length - self._position
        count = left if count is None else min(count, left)
        if count * self.channels > MAX_VALUES:
            raise ClipError(
                f"{count} samples of {self.channels} channels are too many to decode at once "
                f"(the limit is {MAX_VALUES} values); cut it into clips"
            )
        try:
            samples = self._sound.read(count, dtype="float32", always_2d=True)
        except soundfile.SoundFileError as error:
            raise ClipError(
                f"it is damaged or cut short ({_cause(error)}); {_conversion_advice(self._path)}"
            ) from error
        self._position += len(samples)
        if not self._position and count:
            raise ClipError(f"it decodes to no samples; {_conversion_advice(self._path)}")
        if len(samples) < count or self._position == self.length:
            self.note = self._mismatch()
        return as_samples(samples)

    def _mismatch(self) -> str | None:
        log = self._sound.extra_info
        read = f"read as far as it goes ({self._position / self.sample_rate:.2f} s)"
        sizes = _CLAIMED_SIZE.findall(log)
        # The length of an MP3 is often an estimate, so a small shortfall means nothing.
        shortfall = 0.02 * self.length if self._sound.format == "MP3" else 0
        if (
            self._position + shortfall < self.length
            or "wasn't closed properly" in log
            or any(int(claimed) > int(actual) + _SIZE_SLACK for claimed, actual in sizes)
        ):
            return f"its header does not match its data, as after a power cut; it was {read}"
        size = os.fstat(self._descriptor).st_size
        unread = size - os.lseek(self._descriptor, 0, os.SEEK_CUR)
        if unread > max(4096, size / 20) and (
            self._sound.format in ("MP3", "OGG") or "Exiting parser" in log or sizes
        ):
            raise ClipError(
                f"its header covers only the first {self.seconds:.2f} s of it; "
                f"{_conversion_advice(self._path)}"
            )
        return None


@contextmanager
def open_recording(path: Path) -> Iterator[Recording]:
    """Open any format that libsndfile reads: WAV, RF64, FLAC, AIFF, MP3, Ogg and more."""
    try:
        if path.exists() and not path.is_file():
            raise ClipError("it is not a regular file")
        file = path.open("rb", buffering=0)
    except OSError as error:
        raise ClipError(f"it cannot be read: {error.strerror}") from error
    with file:
        if not (start := file.read(12)):
            raise ClipError("the file is empty")
        if start[4:8] == b"ftyp" or path.suffix.lower() in _MP4_SUFFIXES:
            raise ClipError(f"M4A and its relatives cannot be decoded; {_conversion_advice(path)}")
        file.seek(0)
        try:
            # libsndfile gets its own descriptor, which it closes even when it fails to open.
            sound = _Sequential(os.dup(file.fileno()))
        except soundfile.SoundFileError as error:
            raise ClipError(
                f"it cannot be decoded ({_cause(error)}); if it is audio, "
                f"{_conversion_advice(path)}"
            ) from error
        with sound:
            yield Recording(sound, path, file.fileno())


def _cause(error: Exception) -> str:
    return str(getattr(error, "error_string", error)).rstrip(".")


def _conversion_advice(path: Path) -> str:
    is_wav = path.suffix.lower() == ".wav"
    target = path.with_name(path.stem + ("-repaired.wav" if is_wav else ".wav"))
    command = ["ffmpeg", *(["-ignore_length", "1"] if is_wav else []), "-i", str(path), str(target)]
    return f"convert it with: {shlex.join(command)}"
