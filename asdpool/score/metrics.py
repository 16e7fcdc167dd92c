"""Detection metrics as pure functions.

`labels` has shape (M,) and is true, or 1, for an anomalous clip. `scores` has shape (..., M), and
higher is more anomalous; leading axes hold settings and are kept in the result. A setting's figure
does not depend on the others in the array. Tied scores are one point of the ROC curve.
"""

import numpy as np
from numpy.typing import ArrayLike

from asdpool.common.errors import AsdpoolError
from asdpool.score.arrays import Flags, Ints
from asdpool.score.arrays import Floats as Floats

MAX_FPR = 0.1
"""DCASE's pAUC covers false-positive rates from 0 to this."""

SMALLEST_TERM = float(np.finfo(np.float64).eps)
"""DCASE raises each term of a harmonic mean to at least this."""


def auc(labels: ArrayLike, scores: ArrayLike) -> Floats:
    """The share of (normal, anomalous) pairs that are ranked right; a tie counts one half."""
    return _area(*_roc_counts(labels, scores), 1.0)


def pauc(labels: ArrayLike, scores: ArrayLike, *, max_fpr: float = MAX_FPR) -> Floats:
    """The standardised partial AUC (McClish, 1989).

    With ``A`` the area under the ROC curve up to the false-positive rate ``p``::

        pAUC = (1 + (A - p^2 / 2) / (p - p^2 / 2)) / 2

    Chance gives 0.5. Worse than chance gives less: the figure is not clamped.
    """
    if not 0 < max_fpr <= 1:
        raise AsdpoolError(f"max_fpr must be above 0 and at most 1, not {max_fpr}")
    chance = max_fpr**2 / 2
    area = _area(*_roc_counts(labels, scores), max_fpr)
    return (1 + (area - chance) / (max_fpr - chance)) / 2


def roc_curve(labels: ArrayLike, scores: ArrayLike) -> tuple[Floats, Floats]:
    """False- and true-positive rates for scores of shape (M,): the origin, then a point a score."""
    false, true = _roc_counts(labels, scores)
    if false.ndim != 1:
        raise AsdpoolError(f"a ROC curve takes one row of scores, not shape {np.shape(scores)}")
    new = np.diff(false + true, prepend=-1) > 0
    return false[new] / false[-1], true[new] / true[-1]


def harmonic_mean(terms: ArrayLike) -> Floats:
    """``n / sum(1 / max(term, 2.2e-16))`` over the last axis."""
    values = np.ascontiguousarray(terms, dtype=np.float64)
    if values.shape[-1] == 0:
        raise AsdpoolError("a harmonic mean needs at least one term")
    mean: Floats = values.shape[-1] / np.sum(1 / np.maximum(values, SMALLEST_TERM), axis=-1)
    return mean


def precision_recall_f1(labels: ArrayLike, decisions: ArrayLike) -> tuple[float, float, float]:
    """The three figures for 0/1 decisions of shape (M,). Each is 0 where its denominator is."""
    anomalous, alarms = _flags(labels, "labels"), _flags(decisions, "decisions")
    if anomalous.shape != alarms.shape:
        raise AsdpoolError(f"{len(alarms)} decisions do not match {len(anomalous)} labels")
    hits, raised, due = int((anomalous & alarms).sum()), int(alarms.sum()), int(anomalous.sum())
    return hits / max(raised, 1), hits / max(due, 1), 2 * hits / max(raised + due, 1)


def _flags(values: ArrayLike, name: str) -> Flags:
    array = np.asarray(values)
    if array.ndim != 1 or not (array.dtype == bool or ((array == 0) | (array == 1)).all()):
        raise AsdpoolError(f"{name} must be one row of 0 (normal) and 1 (anomalous)")
    return array.astype(bool)


def _roc_counts(labels: ArrayLike, scores: ArrayLike) -> tuple[Ints, Ints]:
    """False and true positives, (..., M + 1), as the threshold falls. Ties repeat their point."""
    anomalous, values = _flags(labels, "labels"), np.asarray(scores, dtype=np.float64)
    count = len(anomalous)
    if values.shape[-1:] != (count,):
        raise AsdpoolError(f"scores of shape {values.shape} do not match {count} labels")
    if not np.isfinite(values).all():
        raise AsdpoolError("scores must be finite")
    if anomalous.all() or not anomalous.any():
        raise AsdpoolError("a ROC curve needs both normal and anomalous clips")
    order = np.argsort(-values, axis=-1)
    ranked = np.take_along_axis(values, order, axis=-1)
    shape = (*values.shape[:-1], count + 1)
    alarms = np.broadcast_to(np.arange(count + 1, dtype=np.int64), shape).copy()
    true = np.zeros(shape, dtype=np.int64)
    np.cumsum(anomalous[order], axis=-1, out=true[..., 1:])
    # No threshold falls between equal scores, so such a position stays at the point before it.
    tied = ranked[..., 1:] == ranked[..., :-1]
    if tied.any():
        for counts in (alarms, true):
            counts[..., 1:-1][tied] = 0
            np.maximum.accumulate(counts, axis=-1, out=counts)
    return alarms - true, true


def _area(false: Ints, true: Ints, max_fpr: float) -> Floats:
    """The area up to `max_fpr`. Whole trapezoids are summed as integers, so no order rounds."""
    limit = false[..., -1:] * max_fpr
    start, end, low, high = false[..., :-1], false[..., 1:], true[..., :-1], true[..., 1:]
    area = np.sum((end - start) * (low + high), axis=-1, where=end <= limit) / 2
    if max_fpr < 1:
        cut = np.argmax(end > limit, axis=-1, keepdims=True)
        start, end, low, high = (np.take_along_axis(a, cut, -1) for a in (start, end, low, high))
        width = limit - start
        area = area + (width * (low + (high - low) * width / (2 * (end - start))))[..., 0]
    share: Floats = area / (false[..., -1] * true[..., -1])
    return share
