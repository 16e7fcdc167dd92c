"""Two more scorers on the exact neighbour search. Identical references count once."""

import numpy as np

from asdpool.common.threads import cached_attribute
from asdpool.score.arrays import Floats, Ints
from asdpool.score.neighbours.density import distinct, log_mean, nearest
from asdpool.score.neighbours.scan import Ranking
from asdpool.score.neighbours.space import EXACT_MATCH, Points
from asdpool.score.scorers.band import Band
from asdpool.score.scorers.base import Scorer
from asdpool.score.settings import ScorerSpec, Scoring


class _Local(Scorer):
    def fit(self, references: Band, k: int) -> None:
        self._space, self._k = references.space, k
        self._ranking = Ranking(distinct(references.space, references.groups)[1])

    @classmethod
    def neighbours(cls, scoring: Scoring) -> int:
        return int(ScorerSpec.parse(scoring.scorer)["k"])


class MeanKnn(_Local):
    """The log of the mean distance to the `k` nearest references."""

    def _score(self, points: Points, rows: Ints | None = None, *barred: Ints) -> Floats:
        found = nearest(self._space, points, self._ranking, rows=rows, barred=barred, k=self._k)
        floor = np.exp(EXACT_MATCH) / self._space.scale
        return log_mean(self._space, np.maximum(found.distance, floor))

    def score(self, tests: Points) -> Floats:
        return self._score(tests)

    def held_out(self, rows: Ints, groups: Ints) -> Floats:
        return self._score(self._space.references, rows, groups)


class Lof(_Local):
    """The log of the local outlier factor (Breunig et al., SIGMOD 2000).

    ``LOF(X) = reach(X) * mean of 1 / reach(Y)`` over X's `k` nearest references Y. ``reach(X)`` is
    the mean over those Y of ``max(D(X, Y), the distance from Y to its own k-th neighbour)``.
    """

    def fit(self, references: Band, k: int) -> None:
        super().fit(references, k)
        self._density = references.density(k)
        self._neighbours = self._density.index[:, :k], self._density.distance[:, :k]
        self._kth = np.where(self._neighbours[0] < 0, 0, self._neighbours[1]).max(axis=1)
        self._log_reaches = self._log_reach(*self._neighbours)

    def _log_reach(self, index: Ints, distance: Floats) -> Floats:
        return log_mean(self._space, np.maximum(distance, self._kth[index]))

    def _factor(self, index: Ints, distance: Floats) -> Floats:
        logs = self._log_reach(index, distance)[:, None] - self._log_reaches[index]
        return np.asarray(np.log(np.exp(logs).mean(axis=1, where=index >= 0)))

    def score(self, tests: Points) -> Floats:
        found = nearest(self._space, tests, self._ranking, k=self._k)
        return self._factor(found.index, found.distance)

    @cached_attribute
    def own(self) -> Floats:
        """As in scikit-learn: each reference's factor, with all other reaches as they are."""
        rows = self._density.original[self.references.own_rows]
        return self._factor(self._neighbours[0][rows], self._neighbours[1][rows])
