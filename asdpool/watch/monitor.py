"""The alarm engine's steps as the events of a watch, with their times, ids and texts."""

import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import xxhash

from asdpool.common.errors import Note, warn
from asdpool.common.units import duration
from asdpool.detector import notes
from asdpool.detector.alarms.events import UNSCORED_TEXTS
from asdpool.detector.alarms.rule import ROUNDING, Latch
from asdpool.detector.detector import Detector
from asdpool.detector.engine import AlarmEngine, EngineEvent, Step
from asdpool.detector.reasons.explanation import explain
from asdpool.detector.signal.loudness import FLAT_SHARE
from asdpool.detector.signal.summary import MEDIANS, SUMMARY_SIZE
from asdpool.detector.signal.windows import Cut, Window
from asdpool.watch.events import WatchEvent, still_open, utc
from asdpool.watch.growth import STEP_SECONDS, Growth
from asdpool.watch.sources.pieces import Notice, SoundPiece


class Monitor:
    """Feeds the engine, in constant memory.

    `open` has the event that began each trouble that has not ended, by its type.
    """

    def __init__(self, loaded: Detector) -> None:
        self.open: dict[str, WatchEvent] = {}
        self.engine = AlarmEngine(loaded.fitted_)
        # Of the latest abnormal sound: the time of its start, and the running time at its end.
        self._run: list[float] | None = None
        self._raised_at = 0.0  # on the engine's clock
        self._heard = 0.0  # the latest window's time, which in a backlog is long ago
        self.use(loaded)

    def use(self, loaded: Detector) -> None:
        """Go on with another detector. The history and an open alarm stay.

        With neither a budget nor a rule, it gets the default budget.
        """
        (detector := loaded.fitted_).check_calibrated()
        if (calibration := detector.calibration.for_stream) is not detector.calibration:
            detector = replace(detector, calibration=calibration)
            text = f"the detector has no budget, so it is given {calibration.target.budget}"
            warn(Note(text, "rate"), *calibration.notes)
        self.engine.use(detector)
        self.detector, self.machine, self._joiner = detector, loaded.name, detector.joiner()
        self._usual_bands = None  # (channels, bands)
        if count := len(detector.summaries):
            medians = detector.summaries.reshape(count, -1, SUMMARY_SIZE)[..., MEDIANS]
            self._usual_bands = np.median(medians.astype(np.float64), axis=0)
        model = detector.calibration.model
        self._growth = Growth(model.centre, model.log_step)

    def settings(self) -> dict[str, Any]:
        """The fields of ``started`` and ``reloaded``."""
        policy, budget = self.engine.alarm.policy, self.detector.calibration.target.budget
        text = f"the budget of false alarms is {budget}" if budget else f"the rule is {policy.rule}"
        levels = {"threshold": policy.threshold, "clear": policy.clear}
        return levels | {"rule": str(policy.rule), "budget": budget and str(budget), "text": text}

    def recall(self, cuts: Iterable[Cut]) -> None:
        """Take the windows that came before this detector, with which a short one is scored."""
        for cut in cuts:
            self._joiner.fill(cut)

    def hear(self, piece: SoundPiece) -> list[WatchEvent]:
        """The window's event, and then what it raised, worsened or ended."""
        cut, engine, self._heard = piece.cut, self.engine, piece.time
        seconds = len(cut.samples) / cut.rate
        overlap = None if piece.overlap is None else piece.overlap / cut.rate
        window = self.detector.front_end.analyse(self._joiner.fill(cut))
        step = engine.push(window, overlap, piece.pause)[0] if window else None
        happened = step.events if step else engine.push_missing(seconds, overlap, piece.pause)
        if step and step.abnormal and piece.dated:
            self._extend_run(piece.time - seconds, seconds)
        worsened = self._follow(piece, step, seconds - (overlap or 0.0)) if step else []
        events = [self._window_event(piece, step), *worsened]
        if silence := self.open.get("silence"):
            lasted = silence["seconds"] + max(0.0, time.time() - silence.time)
            text = f"sound arrives again, after {duration(lasted)}"
            events.append(self._event("resumed", None, seconds=round(lasted, 3), text=text))
        for kind in happened:
            events.append(self._event(kind, piece, **self._fields(kind, piece, step)))
        return events

    def answer(self, action: str) -> list[WatchEvent]:
        """Acknowledge or reset the open alarm. After a reset, the rule starts afresh."""
        raised = self.open["raised"]
        if action == "reset":
            self.engine.alarm = Latch(self.engine.alarm.policy)
            fields = self._ending("the alarm is reset", self._heard)
            return [self._event("cleared", None, **fields, reset=True)]
        text = f"the alarm is acknowledged: {self._growth.reason or raised['text']}"
        return [self._event("acknowledged", None, alarm=raised["alarm"], text=text)]

    def gap(self) -> None:
        """Sound was lost, so earlier windows may no longer count."""
        self.engine.gap()
        self._run = None

    def silence(self, notice: Notice) -> list[WatchEvent]:
        fields = {"seconds": round(notice.seconds or 0, 3), "text": notice.text}
        return [] if "silence" in self.open else [self._event("silence", None, **fields)]

    def _extend_run(self, began: float, seconds: float) -> None:
        """Windows that can meet the rule together are one run, even with quiet ones between."""
        rule, running = self.engine.alarm.policy.rule, self.engine.alarm.running
        reach = (rule.n - rule.m) * self.engine.unit + seconds + ROUNDING
        if self._run and running - self._run[1] <= reach:
            began = self._run[0]
        self._run = [began, running]

    def _follow(self, piece: SoundPiece, step: Step, seconds: float) -> list[WatchEvent]:
        """Renew an open alarm's reason with each step of its growth, and say if it has worsened."""
        growth, policy, raised = self._growth, self.engine.alarm.policy, self.open.get("raised")
        is_faulty = step.abnormal or (step.scored.score > policy.clear and not step.window.fault)
        if not (raised and is_faulty) or step.stop:  # a fault may come and go
            return []
        seconds *= STEP_SECONDS / (self.engine.sample or STEP_SECONDS)
        if not (growth.add(step.scored.score, seconds) and step.abnormal):
            return []
        cause = self._cause(step)
        growth.reason = cause["text"]
        if not growth.has_worsened(policy.threshold):
            return []
        alarm = {"alarm": raised["alarm"], "since": raised["since"]}
        return [self._event("worsened", piece, **alarm, **cause)]

    def _window_event(self, piece: SoundPiece, step: Step | None) -> WatchEvent:
        """A silent sensor and a stopped machine have no score."""
        cut, policy, usual = piece.cut, self.engine.alarm.policy, self.detector.usual_level
        fields: dict[str, Any] = {"end": cut.end / cut.rate, "status": "sensor-fault"}
        fields |= {"score": None, "threshold": policy.threshold, "clear": policy.clear}
        fields |= {"level": None, "level_db": None, "fault": "silent", "bands": None}
        if step:
            window, level = step.window, step.window.loudness.level
            fields |= {"level": round(level, 2), "fault": window.fault}
            fields["level_db"] = None if usual is None else round(level - usual, 2)
            if window.fault != "silent":
                warn(*notes.mismatches(window.cut, self.detector))
                fields["score"] = None if step.stop else step.scored.score
                fields["bands"] = self._band_changes(window)
            if not window.fault:
                calm = "abnormal" if step.abnormal else "normal"
                running = "alarm" if self.engine.alarm.open else calm
                fields["status"] = step.stop.status if step.stop else running
        head = "window", piece.time, self.machine, piece.path, cut.start / cut.rate
        return WatchEvent(*head, fields | _arrival(piece), cut, piece.overlap, self._growth.reason)

    def _band_changes(self, window: Window) -> dict[str, float] | None:
        """By how many dB each band lies above the references' median, as far as both reach.

        Of several channels, the one in which it changed most counts.
        """
        if self._usual_bands is None:
            return None
        sounds = list(map(window.sound, range(len(window.waves))))
        edges, slowest = sounds[0].band_hz, min(window.cut.rate, *self.detector.sample_rates)
        top = FLAT_SHARE * slowest / 2 if slowest < window.encoder_rate else np.inf
        moved = np.array([np.median(sound.bands, axis=0) for sound in sounds]) - self._usual_bands
        if not np.isfinite(moved).all():
            return None
        rows = zip(
            edges[:-1], edges[1:], (max(db, key=abs) for db in moved.T.tolist()), strict=True
        )
        return {f"{low:.0f}-{high:.0f}": round(db, 2) for low, high, db in rows if high <= top}

    def _fields(self, kind: EngineEvent, piece: SoundPiece, step: Step | None) -> dict[str, Any]:
        if kind.startswith("quiet"):
            return {"text": UNSCORED_TEXTS.get(kind, "it is no longer too quiet")}
        if not step or kind in ("sensor-fault", "sensor-ok"):
            text = UNSCORED_TEXTS["silent"] if kind == "sensor-fault" else "the sensor works again"
            return {"fault": "silent", "text": text}
        if kind == "cleared":
            levels = {"score": step.scored.score, "threshold": self.engine.alarm.policy.threshold}
            return self._ending("the sound is normal again", piece.time) | levels
        self._growth = Growth(self._growth.usual, self._growth.log_step)
        self._raised_at, since = self.engine.clock, utc(self._run[0] if self._run else piece.time)
        alarm = _identify(self.machine, piece.path, piece.cut.start, piece.time)
        return {"alarm": alarm, "since": since if piece.dated else None} | self._cause(step)

    def _cause(self, step: Step) -> dict[str, Any]:
        text, reason, fault = UNSCORED_TEXTS["clipped"], None, step.window.fault
        if not fault:
            reason = asdict(explain(self.detector, step.window))
            del reason["nearest_file"]
            text = reason["text"]
        levels = {"score": step.scored.score, "threshold": self.engine.alarm.policy.threshold}
        return levels | {"fault": fault, "text": text, "reason": reason}

    def _ending(self, how: str, when: float) -> dict[str, Any]:
        """The fields of ``cleared``, which repeat the alarm's."""
        raised, self._run, self._growth.reason = self.open["raised"], None, None
        seconds = round(max(when - raised.time, self.engine.clock - self._raised_at), 3)
        text = f"{how} after {duration(seconds)}; it was: {raised['text']}"
        kept = {key: value for key, value in raised.fields.items() if key not in ("id", "arrived")}
        return kept | {"text": text, "seconds": seconds}

    def _event(self, kind: str, piece: SoundPiece | None, **fields: Any) -> WatchEvent:
        """An event that opens, changes or ends a trouble: at a `piece`, or else now."""
        when, path = (piece.time, piece.path) if piece else (time.time(), None)
        start = piece.cut.start / piece.cut.rate if piece else None
        fields = {"id": _identify(self.machine, path, start, when, kind), **fields}
        event = WatchEvent(kind, when, self.machine, path, start, fields | _arrival(piece))
        self.open = still_open(self.open, event)
        return event

    def to_json(self) -> dict[str, Any]:
        """The state that `restore` goes on from, with the engine's."""
        state = {**self.engine.to_json(), "run": self._run, "raised_at": self._raised_at}
        state |= {"growth": asdict(self._growth), "heard": self._heard}
        state["scale"] = self.detector.calibration.threshold
        return state | {"open": [event.to_json() for event in self.open.values()]}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.engine.restore(state)
        self._run, self._raised_at = state["run"], state["raised_at"]
        self._heard = state.get("heard", 0.0)
        self.open = {line["type"]: WatchEvent.from_json(line) for line in state["open"]}
        # Another detector's scores are not comparable.
        scales = state.get("scale", math.nan), self.detector.calibration.threshold
        if math.isclose(*scales, rel_tol=1e-4):
            self._growth = Growth(**state["growth"])


def _arrival(piece: SoundPiece | None) -> dict[str, str]:
    return {"arrived": utc(piece.time)} if piece and not piece.dated else {}


def _identify(*parts: object) -> str:
    """The same for the same window of the same file, so that a repeat can be recognised."""
    return xxhash.xxh3_64_hexdigest(ascii(parts).encode())
