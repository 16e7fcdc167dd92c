"""Mel scales and triangular filter banks, shared by all front ends. NumPy only."""

from functools import lru_cache
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

Real = TypeVar("Real", bound=np.floating)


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


def htk_filters(filters: int, size: int, rate: int) -> NDArray[np.float64]:
    """HTK's triangles up to half the `rate`, for an FFT of `size`: (bins, filters)."""
    return triangles(np.linspace(0.0, rate / 2, size // 2 + 1), htk_corners(filters, 0.0, rate / 2))


def slaney_filters(bins: NDArray[np.float64], filters: int, high: float) -> NDArray[np.float64]:
    """Triangles of area 1 from 0 to `high` Hz (over 1 kHz), (bins, filters), on Slaney's scale.

    That scale is ``3 f / 200`` up to 1 kHz, and ``15 + 27 ln(f / 1000) / ln 6.4`` above.
    """
    mels = np.linspace(0.0, 15.0 + 27.0 * np.log(high / 1000.0) / np.log(6.4), filters + 2)
    corners = np.where(mels < 15.0, mels * 200.0 / 3.0, 1000.0 * 6.4 ** ((mels - 15.0) / 27.0))
    return np.asarray(triangles(bins, corners) * 2.0 / (corners[2:] - corners[:-2]))


def band_spans(corners: NDArray[np.float64], width: int, stride: int) -> NDArray[np.float64]:
    """The frequencies that groups of `width` filters, `stride` apart, respond to: (bands, 2)."""
    return np.stack([corners[: -width - 1 : stride], corners[width + 1 :: stride]], axis=1)


def framed(signal: NDArray[Real], size: int, hop: int) -> NDArray[Real]:
    """``sliding_window_view(signal, size, axis=0)[::hop]``, in a small part of its time."""
    signal = np.ascontiguousarray(signal)
    shape, step = ((len(signal) - size) // hop + 1, *signal.shape[1:], size), signal.strides[0]
    return np.ndarray(shape, signal.dtype, signal, 0, (hop * step, *signal.strides[1:], step))


@lru_cache(16)
def periodic_hann(size: int) -> NDArray[np.float64]:
    """The Hann window that tiles under overlap-add. All callers share it, so none may change it."""
    return np.hanning(size + 1)[:-1]
