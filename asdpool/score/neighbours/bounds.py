"""Bounds on one setting's distances from two neighbouring settings', in place of its products.

Along gamma, p or r the pooled vectors move smoothly. Write a setting's centred vectors as
``M = u A + v B + E`` with u, v >= 0, where the distances among the A and among the B are known. For
two clips i and j, with ``d`` their difference and ``s = |A - B|`` for each,

    |u dA + v dB|^2 = (u + v) (u |dA|^2 + v |dB|^2) - u v |dA - dB|^2

The last length lies between ``|s_i - s_j|`` and ``s_i + s_j``, and ``|dM|`` differs from the left
one by at most ``|E_i| + |E_j|``. The bounds only shortlist neighbours, so no score changes.
"""

from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asdpool.common.threads import even_slices, thread_map
from asdpool.score import neighbours
from asdpool.score.arrays import Floats
from asdpool.score.neighbours.rows import LARGEST_NORM, TASK_VALUES, Rows, probe

Products = tuple[NDArray[np.float32], NDArray[np.float32]]  # upper and lower bounds

# With fewer references or values than these, a product costs little more than its bounds.
FEWEST_REFERENCES, FEWEST_VALUES = 256, 512
PAIR_COST = 10  # measuring one more pair takes about as long as this many entries of a product
_SAMPLE = 24
_ROUNDING = 320 * 2.0**-24  # covers float32's errors in a bound and its terms, relative to norms
_FLOOR = 2.0**-60  # covers their underflow


class Distances:
    """What is known of the distances from some `rows` to the references: norms and `products`.

    `around` holds the same of the two settings that may bound them, and `stretch` is the number of
    settings between those. Taking this one's products would tighten the bounds of all of them.
    """

    rows: Rows
    norms: Floats
    keys: Floats  # products with the probe

    def __init__(self, around: "tuple[Distances, ...]" = (), stretch: int = 0) -> None:
        self._around, self._stretch = around, stretch
        self.products: Products | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "products": None}

    @property
    def is_exact(self) -> bool:
        return self.products is not None and self.products[0] is self.products[1]

    @property
    def is_bounded(self) -> bool:
        return self.products is not None and not self.is_exact

    def bound(self, references: "Distances", slack: float) -> bool:
        """Find the norms, keys and bounds in one pass, unless too many pairs would be left.

        Each vector has the terms ``|M|^2``, ``(u + v) (u |A|^2 + v |B|^2)``, ``sqrt(u v) s`` and
        ``|E|``. The search widens all products by `slack`, which the bounds take off again.
        """
        if not (self._can_be_bounded() and (self is references or references.is_bounded)):
            return False
        with np.errstate(all="ignore"):  # what leaves float32's range is not bounded
            if (self is references and not self._fit()) or not self._find_terms(references):
                return False
        u, v = 2 * references._factors
        floor = _FLOOR + neighbours.kernels.UNDERFLOW * (u + v)
        constants = np.array([u, v, slack + _ROUNDING, floor, slack - _ROUNDING], np.float32)

        def bounds(rows: slice) -> NDArray[np.float32]:
            first, second = (side.products[0][rows] for side in self._around if side.products)
            first, second, terms = map(np.ascontiguousarray, (first, second, self._terms[:, rows]))
            out = np.empty((2, *first.shape), np.float32)
            neighbours.kernels.bound_products(
                first, second, constants, terms, references._terms, out
            )
            return out

        sampled, norms = slice(None, None, -(-len(self.norms) // _SAMPLE)), references.norms
        lows, highs = norms - 2 * bounds(sampled)
        needed = min(2 + (self is references), len(norms))  # a reference also finds itself
        ceilings = np.partition(highs, needed - 1)[:, needed - 1, None]
        surplus = np.count_nonzero(lows <= ceilings) / len(lows) - needed
        if surplus * self._stretch * PAIR_COST > len(norms):
            return False
        most, least = bounds(slice(None))
        self.products = most, least
        return True

    def _can_be_bounded(self) -> bool:
        shape = self.rows.vectors.shape  # a user's operator may change it along with a parameter
        usable = [
            side.is_exact and side.rows.vectors.shape == shape and 0 < side.norms.sum() < np.inf
            for side in self._around
        ]
        return shape[1] >= FEWEST_VALUES and usable == [True, True]

    def _anchors(self, references: "Distances") -> list[Rows]:
        """The rows of A and B, which are scaled to about length 1."""
        sides = zip(self._around, references._scales, strict=True)
        return [side.rows._replace(scale=scale) for side, scale in sides]

    def _fit(self) -> bool:
        """Fit u and v to some rows. Any would be valid, as would any scale of A and B."""
        scales = [side.rows.scale for side in self._around]
        sizes = np.sqrt([side.norms.mean() for side in self._around])
        self._scales = [type(old)(old / size) for old, size in zip(scales, sizes, strict=True)]
        few = slice(None, None, -(-len(self.rows.vectors) // 8))
        sides = (rows.part(few) for rows in (self.rows, *self._anchors(self)))
        sample = np.stack([(x * f[:, None] - origin) * scale for x, f, origin, scale in sides])
        sample = sample.reshape(3, -1).astype(np.float64)
        if not np.isfinite(gram := sample @ sample.T).all():
            return False
        self._weights = np.maximum(np.linalg.lstsq(gram[1:, 1:], gram[1:, 0])[0], 0).astype("f4")
        weights = self._weights.astype(np.float64)
        units = np.divide(self._scales, scales, dtype=float)
        self._factors = weights.sum() * weights * units**2
        return bool(self._factors.max() < LARGEST_NORM)

    def _find_terms(self, references: "Distances") -> bool:
        (count, size), dtype = self.rows.vectors.shape, self.rows.origin.dtype
        sides, sums = (self.rows, *self._anchors(references)), np.zeros((count, 4))
        weights, direction = references._weights.astype(dtype), probe(size, dtype)

        def add(block: slice) -> None:
            middle, first, second = (rows.part(block) for rows in sides)
            neighbours.kernels.deviations(middle, first, second, weights, direction, sums[block])

        thread_map(add, even_slices(count, 2 * TASK_VALUES // size))
        self.norms, self.keys, misses, steps = sums.T.copy()
        mixed = references._factors @ [side.norms for side in self._around]
        miss = np.sqrt(misses) + _ROUNDING * (np.sqrt(self.norms) + np.sqrt(mixed))
        step = np.sqrt(references._weights.prod(dtype=float) * steps)
        self._terms = np.array([self.norms, mixed, step, miss], np.float32)
        return bool((self._terms < LARGEST_NORM / 2).all() and self.rows.factors.all())


class DistanceCache:
    """The `Distances` of one setting of a sweep, each under the key that other settings use too.

    `around` and `stretch` are as for `Distances`, and only exact products bound others.
    """

    def __init__(self, around: "tuple[DistanceCache, ...]" = (), stretch: int = 0) -> None:
        self._around, self._stretch = around, stretch
        self._entries: dict[Hashable, Distances] = {}

    def add(self, key: Hashable) -> Distances:
        around = tuple(side._entries[key] for side in self._around if key in side._entries)
        self._entries[key] = Distances(around, self._stretch)
        return self._entries[key]

    @property
    def is_anchor(self) -> bool:
        """Whether it has products that can bound others', and no bounds stood in for any."""
        entries = self._entries.values()
        usable = any(d.is_exact and d.rows.vectors.shape[1] >= FEWEST_VALUES for d in entries)
        return usable and not any(d.is_bounded for d in entries)
