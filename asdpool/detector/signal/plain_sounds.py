"""A tone, hiss and knocks, which are added to normal sound to learn what a detector can hear."""

import numpy as np
from numpy.typing import NDArray

from asdpool.detector.signal.loudness import FLAT_SHARE

_TONE_OCTAVES, _KNOCKS_PER_SECOND, _KNOCK_SECONDS = 5, (2.0, 6.0), 0.01


def tone(count: int, rate: int, random: np.random.Generator) -> NDArray[np.float64]:
    """A sine anywhere in the top five octaves that a recorder passes: 210 to 6800 Hz at 16 kHz."""
    step: float = np.pi * FLAT_SHARE / 2 ** random.uniform(0, _TONE_OCTAVES)
    return np.asarray(np.sin(step * np.arange(count)))


def hiss(count: int, rate: int, random: np.random.Generator) -> NDArray[np.float64]:
    """White noise."""
    return random.normal(size=count)


def knocks(count: int, rate: int, random: np.random.Generator) -> NDArray[np.float64]:
    """Two to six bursts of noise a second, each fading by 9 dB in 10 ms. There is at least one."""
    period, time = 1 / random.uniform(*_KNOCKS_PER_SECOND), np.arange(count) / rate
    since = time - random.uniform(0.1, 0.7) * min(period, count / rate)
    return np.asarray(hiss(count, rate, random) * np.exp(-(since % period) / _KNOCK_SECONDS))


SOUNDS = {"tone": tone, "hiss": hiss, "knocks": knocks}


def with_sound(
    wave: NDArray[np.floating], rate: int, kind: str, db: float, seed: int
) -> NDArray[np.float32]:
    """A wave with one of the `SOUNDS`, whose RMS is `db` above its own. `seed` picks which."""
    sound = SOUNDS[kind](len(wave), rate, np.random.default_rng(seed))
    gain = 10 ** (db / 20) * wave.std(dtype=np.float64) / sound.std()
    return np.asarray(wave + gain * sound, np.float32)
