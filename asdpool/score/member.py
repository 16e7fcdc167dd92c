"""One member's score: that of its whole vectors, or an average of its bands' scores."""

import math
from collections.abc import Iterable
from functools import cached_property
from types import SimpleNamespace

import numpy as np

from asdpool.common.errors import AsdpoolError
from asdpool.score.band import Band
from asdpool.score.pooled import Pooled
from asdpool.score.scorer import EXACT_MATCH, Scorer, scorer_of
from asdpool.score.settings import Scoring
from asdpool.score.space import Floats, Ints, Points

Member = SimpleNamespace  # named in older pickles; see ReferenceModel.__setstate__


class _Constant:
    """Stands in for the scorer in a band whose references are identical, with a borrowed scale."""

    def __init__(self, band: Band, log_radius: float, typical: float) -> None:
        self._band, self._log_radius, self.typical = band, log_radius, typical
        self.own = self.held_out(band.own_rows, band.own_rows)

    def score(self, tests: Points) -> Floats:
        return self._score(tests, np.arange(len(tests)))

    def held_out(self, rows: Ints, groups: Ints) -> Floats:
        return self._score(self._band.space.references, rows)

    def _score(self, points: Points, rows: Ints) -> Floats:
        space, first = self._band.space, np.full(len(rows), self._band.kept[0])
        logs = space.log_distance(points.distances(space, rows, first))
        return np.maximum(logs - self._log_radius, EXACT_MATCH) + self.typical


class MemberModel:
    """A scorer for each band. Scoring them apart follows BEAM (arXiv 2603.13749)."""

    def __init__(self, references: Pooled, scoring: Scoring, groups: Ints) -> None:
        self.references, self.scoring = references, scoring
        scorer, bands = scorer_of(scoring), references.bands(scoring, groups)
        fits = [None if band.constant else scorer(band, scoring) for band in bands]
        self.fits: list[Scorer] = [fit for fit in fits if fit is not None]
        self._bands = [
            _Constant(band, *scorer.borrowed_scale(self.fits)) if fit is None else fit
            for fit, band in zip(fits, bands, strict=True)
        ]

    def _band_scores(self, tests: Pooled) -> list[Floats]:
        points = tests.points(self.references, self.scoring)
        return [band.score(own) for band, own in zip(self._bands, points, strict=True)]

    def evidence(self, tests: Pooled) -> Floats:
        """(M, bands): by how much each band's score exceeds its usual one."""
        usual = np.array([band.typical for band in self._bands])
        return np.asarray(np.stack(self._band_scores(tests), axis=1) - usual)

    def score(self, tests: Pooled) -> Floats:
        return self._average(self._band_scores(tests))

    @cached_property
    def own(self) -> Floats:
        return self._average(band.own for band in self._bands)

    def held_out(self, rows: Ints, groups: Ints) -> Floats:
        return self._average(band.held_out(rows, groups) for band in self._bands)

    def _average(self, scores: Iterable[Floats]) -> Floats:
        """The log of the root mean square of the bands' distances, each over its usual one.

        A plain mean of the logs would divide a loud fault in one band among all of them, and let
        an exact match in one band outweigh faults in all others.
        """
        by_band = np.array(list(scores), np.float64)
        if by_band.ndim != 2 or not np.isfinite(by_band).all():
            raise AsdpoolError(f"scorer {self.scoring.scorer} must give one finite score per clip")
        if len(by_band) == 1:
            return np.asarray(by_band[0])
        usual = np.array([band.typical for band in self._bands])
        log_mean = np.logaddexp.reduce(2 * (by_band - usual[:, None])) - math.log(len(usual))
        return np.asarray(log_mean / 2 + usual.mean())
