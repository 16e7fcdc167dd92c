"""The detector's core: it takes one window at a time, and says what changed."""

import math
from statistics import median

from asdpool.detector.alarms.events import Detection, Event
from asdpool.detector.alarms.rule import ROUNDING, AlarmRule, Heard, Levels
from asdpool.detector.alarms.timeline import Stretch, Timeline
from asdpool.detector.calibration.calibrated import Calibrated
from asdpool.detector.reasons.explanation import Explainer
from asdpool.detector.signal.windows import Window
from asdpool.detector.stops import Pauses


class Listener:
    """Follows one recording. Its memory grows only with the abnormal windows.

    With an `explainer`, each abnormal window gets the reason for its score.
    """

    def __init__(self, fitted: Calibrated, rule: AlarmRule, explainer: Explainer | None) -> None:
        self._fitted, self._rule, self._explainer = fitted, rule, explainer
        self._sound, self._faulty = Levels(rule), Levels(rule)
        self._abnormal: set[Heard] = set()
        self._timeline, self._clipped = Timeline(), float("-inf")
        self._pauses = Pauses()
        self._power, self._judged = 0.0, 0
        self.seconds = 0.0

    @property
    def level(self) -> float | None:
        """Of the windows that were judged, in dB."""
        return 10 * math.log10(self._power / self._judged) if self._judged else None

    def hear(self, window: Window) -> list[Heard]:
        """The windows that are abnormal as of this one: part of an alarm, or a sensor fault."""
        heard = Heard(window.start, window.end, self._fitted.score(window), window.fault)
        self.seconds = window.end
        stop = window.stop if self._fitted.rate else None
        if stop and stop.holds(heard.score > self._fitted.threshold):
            self._pauses.add(window.start, window.end, stop)
            self._timeline.add(Stretch(window.start, window.end, None, "off"))
            return []
        score = None if window.fault else heard.score
        self._timeline.add(Stretch(window.start, window.end, score, window.fault))
        if window.fault == "clipped":
            self._clipped = max(self._clipped, heard.score)
        if window.fault:
            self._faulty.add(heard)
            return self._take(heard, [heard])
        self._power += 10 ** (window.loudness.level / 10)
        self._judged += 1
        if self._explainer and heard.score > self._fitted.threshold:
            heard.reason = self._explainer.explain(window)
        return self._take(heard, self._sound.add(heard))

    def _take(self, heard: Heard, risen: list[Heard]) -> list[Heard]:
        return self._mark(risen)

    def _mark(self, windows: list[Heard]) -> list[Heard]:
        new = [
            one
            for one in windows
            if (one.fault or one.level > self._fitted.threshold) and one not in self._abnormal
        ]
        self._abnormal.update(new)
        return new

    def finish(self, name: str, note: str | None = None) -> Detection:
        """The verdict. Its score is the highest level, of sound windows if there are any.

        A sensor fault counts its clipped windows too, or a violent fault would score as healthy.
        A machine that is off shows no score, and ranks as a typical normal recording.
        """
        risen = self._sound.finish()
        self._faulty.finish()
        score = (self._sound if self._sound.highest > float("-inf") else self._faulty).highest
        events = self._events(risen)
        alarm = any(event.kind in ("alarm", "ongoing") for event in events)
        if failed := bool(events) and not alarm:
            score = max(score, self._clipped)
        if off := not (events or self._judged or self._faulty.chains):
            score = float(median(self._fitted.held_out))
        return Detection(
            path=name,
            status="alarm" if alarm else "sensor-fault" if failed else "off" if off else "normal",
            score=None if off else score,
            p_value=None if off else self._fitted.p_value(score),
            notes=tuple(one.about(name) for one in self._pauses.notes()),
            threshold=float(self._fitted.threshold),
            timeline=tuple(self._timeline.stretches),
            anomaly_score=score,
            seconds=self.seconds,
            events=tuple(sorted([*events, *self._pauses.events], key=lambda one: one.start)),
            warning=note,
        )

    def _events(self, risen: list[Heard]) -> list[Event]:
        self._mark(risen)
        return list(map(self._event, self._runs()))

    def _runs(self) -> list[list[Heard]]:
        runs: list[list[Heard]] = []
        for one in sorted(self._abnormal, key=lambda one: one.start):
            # Windows that satisfy the rule together are one alarm, even with a quiet one between.
            gaps = 0 if one.fault else self._rule.n - self._rule.m
            reach = ROUNDING + gaps * (one.end - one.start)
            if not runs or runs[-1][0].fault != one.fault or one.start - runs[-1][-1].end > reach:
                runs.append([])
            runs[-1].append(one)
        return runs

    def _event(self, run: list[Heard]) -> Event:
        start, end = run[0].start, run[-1].end
        if fault := run[0].fault:
            return Event(fault, start, end)
        score, worst = max(one.level for one in run), max(run, key=lambda one: one.score)
        return Event("alarm", start, end, score, self._fitted.p_value(score), worst.reason)
