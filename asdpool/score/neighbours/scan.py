"""The exact search through BLAS, on which the other searches also fall back."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from asdpool.common.threads import cached_attribute
from asdpool.score.arrays import Floats, Ints
from asdpool.score.neighbours.space import Points, Space

NOBODY = -1


class Ranking:
    """Which references a search may return, and how it orders them.

    It ranks by ``log(Euclidean distance) + penalties``. `owners` gives each reference's
    recording, or NOBODY for one that takes no part.
    """

    def __init__(self, owners: Ints, penalties: Floats | None = None) -> None:
        self.owners = owners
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
        from asdpool.score.neighbours import kernels

        distances = self.points.distances(self.space, self.rows[places], columns)
        best = self.found.index, self.found.distance, self.found.key
        kernels.keep_best(places, columns, distances, self.ranking.penalties, *best)

    def scan(self, places: Ints, columns: Ints | None = None) -> None:
        """Search `columns`, or all references, for these places in `rows`."""
        from asdpool.score.neighbours import kernels

        rows, references = self.rows[places], self.space.references
        if columns is None:
            columns = np.arange(len(references))
            products, at = self.points.products(self.space, rows)
        else:
            products = (self.points.centred[rows] @ references.centred[columns].T,) * 2
            at = np.arange(len(rows))
        with np.errstate(over="ignore"):
            limits = np.exp(2 * (self.found.key[places, -1] + math.log(self.space.scale)) + 1e-9)
        pairs = np.empty(len(rows) * len(columns), np.int32)  # mostly never touched
        count = kernels.shortlist(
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
