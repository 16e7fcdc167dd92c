"""Mel scales and triangular filter banks, shared by all front ends. NumPy only."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def htk_mel(hertz: ArrayLike) -> NDArray[np.float64]:
    """``2595 log10(1 + f / 700)``."""
    return 2595.0 * np.log10(1.0 + np.asarray(hertz, np.float64) / 700.0)


def htk_corners(filters: int, low: float, high: float) -> NDArray[np.float64]:
    """The ``filters + 2`` corners in Hz, evenly spaced on the HTK mel scale."""
    mels = np.linspace(htk_mel(low), htk_mel(high), filters + 2)
    return np.asarray(700.0 * (10.0 ** (mels / 2595.0) - 1.0))


def triangles(bins: NDArray[np.float64], corners: NDArray[np.float64]) -> NDArray[np.float64]:
    """Filters of peak 1, (bins, filters), straight on the axis that both arguments are given in."""
    left, centre, right = corners[:-2], corners[1:-1], corners[2:]
    rising = (bins[:, None] - left) / (centre - left)
    falling = (right - bins[:, None]) / (right - centre)
    return np.asarray(np.maximum(0.0, np.minimum(rising, falling)))


def band_spans(corners: NDArray[np.float64], bands: int) -> NDArray[np.float64]:
    """The frequencies that each of `bands` equal groups of filters responds to, (bands, 2)."""
    width = (len(corners) - 2) // bands
    return np.stack([corners[:-2:width], corners[width + 1 :: width]], axis=1)


def periodic_hann(size: int) -> NDArray[np.float64]:
    """The Hann window that tiles under overlap-add."""
    return np.hanning(size + 1)[:-1]
