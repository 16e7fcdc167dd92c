"""Putting several members' scores on one scale, from the references alone."""

import numpy as np

from asdpool.score.arrays import Floats, Ints
from asdpool.score.settings import FusionRule

# The quartiles of ten scores rest on two of them, so the ranges around them are averaged.
LOWER_LEVELS = np.linspace(0.1, 0.4, 7)
LEVELS = np.concatenate([[0.5], LOWER_LEVELS, 1 - LOWER_LEVELS])
NO_SPREAD = 1e-9


def combine(z: Floats, rule: FusionRule, weights: Floats) -> Floats:
    """One score from the members', (members, M), which are standardised unless the rule is raw.

    The root mean square is of ``max(z + 1, 0)``, so that a low score cannot count as a high one.
    """
    if rule.endswith(("max", "min")):
        weighted = z * weights[:, None] / weights.max()
        return np.asarray(weighted.max(axis=0) if rule.endswith("max") else weighted.min(axis=0))
    terms = np.maximum(z + 1, 0) ** 2 if rule == "rms" else z
    mean: Floats = (terms * weights[:, None]).sum(axis=0) / weights.sum()
    return np.sqrt(mean) if rule == "rms" else mean


class Fusion:
    """``z = (score - median) / spread``, both of each member's own scores.

    The spread is a smoothed IQR: the mean of ``Q(1 - p) - Q(p)`` for p = 0.1, 0.15 ... 0.4.
    """

    def __init__(self, own_scores: list[Floats]) -> None:
        self._own = np.array(own_scores)  # (members, references)
        self._centre, self.spread = _scale(np.quantile(self._own, LEVELS, axis=1)[:, :, None])

    def standardise(self, scores: Floats) -> Floats:
        """`scores` is (members, M)."""
        return (scores - self._centre) / self.spread

    def standardise_without(self, scores: Floats, groups: Ints, owners: Ints) -> Floats:
        """Standardise each column as if its group had no own scores, as a new recording has none.

        Otherwise the extremes of a small set would widen their own scale, and look too normal.
        """
        quantiles = [_quantiles_without(values, owners, groups) for values in self._own]
        median, spread = _scale(np.stack(quantiles, axis=1))
        return (scores - median) / spread


class DeviationFusion(Fusion):
    """``z = (score - mean) / standard deviation``, so a member with wild scores weighs less."""

    def __init__(self, own_scores: list[Floats]) -> None:
        self._own = own = np.array(own_scores)
        self._centre, self.spread = own.mean(1, keepdims=True), _or_one(own.std(1, keepdims=True))

    def standardise_without(self, scores: Floats, groups: Ints, owners: Ints) -> Floats:
        def without(values: Floats) -> Floats:
            return np.asarray(values.sum() - np.bincount(owners, values, groups.max() + 1)[groups])

        own, count = self._own - self._centre, without(np.ones(len(owners)))
        mean, square = (np.array(list(map(without, own**power))) / count for power in (1, 2))
        spread: Floats = _or_one(np.sqrt((square - mean**2).clip(0)))
        return np.asarray((scores - self._centre - mean) / spread)


def _or_one(spread: Floats) -> Floats:
    """Scores without spread, such as those of two references, stay in units of the log distance."""
    return np.where(spread > NO_SPREAD, spread, 1)


def _scale(quantiles: Floats) -> tuple[Floats, Floats]:
    lower, upper = np.split(quantiles[1:], 2)
    return quantiles[0], _or_one((upper - lower).mean(axis=0))


def _quantiles_without(values: Floats, owners: Ints, groups: Ints) -> Floats:
    """(LEVELS, groups): the quantiles of the `values` that each group does not own, by one sort."""
    count, order = len(values), np.argsort(values, kind="stable")
    sizes = np.bincount(owners, minlength=groups.max() + 1)
    starts = np.cumsum(sizes) - sizes
    position = LEVELS[:, None] * np.maximum(count - sizes[groups] - 1, 0)
    wanted = np.stack([np.floor(position), np.ceil(position)]).astype(np.int64)
    ranks = np.argsort(owners[order], kind="stable")  # by owner, then by value
    owner = owners[order][ranks]
    # The r-th of the rest comes after each owned value that has at most r others below it.
    others_below = ranks - (np.arange(count) - starts[owner])
    passed = np.searchsorted(owner * count + others_below, groups * count + wanted, "right")
    low, high = values[order][np.minimum(wanted + passed - starts[groups], count - 1)]
    quantiles: Floats = low + (high - low) * (position % 1)
    return quantiles
