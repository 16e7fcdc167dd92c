"""The density-normalised nearest-neighbour score of one band, or of whole vectors."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from asdpool.score.alpha import closed_form, varmin
from asdpool.score.neighbours import Density, nearest, sample
from asdpool.score.scan import NOBODY, Ranking
from asdpool.score.settings import Scoring
from asdpool.score.space import Floats, Ints, Points

EXACT_MATCH = -60 * math.log(2)  # log of the share of a radius that stands for distance 0
FEW_PAIRS = 1024  # up to here, measuring all pairs is quicker than a search


@dataclass(frozen=True)
class Matches:
    """Scores, the references that gave them, and whether each was met exactly."""

    scores: Floats
    winners: Ints
    exact: NDArray[np.bool_]


class BandModel:
    """``score(X) = min over references Y of log D(X, Y) - alpha b(Y)``.

    A band in which all references are identical has no radius of its own, and borrows the typical
    radius and alpha of its `peers`.
    """

    alpha: float
    log_radii: Floats

    def __init__(self, density: Density, scoring: Scoring, peers: "list[BandModel]") -> None:
        self.density, self.space = density, density.space
        log_radii = density.log_radii
        self._cap = np.inf
        if density.constant:
            typical = [np.nanmedian(peer.log_radii) for peer in peers]
            self.log_radii = np.full(len(log_radii), np.median(typical))
            self.alpha = float(np.median([peer.alpha for peer in peers]))
        else:
            if scoring.density_cap is not None:
                self._cap = float(np.quantile(log_radii[density.active], scoring.density_cap))
            self.log_radii = np.minimum(log_radii, self._cap)
            if isinstance(scoring.alpha, str):
                estimator = varmin if scoring.alpha == "varmin" else closed_form
                self.alpha = estimator(density, self.log_radii)
            else:
                self.alpha = scoring.alpha
        self._ranking = self._rank_by(density.owners, self.log_radii)

    def _rank_by(self, owners: Ints, log_radii: Floats) -> Ranking:
        return Ranking(owners, -self.alpha * log_radii / self.space.power)

    def _normalise(self, distances: Floats, log_radii: Floats) -> Floats:
        logs = np.maximum(self.space.log_distance(distances), log_radii + EXACT_MATCH)
        return logs - self.alpha * log_radii

    def match(self, points: Points, rows: Ints | None = None, *barred: Ints) -> Matches:
        """Score `rows` of `points` against all references but those of the `barred` owners."""
        found = nearest(self.space, points, self._ranking, rows=rows, barred=barred)
        winners, distances = found.index[:, 0], found.distance[:, 0]
        return Matches(self._normalise(distances, self.log_radii[winners]), winners, distances == 0)

    @cached_property
    def _own_rows(self) -> Ints:
        return sample(np.flatnonzero(self.density.groups != NOBODY))

    @cached_property
    def own(self) -> Matches:
        """The references' own scores: each without its recording in the minimum, `b` as it is."""
        return self.match(
            self.space.references, self._own_rows, self.density.groups[self._own_rows]
        )

    @cached_property
    def typical(self) -> float:
        """The usual score of a normal clip that does not equal a reference here."""
        scores = self.own.scores[~self.own.exact]
        if len(scores) == 0:
            return (1 - self.alpha) * float(np.nanmedian(self.log_radii))
        return float(np.median(scores))

    def held_out(self, rows: Ints, groups: Ints) -> Floats:
        """The scores of these references, each with its group gone from the density too.

        That only widens the radii of the few references that had it as a neighbour, so the result
        is the own score or, if lower, the score against one of those.
        """
        same = np.array_equal(rows, self._own_rows)
        scores = (
            self.own if same else self.match(self.space.references, rows, groups)
        ).scores.copy()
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
            ranking = self._rank_by(self.density.owners, widened)
            found = nearest(
                self.space, self.space.references, ranking, rows=rows[places], among=among
            )
            against = self._normalise(found.distance[:, 0], widened[found.index[:, 0]])
            scores[places] = np.minimum(scores[places], against)
        return scores
