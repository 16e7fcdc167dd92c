"""`detect`: the engine's steps, grouped into a verdict for each recording."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from operator import sub
from statistics import median

from asdpool.audio.timestamps import named_time
from asdpool.common.errors import AsdpoolError, ClipError, Note, warn
from asdpool.common.units import duration
from asdpool.detector.alarms.events import Detection, Event, Status, Stretch, Timeline
from asdpool.detector.alarms.rule import ROUNDING, AlarmRule, Levels, ScoredWindow
from asdpool.detector.calibration.budget import SLAM, persistences, slam_windows
from asdpool.detector.engine import AlarmEngine, Step
from asdpool.detector.fitted import FittedDetector
from asdpool.detector.notes import mismatches
from asdpool.detector.reasons.explanation import explain
from asdpool.detector.signal.frontend import RecordingInfo
from asdpool.detector.signal.inputs import Input
from asdpool.detector.signal.windows import WHOLE

_AS_LONG = 1.1  # times the references' length, as far as a recorder's clips differ


def judge_recordings(
    detector: FittedDetector, inputs: Iterable[Input], *, skip_bad: bool, scores_only: bool
) -> Iterator[Detection]:
    """Each recording's verdict, in order.

    Under a rate, each is judged alone. Under a budget they are one stream, and a verdict waits
    while it may yet become an alarm.
    """
    keeps_scores = scores_only and detector.front_end.model_only  # as a release stored it
    engine = AlarmEngine(detector, wait_for_stops=True, any_form=keeps_scores)
    is_stream = bool(detector.calibration.target.budget) and not scores_only
    waiting: deque[_Tally] = deque()
    announced: set[int] | None = set() if is_stream else None  # alarms in earlier verdicts
    before = None
    for recording, windows in detector.front_end.stream(inputs, detector.joiner()):
        waiting.append(tally := _Tally(engine, recording, scores_only))
        last_end, pause, before = None, _pause(before, recording) * is_stream, recording
        try:
            for window in windows:
                overlap = None if last_end is None else last_end - window.start
                tally.add(engine.push(window, overlap, pause))
                last_end, pause = window.end, 0.0
            tally.add(engine.flush())
        except ClipError as error:
            recording.error = str(error)
        if recording.error:
            for scored in _abnormal_ending(engine):  # the sound that would settle it is missing
                scored.undecided = is_stream
            engine.gap()
        while waiting and not (is_stream and _may_change(engine, *waiting)):
            yield waiting.popleft().verdict(skip_bad, announced)
    ending = _decide_ending(engine) if is_stream else []
    warn(*ending)
    for tally in waiting:
        detection = tally.verdict(skip_bad, announced)
        yield replace(detection, notes=(*detection.notes, *ending))


def _pause(before: RecordingInfo | None, after: RecordingInfo) -> float:
    """The seconds between two files, by the times in their names, or else of their writing."""
    earlier, later = before and before.source.file, after.source.file
    if before and earlier and later:
        with suppress(OSError):
            times = earlier.stat().st_mtime, later.stat().st_mtime
            first, second = map(named_time, (earlier.as_posix(), later.as_posix()), times)
            period = first and second and second - first  # 0 if both have their folder's time
            return (period or times[1] - times[0]) - before.seconds
    return 0.0


def _may_change(engine: AlarmEngine, first: "_Tally", *later: "_Tally") -> bool:
    """Whether the `first` verdict should wait. None waits long while the machine is off."""
    detector = engine.detector
    pending = any(scored is first.last_abnormal for _, scored in engine.candidates)
    waited = sum(tally.seconds or detector.front_end.windowing.window for tally in later)
    return (pending or _is_too_short(engine)) and waited < 2 * engine.rule_seconds


def _is_too_short(engine: AlarmEngine) -> bool:
    """Whether the machine has run, but for less time than an alarm needs."""
    return 0 < engine.alarm.running < (engine.alarm.policy.rule.m - 0.1) * engine.unit


def _abnormal_ending(engine: AlarmEngine) -> dict[ScoredWindow, float]:
    """The windows that more of the same would turn into an alarm, with the time of their ends."""
    since = engine.alarm.running - engine.alarm.abnormal_ending() + ROUNDING
    return {scored: end for end, scored in engine.candidates if end > since}


def _decide_ending(engine: AlarmEngine) -> list[Note]:
    """Decide on the last sound, which the next call will not remember.

    It is undecided if more of the same would raise an alarm, unless it may be a single slam. A call
    that is too short for the rule is an alarm if all of it is above a higher level.
    """
    calibration, lasted = engine.detector.calibration, engine.alarm.abnormal_ending()
    window, short, needed = engine.unit, _is_too_short(engine), engine.alarm.policy.rule.m
    abnormal = list(ending := _abnormal_ending(engine))
    clips_briefly = len(abnormal) < engine.judged and any(scored.fault for scored in abnormal)
    lengths = (why.seconds for scored in abnormal if (why := scored.reason) and why.count == 1)
    if clips_briefly or any(seconds is not None and seconds <= SLAM for seconds in lengths):
        touched = (max(ending.values()) - min(ending.values())) / window + 1
        by_slam = 1 if engine.sample else slam_windows(window)
        abnormal = abnormal if touched > by_slam + 0.5 else []
    if not (short or (abnormal and (engine.sample or lasted > SLAM))):
        return []
    if short and len(abnormal) == engine.judged and _is_beyond_doubt(engine, abnormal):
        engine.confirm_candidates(new_alarm=True)
    for scored in abnormal:
        scored.undecided = not scored.alarm
    amount = f"{needed} samples" if engine.sample else duration(needed * window)
    cause = f"is only {duration(engine.clock)} long" if short else "ends abnormal"
    needs = f"under {calibration.target.budget} an alarm needs {amount}"
    remedy = "give consecutive files in one call, or judge single ones with --false-alarm-rate"
    return [Note(f"the sound {cause}, but {needs}; {remedy}", "short")]


def _is_beyond_doubt(engine: AlarmEngine, abnormal: list[ScoredWindow]) -> bool:
    """Whether all score so high that fewer windows than the rule's keep the budget too."""
    calibration, seconds = engine.detector.calibration, engine.alarm.running
    window, target = calibration.window_seconds, calibration.target
    level = calibration.threshold if seconds >= WHOLE * window else math.inf
    if target.budget and target.threshold is None and level < math.inf:
        count = min(int(seconds / window + 0.1), engine.judged)
        rate = window / target.budget.seconds
        level = max(level, calibration.tail_level(AlarmRule(count, count), rate))
    return all(scored.fault or scored.score > level for scored in abnormal)


class _Tally:
    """One recording's steps. Its memory grows only with the windows that are `flagged`."""

    def __init__(self, engine: AlarmEngine, info: RecordingInfo, scores_only: bool) -> None:
        self._engine, detector = engine, engine.detector
        self._detector, self._recording, self._scores_only = detector, info, scores_only
        rate, self._rule = info.sample_rate, detector.calibration.rule
        self._calibration = detector.calibration_at(rate) if rate else detector.calibration
        self._sound, self._faulty = Levels(self._rule), Levels(self._rule)
        self._timeline, self._power, self._judged = Timeline(), 0.0, 0
        self._pauses: list[Event] = []
        self._quiet_score, self._is_plain = -math.inf, False
        self.flagged: list[ScoredWindow] = []  # abnormal, or with a sensor fault
        self.last_abnormal: ScoredWindow | None = None
        self.seconds = 0.0

    def add(self, steps: Iterable[Step]) -> None:
        for window, scored, stop, abnormal, _ in steps:
            self.seconds, unscored = window.end, stop.status if stop else window.fault
            if unscored == "quiet":
                self._quiet_score = max(self._quiet_score, scored.score)
            score = None if unscored else scored.score
            self._timeline.add(Stretch(window.start, window.end, score, unscored))
            self.last_abnormal = scored if abnormal else self.last_abnormal
            if abnormal or window.fault:
                self.flagged.append(scored)
            if stop:
                start, pauses = window.start, self._pauses
                if pauses and pauses[-1].kind == stop.kind and start <= pauses[-1].end + ROUNDING:
                    start = pauses.pop().start
                pauses.append(Event(stop.kind, start, window.end))
            elif window.fault:
                self._faulty.add(scored)
            else:
                self._sound.add(scored)
                self._power += 10 ** (window.loudness.level / 10)
                self._judged += 1
                if abnormal and not self._scores_only:
                    scored.reason = explain(self._detector, window)
                    self._is_plain = self._is_plain or self._calibration.is_plain(window)

    def verdict(self, skip_bad: bool, announced: set[int] | None) -> Detection:
        """An unreadable recording is an error, unless what could be read of it is abnormal."""
        name, error = self._recording.source.name, self._recording.error
        detection = self._detection(announced) if self.seconds else None
        if not detection or (error and (self._scores_only or not detection.alarm)):
            if not skip_bad:
                raise AsdpoolError(f"{name}: {error}")
            threshold = self._engine.alarm.policy.threshold
            return Detection(name, "error", error=error, threshold=threshold)
        found = list(self._notes(is_stream=announced is not None))
        if error and not skip_bad:
            found.append(Note(error, "incomplete").about(name))
        warn(*found)
        return replace(detection, notes=tuple(found))

    def _detection(self, announced: set[int] | None) -> Detection:
        """The score is the highest that meets the rule, of sound windows if there are any.

        Without an alarm, clipped and quiet windows count too, or they would score as healthy.
        A machine that is off shows no score, and ranks as a typical normal recording.
        """
        self._sound.finish()
        self._faulty.finish()
        score = (self._sound if self._judged else self._faulty).highest
        lengths, threshold = self._chances()
        events = list(self._events(announced, threshold))
        alarm = any(event.kind in ("alarm", "ongoing") for event in events)
        if events and not alarm:
            score = max([score, *(bad.score for bad in self.flagged if bad.fault == "clipped")])
        pauses = list(self._settled_pauses())
        if (quiet := any(pause.kind == "quiet" for pause in pauses)) and not alarm:
            score = max(score, self._quiet_score)
        if off := not (self._judged or self.flagged or quiet):
            score = float(median(self._calibration.held_out))
        undecided = any(scored.undecided for scored in self.flagged)
        calm: Status = "undecided" if undecided else "normal"
        calm = "quiet" if quiet else "off" if off else calm
        usual, level_db = self._detector.usual_level, None
        if self._detector.front_end.ignore_gain and usual is not None and self._judged:
            level_db = 10 * math.log10(self._power / self._judged) - usual
        p_value = min(self._calibration.p_value(score) * (1 if alarm else lengths), 1.0)
        return Detection(
            path=self._recording.source.name,
            status="alarm" if alarm else "sensor-fault" if events else calm,
            score=None if off else score,
            p_value=None if off else p_value,
            seconds=self.seconds,
            events=tuple(sorted([*events, *pauses], key=lambda event: event.start)),
            warning=self._recording.note,
            error=self._recording.error,
            threshold=float(threshold),
            persistence=self._engine.persistence if lengths == 1 else "for its length",
            level_db=level_db,
            timeline=tuple(self._timeline.stretches),
            anomaly_score=score,
        )

    def _chances(self) -> tuple[float, float]:
        """How many chances of a false alarm a long recording has, and the threshold for that.

        The usual one holds for a sound that is plain, fills much of it, or lasts beyond chance.
        """
        calibration, usual = self._calibration, self._engine.alarm.policy.threshold
        lengths = self.seconds / calibration.windows.unit_seconds
        abnormal = [scored for scored in self.flagged if scored.level > usual and not scored.fault]
        is_long = calibration.target.by_rate and calibration.rate and lengths > _AS_LONG
        if self._is_plain or not is_long or self._judged < max(2, 2 * len(abnormal)):
            return 1.0, usual
        rule = persistences(window := calibration.window_seconds)[0]
        level = calibration.tail_level(rule, calibration.rate / 2 / self._judged)
        starts = [scored.start for scored in abnormal if scored.level > level + calibration.offset]
        ends = starts[math.ceil(rule.m * window / self._detector.front_end.windowing.hop) - 1 :]
        lasts = min(map(sub, ends, starts), default=math.inf) < (rule.n - 0.5) * window
        if lasts or len(abnormal) > max(self._judged / 3, rule.m):
            return 1.0, usual
        return lengths, calibration.threshold_for(lengths, self._judged)

    def _settled_pauses(self) -> Iterator[Event]:
        """What is briefly quiet next to a standstill is the machine running down or up."""
        brief = (self._rule.m + 1.5) * self._calibration.window_seconds
        for at, pause in enumerate(self._pauses):
            still = (near for near in self._pauses[max(at - 1, 0) : at + 2] if near.kind == "off")
            gaps = (max(near.start - pause.end, pause.start - near.end) for near in still)
            passing = pause.end - pause.start < brief and min(gaps, default=brief) <= ROUNDING
            yield replace(pause, kind="start-stop") if passing and pause.kind == "quiet" else pause

    def _events(self, announced: set[int] | None, threshold: float) -> Iterator[Event]:
        """Alone, a recording's alarms are its windows that meet the rule; else the engine's."""
        if announced is None:
            met = (scored for scored in self.flagged if scored.fault or scored.level > threshold)
            for run in self._runs(met):
                yield self._event(run, max(scored.level for scored in run))
            return
        for run in self._runs(scored for scored in self.flagged if scored.fault == "silent"):
            yield Event("silent", run[0].start, run[-1].end)
        confirmed = (scored for scored in self.flagged if scored.alarm)
        for number, members in groupby(confirmed, key=lambda scored: scored.alarm):
            event = self._event(list(members))
            if event.kind == "alarm":
                event = replace(event, kind="ongoing") if number in announced else event
                announced.add(number)
            yield event

    def _runs(self, windows: Iterable[ScoredWindow]) -> list[list[ScoredWindow]]:
        runs: list[list[ScoredWindow]] = []
        for window in windows:
            # Windows that meet the rule together are one alarm, even with a quiet one between.
            gaps = 0 if window.fault else self._rule.n - self._rule.m
            reach = ROUNDING + gaps * (window.end - window.start)
            last = runs[-1][-1] if runs else None
            if not last or last.fault != window.fault or window.start - last.end > reach:
                runs.append([])
            runs[-1].append(window)
        return runs

    def _event(self, run: list[ScoredWindow], score: float | None = None) -> Event:
        """The reason is that of the worst window that has no sensor fault."""
        start, end = run[0].start, run[-1].end
        worst = max(run, key=lambda scored: (not scored.fault, scored.score))
        if worst.fault:
            return Event(worst.fault, start, end)
        score = worst.score if score is None else score
        return Event("alarm", start, end, score, self._calibration.p_value(score), worst.reason)

    def _notes(self, *, is_stream: bool) -> Iterator[Note]:
        recording, name = self._recording, self._recording.source.name
        brief = (scored.fault == "clipped" and not scored.alarm for scored in self.flagged)
        if is_stream and any(brief):
            yield Note("it is clipped, but too briefly for a sensor fault", "clipped").about(name)
        if recording.note:
            yield Note(recording.note, "incomplete").about(name)
        if recording.opening:
            yield from mismatches(recording.opening, self._detector)
