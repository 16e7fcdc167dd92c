"""Days of normal scores, and the alarms that a calibrated latch raises on them."""

from typing import NamedTuple

import numpy as np
from scipy import signal, stats

from asdpool.common.units import DAY
from asdpool.detector.alarms.rule import Latch
from asdpool.detector.calibration import calibration
from asdpool.detector.calibration.budget import MINUTE, calibrate, count_raised
from asdpool.detector.calibration.stretches import Grouping
from asdpool.detector.calibration.target import AlarmTarget, Budget
from asdpool.detector.references import Reference
from asdpool.pipeline.presets import EncoderKey, choose_settings
from asdpool.pipeline.recipes import Recipe
from tests.support import RATE, seeded

_GRID = np.linspace(-6, 6, 2001)
_STUDENT = stats.t.ppf(stats.norm.cdf(_GRID), 3)


def gaussian(random, count, memory=0.0):
    steps = random.normal(size=count)
    steps[1:] *= np.sqrt(1 - memory**2)
    return signal.lfilter([1], [1, -memory], steps)


def student(random, count, memory):
    """Student's t with three degrees of freedom, whose peaks last as long as anything else."""
    return np.interp(gaussian(random, count, memory), _GRID, _STUDENT)


def shocks(random, count, memory):
    """Steps of Student's t, each of which dies away."""
    return signal.lfilter([1], [1, -memory], random.standard_t(3, count + 99))[99:]


def disturbed(random, count, every, windows):
    """Loud events that start once in `every` windows, and last for `windows`."""
    loud = np.convolve(random.random(count + windows - 1) < 1 / every, np.ones(windows), "valid")
    return gaussian(random, count, 0.5) + 20 * (loud > 0)


def drifting(random, count, memory):
    return np.sqrt(0.3) * gaussian(random, count, memory) + np.sqrt(0.7) * gaussian(random, count)


SERIES = {
    "Gaussian, independent": gaussian,
    "Gaussian, 0.5": lambda random, count: gaussian(random, count, 0.5),
    "Gaussian, 0.9": lambda random, count: gaussian(random, count, 0.9),
    "Student, 0.5": lambda random, count: student(random, count, 0.5),
    "Student, 0.9": lambda random, count: student(random, count, 0.9),
    "Shocks, 0.8": lambda random, count: shocks(random, count, 0.8),
    "Log-normal, 0.8": lambda random, count: np.exp(gaussian(random, count, 0.8) / 2),
    "Slams": lambda random, count: disturbed(random, count, 360, 2),
    "Slow drift": lambda random, count: drifting(random, count, 0.99),
    "Lorries": lambda random, count: disturbed(random, count, 720, 6),
}


def raised(policy, scores, window):
    """`count_raised`, much faster: the latch sleeps where too few windows are high to wake it."""
    m, n = policy.rule.m, policy.rule.n
    high = np.convolve(scores > policy.threshold, np.ones(n, int))[: len(scores)]
    count = at = fresh = 0
    for place in np.flatnonzero(high >= m).tolist():
        if place >= at:
            latch, at = Latch(policy), max(fresh, place - n + 1)
            while at < len(scores) and (at <= place or latch.open):
                change = latch.push(at * window, (at + 1) * window, scores[at])
                count, at = count + (change == "raised"), at + 1
                fresh = at if change == "cleared" else fresh
    return count


class Trials(NamedTuple):
    """For each fit, the false alarms as a multiple of the budget, and the faults caught."""

    ratios: np.ndarray
    caught: dict[float, float]


def simulate(name, minutes, budget="1/day", *, fits, periods=10, window=10.0, rises=()):
    """Calibrate on new references `fits` times, and listen for `periods` of the budget each time.

    A fault lifts the scores by one of the `rises`, in standard deviations, for a minute.
    """
    make, allowed = SERIES[name], Budget.parse(budget)
    ratios, caught = [], {rise: [] for rise in rises}
    for fit in range(fits):
        random = seeded((name, minutes, budget, window, fit))
        policy = calibrate(make(random, round(60 * minutes / window)), window, allowed, None)
        scores = make(random, round(max(periods * allowed.seconds, DAY) / window))
        ratios.append(raised(policy, scores, window) * allowed.seconds / (len(scores) * window))
        deviation, span = stats.iqr(scores) / 1.349, int(MINUTE / window)
        for rise, found in caught.items():
            for start in random.integers(0, len(scores) - span, 10):
                found.append(count_raised(policy, scores[start:][:span] + rise * deviation, window))
    return Trials(np.array(ratios), {rise: np.mean(found) for rise, found in caught.items()})


def daily(recordings):
    """The calibration at 1/day for recordings given as (windows, bands, channels)."""
    keys = [EncoderKey("logmel", None, "0", RATE)]
    recipe = Recipe.of(choose_settings("robust", {"pool": "mean"})(keys), keys)
    spans = (10.0 * (np.arange(len(vectors))[:, None] + [0, 1]) for vectors in recordings)
    references = [
        Reference(str(n), None, str(n), None, RATE, False, span, [vectors])
        for n, (span, vectors) in enumerate(zip(spans, recordings, strict=True))
    ]
    return calibration.calibrate(
        references, recipe, AlarmTarget(budget=Budget.parse("1/day")), Grouping()
    )


def scored(memory, references, *, fits, days=3):
    """The ratios at 1/day where a scorer rates vectors that drift, and holds them out itself."""
    ratios = []
    for random in (seeded((memory, fit)) for fit in range(fits)):
        known, new = (
            np.stack([gaussian(random, count, memory) for _ in range(24)], 1).reshape(-1, 2, 12)
            for count in (references, round(days * DAY / 10))
        )
        fitted = daily(known[:, None])
        ratios.append(raised(fitted.policy, fitted.model.score([new]), 10) / days)
    return np.array(ratios)


def sampled(name, references, budget, period, *, fits, periods=2, rise=3):
    """For each fit on samples of 1 s, the false alarms over the budget, and the faults caught.

    A fault lifts six samples by `rise` standard deviations.
    """
    make, allowed, ratios, caught = SERIES[name], Budget.parse(budget), [], []
    for random in (seeded((name, references, budget, period, fit)) for fit in range(fits)):
        policy = calibrate(make(random, references), 1.0, allowed, None, period=period)
        scores = make(random, int(periods * allowed.seconds / period))
        ratios.append(raised(policy, scores, 1.0) / periods)
        faulty = scores + rise * stats.iqr(scores) / 1.349
        starts = random.integers(0, len(scores) - 6, 10)
        caught += [count_raised(policy, faulty[start:][:6], 1.0) for start in starts]
    return Trials(np.array(ratios), {rise: np.mean(caught)})
