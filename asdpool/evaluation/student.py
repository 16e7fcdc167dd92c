"""Student's t distribution. Importing SciPy's would cost a sweep more than all its tables do."""

from functools import cache

import numpy as np

from asdpool.score.metrics import Floats


def two_sided_p(t: Floats, freedom: Floats) -> Floats:
    """``P(|T| > t)``, the mean over a from 0 to pi / 2 of ``(1 + t^2 / (n sin^2 a))^(-n / 2)``."""
    return _tail_and_slope(t, freedom)[0]


def critical_value(rate: float, freedom: Floats) -> Floats:
    """The t whose `two_sided_p` is `rate`, for rates up to 0.3."""
    t = np.ones_like(freedom)
    for _ in range(50):  # Newton's steps, which rise to the root since the tail is convex
        tail, slope = _tail_and_slope(t, freedom)
        step = (rate - tail) / slope
        t = t + step
        if not (step > 1e-6).any():
            break
    return t


def _tail_and_slope(t: Floats, freedom: Floats) -> tuple[Floats, Floats]:
    sines, weights = _quadrature()
    t, freedom = np.asarray(t)[..., None], np.asarray(freedom)[..., None]
    base = 1 + t**2 / (freedom * sines)
    heights = weights * base ** (-freedom / 2)
    return heights.sum(-1) / weights.sum(), -(heights * t / (sines * base)).sum(-1)


@cache
def _quadrature() -> tuple[Floats, Floats]:
    """Squared sines and weights. The angles crowd near 0, where a small t makes a steep step."""
    steps = (np.arange(96) + 0.5) * np.pi / 192
    weights = np.sin(2 * steps) ** 3
    angles = np.pi / 2 * np.sin(steps) ** 4 * (3 - 2 * np.sin(steps) ** 2)
    return np.sin(angles) ** 2, weights / weights.sum()
