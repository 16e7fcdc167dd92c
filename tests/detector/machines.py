"""Generated machines whose normal clips differ widely, each in another way."""

import numpy as np
from scipy import signal

from tests.support import RATE, seeded

_TIME = np.arange(2 * RATE) / RATE


def _noise(random, pole):
    wave = signal.lfilter([1], [1, -pole], random.normal(size=len(_TIME)))
    return wave / wave.std()


def _harmonics(random, hz, amplitudes):
    orders = np.arange(1, len(amplitudes) + 1)[:, None]
    wave = amplitudes @ np.sin(2 * np.pi * (orders * hz * _TIME + random.random(orders.shape)))
    return wave / wave.std()


def _strokes(random, count, seconds):
    since = _TIME - random.uniform(0, 1.9, (count, 1))
    return (np.exp(-np.abs(since) / seconds) * (since > 0)).sum(axis=0)


def hall(random):
    """Rumble of changing colour."""
    return _noise(random, random.uniform(0.9, 0.98)) + random.uniform(0, 0.2) * _noise(random, -0.5)


def drive(random):
    """A motor at any speed within an octave, which is louder when faster."""
    speed = 2 ** random.uniform(-0.5, 0.5)
    hum = _harmonics(random, 150 * speed, np.arange(1, 21) ** -0.5)
    return speed**2 * (hum + _noise(random, 0.8))


def gear(random):
    """A strong mesh tone, whose share changes with the load."""
    mesh = _harmonics(random, random.normal(900, 5), np.array([1, 0.5, 0.2]))
    return random.uniform(0.5, 2) * mesh + _noise(random, 0.9)


def press(random):
    """A few strokes over rumble."""
    strokes = _strokes(random, random.integers(1, 5), 0.03) * _noise(random, 0.5)
    return random.uniform(3, 8) * strokes + _noise(random, 0.95)


def blower(random):
    """Nearly white noise."""
    return _noise(random, random.uniform(0.3, 0.6))


def yard(random):
    """A hum, at times with others' whistles and clatter."""
    others = random.exponential(0.15, 2) * (random.random(2) < 0.5)
    whistle = _harmonics(random, random.uniform(300, 4000), np.ones(1))
    clatter = 10 * _strokes(random, 2, 0.01) * _noise(random, 0)
    hum = _harmonics(random, 100, 1 / np.arange(1, 7))
    return hum + _noise(random, 0.9) + others @ [whistle, clatter]


MACHINES = {machine.__name__: machine for machine in (hall, drive, gear, press, blower, yard)}


def clip(machine, name):
    """2 s, at a level that varies by 2 dB."""
    random = seeded((machine, name))
    return (MACHINES[machine](random) * 0.01 * 10 ** random.normal(0, 0.1)).astype(np.float32)
