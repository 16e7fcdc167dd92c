"""The scoring engine: a reference set fitted under one setting, or under many at once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from asdpool.common.errors import AsdpoolError, some_of
from asdpool.common.threads import serial_blas
from asdpool.score.alpha import LARGEST_VARMIN
from asdpool.score.audit import Isolation, far_out, find_dominant, first_copies
from asdpool.score.fusion import Fusion
from asdpool.score.member import Member, MemberModel, as_members
from asdpool.score.neighbours import nearest, sample
from asdpool.score.scan import NOBODY, Ranking
from asdpool.score.settings import Scoring
from asdpool.score.space import Floats, Ints, Points, Vectors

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
    notes: list[str]
    dominant: tuple[int, float] | None


class ReferenceModel:
    """Normal references, fitted on construction, against which clips are scored.

    Parameters
    ----------
    members
        One array (N, bands, channels) or (N, D) for each fused pooling or encoder. One member
        gives the plain log-space score. Several are each standardised by the references' own
        scores, and the largest counts.
    scoring
        The settings.
    groups
        (N,): the recording of each reference, where recordings have several windows.
    names
        (N,): what `notes` call the references.
    vouched
        (N,): True for references that are known to be normal, which are never dropped.

    Attributes
    ----------
    alpha
        The mean over members and bands.
    isolated
        The indices of the references that were dropped.
    notes
        Caveats, one line each, for the caller to show.
    """

    def __init__(
        self,
        members: Sequence[ArrayLike],
        scoring: Scoring,
        *,
        groups: ArrayLike | None = None,
        names: Sequence[str] | None = None,
        vouched: ArrayLike = False,
    ) -> None:
        with serial_blas:
            self._fit(_references(members, copy=True), scoring, groups, names, vouched)

    def _fit(
        self,
        members: list[Member],
        scoring: Scoring,
        groups: ArrayLike | None = None,
        names: Sequence[str] | None = None,
        vouched: ArrayLike = False,
    ) -> None:
        self.scoring, self._members = scoring, members
        self.notes: list[str] = []
        count = len(members[0].vectors)
        if names is not None and len(names) != count:
            raise AsdpoolError(
                f"there are {len(names)} names for {count} references; give one each"
            )
        for member in members:
            _check_count(len(np.unique(first_copies(member.spaces(scoring)))), count, scoring.k)
        self._first = first_copies([space for m in members for space in m.spaces(scoring)])
        distinct = self._first == np.arange(count)
        # A reference that does not count belongs to NOBODY.
        self._recordings = _number_groups(groups, count)
        self._groups = np.where(distinct, self._recordings, NOBODY)
        self._apart = _spare(self._groups, 1) >= scoring.k
        if not self._apart:
            self._groups = np.where(distinct, np.arange(count), NOBODY)
            self.notes.append(
                "too few recordings to take the density between them, so it is taken between "
                "windows, which makes new recordings score high; add recordings"
            )
        self.isolated, self._calibrating = np.zeros(0, np.int64), distinct
        self._doubtful = np.broadcast_to(np.asarray(vouched, bool), count).copy()
        if scoring.drop_isolated:
            self._drop_isolated(names, vouched=self._doubtful.copy())
        self._models = self._fit_members(scoring)
        self._fusion = Fusion([m.own for m in self._models]) if len(members) > 1 else None

        alphas = np.array([band.alpha for model in self._models for band in model.varying])
        self.alpha = float(alphas[0] if np.ptp(alphas) == 0 else alphas.mean())
        bounded = np.isin(alphas, (0, LARGEST_VARMIN))
        if scoring.alpha == "varmin" and bounded.any():
            where = f" in {bounded.sum()} of {len(alphas)} fits" if len(alphas) > 1 else ""
            self.notes.append(
                f"varmin's alpha is {alphas[bounded][0]:g}{where}, a bound of its range "
                f"[0, {LARGEST_VARMIN:g}]; the references may be too few or hold an outlier, so "
                "consider a fixed alpha"
            )

    def _fit_members(self, scoring: Scoring) -> list[MemberModel]:
        return [MemberModel(m.densities(scoring, self._groups), scoring) for m in self._members]

    def _drop_isolated(self, names: Sequence[str] | None, vouched: NDArray[np.bool_]) -> None:
        isolation = Isolation.find(self._members, self.scoring, self._groups)
        dropped = np.flatnonzero(isolation.outlying & ~vouched)
        groups = self._groups.copy()
        groups[dropped] = NOBODY
        if len(dropped) == 0 or _spare(groups, 1) < self.scoring.k:
            return
        for member in self._members:
            if len(np.unique(first_copies(member.spaces(self.scoring))[groups != NOBODY])) < 2:
                return
        self._groups = groups
        self._calibrating = self._calibrating & ~isolation.gross
        self._doubtful[dropped] = True
        self.isolated = np.flatnonzero(np.isin(self._first, dropped))
        called = [f"reference {i}" if names is None else names[i] for i in self.isolated.tolist()]
        self.notes.append(
            f"left out as far from every other reference: {some_of(list(dict.fromkeys(called)))}; "
            "if that is a normal way of running, add more recordings of it"
        )

    def _tests(self, members: Sequence[ArrayLike]) -> list[Vectors]:
        tests = as_members(members, "test")
        if len(tests) != len(self._members):
            raise AsdpoolError(
                f"the references have {len(self._members)} members and the tests {len(tests)}; "
                "give the same poolings and encoders for both"
            )
        return tests

    def _queries(self, members: Sequence[ArrayLike]) -> list[list[Points]]:
        pairs = zip(self._members, self._tests(members), strict=True)
        return [member.queries(self.scoring, vectors) for member, vectors in pairs]

    def _standardised(self, queries: list[list[Points]]) -> Floats:
        """(members, M), of which the largest counts."""
        pairs = zip(self._models, queries, strict=True)
        scores = np.array([model.score(points) for model, points in pairs])
        return self._fusion.standardise(scores) if self._fusion else scores

    def score(self, members: Sequence[ArrayLike]) -> Floats:
        """The anomaly scores (M,) of clips given like the references. Higher is more anomalous."""
        with serial_blas:
            scores: Floats = self._standardised(self._queries(members)).max(axis=0)
        return scores

    @cached_property
    def centre(self) -> float:
        """The median of the references' own scores."""
        own = np.array([model.own for model in self._models])
        return float(np.median((self._fusion.standardise(own) if self._fusion else own).max(0)))

    def held_out_scores(self) -> Floats:
        """Each reference's score (N,) as if its whole recording, and its copies, were new.

        Dropped references get one too. Empty if the recordings are too few to spare one.
        """
        if not self._can_hold_out():
            return np.zeros(0)
        rows, places = np.unique(self._first, return_inverse=True)
        return self._held_out(rows)[places]

    def calibration_scores(self) -> Floats:
        """What `p_values` and `threshold` need: each recording's largest held-out score.

        Copies count once. One odd clip must not set the threshold, so grossly isolated references
        don't count, nor do dropped or vouched ones that score far out. Other dropped ones do, as
        they may be the tail of the normal. Of very many recordings, a seeded sample is taken.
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
        return self._apart and _spare(self._groups, 2) >= self.scoring.k

    def _held_out(self, rows: Ints) -> Floats:
        # A dropped window's recording may still be present, and goes too.
        recordings = self._recordings[rows]
        with serial_blas:
            scores = np.array([model.held_out(rows, recordings) for model in self._models])
        if self._fusion:
            own = self._groups[sample(np.flatnonzero(self._groups != NOBODY))]
            scores = self._fusion.standardise_without(scores, recordings, own)
        largest: Floats = scores.max(axis=0)
        return largest

    @cached_property
    def _by_band(self) -> list[MemberModel]:
        each = replace(self.scoring, bands="each")
        return self._models if each == self.scoring else self._fit_members(each)

    def explain(self, members: Sequence[ArrayLike]) -> Explanation:
        """The deciding member, the evidence in each band and the nearest reference of each clip."""
        each, whole = (replace(self.scoring, bands=bands) for bands in ("each", "concat"))
        with serial_blas:
            tests = self._tests(members)
            deciding = self._standardised(self._queries(tests)).argmax(axis=0)
            evidence = np.full((len(deciding), max(test.shape[1] for test in tests)), -np.inf)
            closest = np.zeros(len(deciding), np.int64)
            for number in np.unique(deciding):
                member, clips = self._members[number], deciding == number
                vectors = tests[number][clips]
                by_band = self._by_band[number].evidence(member.queries(each, vectors))
                evidence[clips, : vectors.shape[1]] = by_band
                (space,), (points,) = member.spaces(whole), member.queries(whole, vectors)
                closest[clips] = nearest(space, points, Ranking(self._groups)).index[:, 0]
        return Explanation(deciding, evidence, closest)

    def dominant(self) -> tuple[int, float] | None:
        """A remote reference that decides an outsized share of the own scores, and that share."""
        with serial_blas:
            found = list(filter(None, map(find_dominant, self._models)))
        return max(found, key=lambda pair: pair[1], default=None)


def score_grid(
    references: Sequence[ArrayLike], tests: Sequence[ArrayLike], scorings: Sequence[Scoring]
) -> list[GridScores]:
    """Score `tests` under each setting, bit for bit as `ReferenceModel` does, sharing distances."""
    members = _references(references, copy=False)
    queries: dict[tuple[str, str, str], list[list[Points]]] = {}
    results = []
    with serial_blas:
        for scoring in scorings:
            model = ReferenceModel.__new__(ReferenceModel)
            model._fit(members, scoring)
            key = scoring.bands, scoring.metric, scoring.backend
            if key not in queries:
                queries[key] = model._queries(tests)
            scores = model._standardised(queries[key]).max(axis=0)
            results.append(
                GridScores(scores, model.alpha, model.centre, model.notes, model.dominant())
            )
    return results


def _references(members: Sequence[ArrayLike], *, copy: bool) -> list[Member]:
    arrays = as_members(members, "reference", copy=copy)
    if len(arrays[0]) == 0:
        _check_count(0, 0, 1)
    return [Member(array, len(arrays)) for array in arrays]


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


def _spare(groups: Ints, without: int) -> int:
    """How many references are left without the largest `without` recordings."""
    return int(np.sort(np.bincount(groups[groups != NOBODY]))[:-without].sum())
