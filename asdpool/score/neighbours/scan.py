"""The exact search through BLAS, on which the other searches also fall back."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from asdpool.common.threads import cached_attribute
from asdpool.score import neighbours
from asdpool.score.arrays import Floats, Ints, Vectors
from asdpool.score.neighbours.space import Points, Space

NOBODY = -1


class Ranking:
    """Which references a search may return, and how it orders them.

    It ranks by ``log(Euclidean distance) + penalties`` or, for the one best reference, by
    ``distance under the metric + offsets``. `owners` gives each reference's recording, or NOBODY
    for one that takes no part.
    """

    def __init__(
        self, owners: Ints, penalties: Floats | None = None, offsets: Floats | None = None
    ) -> None:
        self.owners, self.offsets = owners, offsets
        self.active = np.flatnonzero(owners != NOBODY)
        self.penalties = np.zeros(len(owners))
        if penalties is not None:
            self.penalties[self.active] = penalties[self.active] - penalties[self.active].min()
        self.index: Any = None  # what a FAISS search built for this ranking

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "index": None}

    @cached_attribute
    def weights(self) -> Floats:
        """Factors of the squared distances that give the same order: 1 or more.

        One that would overflow is NaN, which makes its reference a candidate for every row.
        """
        return np.exp(np.where(self.penalties < 300, 2 * self.penalties, np.nan))


@dataclass(frozen=True)
class Neighbours:
    """Each row's best references, best first, as (rows, k). A missing one is -1, at infinity."""

    index: Ints
    distance: Floats
    key: Floats

    @classmethod
    def none(cls, rows: int, k: int) -> "Neighbours":
        return cls(np.full((rows, k), -1), np.full((rows, k), np.inf), np.full((rows, k), np.inf))


@dataclass(frozen=True)
class Search:
    """A search in progress for `rows` of `points`, each of which ignores two `barred` owners."""

    space: Space
    points: Points
    ranking: Ranking
    rows: Ints
    barred: Ints  # (rows, 2)
    found: Neighbours

    def offer(self, places: Ints, columns: Ints) -> None:
        """Measure new pairs of a place in `rows` and a reference, and keep the best."""
        distances = self.points.distances(self.space, self.rows[places], columns)
        best = self.found.index, self.found.distance, self.found.key
        neighbours.kernels.keep_best(places, columns, distances, self.ranking.penalties, *best)

    def scan(self, places: Ints, columns: Ints | None = None) -> None:
        """Search `columns`, or all references, for these places in `rows`."""
        rows, references = self.rows[places], self.space.references
        if columns is None:
            columns = np.arange(len(references))
            products, at = self.points.products(self.space, rows)
        else:
            products = (self.points.centred[rows] @ references.centred[columns].T,) * 2
            at = np.arange(len(rows))
        if self.ranking.offsets is not None:
            self._scan_with_offsets(places, columns, *(bound[at] for bound in products))
            return
        with np.errstate(over="ignore"):
            limits = np.exp(2 * (self.found.key[places, -1] + math.log(self.space.scale)) + 1e-9)
        pairs = np.empty(len(rows) * len(columns), np.int32)  # mostly never touched
        count = neighbours.kernels.shortlist(
            *products,
            at,
            self.points.norms[rows],
            references.norms[columns],
            self.space.slack,
            self.ranking.weights[columns],
            self.ranking.owners[columns],
            self.barred[places],
            limits,
            np.empty(self.found.index.shape[1]),
            np.empty(len(columns)),
            pairs,
        )
        row, column = np.divmod(pairs[:count], len(columns))
        self.offer(places[row], columns[column])

    def _scan_with_offsets(
        self, places: Ints, columns: Ints, most: Vectors, least: Vectors
    ) -> None:
        """Measure each pair whose key, by the bounds on its product, may be its row's lowest."""
        space, rows, owners = self.space, self.rows[places], self.ranking.owners[columns]
        offsets = np.asarray(self.ranking.offsets)[columns]
        allowed = (owners != NOBODY) & (owners != self.barred[places, :, None]).all(axis=1)
        total = self.points.norms[rows, None] + space.references.norms[columns]
        lows, highs = map(space.distance, space.bounds(total, most, least))
        ceilings = np.min(highs + offsets, axis=1, where=allowed, initial=np.inf, keepdims=True)
        row, column = np.nonzero(allowed & (lows + offsets <= ceilings))
        distances = self.points.distances(space, rows[row], columns[column])
        order = np.lexsort((space.distance(distances) + offsets[column], row))
        best = order[np.diff(row, prepend=-1) > 0]
        self.found.index[places[row[best]], 0] = columns[column[best]]
        self.found.distance[places[row[best]], 0] = distances[best]
