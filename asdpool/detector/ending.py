"""Under a budget, a call of `detect` that ends before its rule can decide."""

from asdpool.common.errors import Note
from asdpool.common.units import duration
from asdpool.detector.alarms.rule import ScoredWindow
from asdpool.detector.calibration.budget import SLAM, slam_windows, threshold_alone
from asdpool.detector.engine import AlarmEngine
from asdpool.detector.signal.windows import WHOLE


def is_too_short(engine: AlarmEngine) -> bool:
    """Whether the machine has run, but for less time than an alarm needs."""
    calibration = engine.detector.calibration
    return 0 < engine.alarm.running < (calibration.rule.m - 0.1) * calibration.window_seconds


def decide_ending(engine: AlarmEngine) -> list[Note]:
    """Decide on sound that was too short for the rule, or say that it ended while abnormal."""
    calibration, seconds = engine.detector.calibration, engine.alarm.running
    target, window = calibration.target, calibration.window_seconds
    needed = duration(calibration.rule.m * window)
    needs = f"under {target.budget} an alarm needs {needed} of abnormal sound"
    if not is_too_short(engine):
        text = f"the sound is abnormal as it ends, but not yet for long: {needs}"
        return [Note(text, "short")] if _ends_abnormal(engine) else []
    level = threshold_alone(target, calibration.series, window, seconds, calibration.model.log_step)
    level = max(level, calibration.threshold)
    _decide_short(engine, level)
    text = (
        f"{duration(seconds)} of sound is too short, since {needs}. So little raises one "
        f"only if all of it scores above {level:.2f}; give consecutive files in one "
        "call, use asdpool watch, or judge single files with --false-alarm-rate"
    )
    return [Note(text, "short")]


def _ends_abnormal(engine: AlarmEngine) -> bool:
    return bool(engine.candidates) and engine.candidates[-1][0] == engine.alarm.running


def _decide_short(engine: AlarmEngine, level: float) -> None:
    """An alarm if all is above `level`, and undecided if more of the same would raise one.

    What may be a single slam is neither.
    """
    rule, window = engine.detector.calibration.rule, engine.detector.calibration.window_seconds
    abnormal = [scored for _, scored in engine.candidates]
    clips_briefly = len(abnormal) < engine.judged and any(scored.fault for scored in abnormal)
    if clips_briefly or any(map(_is_slam, abnormal)):
        touched = (engine.candidates[-1][0] - engine.candidates[0][0]) / window + 1
        if touched < slam_windows(window) + 0.5:
            return
    comparable = engine.alarm.running >= WHOLE * window
    plain = sum(bool(scored.fault or (comparable and scored.score > level)) for scored in abnormal)
    if plain == engine.judged:
        engine.confirm_candidates(new_alarm=True)
    elif _ends_abnormal(engine) or len(abnormal) / engine.judged >= rule.m / rule.n:
        for scored in abnormal:
            scored.undecided = True


def _is_slam(scored: ScoredWindow) -> bool:
    why = scored.reason
    return bool(why and why.count == 1 and why.seconds is not None and why.seconds <= SLAM)
