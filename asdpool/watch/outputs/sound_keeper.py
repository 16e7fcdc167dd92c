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


class _Segment(NamedTuple):
    """What a window added to the sound: (time, channels), in 16 bits where that loses nothing."""

    samples: NDArray[Any]
    rate: int
    own_scale: bool
    end: float  # in seconds since 1970

    @classmethod
    def of(cls, cut: Cut, overlap: int, end: float) -> "_Segment":
        samples: NDArray[Any] = cut.samples[overlap:]
        with np.errstate(invalid="ignore", over="ignore"):
            steps = (scaled := samples * 2**15).astype(np.int16)
        if cut.own_scale or (steps != scaled).any():
            steps = np.nan_to_num(samples, posinf=0.0, neginf=0.0)
        return cls(steps, cut.rate, cut.own_scale, end)

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate


class _SoundBuffer:
    """The sound on one side of an alarm. It is full once it has `wanted` seconds."""

    def __init__(self, wanted: float) -> None:
        self.segments: deque[_Segment] = deque()
        self._wanted, self._seconds, self._bytes = wanted - 1e-6, 0.0, 0

    def add(self, segment: _Segment) -> None:
        self.segments.append(segment)
        self._seconds += segment.seconds
        self._bytes += segment.samples.nbytes

    @property
    def is_full(self) -> bool:
        last = self.segments[-1].samples.nbytes
        return self._seconds >= self._wanted or self._bytes + last > MOST_BYTES

    def trim(self, window: float) -> None:
        """Drop the oldest segments that are not needed, but never a part of the latest window."""
        while len(self.segments) > 1:
            rest = self._seconds - self.segments[0].seconds
            if rest < window - 1e-6 or (rest < self._wanted and self._bytes <= MOST_BYTES):
                return
            self._seconds, self._bytes = rest, self._bytes - self.segments.popleft().samples.nbytes


@dataclass
class _Clip:
    alarm: WatchEvent
    name: str
    before: list[_Segment]  # up to the window that raised the alarm, and with it
    after: _SoundBuffer
    written: dict[str, object] | None = None  # the ``kept`` event of the file as it is now


class SoundKeeper(WatchOutput):
    """Writes one WAV file for each alarm, with `seconds` on either side of its raising.

    The first half is written at once, so that it survives a kill.
    """

    name = "--keep"

    def __init__(self, folder: Path, limit: int, seconds: float) -> None:
        self._kept, self._seconds = KeptFolder(folder.absolute(), limit), seconds
        self.writes = [folder]
        self._recent = _SoundBuffer(seconds)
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
                    self._report(name, event)
        except AsdpoolError as error:  # a full disk must not keep the watch from starting
            context.emit("problem", text=f"{self.name} failed: {error}")

    def take(self, event: WatchEvent) -> None:
        if event.type == "window" and event.cut:
            self._add_window(event, event.cut)
        elif event.type == "raised" and self._recent.segments:
            try:
                self._finish()
            finally:
                self._begin(event)
        elif event.type in ("silence", "stopped"):
            self._finish()

    def close(self) -> None:
        self._finish()

    def _add_window(self, event: WatchEvent, cut: Cut) -> None:
        # A standstill is left out, or an update would learn it as the running machine.
        off = event.fields["status"] == "off"
        follows = not off and event.overlap is not None and bool(self._recent.segments)
        if not follows:
            self._recent = _SoundBuffer(self._seconds)
        if not off:
            self._recent.add(_Segment.of(cut, (event.overlap or 0) * follows, event.time))
            self._recent.trim(len(cut.samples) / cut.rate)
        if self._clip and follows:
            self._clip.after.add(self._recent.segments[-1])
        if self._clip and (not follows or self._clip.after.is_full):
            self._finish()

    def _begin(self, alarm: WatchEvent) -> None:
        stem = re.sub(r"[^\w-]+", "_", alarm.machine or "").strip("_-")[:40] or "sound"
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(alarm.time))
        name = self._kept.free_name(f"{stem}-{stamp}", ".wav")
        self._clip = _Clip(alarm, name, list(self._recent.segments), _SoundBuffer(self._seconds))
        self._write(self._clip)

    def _finish(self) -> None:
        clip, self._clip = self._clip, None
        if not clip:
            return
        try:
            if clip.after.segments or not clip.written:
                self._write(clip)
        finally:
            if clip.written and (self._kept.folder / clip.name).exists():
                self._report(clip.name, clip.written)

    def _write(self, clip: _Clip) -> None:
        before, after = clip.before, list(clip.after.segments)
        while _size([*before, *after]) > self._kept.limit:
            if len(after) >= len(before):
                after = after[:-1]
            elif not (before := before[1:]):
                raise AsdpoolError(
                    f"--keep-size is too small for one window ({_size(clip.before[-1:]):,} bytes)"
                )
        segments = [*before, *after]
        seconds = sum(segment.seconds for segment in segments)
        at = sum(segment.seconds for segment in before)
        event: dict[str, object] = {
            "machine": clip.alarm.machine,
            "alarm": clip.alarm.fields["alarm"],
            "since": utc(before[-1].end - at),
            "seconds": round(seconds, 3),
            "raised_at": round(at, 3),
        }
        self._kept.put(clip.name, _size(segments), _as_wav(segments), event)
        clip.written = event

    def _report(self, name: str, event: dict[str, object]) -> None:
        fields = {key: value for key, value in event.items() if key != "machine"}
        path = str(self._kept.folder / name)
        text = f"{event['seconds']:g} s of sound around the alarm are kept in {path}"
        self._context.emit("kept", path=path, start=0.0, **fields, text=text)
        self._kept.mark_reported(name)


def _stored_type(segments: list[_Segment]) -> np.dtype[Any]:
    """The samples' format. Floats are written as floats, as they may be in any unit."""
    if any(segment.own_scale for segment in segments):
        return np.dtype("<f4")
    return np.dtype(
        "<i2" if all(segment.samples.dtype == np.int16 for segment in segments) else "<i4"
    )


def _size(segments: list[_Segment]) -> int:
    return _HEADER.size + _stored_type(segments).itemsize * sum(
        segment.samples.size for segment in segments
    )


def _as_wav(segments: list[_Segment]) -> Iterator[bytes]:
    """The file in blocks, to save memory. libsndfile would hide the cause of a failed write."""
    stored, size = _stored_type(segments), _size(segments)
    rate, channels = segments[0].rate, segments[0].samples.shape[1]
    frame, bits, is_float = channels * stored.itemsize, 8 * stored.itemsize, stored.kind == "f"
    form = (3 if is_float else 1, channels, rate, rate * frame, frame, bits)
    yield _HEADER.pack(b"RIFF", size - 8, b"WAVEfmt ", 16, *form, b"data", size - _HEADER.size)
    for segment in segments:
        for first in range(0, len(segment.samples), _BLOCK):
            block = segment.samples[first : first + _BLOCK]
            wave = block.astype(np.float64) / (2**15 if block.dtype == np.int16 else 1)
            if not is_float:
                full = 2 ** (bits - 1)
                wave = np.clip(np.round(wave * full), -full, full - 1)
            yield wave.astype(stored).tobytes()
