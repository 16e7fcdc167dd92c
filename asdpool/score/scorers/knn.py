"""The scorers on the exact neighbour search: the paper's, and two that count copies once."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from asdpool.common.errors import Note
from asdpool.common.threads import cached_attribute
from asdpool.score.arrays import Floats, Ints
from asdpool.score.neighbours.density import Density, distinct, log_mean, nearest
from asdpool.score.neighbours.scan import Neighbours, Ranking
from asdpool.score.neighbours.space import EXACT_MATCH, Points
from asdpool.score.scorers.alpha import LARGEST_VARMIN, closed_form, varmin
from asdpool.score.scorers.band import Band
from asdpool.score.scorers.base import Scorer
from asdpool.score.settings import ScorerSpec, Scoring

FEW_PAIRS = 1024  # up to here, measuring all pairs is quicker than a search


def _normalised(logs: Any, log_radii: Any, alpha: float, scoring: Scoring) -> Floats:
    if scoring.normalisation == "difference":
        return np.asarray(np.exp(logs) - alpha * np.exp(log_radii))
    scores: Floats = logs - alpha * log_radii
    return np.exp(scores) if scoring.normalisation == "ratio" else scores


class Knn(Scorer):
    """``score(X) = min over references Y of log D(X, Y) - alpha b(Y)``, with `b` Y's log radius.

    Under ``ratio`` it is the exponential of that, and under ``difference`` the least
    ``D(X, Y) - alpha exp(b(Y))``.
    """

    alpha: float

    def fit(self, references: Band) -> None:
        self.space, alpha = references.space, self.scoring.alpha
        self.logarithmic = self.scoring.normalisation == "log"
        if self.like:
            alpha = self.like.alpha  # another would shift all scores
        elif isinstance(alpha, str):
            estimate = varmin if alpha == "varmin" else closed_form
            is_linear = self.scoring.normalisation == "difference"
            log_unit = float(np.nanmedian(self.log_radii)) if is_linear else None
            alpha = estimate(self.density, self.log_radii, log_unit)
        self.alpha = self.values["alpha"] = alpha
        if alpha:
            self._ranking = self._rank_by(self.log_radii)
        else:  # the plain nearest neighbour needs no distances among the references
            self._ranking = Ranking(distinct(self.space, references.groups)[1])

    @property
    def density(self) -> Density:
        return self.references.density(self.scoring.k)

    @cached_attribute
    def _cap(self) -> float:
        cap, density = self.scoring.density_cap, self.density
        return np.inf if cap is None else float(np.quantile(density.log_radii[density.active], cap))

    @cached_attribute
    def log_radii(self) -> Floats:
        return np.minimum(self.density.log_radii, self._cap)

    def _rank_by(self, log_radii: Floats) -> Ranking:
        if self.scoring.normalisation == "difference":
            return Ranking(self.density.owners, offsets=-self.alpha * np.exp(log_radii))
        return Ranking(self.density.owners, -self.alpha * log_radii / self.space.power)

    def _normalise(self, distances: Floats, log_radii: Floats) -> Floats:
        logs = np.maximum(self.space.log_distance(distances), log_radii + EXACT_MATCH)
        return _normalised(logs, log_radii, self.alpha, self.scoring)

    def _scores(self, found: Neighbours) -> Floats:
        logs = self.space.log_distance(found.distance[:, 0])
        if not self.alpha and (logs >= self.space.log_diameter + EXACT_MATCH).all():
            # No radius is wide enough to make one of them an exact match.
            return logs if self.logarithmic else np.exp(logs)
        return self._normalise(found.distance[:, 0], self.log_radii[found.index[:, 0]])

    def score(self, tests: Points) -> Floats:
        return self._scores(nearest(self.space, tests, self._ranking))

    def _match_others(self, rows: Ints, groups: Ints) -> Neighbours:
        space = self.space
        return nearest(space, space.references, self._ranking, rows=rows, barred=(groups,))

    @cached_attribute
    def _own_matches(self) -> Neighbours:
        band = self.references
        return self._match_others(band.own_rows, band.groups[band.own_rows])

    @cached_attribute
    def own(self) -> Floats:
        """Each reference's score without its recording in the minimum. The radii stay the same."""
        return self._scores(self._own_matches)

    @cached_attribute
    def typical(self) -> float:
        """Exact matches are left out, since their scores lie far below all others."""
        scores = self.own[self._own_matches.distance[:, 0] > 0]
        return float(np.median(scores)) if len(scores) else self.borrowed_scale([self])[1]

    def winners(self) -> Ints:
        return self._own_matches.index[:, 0]

    @classmethod
    def neighbours(cls, scoring: Scoring) -> int:
        return scoring.k

    @classmethod
    def borrowed_scale(cls, peers: Sequence[Self]) -> tuple[float, float]:
        log_radius = np.median([np.nanmedian(peer.log_radii) for peer in peers])
        alpha = float(np.median([peer.alpha for peer in peers]))
        typical = _normalised(log_radius, log_radius, alpha, peers[0].scoring)
        return float(log_radius), float(typical)

    @classmethod
    def notes(cls, fits: Sequence[Self]) -> list[Note]:
        bounded = [fit.alpha for fit in fits if fit.alpha in (0, LARGEST_VARMIN)]
        if fits[0].scoring.alpha != "varmin" or not bounded:
            return []
        where = f" in {len(bounded)} of {len(fits)} fits" if len(fits) > 1 else ""
        text = (
            f"varmin's alpha is {bounded[0]:g}{where}, a bound of its range "
            f"[0, {LARGEST_VARMIN:g}]; the references may be too few or hold an outlier, so "
            "consider a fixed alpha"
        )
        return [Note(text, "fit")]

    def held_out(self, rows: Ints, groups: Ints) -> Floats:
        """Exact, with each recording gone from the other references' radii too.

        That widens only the radii of the few references that had it as a neighbour. So the result
        is the own score or, if lower, the score against one of those.
        """
        same = np.array_equal(rows, self.references.own_rows)
        scores = self._scores(self._own_matches if same else self._match_others(rows, groups))
        if self.alpha <= 0:
            return scores
        order = np.argsort(groups, kind="stable")
        gone, columns, log_radii = self.density.without_neighbours(groups)
        log_radii = np.minimum(log_radii, self._cap)
        starts = np.searchsorted(groups[order], gone)
        sizes = np.searchsorted(groups[order], gone, side="right") - starts
        few = sizes * np.bincount(gone)[gone] <= FEW_PAIRS

        triple = np.repeat(np.flatnonzero(few), sizes[few])
        within = np.arange(len(triple)) - np.repeat(np.cumsum(sizes[few]) - sizes[few], sizes[few])
        places = order[starts[triple] + within]
        distances = self.space.references.distances(self.space, rows[places], columns[triple])
        np.minimum.at(scores, places, self._normalise(distances, log_radii[triple]))

        for group in np.unique(gone[~few]):
            places, among = np.flatnonzero(groups == group), columns[gone == group]
            widened = self.log_radii.copy()
            widened[among] = log_radii[gone == group]
            ranking = self._rank_by(widened)
            found = nearest(
                self.space, self.space.references, ranking, rows=rows[places], among=among
            )
            against = self._normalise(found.distance[:, 0], widened[found.index[:, 0]])
            scores[places] = np.minimum(scores[places], against)
        return scores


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
