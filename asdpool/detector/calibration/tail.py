"""How high normal scores may go, and stay, far beyond the time that was recorded.

The scores are modelled as a sinh-arcsinh transform of a Gaussian series, some share of which is
autocorrelated. A few minutes fit many such models. So each is weighted by how well it fits, and
the level is one that holds for most of that weight. docs/method.md#from-minutes-to-days has more.
"""

import math
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from asdpool.detector.alarms.rule import AlarmRule
from asdpool.score.arrays import Floats

CONFIDENCE, TOLERANCE = 0.9, 3  # how sure it is that a rate holds within this factor
FEWEST_SCORES = 3

# The series that are weighed. A shape of 1 is a Gaussian tail, 1/2 an exponential one.
_SHAPES, _SKEWS = (grid.ravel() for grid in np.meshgrid(np.linspace(0.3, 1, 8), np.arange(4) / 4))
_CORRELATIONS = (np.arange(20) + 0.5) / 20
_DRIFT_SHARES, _DRIFT_WINDOWS = (np.arange(5) + 0.5) / 5, 20 * 3 ** np.arange(8)
_NODES = np.array([NormalDist().inv_cdf((at + 0.5) / 15) for at in range(15)])
_LEVELS = np.linspace(0, 7.5, 76)  # standard deviations
_MARGINS = np.linspace(-9, 9, 721)
_CHANCES = np.array([math.erfc(-z / math.sqrt(2)) / 2 for z in _MARGINS])


class Tail:
    """The distribution of future scores, given the `scores` of windows in their order.

    Where a step of the score is `log_step` in the log of a distance, it is the distances that are
    extrapolated. The same tail in their logs would give a level that no sound reaches.
    """

    def __init__(self, scores: Floats, log_step: float = 0.0) -> None:
        self._log_step, self._usual = log_step, float(np.median(scores))
        scores = np.exp(log_step * (scores - self._usual)) if log_step else scores
        low, self._centre, high = np.quantile(scores, [0.25, 0.5, 0.75])
        self._spread = (high - low) / 1.349 or np.ptp(scores) or 1.0
        angles = np.arcsinh((scores - self._centre) / self._spread)
        self._correlations, spectra = _series(len(scores))
        self._error = np.sqrt(spectra[:, 0] / len(scores))  # of the mean, in deviations
        inverse, volume = 1 / spectra[:, 1:], np.log(spectra[:, 1:]).sum(axis=1)
        fits = [_fit(angles, *bend, inverse) for bend in zip(_SHAPES, _SKEWS, strict=True)]
        evidence, self._mean, self._deviation = np.stack(fits, axis=1)  # each (bends, memories)
        evidence -= volume / 2
        self._weights = np.exp(evidence - evidence.max())
        # Wilson and Hilferty's quantiles of a deviation that is estimated from this many scores.
        variance = 2 / (9 * (len(scores) - 1))
        self._factors = (1 - variance + _NODES * math.sqrt(variance)) ** -1.5

    def level(self, rule: AlarmRule, rate: float) -> float:
        """The score that `rule` comes to pass at most `rate` times for each window.

        That is more likely than not, and holds within the `TOLERANCE` with `CONFIDENCE`.
        """
        likely, sure = gaussian_levels(rule, rate, 1), gaussian_levels(rule, rate, TOLERANCE)
        level = max(self._bound(likely, 0.5), self._bound(sure, CONFIDENCE))
        return self._usual + math.log(max(level, 1)) / self._log_step if self._log_step else level

    def _bound(self, levels: Floats, confidence: float) -> float:
        bend, memory = kept = np.nonzero(self._weights > 1e-4)
        heights = np.interp(self._correlations[memory], _CORRELATIONS, levels)
        heights = heights[:, None, None] + _NODES[:, None] * self._error[memory, None, None]
        deviations = self._deviation[kept][:, None, None] * self._factors
        straight = (self._mean[kept][:, None, None] + heights * deviations).reshape(len(bend), -1)
        angles = (np.arcsinh(straight) + _SKEWS[bend, None]) / _SHAPES[bend, None]
        weights = np.broadcast_to(self._weights[kept][:, None], angles.shape)
        angle = np.quantile(angles, confidence, weights=weights, method="inverted_cdf")
        return float(self._centre + self._spread * np.sinh(angle))


def _series(count: int) -> tuple[Floats, Floats]:
    """Each series' correlation between neighbours, and the variances of its cosine transform.

    Either all of it is correlated, or a share drifts, no more slowly than `count` windows can show.
    """
    drifting, times = np.meshgrid(_DRIFT_SHARES, _DRIFT_WINDOWS[count >= _DRIFT_WINDOWS * 2])
    shares = np.append(np.ones(len(_CORRELATIONS)), drifting)
    memories = np.append(_CORRELATIONS, np.exp(-1 / times))
    share, memory, angles = shares[:, None], memories[:, None], np.arange(count) * np.pi / count
    spectra = (1 - memory**2) / (1 + memory**2 - 2 * memory * np.cos(angles))
    # The mean's variance is exact.
    spectra[:, 0] -= 2 * memories * (1 - memories**count) / (count * (1 - memories) ** 2)
    return shares * memories, share * spectra + 1 - share


def _fit(angles: Floats, shape: float, skew: float, inverse: Floats) -> Floats:
    """The log of the evidence, the mean and the deviation, under each `inverse` spectrum.

    The scores are first straightened by a sinh-arcsinh transform.
    """
    bent, count = shape * angles - skew, len(angles)
    values = np.sinh(bent)
    powers = np.abs(np.fft.rfft(np.append(values, values[::-1]))[1:count]) ** 2 / (2 * count)
    variance = np.maximum(inverse @ powers / (count - 1), 1e-12)
    evidence = np.log(shape * np.cosh(bent)).sum() - (count - 1) / 2 * np.log(variance)
    return np.array([evidence, np.full(len(variance), values.mean()), np.sqrt(variance)])


@lru_cache(64)
def gaussian_levels(rule: AlarmRule, rate: float, tolerance: float) -> Floats:
    """For each correlation, the level at which a standard series comes to meet `rule` at `rate`.

    The windows that a rule spans share one part of their scores, and each adds its own. A window
    completes the rule if it is high, M - 1 of the N - 1 before it are, and the one before is not.
    The more they share, the farther out the level lies, where the tail is least known, and the
    less of the `tolerance` is used.
    """
    ways = math.lgamma(rule.n) - math.lgamma(rule.m) - math.lgamma(rule.n - rule.m + 1)
    high, low = np.log(_CHANCES), np.log(_CHANCES[::-1])
    completes = np.exp(ways + rule.m * high + (rule.n - rule.m + 1) * low)
    levels = []
    for rho in _CORRELATIONS:
        # By how many of a window's own deviations the shared part lies above each level.
        width, centres = math.sqrt(rho / (1 - rho)), -_LEVELS[:, None] / math.sqrt(1 - rho)
        density = np.exp(-(((_MARGINS - centres) / width) ** 2) / 2) / width / math.sqrt(math.tau)
        rates = density @ completes * (_MARGINS[1] - _MARGINS[0])
        worst = np.maximum.accumulate(rates[::-1])
        allowed = rate * (tolerance - (tolerance - 1) * rho)
        levels.append(np.interp(math.log(allowed), np.log(worst + 1e-300), _LEVELS[::-1]))
    return np.array(levels)
