"""Bounds on one setting's distances from two neighbouring settings', in place of its products.

Along gamma, p or r the pooled vectors move smoothly. Write a setting's centred vectors as
``M = u A + v B + E`` with u, v >= 0, where the distances among the A and among the B are known. For
two clips i and j, with ``d`` their difference and ``s = |A - B|`` for each,

    |u dA + v dB|^2 = (u + v) (u |dA|^2 + v |dB|^2) - u v |dA - dB|^2

The last length lies between ``|s_i - s_j|`` and ``s_i + s_j``, and ``|dM|`` differs from the left
one by at most ``|E_i| + |E_j|``. The bounds only shortlist neighbours, so no score changes.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from asdpool.score.arrays import Floats, Vectors
from asdpool.score.neighbours.space import Points, Products, Space, read_only

# With fewer references or values than these, a product costs little more than its bounds.
FEWEST_REFERENCES, FEWEST_VALUES = 256, 512
PAIR_COST = 10  # measuring one more pair takes about as long as this many entries of a product
_SAMPLE = 24
_ROUNDING = 1e-9  # far above what float64 loses in the length of a vector


def turn(first: Vectors, second: Vectors) -> float:
    """About the angle between two settings' centred vectors, from a few clips. A heuristic."""
    if first.shape != second.shape:
        return 1.0
    units = []
    with np.errstate(all="ignore"):
        for vectors in (first, second):
            few = vectors[:: -(-len(vectors) // 4)].astype(np.float64)
            few -= few.mean(axis=0)
            units.append(few / np.sqrt(np.square(few).sum()))
        return float(np.fmin(np.sqrt(np.square(units[0] - units[1]).sum()), 1))


@dataclass(frozen=True)
class Anchor:
    """What is kept of a setting's points, so that its neighbours can be bounded."""

    vectors: Vectors
    origin: Floats
    scale: float
    norms: Floats
    products: NDArray[np.float32] | None

    @classmethod
    def of(cls, points: Points, space: Space) -> "Anchor":
        return cls(points.exact, space.origin, space.scale, points.norms, points.known_products)


class Between:
    """The `Points.shortcut` of a setting between two anchors.

    `stretch` is the number of settings between them. Taking this one's products instead would make
    it an anchor too, and so tighten the bounds of all of them.
    """

    def __init__(self, first: Anchor, second: Anchor, stretch: int) -> None:
        self._anchors, self._stretch = (first, second), stretch
        self._terms: Floats | None = None
        self.declined = False

    def __call__(self, points: Points, space: Space) -> Products | None:
        """Bounds on the products, or None where they would leave too many pairs to measure."""
        from asdpool.score.neighbours.kernels import bound_products

        first, second = (anchor.products for anchor in self._anchors)
        whole = space.references.shortcut
        if first is None or second is None or not isinstance(whole, Between) or whole.declined:
            return None
        self.declined = True
        norms = [side.norms for side in (points, space.references, *self._anchors, *whole._anchors)]
        if not all(np.isfinite(row).all() and row.any() for row in norms):
            return None
        columns = whole.terms(space.references, space, whole)
        rows = self.terms(points, space, whole)
        most, least = np.empty((2, *first.shape), np.float32)
        bound_products(first, second, whole.factors, space.slack, rows, columns, most, least)

        sampled = slice(None, None, -(-len(most) // _SAMPLE))
        lows, highs = (columns[0] - 2 * bound[sampled] for bound in (most, least))
        needed = min(2 + (self is whole), len(columns[0]))  # a reference also finds itself
        ceilings = np.partition(highs, needed - 1)[:, needed - 1, None]
        surplus = np.count_nonzero(lows <= ceilings) / len(lows) - needed
        self.declined = bool(surplus * self._stretch * PAIR_COST > len(columns[0]))
        return None if self.declined else (most, least)

    def terms(self, points: Points, space: Space, whole: "Between") -> Floats:
        """(4, N): ``|M|^2``, ``(u + v) (u |A|^2 + v |B|^2)``, ``sqrt(u v) s`` and ``|E|``."""
        from asdpool.score.neighbours.kernels import deviations

        if self._terms is None:
            if self is whole:
                self._fit(points, space)
            (a, b), (u, v) = self._anchors, whole.weights
            middle, first, second = map(read_only, (points.exact, a.vectors, b.vectors))
            lengths = np.empty((2, len(points)))
            deviations(middle, first, second, whole.origins, whole.scales, whole.weights, lengths)
            mixed = whole.factors[0] * a.norms + whole.factors[1] * b.norms
            miss = lengths[0] + _ROUNDING * (np.sqrt(points.norms) + np.sqrt(mixed))
            self._terms = np.stack([points.norms, mixed, math.sqrt(u * v) * lengths[1], miss])
        return self._terms

    def _fit(self, references: Points, space: Space) -> None:
        """Scale both anchors to one size, and fit u and v to some rows. Any would be valid."""
        a, b = self._anchors
        units = np.array([anchor.norms.mean() ** -0.5 for anchor in (a, b)])
        self.origins = np.stack([space.origin, a.origin, b.origin])
        self.scales = np.array([space.scale, *(units * [a.scale, b.scale])])
        rows = slice(None, None, -(-len(references) // 8))
        sample = np.stack([vectors[rows] for vectors in (references.exact, a.vectors, b.vectors)])
        sample = ((sample - self.origins[:, None]) * self.scales[:, None, None]).reshape(3, -1)
        gram = sample @ sample.T
        self.weights = np.maximum(np.linalg.lstsq(gram[1:, 1:], gram[1:, 0])[0], 0)
        self.factors = self.weights.sum() * self.weights * units**2
