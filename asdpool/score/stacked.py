"""Standardised nearest neighbours in all bands at once, as preset robust scores a view.

Every fold standardises anew, so five members of eight bands take 440 searches. Among few
references, setting each up would cost far more than its arithmetic.
"""

from dataclasses import replace

import numpy as np

from asdpool.common.threads import even_slices
from asdpool.score.arrays import Floats, Ints, Vectors
from asdpool.score.neighbours.space import EXACT_MATCH
from asdpool.score.settings import ROBUST

ALPHA, CAP = float(ROBUST.alpha), float(ROBUST.density_cap or 1)
STANDARDISED = replace(ROBUST, transform="standardise")
_MOST_REFERENCES = 2048  # above this, the general search in float32 is quicker
_BLOCK_VALUES = 1 << 20


def can_stack(vectors: Vectors) -> bool:
    """Whether few references all differ in every band. Only the general search knows of copies."""
    if vectors.dtype != np.float32 or not 2 < len(vectors) <= _MOST_REFERENCES:
        return False
    with np.errstate(invalid="ignore"):
        keys = np.sort((vectors * np.cos(np.arange(vectors.shape[2]))).sum(axis=2), axis=0)
    return bool(np.isfinite(keys).all() and np.diff(keys, axis=0).all())


def _cap(log_radii: Floats) -> Floats:
    """``np.quantile`` of each row, whose overhead would be a third of a small search."""
    ordered, (low, part) = np.sort(log_radii), divmod(CAP * (log_radii.shape[1] - 1), 1)
    return np.asarray(ordered[:, int(low) :][:, :2] @ [[1 - part], [part]])


class Stack:
    """References of (N, bands, D) with their recordings, in each band apart.

    Attributes
    ----------
    log_radii
        (bands, N): the log distance from each to the nearest of another recording.
    """

    def __init__(self, vectors: Vectors, groups: Ints, *, standardise: bool) -> None:
        self._mean = vectors.mean(axis=0, dtype=np.float64)
        self._points = np.subtract(vectors.swapaxes(0, 1), self._mean[:, None], order="C")
        variance = np.einsum("bnd,bnd->bd", self._points, self._points) / len(vectors)
        self._factor = np.where(variance > 0, variance, 1) ** (-0.5 * standardise)
        self._points *= self._factor[:, None]
        self._norms = np.vecdot(self._points, self._points)
        self.log_radii = self._nearest(self._points, groups=groups)[1]
        self._capped = np.minimum(self.log_radii, _cap(self.log_radii))
        self._weights = np.exp(-2 * ALPHA * self._capped)

    def score(self, tests: Vectors) -> Floats:
        """(bands, M): what `Knn` gives."""
        index, logs = self._nearest(((tests - self._mean) * self._factor).swapaxes(0, 1))
        log_radii = self._capped[np.arange(len(index))[:, None], index]
        return np.maximum(logs, log_radii + EXACT_MATCH) - ALPHA * log_radii

    def _nearest(self, points: Floats, groups: Ints | None = None) -> tuple[Ints, Floats]:
        """Products choose the winner, whose distance is then measured, since they cancel."""
        index, norms = np.empty(points.shape[:2], np.int64), np.vecdot(points, points)
        for rows in even_slices(points.shape[1], _BLOCK_VALUES // self._norms.size):
            halves = points[:, rows] @ self._points.swapaxes(1, 2)
            np.subtract(self._norms[:, None] / 2, halves, out=halves)
            if groups is None:
                halves = (halves + norms[:, rows, None] / 2) * self._weights[:, None]
            else:
                np.copyto(halves, np.inf, where=groups[rows, None] == groups)
            index[:, rows] = halves.argmin(axis=2)
        apart = self._points[np.arange(len(index))[:, None], index]
        apart -= points
        with np.errstate(divide="ignore"):
            return index, np.log(np.vecdot(apart, apart)) / 2
