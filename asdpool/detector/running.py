"""Recordings in a row as one stretch of running time, which is what a budget counts."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

from asdpool.common.errors import Note
from asdpool.detector.alarms.events import Detection, Event
from asdpool.detector.alarms.latch import Latch
from asdpool.detector.alarms.rule import ROUNDING, Heard
from asdpool.detector.calibration.budget import SLAM, duration, slam_windows, threshold_alone
from asdpool.detector.calibration.calibrated import Calibrated
from asdpool.detector.listener import Listener
from asdpool.detector.reasons.explanation import Explainer
from asdpool.detector.signal.windows import WHOLE


class Running:
    """One latch for all the recordings of a call. It tells each `Follower` what its alarms are."""

    def __init__(self, fitted: Calibrated) -> None:
        self._fitted, self._latch = fitted, Latch(fitted.policy)
        self._reach = fitted.rule.n * fitted.window_seconds
        self._offset, self._raised, self._announced = 0.0, 0, 0
        # Abnormal windows that may yet raise an alarm, each with the running time at its end.
        self._pending: deque[tuple[float, Follower, Heard]] = deque()
        self._windows = 0

    def hear(self, follower: "Follower", heard: Heard) -> None:
        """Take the next window that is judged or clipped."""
        latch, policy = self._latch, self._latch.policy
        score = policy.clipped(heard.score) if heard.fault else heard.score
        change = latch.hear(self._offset + heard.start, self._offset + heard.end, score)
        self._windows += 1
        if score > policy.threshold:
            self._pending.append((latch.running, follower, heard))
        while self._pending and self._pending[0][0] < latch.running - self._reach + ROUNDING:
            self._pending.popleft()
        self._raised += change == "raised"
        if latch.open:
            self._join()

    def _join(self) -> None:
        for _, follower, heard in self._pending:
            follower.alarms.append((self._raised, heard))
        self._pending.clear()

    def passed(self, seconds: float, *, whole: bool) -> None:
        """A recording has ended. Unless it was `whole`, sound is missing."""
        self._offset += seconds
        if not whole:
            self._latch.gap()
            if not self._latch.remembers:
                self._pending.clear()

    def may_change(self, follower: Listener, later: float) -> bool:
        """Whether its verdict should wait. None waits long while the machine is off.

        `later` is the seconds of the recordings after it.
        """
        pending = self._is_short or any(one[1] is follower for one in self._pending)
        return pending and later < 2 * self._reach

    @property
    def _is_short(self) -> bool:
        fitted = self._fitted
        return 0 < self._latch.running < (fitted.rule.m - 0.1) * fitted.window_seconds

    @property
    def _ends_abnormal(self) -> bool:
        return bool(self._pending) and self._pending[-1][0] == self._latch.running

    def is_first(self, alarm: int) -> bool:
        """Whether no earlier recording has told of this alarm."""
        first, self._announced = alarm > self._announced, max(alarm, self._announced)
        return first

    def finish(self) -> Iterator[Note]:
        """Deal with sound that was too short for the rule, or that ended while it was abnormal."""
        fitted, heard = self._fitted, self._latch.running
        needed = fitted.rule.m * fitted.window_seconds
        needs = f"under {fitted.aim.budget} an alarm needs {duration(needed)} of abnormal sound"
        if self._is_short:
            level = threshold_alone(
                fitted.aim, fitted.series, fitted.window_seconds, heard, fitted.log_step
            )
            level = max(level, fitted.threshold)
            self._decide_short(level)
            text = (
                f"{duration(heard)} of sound is too short, since {needs}. So little raises one "
                f"only if all of it scores above {level:.2f}; give consecutive files in one "
                "call, use asdpool watch, or judge single files with --false-alarm-rate"
            )
            yield Note(text, "short")
        elif self._ends_abnormal:
            yield Note(f"the sound is abnormal as it ends, but not yet for long: {needs}", "short")

    def _decide_short(self, level: float) -> None:
        """An alarm if all is above `level`. Undecided if more of the same would raise one.

        What may be a single slam is neither.
        """
        abnormal, fitted = [heard for *_, heard in self._pending], self._fitted
        clips_briefly = len(abnormal) < self._windows and any(one.fault for one in abnormal)
        if clips_briefly or any(map(_is_slam, abnormal)):
            touched = (self._pending[-1][0] - self._pending[0][0]) / fitted.window_seconds + 1
            if touched < slam_windows(fitted.window_seconds) + 0.5:
                return
        comparable = self._latch.running >= WHOLE * fitted.window_seconds
        plain = [one for one in abnormal if one.fault or (comparable and one.score > level)]
        if len(plain) == self._windows:
            self._raised += 1
            self._join()
        elif self._ends_abnormal or len(abnormal) / self._windows >= fitted.rule.m / fitted.rule.n:
            for _, follower, _ in self._pending:
                follower.undecided = True


def _is_slam(heard: Heard) -> bool:
    why = heard.reason
    return bool(why and why.count == 1 and why.seconds is not None and why.seconds <= SLAM)


class Follower(Listener):
    """Follows one recording of a stream. Its score is its own, and its alarms are the stream's.

    `alarms` has each window that is part of an alarm, with that alarm's number.
    """

    def __init__(self, fitted: Calibrated, explainer: Explainer | None, running: Running) -> None:
        super().__init__(fitted, fitted.rule, explainer)
        self._running, self.undecided = running, False
        self.alarms: list[tuple[int, Heard]] = []
        self._clips = 0

    def _take(self, heard: Heard, risen: list[Heard]) -> list[Heard]:
        if heard.fault == "silent":
            return self._mark([heard])
        self._clips += heard.fault == "clipped"
        self._running.hear(self, heard)
        return []

    def _events(self, risen: list[Heard]) -> list[Event]:
        events = super()._events([])  # of silence
        for number, pairs in groupby(self.alarms, key=lambda pair: pair[0]):
            run = [heard for _, heard in pairs]
            start, end = run[0].start, run[-1].end
            if not (sound := [one for one in run if not one.fault]):
                events.append(Event("clipped", start, end))
                continue
            worst = max(sound, key=lambda one: one.score)
            event = Event(
                "alarm", start, end, worst.score, self._fitted.p_value(worst.score), worst.reason
            )
            events.append(
                event if self._running.is_first(number) else replace(event, kind="ongoing")
            )
        return events

    def finish(self, name: str, note: str | None = None) -> Detection:
        found = super().finish(name, note)
        if self._clips > sum(bool(heard.fault) for _, heard in self.alarms):
            text = "it is clipped, but too briefly to count as a sensor fault"
            found = replace(found, notes=(*found.notes, Note(text, "clipped").about(name)))
        undecided = self.undecided and found.status == "normal"
        return replace(found, status="undecided") if undecided else found
