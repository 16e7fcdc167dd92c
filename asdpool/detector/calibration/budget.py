"""The threshold, the persistence and the clearing level, calibrated together for a budget."""

import math
from bisect import bisect_left
from functools import partial

import numpy as np

from asdpool.detector.alarms.rule import ROUNDING, AlarmRule, Latch, Policy
from asdpool.detector.calibration.tail import Tail
from asdpool.detector.calibration.target import Budget
from asdpool.score.arrays import Flags, Floats
from asdpool.score.audit import far_out

SLAM, MINUTE = 3.0, 60.0  # seconds: a noise that must raise no alarm; the delay for a lasting fault
SAMPLES = AlarmRule(4, 6)  # a majority, so that noises which the references lack seldom meet it
_USUAL = 0.95  # of normal windows stay below the threshold, however loose the budget


def persistences(window: float) -> list[AlarmRule]:
    """The rules that ignore a slam and raise a lasting fault within a minute, shortest first.

    Where the minute allows, a slam and one chance window beside it are ignored too.
    """
    longest, touched = int(MINUTE / window + 0.1), slam_windows(window)
    least = max(touched + 1, min(touched + 2, longest - 1))
    rules = [AlarmRule(m := max(least, math.ceil(longest / 2)), max(longest, m + 1))]
    while (half := rules[0].n // 2) >= 2 * least:
        rules.insert(0, AlarmRule(math.ceil(half / 2), half))
    return rules


def slam_windows(window: float) -> int:
    """How many windows a slam can touch."""
    return math.ceil(SLAM / window - ROUNDING) + 1


def policy_at(threshold: float, rule: AlarmRule, scores: Floats, window: float | None) -> Policy:
    """The policy in which an alarm clears once five windows of six are halfway back to usual.

    The level is raised where the normal `scores` themselves would seldom do that.
    """
    span = max(rule.n, 6)
    clear_rule = AlarmRule(math.ceil(5 * span / 6), span)
    usual, most = np.quantile(scores, [0.5, 5 / 6]) if len(scores) else (threshold, threshold)
    clear = min(max((usual + threshold) / 2, most), threshold)
    return Policy(threshold, rule, float(clear), clear_rule, window)


def calibrate(
    scores: Floats,
    window: float,
    budget: Budget,
    rule: AlarmRule | None,
    log_step: float = 0.0,
    period: float | None = None,
) -> Policy:
    """The policy for held-out `scores` of windows that follow each other without overlap.

    A stricter budget first lengthens the persistence, unless a `rule` is given, and then lifts the
    threshold. The references themselves must keep to the budget too. `log_step` is `Tail`'s.
    With a `period`, it is for samples that far apart, which may be as alike as these neighbours.
    """
    touched, rate = slam_windows(window), (period or window) / budget.seconds
    calm = scores if rule and rule.m <= touched else _without_slams(scores, touched)
    tail, floor = Tail(calm, log_step), float(np.quantile(calm, _USUAL, method="lower"))
    for chosen in [rule] if rule else [SAMPLES] if period else persistences(window):
        if (level := tail.level(chosen, rate)) <= floor:
            break
    policy = partial(policy_at, rule=chosen, scores=scores, window=None if rule else window)
    played = calm if period else scores  # a slam touches only one sample

    def holds(threshold: float) -> bool:
        return count_raised(policy(threshold), played, window) <= len(scores) * rate

    if not holds(level := max(level, floor)):
        higher = np.sort(played[played > level]).tolist()
        level = higher[bisect_left(higher, True, key=holds)]
    return policy(level)


def _without_slams(scores: Floats, touched: int) -> Floats:
    """Cut off what is far out but too brief for an alarm, or one slam would make the tail heavy."""
    far = far_out(scores)
    return np.where(far & ~lasting(far, touched + 1), scores[~far].max(), scores)


def lasting(flags: Flags, count: int) -> Flags:
    """The flags that are among `count` or more in a row."""
    runs = np.cumsum(~flags)
    return flags & (np.bincount(runs, flags)[runs] >= count)


def count_raised(policy: Policy, scores: Floats, window: float) -> int:
    """How many alarms these windows raise, one after the other."""
    latch = Latch(policy)
    windows = enumerate(scores.tolist())
    return sum(latch.push(n * window, (n + 1) * window, score) == "raised" for n, score in windows)
