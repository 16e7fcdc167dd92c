"""The alarm engine of `detect` and `watch`: it takes one window at a time, in constant memory."""

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import lru_cache, partial
from typing import Any, Literal, NamedTuple

from asdpool.common.errors import ClipError
from asdpool.detector.alarms.rule import ROUNDING, AlarmRule, Latch, Policy, ScoredWindow
from asdpool.detector.fitted import FittedDetector
from asdpool.detector.notes import check_comparable
from asdpool.detector.sampling import PAUSE_SECONDS, Rhythm, sample_policy
from asdpool.detector.signal.stops import Stop
from asdpool.detector.signal.windows import WHOLE, Window

EngineEvent = Literal["raised", "cleared", "sensor-fault", "sensor-ok", "quiet", "quiet-ended"]


class Step(NamedTuple):
    """What the engine made of a window. One with a `stop` is not judged."""

    window: Window
    scored: ScoredWindow
    stop: Stop | None
    abnormal: bool  # it counts towards an alarm: it scores above the threshold, or is clipped
    events: list[EngineEvent]


class AlarmEngine:
    """Scores windows, excuses a stopped machine, and raises and clears alarms.

    A machine that runs down may be quiet only from the next window on. With `wait_for_stops`, a
    window that ends quieter than any reference is held back until that one shows whether it does.
    With `any_form`, abnormal sound of another codec, length or rate is not refused.

    Attributes
    ----------
    clock
        The seconds of sound so far.
    alarm, sensor, quiet
        The latches of abnormal sound, of a silent sensor, and of sound that is too quiet.
    candidates
        The abnormal windows that may yet raise an alarm, each with the running time at its end.
    judged
        How many windows were neither silent nor stopped.
    sample, period
        The seconds that a recorder takes at a time and about how often, if it samples, or else 0.
    """

    def __init__(
        self, detector: FittedDetector, *, wait_for_stops: bool = False, any_form: bool = False
    ) -> None:
        self.clock, self.judged, self._alarms, self._any_form = 0.0, 0, 0, any_form
        self.candidates: deque[tuple[float, ScoredWindow]] = deque()
        self._wait_for_stops, self._rhythm = wait_for_stops, Rhythm()
        self._held: Window | None = None
        self._rate = detector.sample_rates[0]  # of the latest sound
        self._span = 0.0, 0.0  # of the latest window, on the clock
        self.alarm, self.sensor, self.quiet = (Latch(detector.calibration.policy) for _ in range(3))
        self.use(detector)

    def use(self, detector: FittedDetector) -> None:
        """Go on with another detector. The history and an open alarm stay."""
        self.detector = detector
        self._last_stop: Stop | None = None
        self._sample_policy = lru_cache(8)(partial(sample_policy, detector.calibration))
        self._choose_policy()

    @property
    def unit(self) -> float:
        """The seconds of sound that the rule counts as one: a window's, or a sample's."""
        return self.alarm.policy.window or self.detector.calibration.window_seconds

    @property
    def rule_seconds(self) -> float:
        """How far back in the sound the rule looks."""
        return self.alarm.policy.rule.n * self.unit

    @property
    def persistence(self) -> str:
        """For how long the threshold in use must be passed, as in ``for 4 of 6 samples``."""
        if self.sample and (policy := self.alarm.policy).window:
            return f"for {policy.rule.m} of {policy.rule.n} samples"
        return self.detector.calibration.threshold_text.partition(" ")[2]

    def push(self, window: Window, overlap: float | None, pause: float = 0.0) -> list[Step]:
        """Take the next window, and give the steps that it completes.

        `overlap` is the seconds that it shares with the last window, or None if it does not follow.
        `pause` is the seconds without sound before it.
        """
        stops = self.detector.stops
        stop, self._last_stop = stops.after(None if overlap is None else self._last_stop, window)
        steps = self.flush(self._last_stop and self._last_stop.border)
        self._rate, seconds = window.cut.rate, window.end - window.start
        self._advance(seconds, overlap, pause)
        if pause and 0 < self.sample < WHOLE * self.detector.calibration.window_seconds:
            raise ClipError(
                "a recorder's samples cannot be judged if they are shorter than a window; fit on "
                f"such samples, or with --window {seconds:.3g}"
            )
        if self._wait_for_stops and not stop and stops.is_quiet_at(window, -1):
            self._held = window
            return steps
        return [*steps, self._judge(window, stop)]

    def push_missing(self, length: float, overlap: float | None, pause: float) -> list[EngineEvent]:
        """Take a window of which most samples are not numbers. It counts as a silent sensor."""
        self._last_stop = None
        self._advance(length, overlap, pause)
        return self._check_sensor(silent=True)

    def flush(self, stop: Stop | None = None) -> list[Step]:
        """Judge the window that is held back, if there is one."""
        held, self._held = self._held, None
        return [self._judge(held, stop)] if held else []

    def gap(self) -> None:
        """Sound was lost, so earlier windows may no longer count. An open alarm stays open."""
        if self.alarm.gap():
            self.candidates.clear()

    def confirm_candidates(self, *, new_alarm: bool) -> None:
        """Make the candidates part of the latest alarm, or of a new one."""
        self._alarms += new_alarm
        while self.candidates:
            self.candidates.pop()[1].alarm = self._alarms

    def _advance(self, seconds: float, overlap: float | None, pause: float) -> None:
        self.clock += seconds - (overlap or 0.0)
        self._span = self.clock - seconds, self.clock
        if pause > PAUSE_SECONDS:
            self._rhythm.end_turn(pause)
        self._rhythm.taken += seconds - (overlap or 0.0)
        self._choose_policy()

    def _choose_policy(self) -> None:
        policy = self.detector.calibration.policy
        self.sample, self.period = self._rhythm.samples(self.detector.calibration)
        if self.sample:
            policy = self._sample_policy(self.detector.calibration_at(self._rate), self.period)
            policy = replace(policy, window=policy.window and self.sample)
        self.alarm.policy, self.quiet.policy = policy, replace(policy, threshold=0.5, clear=0.5)
        # Report a silent sensor at once, and clear it slowly, so a loose contact is one fault.
        self.sensor.policy = Policy(0.5, AlarmRule(1, 1), 0.5, policy.clear_rule)

    def _check_sensor(self, *, silent: bool) -> list[EngineEvent]:
        changed = self.sensor.push(*self._span, float(silent))
        return ["sensor-fault" if self.sensor.open else "sensor-ok"] if changed else []

    def _judge(self, window: Window, stop: Stop | None) -> Step:
        calibration, policy = self.detector.calibration_at(window.cut.rate), self.alarm.policy
        scored = ScoredWindow(window.start, window.end, calibration.score(window), window.fault)
        events = self._check_sensor(silent=window.fault == "silent")
        if window.fault == "silent":
            return Step(window, scored, None, False, events)
        if stop and not (calibration.rate and (stop.whole or scored.score > policy.threshold)):
            stop = None  # a pause in sound that scores as normal is part of the machine's work
        is_quiet = stop is not None and stop.status == "quiet"
        if self.quiet.push(*self._span, float(is_quiet)):
            events.append("quiet" if self.quiet.open else "quiet-ended")
        if stop:
            return Step(window, scored, stop, False, events)
        if scored.score > policy.threshold and not (window.fault or self._any_form):
            check_comparable(window.cut, self.detector)
        # A clipped window counts as abnormal, so that it takes as long to raise an alarm.
        score = math.nextafter(policy.threshold, math.inf) if window.fault else scored.score
        change = self.alarm.push(*self._span, score)
        self.judged += 1
        if abnormal := score > policy.threshold:
            self.candidates.append((self.alarm.running, scored))
        oldest = self.alarm.running - self.rule_seconds + ROUNDING
        while self.candidates and self.candidates[0][0] < oldest:
            self.candidates.popleft()
        if self.alarm.open:
            self.confirm_candidates(new_alarm=change == "raised")
        return Step(window, scored, None, abnormal, [*events, change] if change else events)

    def to_json(self) -> dict[str, Any]:
        """The state that `restore` goes on from."""
        latches = {"sound": self.alarm, "dead": self.sensor, "quiet": self.quiet}
        state = {name: latch.to_json() for name, latch in latches.items()}
        return state | {"clock": self.clock, "rate": self._rate, "rhythm": asdict(self._rhythm)}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.clock, self._rhythm = state["clock"], Rhythm(**state.get("rhythm", {}))
        self._rate = state.get("rate", self._rate)
        self._choose_policy()
        self.alarm = Latch.from_json(self.alarm.policy, state["sound"])
        self.sensor = Latch.from_json(self.sensor.policy, state["dead"])
        if "quiet" in state:  # version 1 lacks it
            self.quiet = Latch.from_json(self.quiet.policy, state["quiet"])
