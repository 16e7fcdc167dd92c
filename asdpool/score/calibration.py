"""From held-out scores of normal recordings to p-values and alarms."""

import math
from decimal import ROUND_CEILING, Context
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from asdpool.common.errors import AsdpoolError, Note
from asdpool.score.arrays import Floats


def _checked(scores: ArrayLike) -> Floats:
    array = np.asarray(scores, np.float64)
    if np.isnan(array).any():
        raise AsdpoolError(
            "a score is NaN, so it cannot be ranked; give scores from a fitted model"
        )
    return array


def p_values(held_out: ArrayLike, scores: ArrayLike) -> Floats:
    """``p = (1 + #{held_out >= score}) / (n + 1)``: how often a normal recording scores so high."""
    ordered = np.sort(_checked(held_out), axis=None)
    at_least = len(ordered) - np.searchsorted(ordered, _checked(scores))
    return np.asarray((1 + at_least) / (len(ordered) + 1), np.float64)


def threshold(held_out: ArrayLike, rate: float) -> float:
    """The score above which ``p <= rate``. Infinite if `rate` is below ``1 / (n + 1)``."""
    if not 0 < rate < 1:
        raise AsdpoolError(f"the false-alarm rate must lie between 0 and 1, not {rate}")
    ordered = np.sort(_checked(held_out), axis=None)
    # The same division as in `p_values`, so that the two agree where the rate is met exactly.
    allowed = np.count_nonzero(np.arange(1, len(ordered) + 1) / (len(ordered) + 1) <= rate)
    return float(ordered[-allowed]) if allowed else math.inf


def check_false_alarm_rate(rate: object) -> None:
    """Refuse a rate that is no probability, such as one given in per cent."""
    if not isinstance(rate, Real) or not 1e-9 <= float(rate) < 1:
        raise AsdpoolError(f"the false-alarm rate is a fraction such as 0.05, not {rate!r}")


def needed_for(rate: float) -> int:
    """The fewest held-out scores that support a rate: n support none below 1 / (n + 1)."""
    count = max(1, math.ceil(1 / rate) - 2)
    while 1 / (count + 1) > rate:
        count += 1
    return count


def supported_rate(
    rate: float, count: int, unit: str, *, asked: bool = False
) -> tuple[float, list[Note]]:
    """The rate to use with `count` held-out scores. One that is too low would never raise an alarm.

    It is refused if the user `asked` for it. A default gives way to the lowest that is supported,
    with a note, and with no scores at all to 0.
    """
    if count and rate >= 1 / (count + 1):
        return rate, []
    lowest = float(Context(3, ROUND_CEILING).divide(1, count + 1))  # so that it can be typed
    cause = f"{count} {unit} support no false-alarm rate below {lowest:g}"
    cause = cause if count else f"the {unit} are too few to hold one out and calibrate an alarm"
    needs = f"{rate:g} needs {max(3, needed_for(rate))}"
    if asked:
        raise AsdpoolError(f"{cause}, and {needs}; add more, or change --false-alarm-rate")
    text = f"{cause}, so that rate is used; {needs}" if count else f"{cause}; add more"
    return 1 / (count + 1) if count else 0.0, [Note(text, "rate")]
