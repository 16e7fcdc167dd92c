"""One member's score: that of its whole vectors, or an average of its bands' scores."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy

import numpy as np

from asdpool.common.errors import AsdpoolError
from asdpool.common.threads import cached_attribute, thread_map
from asdpool.score.arrays import Flags, Floats, Ints
from asdpool.score.fusion import Fusion, combine
from asdpool.score.neighbours.scan import NOBODY
from asdpool.score.neighbours.space import EXACT_MATCH, Points, check_values
from asdpool.score.pooled import Pooled
from asdpool.score.scorers.band import Band
from asdpool.score.scorers.base import FOLDS, Scorer, scorer_of
from asdpool.score.settings import Scoring
from asdpool.score.stacked import ALPHA, Stack


class _ConstantBand:
    """Stands in for the scorer in a band whose references are identical, with a borrowed scale."""

    def __init__(self, band: Band, scoring: Scoring, log_radius: float, typical: float) -> None:
        self._band, self._log_radius, self.typical = band, log_radius, typical
        self._form = scoring.simplest().normalisation
        self.own = self.held_out(band.own_rows, band.own_rows)

    def score(self, tests: Points) -> Floats:
        return self._score(tests, np.arange(len(tests)))

    def held_out(self, rows: Ints, groups: Ints) -> Floats:
        return self._score(self._band.space.references, rows)

    def _score(self, points: Points, rows: Ints) -> Floats:
        space, first = self._band.space, np.full(len(rows), self._band.kept[0])
        logs = space.log_distance(points.distances(space, rows, first))
        excess = np.maximum(logs - self._log_radius, EXACT_MATCH)
        if self._form == "difference":
            return np.asarray(np.expm1(excess) * math.exp(self._log_radius) + self.typical)
        return np.exp(excess) * self.typical if self._form == "ratio" else excess + self.typical


class MemberModel:
    """A scorer for each band. Scoring them apart follows BEAM (arXiv 2603.13749)."""

    def __init__(self, references: Pooled, scoring: Scoring, groups: Ints, targets: Flags) -> None:
        self.references, self.scoring = references, scoring
        scorer, bands = scorer_of(scoring), references.bands(scoring, groups, targets)
        with self._naming_failures():
            fits = [None if band.constant else scorer(band, scoring) for band in bands]
            self.fits: list[Scorer] = [fit for fit in fits if fit is not None]
            self._bands = [
                _ConstantBand(band, scoring, *scorer.borrowed_scale(self.fits))
                if fit is None
                else fit
                for fit, band in zip(fits, bands, strict=True)
            ]
        self.values, self.logarithmic = [fit.values for fit in self.fits], self.fits[0].logarithmic

    @cached_attribute
    def general(self) -> "MemberModel":
        """The same model with its `fits`."""
        return self

    def only(self, kept: Flags) -> "MemberModel":
        """Scoring against the `kept` references alone. It keeps the scale, which took ten fits."""
        rest = copy(self)
        rest._usual, rest._spread = self._usual, self._spread
        with self._naming_failures():
            rest._bands = [b.only(kept) if isinstance(b, Scorer) else b for b in self._bands]
        return rest

    @contextmanager
    def _naming_failures(self) -> Iterator[None]:
        """Turn a failure in a user's or another library's code into an error that names it."""
        try:
            yield
        except (AsdpoolError, MemoryError):
            raise
        except Exception as error:
            steps = " with ".join(f"{s.registry.kind} {s}" for s in self.scoring.specs if s.code)
            raise AsdpoolError(f"{steps} failed: {' '.join(repr(error).split())}") from error

    def _by_band(self, count: int, score: Callable[[int], Floats]) -> Floats:
        if not count:
            return np.zeros((len(self._bands), 0))
        with self._naming_failures():
            scores = np.array([score(band) for band in range(len(self._bands))], np.float64)
        if scores.shape[1:] != (count,) or not np.isfinite(scores).all():
            raise AsdpoolError(f"scorer {self.scoring.scorer} must give one finite score per clip")
        return scores

    def _band_scores(self, tests: Pooled) -> Floats:
        points = tests.points(self.references, self.scoring)
        return self._by_band(len(tests.vectors), lambda b: self._bands[b].score(points[b]))

    def evidence(self, tests: Pooled) -> Floats:
        """(M, bands): by how much each band's score exceeds its usual one."""
        return self._excess(self._band_scores(tests)).T

    def score(self, tests: Pooled) -> Floats:
        return self._average(self._band_scores(tests))

    @cached_attribute
    def _own_by_band(self) -> Floats:
        return self._by_band(len(self.fits[0].references.own_rows), lambda b: self._bands[b].own)

    @cached_attribute
    def own(self) -> Floats:
        return self._average(self._own_by_band)

    def held_out(self, rows: Ints, groups: Ints) -> Floats:
        return self._average(self._held_out_by_band(rows, groups))

    def _held_out_by_band(self, rows: Ints, groups: Ints) -> Floats:
        return self._by_band(len(rows), lambda b: self._bands[b].held_out(rows, groups))

    @cached_attribute
    def _usual(self) -> Floats:
        return self._by_band(1, lambda b: np.array([self._bands[b].typical]))

    @cached_attribute
    def _spread(self) -> Floats:
        return Fusion(list(self._own_by_band)).spread

    def _excess(self, scores: Floats) -> Floats:
        return (scores - self._usual) / (1 if self.logarithmic else self._spread)

    def _average(self, scores: Floats) -> Floats:
        """The log of the root mean square of the bands' distances, each over its usual one.

        The plain mean of the logs would divide a loud fault in one band among all of them, and let
        an exact match in one band outweigh faults in all others. Scores that are no distances are
        standardised, and then fused as members are by the rule ``rms``.
        """
        if len(scores) == 1:
            return np.asarray(scores[0])
        if self.scoring.band_fusion == "mean":
            return np.asarray(sum(scores) / len(scores))  # in one order, whatever the batch
        if not self.logarithmic:
            return combine(self._excess(scores), "rms", np.ones(len(scores)))
        log_mean = np.logaddexp.reduce(2 * self._excess(scores)) - math.log(len(scores))
        return np.asarray(log_mean / 2 + self._usual.sum() / len(scores))


class StackedMember(MemberModel):
    """The same scores from one `Stack` for all bands. It has no `fits`."""

    def __init__(self, references: Pooled, scoring: Scoring, groups: Ints, targets: Flags) -> None:
        self.references, self.scoring, self._rows = references, scoring, (groups, targets)
        self.fits, self.logarithmic = [], True
        self.values = [{"alpha": ALPHA}] * references.vectors.shape[1]
        self._kept = kept = np.flatnonzero(groups != NOBODY)
        self._vectors, self._groups = references.vectors[kept], groups[kept]
        self._own_by_band = self._in_folds(kept, self._groups)
        self._usual = np.median(self._own_by_band, axis=1, keepdims=True)
        self._stack = Stack(self._vectors, self._groups, standardise=True)
        self._last = b"", self._usual

    @cached_attribute
    def general(self) -> MemberModel:
        return MemberModel(self.references, self.scoring, *self._rows)

    def only(self, kept: Flags) -> "StackedMember":
        rest, rows = copy(self), kept[self._kept]
        rest._stack = Stack(self._vectors[rows], self._groups[rows], standardise=True)
        rest._last = b"", self._usual
        return rest

    def _in_folds(self, rows: Ints, groups: Ints) -> Floats:
        """As `Scorer.held_out`."""
        recordings, tests = np.unique(self._groups), self.references.vectors[rows]
        ours, folds = (np.searchsorted(recordings, g) % FOLDS for g in (self._groups, groups))
        scores = np.empty((tests.shape[1], len(rows)))

        def score_fold(fold: int) -> None:
            stack = Stack(self._vectors[ours != fold], self._groups[ours != fold], standardise=True)
            scores[:, folds == fold] = stack.score(tests[folds == fold])

        thread_map(score_fold, np.unique(folds))
        return scores

    def _band_scores(self, tests: Pooled) -> Floats:
        tests.check_shape(self.references)
        if (vectors := tests.vectors).dtype != np.float32:  # whose squares may overflow
            return self.general._band_scores(tests)
        if not np.isfinite(vectors).all():
            check_values(vectors.reshape(len(vectors), -1), "test")
        last, scores = self._last  # an alarm's window is scored again for its reason
        if len(vectors) != 1 or last != vectors.tobytes():
            scores = self._stack.score(vectors)
            self._last = vectors.tobytes() * (len(vectors) == 1), scores[:, :1]
        return scores

    def _held_out_by_band(self, rows: Ints, groups: Ints) -> Floats:
        scores, known = np.empty((len(self._usual), len(rows))), np.isin(rows, self._kept)
        scores[:, known] = self._own_by_band[:, np.searchsorted(self._kept, rows[known])]
        scores[:, ~known] = self._in_folds(rows[~known], groups[~known])
        return scores


def fit_member(references: Pooled, scoring: Scoring, groups: Ints, targets: Flags) -> MemberModel:
    """The quickest model. In a stack, every fold must leave two recordings."""
    stacks = references.stacks(scoring) and len(np.unique(groups[groups != NOBODY])) > 2
    return (StackedMember if stacks else MemberModel)(references, scoring, groups, targets)
