"""Keeping the sound from before each alarm until after it, as it was recorded."""

import re
import struct
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asdpool.common.errors import AsdpoolError
from asdpool.detector.signal.windows import Cut
from asdpool.watch.events import WatchEvent, utc
from asdpool.watch.outputs.dispatch import WatchContext, WatchOutput
from asdpool.watch.outputs.kept_sound import KeptFolder

MOST_BYTES = 12_000_000  # in memory, on each side of an alarm
_HEADER, _BLOCK = struct.Struct("<4sI8sIHHIIHH4sI"), 1 << 15


class _Piece(NamedTuple):
    """What a window added to the sound: (time, channels), in 16 bits where that loses nothing."""

    samples: NDArray[Any]
    rate: int
    own_scale: bool
    end: float  # by the calendar

    @classmethod
    def of(cls, cut: Cut, overlap: int, end: float) -> "_Piece":
        samples: NDArray[Any] = cut.samples[overlap:]
        with np.errstate(invalid="ignore", over="ignore"):
            steps = (scaled := samples * 2**15).astype(np.int16)
        if cut.own_scale or (steps != scaled).any():
            steps = np.nan_to_num(samples, posinf=0.0, neginf=0.0)
        return cls(steps, cut.rate, cut.own_scale, end)

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate


class _Half:
    """The sound on one side of an alarm, which is enough once it has `wanted` seconds."""

    def __init__(self, wanted: float) -> None:
        self.pieces: deque[_Piece] = deque()
        self._wanted, self._seconds, self._bytes = wanted - 1e-6, 0.0, 0

    def add(self, piece: _Piece) -> None:
        self.pieces.append(piece)
        self._seconds += piece.seconds
        self._bytes += piece.samples.nbytes

    @property
    def is_enough(self) -> bool:
        last = self.pieces[-1].samples.nbytes
        return self._seconds >= self._wanted or self._bytes + last > MOST_BYTES

    def forget(self, window: float) -> None:
        """Drop the oldest pieces that are not needed, but never a part of the latest window."""
        while len(self.pieces) > 1:
            rest = self._seconds - self.pieces[0].seconds
            if rest < window - 1e-6 or (rest < self._wanted and self._bytes <= MOST_BYTES):
                return
            self._seconds, self._bytes = rest, self._bytes - self.pieces.popleft().samples.nbytes


@dataclass
class _Clip:
    alarm: WatchEvent
    name: str
    before: list[_Piece]  # up to the window that raised the alarm, and with it
    after: _Half
    written: dict[str, object] | None = None  # the event for what is on disk


class SoundKeeper(WatchOutput):
    """Writes one WAV file for each alarm, with `seconds` on either side of its raising.

    The first half is written at once, so that it survives a kill.
    """

    name = "--keep"

    def __init__(self, folder: Path, limit: int, seconds: float) -> None:
        self._kept, self._seconds = KeptFolder(folder.absolute(), limit), seconds
        self.writes = [folder]
        self._recent = _Half(seconds)
        self._clip: _Clip | None = None

    def open(self, context: WatchContext) -> None:
        self._context, folder = context, self._kept.folder
        if context.folder and context.folder.resolve().is_relative_to(folder.resolve()):
            raise AsdpoolError(
                f"--keep {folder} is or holds the watched folder; give it a folder of its own"
            )
        if folder.exists() and not folder.is_dir():
            raise AsdpoolError(f"--keep {folder} is not a folder; choose another place")
        try:
            for name, event in self._kept.open().items():
                if event["machine"] == context.machine:  # left by a watch that was killed
                    self._tell(name, event)
        except AsdpoolError as error:  # a full disk must not keep the watch from starting
            context.emit("problem", text=f"{self.name} failed: {error}")

    def take(self, event: WatchEvent) -> None:
        if event.type == "window" and event.cut:
            self._hear(event, event.cut)
        elif event.type == "raised" and self._recent.pieces:
            try:
                self._finish()
            finally:
                self._begin(event)
        elif event.type in ("silence", "stopped"):
            self._finish()

    def close(self) -> None:
        self._finish()

    def _hear(self, event: WatchEvent, cut: Cut) -> None:
        # A standstill is left out, or an update would learn it as the running machine.
        off = event.fields["status"] == "off"
        follows = not off and event.overlap is not None and bool(self._recent.pieces)
        if not follows:
            self._recent = _Half(self._seconds)
        if not off:
            self._recent.add(_Piece.of(cut, (event.overlap or 0) * follows, event.time))
            self._recent.forget(len(cut.samples) / cut.rate)
        if self._clip and follows:
            self._clip.after.add(self._recent.pieces[-1])
        if self._clip and (not follows or self._clip.after.is_enough):
            self._finish()

    def _begin(self, alarm: WatchEvent) -> None:
        stem = re.sub(r"[^\w-]+", "_", alarm.machine or "").strip("_-")[:40] or "sound"
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(alarm.time))
        name = self._kept.free_name(f"{stem}-{stamp}", ".wav")
        self._clip = _Clip(alarm, name, list(self._recent.pieces), _Half(self._seconds))
        self._write(self._clip)

    def _finish(self) -> None:
        clip, self._clip = self._clip, None
        if not clip:
            return
        try:
            if clip.after.pieces or not clip.written:
                self._write(clip)
        finally:
            if clip.written and (self._kept.folder / clip.name).exists():
                self._tell(clip.name, clip.written)

    def _write(self, clip: _Clip) -> None:
        before, after = clip.before, list(clip.after.pieces)
        while _size([*before, *after]) > self._kept.limit:
            if len(after) >= len(before):
                after = after[:-1]
            elif not (before := before[1:]):
                raise AsdpoolError(
                    f"--keep-size is too small for one window ({_size(clip.before[-1:]):,} bytes)"
                )
        pieces = [*before, *after]
        seconds, at = sum(one.seconds for one in pieces), sum(one.seconds for one in before)
        event: dict[str, object] = {
            "machine": clip.alarm.machine,
            "alarm": clip.alarm.fields["alarm"],
            "since": utc(before[-1].end - at),
            "seconds": round(seconds, 3),
            "raised_at": round(at, 3),
        }
        self._kept.put(clip.name, _size(pieces), _as_wav(pieces), event)
        clip.written = event

    def _tell(self, name: str, event: dict[str, object]) -> None:
        fields = {key: value for key, value in event.items() if key != "machine"}
        path = str(self._kept.folder / name)
        text = f"{event['seconds']:g} s of sound around the alarm are kept in {path}"
        self._context.emit("kept", path=path, start=0.0, **fields, text=text)
        self._kept.mark_reported(name)


def _stored_type(pieces: list[_Piece]) -> np.dtype[Any]:
    """The samples' format. A detector takes floats to be in any unit, and whole numbers not."""
    if any(one.own_scale for one in pieces):
        return np.dtype("<f4")
    return np.dtype("<i2" if all(one.samples.dtype == np.int16 for one in pieces) else "<i4")


def _size(pieces: list[_Piece]) -> int:
    return _HEADER.size + _stored_type(pieces).itemsize * sum(one.samples.size for one in pieces)


def _as_wav(pieces: list[_Piece]) -> Iterator[bytes]:
    """In blocks, so that the sound is never in memory twice. libsndfile hides why a write fails."""
    stored, size = _stored_type(pieces), _size(pieces)
    rate, channels = pieces[0].rate, pieces[0].samples.shape[1]
    frame, bits, is_float = channels * stored.itemsize, 8 * stored.itemsize, stored.kind == "f"
    form = (3 if is_float else 1, channels, rate, rate * frame, frame, bits)
    yield _HEADER.pack(b"RIFF", size - 8, b"WAVEfmt ", 16, *form, b"data", size - _HEADER.size)
    for piece in pieces:
        for first in range(0, len(piece.samples), _BLOCK):
            block = piece.samples[first : first + _BLOCK]
            wave = block.astype(np.float64) / (2**15 if block.dtype == np.int16 else 1)
            if not is_float:
                full = 2 ** (bits - 1)
                wave = np.clip(np.round(wave * full), -full, full - 1)
            yield wave.astype(stored).tobytes()
