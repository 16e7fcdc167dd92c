"""The engine of a watch: it takes one window at a time, and gives its events."""

import time
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import xxhash

from asdpool.detector.alarms.events import Event
from asdpool.detector.alarms.latch import Latch, Policy
from asdpool.detector.alarms.rule import ROUNDING, AlarmRule
from asdpool.detector.calibration.budget import duration
from asdpool.detector.detector import Detector
from asdpool.watch.events import ENDED_BY, WatchEvent, utc
from asdpool.watch.meter import Meter, Reading
from asdpool.watch.sources.pieces import Notice, SoundPiece

DEFAULT_BUDGET = "1/day"


class Vigil:
    """Remembers the rule's history and what is `open`, in constant memory, and nothing else.

    `open` has the event that began each trouble that has not ended, by its type.
    """

    def __init__(self, detector: Detector) -> None:
        self.open: dict[str, WatchEvent] = {}
        self._clock = 0.0  # the seconds of sound so far
        self._run: list[float] | None = None  # abnormal sound: its time, and its last `running`
        self._raised_at = 0.0  # on the clock
        self._take(detector)
        self._sound, self._dead = Latch(self.parts.policy), Latch(self._at_once)

    def _take(self, detector: Detector) -> None:
        parts = detector.parts(DEFAULT_BUDGET)
        self.meter, self.parts = Meter(parts), parts
        self.machine, self._budget = detector.name, detector.false_alarms

    def use(self, detector: Detector) -> None:
        """Go on with another detector. The history and an open alarm stay."""
        self._take(detector)
        self._sound.policy, self._dead.policy = self.parts.policy, self._at_once

    @property
    def _at_once(self) -> Policy:
        """No slam makes a sensor silent. But a loose contact must not call somebody each time."""
        return Policy(0.5, AlarmRule(1, 1), 0.5, self.parts.policy.clear_rule)

    def settings(self) -> dict[str, Any]:
        """The fields of ``started`` and ``reloaded``."""
        policy = self.parts.policy
        own = {"threshold": policy.threshold, "clear": policy.clear, "rule": str(policy.rule)}
        rule = policy.rule
        text = f"an alarm needs {rule.m} of {rule.n} windows above {policy.threshold:.2f}"
        text += f", for a budget of {self._budget}" if self._budget else ""
        return own | {"budget": self._budget, "text": text}

    def hear(self, piece: SoundPiece) -> list[WatchEvent]:
        """The window's own event, and then what it raised or ended."""
        cut = piece.cut
        reading = self.meter.read(cut, follows=piece.overlap is not None)
        seconds = len(cut.samples) / cut.rate
        self._clock += seconds - (piece.overlap or 0) / cut.rate
        span = self._clock - seconds, self._clock
        changes = []
        if silence := self.open.get("silence"):
            lasted = silence["seconds"] + max(0.0, time.time() - silence.time)
            text = f"sound arrives again, after {duration(lasted)}"
            changes.append(self._change("resumed", None, seconds=round(lasted, 3), text=text))
        if dead := self._dead.hear(*span, float(reading.fault == "silent")):
            kind = "sensor-fault" if dead == "raised" else "sensor-ok"
            text = (
                str(Event("silent", *span).text) if dead == "raised" else "the sensor works again"
            )
            changes.append(self._change(kind, piece, fault="silent", text=text))
        policy, score = self.parts.policy, reading.score
        if score is not None:
            score = policy.clipped(score) if reading.fault else score
            change = self._sound.hear(*span, score)
            if score > policy.threshold:
                self._extend_run(piece.time - seconds, seconds)
            if change:
                changes.append((self._raise if change == "raised" else self._clear)(piece, reading))
        return [self._window(piece, reading), *changes]

    def gap(self) -> None:
        """What came before is no longer recent."""
        self._sound.gap()
        self._run = None

    def silence(self, notice: Notice) -> WatchEvent:
        return self._change(
            "silence", None, seconds=round(notice.seconds or 0, 3), text=notice.text
        )

    def _extend_run(self, began: float, seconds: float) -> None:
        """Windows that can satisfy the rule together are one run, even with quiet ones between."""
        rule, running = self.parts.policy.rule, self._sound.running
        reach = (rule.n - rule.m) * self.parts.windowing.window + seconds + ROUNDING
        self._run = [
            self._run[0] if self._run and running - self._run[1] <= reach else began,
            running,
        ]

    def _window(self, piece: SoundPiece, reading: Reading) -> WatchEvent:
        cut, policy = piece.cut, self.parts.policy
        if reading.fault or reading.score is None:
            status = "sensor-fault" if reading.fault else "off"
        elif self._sound.open:
            status = "alarm"
        else:
            status = "abnormal" if reading.score > policy.threshold else "normal"
        fields: dict[str, Any] = {"end": cut.end / cut.rate, "status": status}
        fields |= {"score": reading.score, "threshold": policy.threshold, "clear": policy.clear}
        fields |= {"level": reading.level, "level_db": reading.level_db, "fault": reading.fault}
        fields["bands"], start = reading.bands, cut.start / cut.rate
        return WatchEvent(
            "window", piece.time, self.machine, piece.path, start, fields, cut, piece.overlap
        )

    def _raise(self, piece: SoundPiece, reading: Reading) -> WatchEvent:
        text, reason = Event("clipped", 0, 0).text, None
        if reading.window and not reading.fault:
            reason = asdict(self.meter.explain(reading.window))
            del reason["nearest_file"]
            text = reason["text"]
        self._raised_at, since = self._clock, utc(self._run[0] if self._run else piece.time)
        alarm = _identify(self.machine, piece.path, piece.cut.start, piece.time)
        own: dict[str, Any] = {"alarm": alarm, "since": since}
        own |= {"score": reading.score, "threshold": self.parts.policy.threshold}
        return self._change("raised", piece, **own, fault=reading.fault, text=text, reason=reason)

    def _clear(self, piece: SoundPiece, reading: Reading) -> WatchEvent:
        raised, self._run = self.open["raised"], None
        seconds = round(max(piece.time - raised.time, self._clock - self._raised_at), 3)
        text = f"the sound is normal again after {duration(seconds)}; it was: {raised['text']}"
        own = {"score": reading.score, "threshold": self.parts.policy.threshold, "text": text}
        kept = {name: value for name, value in raised.fields.items() if name != "id"}
        return self._change("cleared", piece, **kept | own, seconds=seconds)

    def _change(self, kind: str, piece: SoundPiece | None, **fields: Any) -> WatchEvent:
        """An event that opens or ends a trouble: at a `piece`, or else now."""
        when, path = (piece.time, piece.path) if piece else (time.time(), None)
        start = piece.cut.start / piece.cut.rate if piece else None
        fields = {"id": _identify(self.machine, path, start, when, kind), **fields}
        event = WatchEvent(kind, when, self.machine, path, start, fields)
        self.open = {own: one for own, one in self.open.items() if ENDED_BY[own] != kind}
        if kind in ENDED_BY:
            self.open[kind] = event
        return event

    def to_json(self) -> dict[str, Any]:
        own = {"clock": self._clock, "run": self._run, "raised_at": self._raised_at}
        latches = {"sound": self._sound.to_json(), "dead": self._dead.to_json()}
        return {**own, **latches, "open": [one.to_json() for one in self.open.values()]}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._clock, self._run, self._raised_at = state["clock"], state["run"], state["raised_at"]
        self._sound = Latch.from_json(self.parts.policy, state["sound"])
        self._dead = Latch.from_json(self._at_once, state["dead"])
        self.open = {line["type"]: WatchEvent.from_json(line) for line in state["open"]}


def _identify(*parts: object) -> str:
    """The same for the same window of the same file, so that a repeat can be told."""
    return xxhash.xxh3_64_hexdigest(ascii(parts).encode())
