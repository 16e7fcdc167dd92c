"""From held-out scores of normal recordings to p-values and alarms."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from asdpool.common.errors import AsdpoolError


def _checked(scores: ArrayLike) -> NDArray[np.float64]:
    array = np.asarray(scores, np.float64)
    if np.isnan(array).any():
        raise AsdpoolError(
            "a score is NaN, so it cannot be ranked; give scores from a fitted model"
        )
    return array


def p_values(held_out: ArrayLike, scores: ArrayLike) -> NDArray[np.float64]:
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
