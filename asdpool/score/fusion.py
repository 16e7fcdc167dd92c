"""Putting several members' scores on one scale, from the references alone."""

import numpy as np

from asdpool.score.space import Floats, Ints

QUARTILES = np.array([0.25, 0.5, 0.75])
NO_SPREAD = 1e-9


class Fusion:
    """``z = (score - median) / IQR``, with the median and IQR of each member's own scores."""

    def __init__(self, own: list[Floats]) -> None:
        self._own = np.array(own)  # (members, references)
        self._quartiles = np.quantile(self._own, QUARTILES, axis=1)[:, :, None]

    def standardise(self, scores: Floats) -> Floats:
        """`scores` is (members, M)."""
        return _standardise(scores, self._quartiles)

    def standardise_without(self, scores: Floats, groups: Ints, own_groups: Ints) -> Floats:
        """Standardise each column as if its group had no own scores, as a new recording has none.

        Otherwise the extremes of a small set would widen their own scale, and look too normal.
        """
        sizes = np.bincount(own_groups, minlength=groups.max() + 1)
        starts, count = np.cumsum(sizes) - sizes, len(own_groups)
        position = QUARTILES[:, None] * np.maximum(count - sizes[groups] - 1, 0)  # (3, M)
        wanted = np.stack([np.floor(position), np.ceil(position)]).astype(np.int64)
        quartiles = []
        for own in self._own:
            order = np.argsort(own, kind="stable")
            ranks = np.argsort(own_groups[order], kind="stable")  # by group, then by score
            gone = own_groups[order][ranks]
            # The r-th of the rest comes after each held-out score with at most r others below it.
            others_below = ranks - (np.arange(count) - starts[gone])
            passed = np.searchsorted(gone * count + others_below, groups * count + wanted, "right")
            low, high = own[order][np.minimum(wanted + passed - starts[groups], count - 1)]
            quartiles.append(low + (high - low) * (position % 1))
        return _standardise(scores, np.stack(quartiles, axis=1))


def _standardise(scores: Floats, quartiles: Floats) -> Floats:
    low, median, high = quartiles
    # Scores without spread, such as those of two references, stay in units of the log distance.
    standardised: Floats = (scores - median) / np.where(high - low > NO_SPREAD, high - low, 1)
    return standardised
