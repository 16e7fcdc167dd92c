"""Hums that wander by 0.2% in speed and 0.5 dB in level, and days of them from a few windows."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import signal, spatial

from asdpool import Detector
from asdpool.common.units import DAY
from asdpool.detector.signal.inputs import list_inputs
from tests.detector.simulation import gaussian, raised
from tests.support import RATE, seeded

SPEED, DB = 0.002, 0.5  # standard deviations, which are the units of a state
WINDOW, REFERENCES = 10, 30
_STEPS = 1 << 16  # of one turn


class Hum(NamedTuple):
    hz: float
    harmonics: dict[int, float]  # their amplitudes
    noise: float  # that wanders with the machine
    background: float  # noise and mains hum that do not


HUMS = {
    "Motor": Hum(120, {k: 0.05 / k for k in range(1, 7)}, 0.012, 0),
    "Gear": Hum(49.3, {k: 0.04 / k**0.7 for k in range(1, 101)}, 0.012, 0),
    "Fan": Hum(29.5, {1: 0.03, 2: 0.01, 14: 0.04, 28: 0.02, 105: 0.008, 210: 0.004}, 0, 0.012),
    "Pump": Hum(24.2, {k: 0.03 / (1 + k % 7) for k in range(1, 30)}, 0.012, 0.012),
}


@cache
def _turn(kind):
    spectrum = np.zeros(_STEPS // 2 + 1, complex)
    for k, amplitude in HUMS[kind].harmonics.items():
        spectrum[k] = amplitude * _STEPS / 2 * np.exp(2j * np.pi * seeded(k).random())
    return np.fft.irfft(spectrum)


def window(kind, random, states):
    """10 s through the `states`, which are 11 rows of speed and level."""
    hum, time = HUMS[kind], np.arange(WINDOW * RATE) / RATE
    courses = hum.hz * (1 + SPEED * states[:, 0]), 10 ** (DB * states[:, 1] / 20)
    hz, gain = (np.interp(time, range(WINDOW + 1), course) for course in courses)
    wave = _turn(kind)[((random.random() + np.cumsum(hz) / RATE) * _STEPS).astype(int) % _STEPS]
    if hum.noise:
        wave += signal.lfilter([1], [1, -0.7], random.normal(0, hum.noise, len(time)))
    wave *= gain
    if hum.background:
        wave += hum.background * (random.normal(size=len(time)) + np.sin(2 * np.pi * 50 * time))
    return wave.astype(np.float32)


def course(random, count, memory, step=1):
    """States `step` seconds apart. The speed's time constant is `memory`, the level's twice it."""
    return np.column_stack(
        [gaussian(random, count, np.exp(-step / t)) for t in (memory, 2 * memory)]
    )


def window_at(kind, random, memory, state):
    """A window that wanders about this state."""
    states = course(random, WINDOW + 1, memory)
    return window(kind, random, states - states.mean(axis=0) + state)


def fitted(kind, random, memory):
    """A detector for 1/day from five minutes about the state 0."""
    states = course(random, WINDOW * REFERENCES + 1, memory)
    states -= states.mean(axis=0)
    normal = [window(kind, random, states[WINDOW * n :][: WINDOW + 1]) for n in range(REFERENCES)]
    return Detector(false_alarms="1/day").fit(normal, RATE)


def heard(detector, waves):
    """The windows, encoded once for all detectors with the same front end."""
    front_end = detector.fitted_.front_end
    stream = front_end.stream(list_inputs(iter(waves), RATE))
    return [found for _, windows in stream for found in windows]


def grid(random, reach, count):
    """`count` times `count` states up to `reach`, each anywhere in its cell."""
    cells = np.stack(np.meshgrid(range(count), range(count)), -1).reshape(-1, 2)
    return ((cells + random.random(cells.shape)) * 2 / count - 1) * reach


def daily_alarms(calibration, states, windows, random, memory, days):
    """Each day follows its own five minutes of references, so it has its own distance from them.

    A window of a day is one of the four `windows` whose `states` are the nearest.
    """
    scores, tree, counts = (
        np.array(list(map(calibration.score, windows))),
        spatial.KDTree(states),
        [],
    )
    for _ in range(days):
        known, day = np.split(
            course(random, REFERENCES + int(DAY / WINDOW), memory, WINDOW), [REFERENCES]
        )
        nearest = tree.query(day - known.mean(axis=0), 4)[1]
        chosen = nearest[np.arange(len(day)), random.integers(4, size=len(day))]
        counts.append(raised(calibration.policy, scores[chosen], WINDOW))
    return counts
