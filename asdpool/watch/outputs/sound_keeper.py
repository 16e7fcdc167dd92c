"""Keeping the sound from before each alarm until after it, as it was recorded."""

import io
import re
import time
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

from asdpool.common.errors import AsdpoolError
from asdpool.detector.signal.windows import Cut
from asdpool.watch.events import WatchEvent, utc
from asdpool.watch.outputs.dispatch import WatchOutput
from asdpool.watch.outputs.kept_sound import KeptFolder

MOST_BYTES = 12_000_000  # in memory, on each side of an alarm
_FULL = 1 - 1e-9


class _Segment(NamedTuple):
    """What a window added to the sound, in 16 bits where that loses nothing."""

    samples: NDArray[Any]
    form: tuple[int, int, bool]  # the rate, the channels, and whether it has a unit of its own
    seconds: float
    share: float  # of one side of an alarm, by its seconds or its bytes


@dataclass
class _Clip:
    alarm: WatchEvent
    name: str
    before: list[_Segment]  # up to the window that raised the alarm, and with it
    after: list[_Segment] = field(default_factory=list)
    filled: float = 0.0  # the share of `after`


class SoundKeeper(WatchOutput):
    """Writes one WAV file for each alarm, with `seconds` on either side of its raising.

    The first half is written at once, so that it survives a kill.
    """

    name = "--keep"

    def __init__(self, folder: Path, limit: int, seconds: float) -> None:
        self._kept, self._seconds = KeptFolder(folder.absolute(), limit), seconds
        self.writes = [folder]
        self._recent, self._filled = deque[_Segment](), 0.0
        self._clip: _Clip | None = None

    def open(self) -> None:
        folder, watched = self._kept.folder, self.watch.folder
        if folder.is_file() or (watched and watched.resolve().is_relative_to(folder.resolve())):
            raise AsdpoolError(f"--keep {folder} is a file, or is or holds the watched folder")
        try:
            self._kept.report(self._report)  # what a watch left that was killed
        except AsdpoolError as error:  # a full disk must not keep the watch from starting
            self.watch.emit("problem", text=f"{self.name} failed: {error}")

    def take(self, event: WatchEvent) -> None:
        if event.type == "window" and event.cut:
            self._add_window(event, event.cut)
        elif event.type == "raised" and self._recent:
            try:
                self.close()
            finally:
                stem = re.sub(r"[^\w-]+", "_", event.machine or "").strip("_-")[:40] or "sound"
                stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(event.time))
                name = self._kept.free_name(f"{stem}-{stamp}")
                self._clip = _Clip(event, name, list(self._recent))
                self._write(self._clip)
        elif event.type in ("silence", "stopped"):
            self.close()

    def close(self) -> None:
        """Finish the current file."""
        clip, self._clip = self._clip, None
        if clip:
            try:
                if clip.after or not (self._kept.folder / clip.name).exists():
                    self._write(clip)
            finally:
                self._kept.report(self._report, clip.name)

    def _add_window(self, event: WatchEvent, cut: Cut) -> None:
        # A standstill is left out, or an update would learn it as the running machine.
        off, recent = event.fields["status"] == "off", self._recent
        form = cut.rate, cut.samples.shape[1], cut.own_scale
        follows = bool(recent) and recent[-1].form == form and event.overlap is not None and not off
        if not follows:
            recent.clear()
            self._filled = 0.0
        if not off:
            samples = _narrowed(cut.samples[event.overlap if follows else 0 :], cut.own_scale)
            seconds = len(samples) / cut.rate
            share = max(seconds / self._seconds, samples.nbytes / MOST_BYTES)
            recent.append(_Segment(samples, form, seconds, share))
            self._filled += share
            window = share * len(cut.samples) / len(samples)  # the latest is always kept whole
            while self._filled - recent[0].share >= _FULL * max(1.0, window):
                self._filled -= recent.popleft().share
        if self._clip and follows:
            self._clip.after.append(recent[-1])
            self._clip.filled += recent[-1].share
        if self._clip and (not follows or self._clip.filled >= _FULL):
            self.close()

    def _write(self, clip: _Clip) -> None:
        before, after = clip.before, clip.after
        while len(content := _as_wav([*before, *after])) > self._kept.limit:
            if len(before) == 1 and not after:
                raise AsdpoolError(f"--keep-size is too small for one window ({len(content):,} B)")
            before, after = before[len(before) // 2 :], after[: len(after) // 2]
        at = sum(segment.seconds for segment in before)
        event: dict[str, object] = {
            "machine": clip.alarm.machine,
            "alarm": clip.alarm.fields["alarm"],
            "since": utc(clip.alarm.time - at),
            "seconds": round(at + sum(segment.seconds for segment in after), 3),
            "raised_at": round(at, 3),
        }
        self._kept.put(clip.name, content, event)

    def _report(self, path: Path, event: dict[str, object]) -> bool:
        fields = dict(event)
        if is_ours := fields.pop("machine") == self.watch.machine:
            text = f"{event['seconds']:g} s of sound around the alarm are kept in {path}"
            self.watch.emit("kept", path=str(path), start=0.0, **fields, text=text)
        return is_ours


def _narrowed(samples: NDArray[np.float32], own_scale: bool) -> NDArray[Any]:
    with np.errstate(invalid="ignore", over="ignore"):
        steps = (scaled := samples * 2**15).astype(np.int16)
    is_exact = not own_scale and (steps == scaled).all()
    return steps if is_exact else np.nan_to_num(samples, posinf=0.0, neginf=0.0)


def _as_wav(segments: list[_Segment]) -> bytes:
    """In memory, as libsndfile would hide why a write fails. Floats may be in any unit."""
    (rate, channels, own_scale), content = segments[0].form, io.BytesIO()
    is_narrow = all(segment.samples.dtype == np.int16 for segment in segments)
    subtype = "FLOAT" if own_scale else "PCM_16" if is_narrow else "PCM_32"
    with soundfile.SoundFile(content, "w", rate, channels, subtype, format="WAV") as file:
        for segment in segments:
            file.write(segment.samples)
    return content.getvalue()
