"""Keeping the sound from before each alarm until after it."""

import io
import math
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count, dropwhile
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from msgspec import msgpack

from asdpool.common.errors import AsdpoolError
from asdpool.detector.alarms.rule import ROUNDING
from asdpool.detector.fitted import CLOCK_DRIFT
from asdpool.detector.signal.windows import Cut
from asdpool.watch.events import WatchEvent, utc
from asdpool.watch.outputs.dispatch import WatchOutput
from asdpool.watch.outputs.kept_sound import KeptFolder

MOST_BYTES = 12_000_000  # on each side of an alarm, beyond which only suspect sound is held
_PARTS = [f"suspect sound {n}" for n in range(32)]  # many, so that a save rewrites little


@dataclass
class Segment:
    """Samples in 16 bits where that loses nothing, which `ended` at a time."""

    samples: bytes
    dtype: str
    rate: int
    form: tuple[int, bool]  # the channels, and whether it has a unit of its own
    seconds: float
    ended: float
    serial: int = 0
    suspect: bool = False  # an abnormal window begins in it, which may yet raise an alarm

    @classmethod
    def of(cls, cut: Cut, skipped: int, ended: float) -> "Segment":
        with np.errstate(invalid="ignore", over="ignore"):
            steps = (scaled := cut.samples[skipped:] * 2**15).astype(np.int16)
        is_exact = not cut.own_scale and (steps == scaled).all()
        new = steps if is_exact else np.nan_to_num(cut.samples[skipped:], posinf=0.0, neginf=0.0)
        form = new.shape[1], cut.own_scale
        return cls(new.tobytes(), new.dtype.name, cut.rate, form, len(new) / cut.rate, ended)

    def fits(self, cut: Cut) -> bool:
        """Whether both can be in one file."""
        is_alike = self.form == (cut.samples.shape[1], cut.own_scale)
        return is_alike and math.isclose(self.rate, cut.rate, rel_tol=CLOCK_DRIFT)


def length(segments: list[Segment]) -> float:
    return sum(segment.seconds for segment in segments)


def as_wav(segments: list[Segment]) -> bytes:
    """In memory, as libsndfile would hide why a write fails. Floats may be in any unit."""
    rate, (channels, own_scale), content = segments[0].rate, segments[0].form, io.BytesIO()
    is_narrow = all(segment.dtype == "int16" for segment in segments)
    subtype = "FLOAT" if own_scale else "PCM_16" if is_narrow else "PCM_32"
    with soundfile.SoundFile(content, "w", rate, channels, subtype, format="WAV") as file:
        for segment in segments:
            file.buffer_write(segment.samples, segment.dtype)
    return content.getvalue()


@dataclass
class _Clip:
    name: str
    alarm: WatchEvent | None  # until a ``kept`` event has named the file
    before: list[Segment]  # up to the window that raised the alarm, and with it
    after: list[Segment] = field(default_factory=list)
    written: int | None = None  # of `after`
    began: float = field(default_factory=time.monotonic)


class SoundKeeper(WatchOutput):
    """Writes one WAV file for each alarm, with `seconds` of sound on either side of its raising.

    All from the first suspect window on is held while the rule looks back to it, also across
    pauses and in the state. The file is written at once, and grows across pauses and restarts.
    """

    name = "--keep"

    def __init__(self, folder: Path, limit: int, seconds: float) -> None:
        self._kept, self._seconds, self.writes = KeptFolder(folder, limit), seconds, [folder]
        self._recent = list[Segment]()
        self._clip: _Clip | None = None

    def open(self) -> None:
        folder, watched = self._kept.folder, self.watch.folder
        if folder.is_file() or (watched and watched.resolve().is_relative_to(folder.resolve())):
            raise AsdpoolError(f"--keep {folder} is a file, or is or holds the watched folder")
        try:
            if state := self.watch.state:
                for part in filter(None, (state.get(name, bytes, b"") for name in _PARTS)):
                    self._recent += msgpack.decode(part, type=list[Segment])
                self._recent.sort(key=lambda segment: segment.serial)
                self._resume(**state.get("clip", dict[str, Any], {}))
            self._report()  # what a watch left that was killed
        except AsdpoolError as error:  # a full disk must not keep the watch from starting
            self.watch.emit("problem", text=f"{self.name} failed: {error}")

    def _resume(self, name: str = "", at: float = 0.0, raised: Any = None) -> None:
        """With `raised`, the watch was killed as it raised that alarm."""
        if name and (content := self._kept.read(name)):
            with soundfile.SoundFile(io.BytesIO(content)) as file:
                samples, rate = file.read(dtype="float32", always_2d=True), file.samplerate
                halves, own_scale = np.split(samples, [round(at * rate)]), file.subtype == "FLOAT"
            before, after = (Segment.of(Cut(0, half, rate, own_scale), 0, 0.0) for half in halves)
            self._clip = _Clip(name, None, [before], [after], written=1)
            self._recent = [] if raised else self._recent
        elif raised:
            self._begin(WatchEvent.from_json(raised))
            self.close()

    def state_parts(self, coming: Sequence[WatchEvent]) -> dict[str, Any]:
        parts: list[list[Segment]] = [[] for _ in _PARTS]
        for segment in self._suspect_sound():
            parts[segment.serial % len(parts)].append(segment)
        clip = {"name": self._clip.name, "at": length(self._clip.before)} if self._clip else {}
        for alarm in (event for event in coming if event.type == "raised"):
            name, at = self._name(alarm), length(self._recent)
            clip = {"name": name, "at": at, "raised": alarm.to_json()}
        return {"clip": clip} | dict(zip(_PARTS, map(msgpack.encode, parts), strict=True))

    def take(self, event: WatchEvent) -> None:
        if event.type == "window" and event.cut:
            self._add_window(event, event.cut)
        elif event.type == "raised":
            self._begin(event)
        elif event.type in ("silence", "stopped"):
            self.close()

    def close(self, *, for_good: bool = False) -> None:
        """Write the current file as far as it goes, and name it in a ``kept`` event, once."""
        if clip := self._clip:
            self._clip = None if for_good else clip
            try:
                self._write(clip)
            finally:
                self._report(clip.name)
            clip.alarm = None

    def _name(self, alarm: WatchEvent) -> str:
        stem = re.sub(r"[^\w-]+", "_", alarm.machine or "").strip("_-")[:40] or "sound"
        when = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(alarm.time))
        stem += f"-{when if alarm.dated else alarm['alarm']}"
        names = (f"{stem}{f'-{n}' * (n > 1)}.wav" for n in count(1))
        return next(name for name in names if not (self._kept.folder / name).exists())

    def _begin(self, alarm: WatchEvent) -> None:
        for segment in self._recent:
            segment.suspect = False
        try:
            self.close(for_good=True)
        finally:
            if self._recent:
                self._clip = _Clip(self._name(alarm), alarm, list(self._recent))
                self._write(self._clip)

    def _suspect_sound(self) -> list[Segment]:
        return list(dropwhile(lambda segment: not segment.suspect, self._recent))

    def _fills_a_side(self, segments: list[Segment]) -> bool:
        size = sum(len(segment.samples) for segment in segments)
        return length(segments) >= self._seconds - ROUNDING or size >= MOST_BYTES

    def _add_window(self, event: WatchEvent, cut: Cut) -> None:
        # What was not judged is left out, or an update would learn a standstill as normal.
        is_judged, is_open = event.fields["score"] is not None, "raised" in self.watch.troubles
        held = self._recent or (self._clip.before if self._clip else [])
        fits = bool(held) and held[-1].fits(cut)
        if not (follows := fits and is_judged and event.overlap is not None):
            self._recent = self._suspect_sound() if fits else []
        if is_judged:
            new = Segment.of(cut, (event.overlap or 0) * follows, event.time)
            new.serial, window = held[-1].serial + 1 if held else 0, len(cut.samples) / cut.rate
            self._recent.append(new)
            if event.fields["status"] != "normal" and not is_open:
                # A window that overlaps others begins in an earlier segment.
                self._recent[-math.ceil(window / new.seconds - ROUNDING) :][0].suspect = True
            self._forget(window)
        if clip := self._clip:
            if goes_on := follows or (fits and is_open):
                clip.after += self._recent[-1:] * is_judged
            if not goes_on or self._fills_a_side(clip.after):
                self.close(for_good=True)
            elif not follows:  # the rest may take hours to come
                self._write(clip)
                if clip.alarm and time.monotonic() - clip.began > self._seconds:
                    self.close()

    def _forget(self, window: float) -> None:
        recent, engine = self._recent, self.watch.engine
        reach = window + (engine.rule_seconds if engine else 0.0)
        while self._fills_a_side(recent[1:]) and (not recent[0].suspect or length(recent) > reach):
            del recent[0]

    def _write(self, clip: _Clip) -> None:
        if clip.written == len(clip.after):
            return
        before, after = clip.before, clip.after
        while len(content := as_wav([*before, *after])) > self._kept.limit:
            if len(before) == 1 and not after:
                raise AsdpoolError(f"--keep-size is too small for one window ({len(content):,} B)")
            before, after = before[len(before) // 2 :], after[: len(after) // 2]
        at, event = length(before), None
        if alarm := clip.alarm:
            since = utc(min(alarm.time - at, before[0].ended - before[0].seconds))
            since = alarm["since"] and since
            event = {"machine": alarm.machine, "alarm": alarm["alarm"], "since": since}
            event |= {"seconds": round(at + length(after), 3), "raised_at": round(at, 3)}
        self._kept.put(clip.name, content, event)
        clip.written = len(clip.after)

    def _report(self, only: str = "") -> None:
        for path, fields in self._kept.unreported(self.watch.machine, only):
            text = f"{fields['seconds']:g} s of sound around the alarm are kept in {path}"
            self.watch.emit("kept", path=str(path.absolute()), start=0.0, **fields, text=text)
