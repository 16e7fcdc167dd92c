"""The alarm engine's steps as the events of a watch, with their times, ids and texts."""

import time
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import xxhash

from asdpool.common.errors import warn
from asdpool.common.units import duration
from asdpool.detector import notes
from asdpool.detector.alarms.events import UNSCORED_TEXTS
from asdpool.detector.alarms.rule import ROUNDING
from asdpool.detector.detector import Detector
from asdpool.detector.engine import AlarmEngine, EngineEvent, Step
from asdpool.detector.fitted import FittedDetector
from asdpool.detector.reasons.explanation import explain
from asdpool.detector.signal.loudness import FLAT_SHARE
from asdpool.detector.signal.summary import MEDIANS
from asdpool.detector.signal.windows import Cut, Window
from asdpool.watch.events import WatchEvent, still_open, utc
from asdpool.watch.sources.pieces import Notice, SoundPiece

DEFAULT_BUDGET = "1/day"


def for_stream(detector: Detector) -> FittedDetector:
    """The detector as a watch uses it: with neither a budget nor a rule, it gets the default."""
    fitted = detector.fitted_
    target = fitted.calibration.target
    if not (target.budget or target.rule):
        fitted = fitted.with_target(target.changed(None, DEFAULT_BUDGET, target.threshold))
        warn(*fitted.calibration.notes)
    fitted.check_calibrated()
    return fitted


class Monitor:
    """Feeds the engine, in constant memory.

    `open` has the event that began each trouble that has not ended, by its type.
    """

    def __init__(self, detector: FittedDetector, machine: str | None) -> None:
        self.open: dict[str, WatchEvent] = {}
        self._engine = AlarmEngine(detector)
        # Of the latest abnormal sound: the time of its start, and the running time at its end.
        self._run: list[float] | None = None
        self._raised_at = 0.0  # on the engine's clock
        self.use(detector, machine)

    def use(self, detector: FittedDetector, machine: str | None) -> None:
        """Go on with another detector. The history and an open alarm stay."""
        self._engine.use(detector)
        self.detector, self.machine, self._joiner = detector, machine, detector.joiner()
        medians = detector.summaries[:, MEDIANS].astype(np.float64)
        self._usual_bands = np.median(medians, axis=0) if len(medians) else None

    def settings(self) -> dict[str, Any]:
        """The fields of ``started`` and ``reloaded``."""
        policy, budget = self.detector.calibration.policy, self.detector.calibration.target.budget
        rule = policy.rule
        text = f"an alarm needs {rule.m} of {rule.n} windows above {policy.threshold:.2f}"
        text += f", for a budget of {budget}" if budget else ""
        levels = {"threshold": policy.threshold, "clear": policy.clear}
        return levels | {"rule": str(rule), "budget": budget and str(budget), "text": text}

    def recall(self, cuts: Iterable[Cut]) -> None:
        """Take the windows that came before this detector, with which a short one is scored."""
        for cut in cuts:
            self._joiner.fill(cut)

    def hear(self, piece: SoundPiece) -> list[WatchEvent]:
        """The window's event, and then what it raised or ended."""
        cut, engine = piece.cut, self._engine
        seconds = len(cut.samples) / cut.rate
        overlap = None if piece.overlap is None else piece.overlap / cut.rate
        window = self.detector.front_end.analyse(self._joiner.fill(cut))
        step = engine.push(window, overlap)[0] if window else None
        happened = step.events if step else engine.push_missing(seconds, overlap)
        if step and step.abnormal:
            self._extend_run(piece.time - seconds, seconds)
        events = [self._window_event(piece, step)]
        if silence := self.open.get("silence"):
            lasted = silence["seconds"] + max(0.0, time.time() - silence.time)
            text = f"sound arrives again, after {duration(lasted)}"
            events.append(self._event("resumed", None, seconds=round(lasted, 3), text=text))
        for kind in happened:
            events.append(self._event(kind, piece, **self._fields(kind, piece, step)))
        return events

    def gap(self) -> None:
        """Sound was lost, so earlier windows may no longer count."""
        self._engine.gap()
        self._run = None

    def silence(self, notice: Notice) -> list[WatchEvent]:
        fields = {"seconds": round(notice.seconds or 0, 3), "text": notice.text}
        return [] if "silence" in self.open else [self._event("silence", None, **fields)]

    def _extend_run(self, began: float, seconds: float) -> None:
        """Windows that can meet the rule together are one run, even with quiet ones between."""
        rule, running = self.detector.calibration.rule, self._engine.alarm.running
        reach = (rule.n - rule.m) * self.detector.front_end.windowing.window + seconds + ROUNDING
        if self._run and running - self._run[1] <= reach:
            began = self._run[0]
        self._run = [began, running]

    def _window_event(self, piece: SoundPiece, step: Step | None) -> WatchEvent:
        """A silent sensor and a stopped machine have no score."""
        cut, policy, usual = piece.cut, self.detector.calibration.policy, self.detector.usual_level
        fields: dict[str, Any] = {"end": cut.end / cut.rate, "status": "sensor-fault"}
        fields |= {"score": None, "threshold": policy.threshold, "clear": policy.clear}
        fields |= {"level": None, "level_db": None, "fault": "silent", "bands": None}
        if step:
            window, level = step.window, step.window.loudness.level
            fields |= {"level": round(level, 2), "fault": window.fault}
            fields["level_db"] = None if usual is None else round(level - usual, 2)
            if window.fault != "silent":
                warn(*notes.other_bandwidth(window.rate, self.detector))
                warn(*notes.other_window(window.end - window.start, self.detector))
                fields["score"] = None if step.stop else step.scored.score
                fields["bands"] = self._band_changes(window)
            if not window.fault:
                calm = "abnormal" if step.abnormal else "normal"
                running = "alarm" if self._engine.alarm.open else calm
                fields["status"] = "off" if step.stop else running
        where = piece.path, cut.start / cut.rate
        return WatchEvent("window", piece.time, self.machine, *where, fields, cut, piece.overlap)

    def _band_changes(self, window: Window) -> dict[str, float] | None:
        """By how many dB each band lies above the references' median, as far as both reach."""
        if self._usual_bands is None:
            return None
        sound, slowest = window.sound(), min(window.rate, *self.detector.sample_rates)
        top = FLAT_SHARE * slowest / 2 if slowest < window.encoder_rate else np.inf
        moved = np.median(sound.bands, axis=0) - self._usual_bands
        if not np.isfinite(moved).all():
            return None
        rows = zip(sound.band_hz[:-1], sound.band_hz[1:], moved.tolist(), strict=True)
        return {f"{low:.0f}-{high:.0f}": round(db, 2) for low, high, db in rows if high <= top}

    def _fields(self, kind: EngineEvent, piece: SoundPiece, step: Step | None) -> dict[str, Any]:
        if not step or kind in ("sensor-fault", "sensor-ok"):
            text = UNSCORED_TEXTS["silent"] if kind == "sensor-fault" else "the sensor works again"
            return {"fault": "silent", "text": text}
        levels = {"score": step.scored.score, "threshold": self.detector.calibration.threshold}
        if kind == "cleared":
            raised, self._run = self.open["raised"], None
            seconds = round(max(piece.time - raised.time, self._engine.clock - self._raised_at), 3)
            text = f"the sound is normal again after {duration(seconds)}; it was: {raised['text']}"
            kept = {name: value for name, value in raised.fields.items() if name != "id"}
            return kept | levels | {"text": text, "seconds": seconds}
        text, reason, fault = UNSCORED_TEXTS["clipped"], None, step.window.fault
        if not fault:
            reason = asdict(explain(self.detector, step.window))
            del reason["nearest_file"]
            text = reason["text"]
        self._raised_at, since = self._engine.clock, utc(self._run[0] if self._run else piece.time)
        alarm = _identify(self.machine, piece.path, piece.cut.start, piece.time)
        cause = {"fault": fault, "text": text, "reason": reason}
        return {"alarm": alarm, "since": since} | levels | cause

    def _event(self, kind: str, piece: SoundPiece | None, **fields: Any) -> WatchEvent:
        """An event that opens or ends a trouble: at a `piece`, or else now."""
        when, path = (piece.time, piece.path) if piece else (time.time(), None)
        start = piece.cut.start / piece.cut.rate if piece else None
        fields = {"id": _identify(self.machine, path, start, when, kind), **fields}
        event = WatchEvent(kind, when, self.machine, path, start, fields)
        self.open = still_open(self.open, event)
        return event

    def to_json(self) -> dict[str, Any]:
        """The state that `restore` goes on from, with the engine's."""
        state = {**self._engine.to_json(), "run": self._run, "raised_at": self._raised_at}
        return state | {"open": [event.to_json() for event in self.open.values()]}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._engine.restore(state)
        self._run, self._raised_at = state["run"], state["raised_at"]
        self.open = {line["type"]: WatchEvent.from_json(line) for line in state["open"]}


def _identify(*parts: object) -> str:
    """The same for the same window of the same file, so that a repeat can be recognised."""
    return xxhash.xxh3_64_hexdigest(ascii(parts).encode())
