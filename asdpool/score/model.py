"""A reference set, fitted: it scores clips, calibrates and explains, under any scorer."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from asdpool.common.errors import AsdpoolError, Note, some_of
from asdpool.common.threads import cached_attribute, serial_blas
from asdpool.score import pickles
from asdpool.score.arrays import Flags, Floats, Ints, sample
from asdpool.score.audit import far_out, find_dominant, find_gross, find_isolated, first_copies
from asdpool.score.fusion import DeviationFusion, Fusion, combine
from asdpool.score.member_model import MemberModel, fit_member
from asdpool.score.neighbours.density import nearest
from asdpool.score.neighbours.scan import NOBODY, Ranking
from asdpool.score.pooled import Members, Pooled, as_pooled
from asdpool.score.scorers.base import scorer_of
from asdpool.score.settings import FUSION, FusionRule, Scoring

MAX_NEIGHBOURS = 1 << 26  # references x K, for one band: 2.5 GB of neighbour lists
CALIBRATION_RECORDINGS = 10_000


@dataclass(frozen=True)
class Explanation:
    """Why each of M clips got its score."""

    member: Ints
    """(M,): the member whose score decided."""
    evidence: Floats
    """(M, bands): that member's score in each band less the band's usual score, so the log of a
    ratio of distances. Bands that only another member has are -inf."""
    nearest: Ints
    """(M,): the reference nearest in that member's whole vector."""


@dataclass(frozen=True)
class GridScores:
    """The test scores of one setting, with what `ReferenceModel` says of its fit."""

    scores: Floats
    alpha: float
    centre: float
    notes: list[Note]
    dominant: tuple[int, float] | None


class ReferenceModel:
    """Normal references, fitted on construction, against which clips are scored.

    Parameters
    ----------
    members
        One array (N, bands, channels) or (N, D) for each fused pooling or encoder. One member
        gives the plain log-space score. Several are each standardised by the references' own
        scores, and fused.
    scoring
        The settings: one for all members, or one for each.
    groups
        (N,): the recording of each reference, where recordings have several windows.
    names
        (N,): what `notes` call the references.
    vouched
        (N,): True for references that are known to be normal, which are never dropped.
    targets
        (N,): True for references of the target domain, which only the setting ``domains`` uses.
    fusion, weights
        How members are fused, as the setting ``fusion`` says, with a positive weight for each.

    Attributes
    ----------
    values
        What the scorer fitted, by name, as means over members and bands.
    isolated
        The indices of the references that were dropped.
    notes
        What the user should know about the fit, one line each.
    """

    def __init__(
        self,
        members: Members,
        scoring: Scoring | Sequence[Scoring],
        *,
        groups: ArrayLike | None = None,
        names: Sequence[str] | None = None,
        vouched: ArrayLike = False,
        targets: ArrayLike = False,
        fusion: FusionRule = "max",
        weights: ArrayLike = 1.0,
    ) -> None:
        pooled = as_pooled(members, "reference", copy=True)
        scorings = [scoring] * len(pooled) if isinstance(scoring, Scoring) else scoring
        self._rule: FusionRule = FUSION.checked("fusion", fusion)
        self._weights = np.asarray(weights, np.float64).ravel()
        if len(scorings) != len(pooled) or len(self._weights) not in (1, len(pooled)):
            raise AsdpoolError(f"give one scoring and one weight for each of {len(pooled)} members")
        if not ((self._weights > 0) & np.isfinite(self._weights)).all():
            raise AsdpoolError(f"the members' weights must be above 0, not {weights!r}")
        self._weights = np.broadcast_to(self._weights, len(pooled))
        self.scoring, self._members = scorings[0], list(zip(pooled, scorings, strict=True))
        self._k = max(scorer_of(each).neighbours(each) for each in scorings)
        self.notes: list[Note] = []
        self._version = pickles.VERSION
        count = len(pooled[0].vectors)
        if names is not None and len(names) != count:
            raise AsdpoolError(
                f"there are {len(names)} names for {count} references; give one each"
            )
        self._recordings = _number_groups(groups, count)
        self._doubtful = np.broadcast_to(np.asarray(vouched, bool), count).copy()
        self._targets: Flags = np.broadcast_to(np.asarray(targets, bool), count).copy()
        self.isolated = np.zeros(0, np.int64)
        with serial_blas:
            self._drop_copies()
            if judged := [member for member in self._members if member[1].drop_isolated is True]:
                self._drop(*find_isolated(judged, self._groups, self._targets))
            self._fit()
            while self._drop_gross():
                self._fit()
            is_scaled = len(pooled) > 1 and not self._rule.startswith("raw")
            scale = DeviationFusion if self._rule == "sd-mean" else Fusion
            self._fusion = scale([model.own for model in self._models]) if is_scaled else None
        if dropped := self.isolated.tolist():
            called = dict.fromkeys(f"reference {i}" if names is None else names[i] for i in dropped)
            text = (
                f"left out as far from every other reference: {some_of(list(called))}; "
                "if that is a normal way of running, add more recordings of it"
            )
            self.notes.append(Note(text, "isolated"))
        fits = [fit for model in self._models for fit in model.fits]
        self.values = mean_values([each for model in self._models for each in model.values])
        for shared in dict.fromkeys(fit.scoring for fit in fits):
            self.notes += scorer_of(shared).notes([fit for fit in fits if fit.scoring == shared])

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(pickles.upgraded(type(self), state))

    @property
    def alpha(self) -> float:
        """``values["alpha"]``, or NaN under a scorer that has none."""
        return self.values.get("alpha", math.nan)

    @property
    def log_step(self) -> float:
        """The least that a step of the score adds to a log distance. 0 if scores are no logs."""
        if not all(member.logarithmic for member in self._models):
            return 0.0
        return float(self._fusion.spread.min()) if self._fusion else 1.0

    def _drop_copies(self) -> None:
        """Set `_groups` to each reference's recording, or to NOBODY for a copy."""
        count = len(self._recordings)
        general = [member for member in self._members if not Pooled.stacks(*member)]
        spaces = [pooled.spaces(scoring) if count else [] for pooled, scoring in general]
        for bands in spaces:
            _check_count(len(np.unique(first_copies(bands))) if count else 0, count, self._k)
        self._first_copy = np.arange(count)
        if len(general) == len(self._members):
            self._first_copy = first_copies([space for bands in spaces for space in bands])
        self._calibrating = distinct = self._first_copy == np.arange(count)
        self._groups = np.where(distinct, self._recordings, NOBODY)
        self._by_recording = _count_without_largest(self._groups, 1) >= self._k
        if not self._by_recording:
            self._groups = np.where(distinct, np.arange(count), NOBODY)
            text = (
                "too few recordings to compare with each other, so windows of one recording are "
                "compared, which makes new recordings score high; add recordings"
            )
            self.notes.append(Note(text, "references"))

    def _fit(self) -> None:
        self._models = [fit_member(*pair, self._groups, self._targets) for pair in self._members]

    def _drop_gross(self) -> bool:
        gross = np.zeros(len(self._groups), bool)
        for model in self._models:
            if model.scoring.drop_isolated == "gross":
                gross[find_gross(model)] = True
        return self._drop(gross, gross)

    def _drop(self, outlying: Flags, gross: Flags) -> bool:
        """Leave out those that nobody vouched for, if there are any and enough others remain."""
        dropped = outlying & ~self._doubtful
        groups = np.where(dropped, NOBODY, self._groups)
        if not dropped.any() or _count_without_largest(groups, 1) < self._k:
            return False
        for pooled, scoring in (member for member in self._members if not Pooled.stacks(*member)):
            if all(band.constant for band in pooled.bands(scoring, groups, self._targets)):
                return False
        self._groups, self._calibrating = groups, self._calibrating & ~gross
        self._doubtful |= dropped
        self.isolated = np.union1d(self.isolated, np.flatnonzero(dropped[self._first_copy]))
        return True

    def _tests(self, members: Members) -> list[Pooled]:
        tests = as_pooled(members, "test")
        if len(tests) != len(self._members):
            raise AsdpoolError(
                f"the references have {len(self._members)} members and the tests {len(tests)}; "
                "give the same poolings and encoders for both"
            )
        return tests

    def _standardised(self, tests: list[Pooled], allowance: float = 0.0) -> Floats:
        """(members, M)."""
        scores = np.array(list(map(MemberModel.score, self._models, tests)))
        if allowance:
            scores -= [[allowance * model.logarithmic] for model in self._models]
        return self._fusion.standardise(scores) if self._fusion else scores

    def score(self, members: Members, allowance: float = 0.0) -> Floats:
        """The anomaly scores (M,) of clips given like the references. Higher is more anomalous.

        The `allowance` is taken off each member's log distance.
        """
        with serial_blas:
            return self._fused(self._standardised(self._tests(members), allowance))

    def only(self, kept: Flags) -> "ReferenceModel | None":
        """For scoring against the `kept` references on the same scale, if they are enough."""
        if _count_without_largest(self._groups[kept], 1) < self._k:
            return None
        rest = copy(self)
        with serial_blas:
            rest._models = [model.only(kept) for model in self._models]
        return rest

    def _fused(self, scores: Floats) -> Floats:
        is_single = len(scores) == 1
        return np.asarray(scores[0]) if is_single else combine(scores, self._rule, self._weights)

    @cached_attribute
    def centre(self) -> float:
        """The median of the references' own scores."""
        with serial_blas:
            scores = np.array([model.own for model in self._models])
        scores = self._fusion.standardise(scores) if self._fusion else scores
        return float(np.median(self._fused(scores)))

    def held_out_scores(self) -> Floats:
        """Each reference's score (N,) as if its whole recording, and its copies, were new.

        Dropped references get one too. Empty if the recordings are too few to spare one.
        """
        if not self._can_hold_out():
            return np.zeros(0)
        rows, places = np.unique(self._first_copy, return_inverse=True)
        return self._held_out(rows)[places]

    def calibration_scores(self) -> Floats:
        """What `p_values` and `threshold` need: each recording's largest held-out score.

        Copies count once. So that a single odd clip cannot set the threshold, grossly isolated
        references are left out, as are dropped or vouched ones whose score is an outlier. Other
        dropped ones count: they may be the normal tail. Very many recordings are sampled.
        """
        if not self._can_hold_out():
            return np.zeros(0)
        recordings = sample(np.unique(self._recordings[self._calibrating]), CALIBRATION_RECORDINGS)
        rows = np.flatnonzero(self._calibrating & np.isin(self._recordings, recordings))
        largest = np.full(len(recordings), -np.inf)
        places = np.searchsorted(recordings, self._recordings[rows])
        scores = self._held_out(rows)
        counts = ~(self._doubtful[rows] & far_out(scores))
        np.maximum.at(largest, places[counts], scores[counts])
        return largest[largest > -np.inf]

    def _can_hold_out(self) -> bool:
        return self._by_recording and _count_without_largest(self._groups, 2) >= self._k

    def _held_out(self, rows: Ints) -> Floats:
        # A dropped window's recording may still be present, and goes too.
        recordings = self._recordings[rows]
        with serial_blas:
            scores = np.array([model.held_out(rows, recordings) for model in self._models])
        if self._fusion:
            owners = self._groups[sample(np.flatnonzero(self._groups != NOBODY))]
            scores = self._fusion.standardise_without(scores, recordings, owners)
        return self._fused(scores)

    @cached_attribute
    def _by_band(self) -> list[MemberModel]:
        return [
            model
            if model.scoring.bands == "each"
            else MemberModel(
                model.references, replace(model.scoring, bands="each"), self._groups, self._targets
            )
            for model in self._models
        ]

    def explain(self, members: Members) -> Explanation:
        """The deciding member, the evidence in each band and the nearest reference of each clip."""
        with serial_blas:
            tests = self._tests(members)
            weighted = self._standardised(tests) * self._weights[:, None]
            deciding = (-weighted if self._rule.endswith("min") else weighted).argmax(axis=0)
            evidence = np.full(
                (len(deciding), max(test.vectors.shape[1] for test in tests)), -np.inf
            )
            closest = np.zeros(len(deciding), np.int64)
            for number in np.unique(deciding):
                (references, scoring), clips = self._members[number], deciding == number
                chosen = Pooled(tests[number].vectors[clips], 1)
                evidence[clips, : chosen.vectors.shape[1]] = self._by_band[number].evidence(chosen)
                closest[clips] = self._nearest(references, chosen, scoring)
        return Explanation(deciding, evidence, closest)

    def _nearest(self, references: Pooled, tests: Pooled, scoring: Scoring) -> Ints:
        if references.stacks(scoring):  # so few that setting up a search would take longer
            apart = (np.square(references.vectors - row).sum(axis=(1, 2)) for row in tests.vectors)
            return np.array([np.where(self._groups == NOBODY, np.inf, s).argmin() for s in apart])
        whole = replace(scoring, bands="concat")
        (space,), (points,) = references.spaces(whole), tests.points(references, whole)
        return nearest(space, points, Ranking(self._groups)).index[:, 0]

    def dominant(self) -> tuple[int, float] | None:
        """A remote reference that decides an outsized share of the own scores, and that share."""
        with serial_blas:
            unjudged = (model for model in self._models if model.scoring.drop_isolated != "gross")
            found = list(filter(None, map(find_dominant, unjudged)))
        return max(found, key=lambda pair: pair[1], default=None)


def score_grid(
    references: Sequence[ArrayLike], tests: Sequence[ArrayLike], scorings: Sequence[Scoring]
) -> list[GridScores]:
    """Score `tests` under each setting, bit for bit as `ReferenceModel` does, sharing distances."""
    shared, pooled = as_pooled(references, "reference"), as_pooled(tests, "test")
    models = (ReferenceModel(shared, scoring) for scoring in scorings)
    return [GridScores(m.score(pooled), m.alpha, m.centre, m.notes, m.dominant()) for m in models]


def mean_values(fitted: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """The mean of each name's values. Equal values keep their exact value."""
    names = dict.fromkeys(name for fit in fitted for name in fit)
    columns = {name: [fit[name] for fit in fitted if name in fit] for name in names}
    return {name: float(np.mean(c) if np.ptp(c) else c[0]) for name, c in columns.items()}


def _check_count(distinct: int, count: int, k: int) -> None:
    if distinct < 2:
        raise AsdpoolError(
            f"scoring needs at least two distinct references, and has {distinct} among {count}; "
            "add normal recordings"
        )
    if k > (most := min(distinct - 1, max(1, MAX_NEIGHBOURS // count))):
        raise AsdpoolError(
            f"k = {k} is too large for {distinct} distinct references; choose at most {most}"
        )


def _number_groups(groups: ArrayLike | None, count: int) -> Ints:
    if groups is None:
        return np.arange(count)
    labels = np.asarray(groups)
    if labels.shape != (count,):
        raise AsdpoolError(
            f"groups has shape {labels.shape}; give one recording for each of {count} references"
        )
    return np.unique(labels, return_inverse=True)[1]


def _count_without_largest(groups: Ints, recordings: int) -> int:
    """How many references are left without so many of the largest recordings."""
    return int(np.sort(np.bincount(groups[groups != NOBODY]))[:-recordings].sum())
