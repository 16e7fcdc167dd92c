"""Finding the references that would distort the scores: copies, and isolated ones."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from asdpool.score.arrays import Flags, Floats, Ints, sample
from asdpool.score.member_model import MemberModel
from asdpool.score.neighbours.density import nearest
from asdpool.score.neighbours.scan import NOBODY, Ranking
from asdpool.score.neighbours.space import Space
from asdpool.score.pooled import Pooled
from asdpool.score.scorers.band import Band
from asdpool.score.scorers.base import scorer_of
from asdpool.score.settings import Scoring
from asdpool.score.stacked import Stack

# Least ratios to the median distance. Normal recordings of small sets reach about 3.
OUTLYING_RATIO, DOMINANT_RATIO, GROSS_RATIO = 1.5, 3.0, 5.0
LARGEST_CROWD = 512  # the most neighbours that `_alone` searches
DOMINANT_SHARE = 0.1
FEWEST_TO_JUDGE = 5
_PAIRED = 32  # references whose pairs show how far the set reaches
# Mild outliers are dropped only in sets of this many recordings: fewer give unreliable quartiles,
# and among more a single clip does no harm.
SENSITIVE_SIZES = range(20, 201)


def first_copies(spaces: list[Space]) -> Ints:
    """For each reference, the first one that is identical to it in all these spaces."""
    count = len(spaces[0].copies)
    labels = np.zeros(count, np.int64)
    for space in spaces:
        _, first, labels = np.unique(
            labels * count + space.copies, return_index=True, return_inverse=True
        )
        if len(first) == count:
            break
    return first[labels]


def find_isolated(
    members: list[tuple[Pooled, Scoring]], groups: Ints, targets: Flags
) -> tuple[Flags, Flags]:
    """The references beyond Tukey's fence in any member, and those that no variation explains.

    Small clusters are spared, since they may be a rare mode.
    """
    rows = np.flatnonzero(groups != NOBODY)
    recordings = len(np.unique(groups[rows]))
    outlying, gross = np.zeros((2, len(groups)), bool)
    for member, scoring in members if recordings >= FEWEST_TO_JUDGE else []:
        if member.stacks(scoring):
            logs = Stack(member.vectors[rows], groups[rows], standardise=False).log_radii.mean(0)
        else:
            logs = _remoteness(member.bands(scoring, groups, targets), scoring, rows)
        ratio = OUTLYING_RATIO if recordings in SENSITIVE_SIZES else GROSS_RATIO
        if (suspect := _beyond_fence(logs, ratio)).any():
            (space,) = member.spaces(replace(scoring, bands="concat"))
            suspect[suspect] = _alone(space, rows[suspect], groups, max(3, recordings // 8))
            outlying[rows] |= suspect
            gross[rows] |= suspect & _beyond_fence(logs, GROSS_RATIO)
    return outlying, gross


def _remoteness(bands: list[Band], scoring: Scoring, rows: Ints) -> Floats:
    """The log distance from each row to the nearest other recording, averaged over the bands."""
    k = scorer_of(scoring).neighbours(scoring)  # the scorer's, so that it reuses this search
    densities = (band.density(k) for band in bands if not band.constant)
    logs = [np.log(density.distance[density.original[rows], 0]) for density in densities]
    mean: Floats = np.mean(logs, axis=0)
    return mean


def _beyond_fence(logs: Floats, ratio: float) -> Flags:
    """Log distances more than 1.5 IQRs above the upper quartile.

    They must also be `ratio` times the median distance, since in many dimensions all distances
    are so alike that the fence alone lies a few per cent out.
    """
    low, median, high = np.quantile(logs, [0.25, 0.5, 0.75])
    return logs > float(max(high + 1.5 * (high - low), median + math.log(ratio)))


def far_out(scores: Floats) -> Flags:
    """Scores beyond Tukey's outer fence: more than 3 IQRs above the upper quartile."""
    low, high = np.quantile(scores, [0.25, 0.75])
    return scores > float(high + 3 * (high - low))


def _alone(space: Space, rows: Ints, groups: Ints, crowd: int) -> Flags:
    """Whether each row's nearest neighbour has at least `crowd` recordings nearer than the row.

    If not, the two form a small cluster of their own, as a rare operating mode would.
    """
    ranking, references = Ranking(groups), space.references
    search = partial(nearest, space, references, ranking, among=ranking.active)
    first = search(rows=rows, barred=(groups[rows],))
    neighbours = first.index[:, 0]
    depth = min(crowd * int(np.bincount(groups[ranking.active]).max()), LARGEST_CROWD)
    around = search(rows=neighbours, barred=(groups[rows], groups[neighbours]), k=depth)
    nearer = around.distance < first.distance
    counts = [len(set(groups[index[n]])) for index, n in zip(around.index, nearer, strict=True)]
    alone: Flags = (np.array(counts) >= crowd) | nearer[:, -1]
    return alone


def find_dominant(model: MemberModel) -> tuple[int, float] | None:
    """The remote reference that decides most own scores, if that is an outsized share.

    A typical reference of a small set often decides too, and does no harm. A remote one decides
    only because its radius is wide, and so it also makes faults look normal.
    """
    model = model.general
    bands = [fit.references for fit in model.fits]
    if model.fits[0].winners is None:
        return None
    rows = bands[0].kept
    remote = rows[_beyond_fence(_remoteness(bands, model.scoring, rows), DOMINANT_RATIO)]
    if len(remote) == 0 or (shares := _shares(model)[remote]).max() < DOMINANT_SHARE:
        return None
    return int(remote[shares.argmax()]), float(shares.max())


def find_gross(model: MemberModel) -> Ints:
    """The remote references that are dead, or are foreign and decide the scores.

    One in a sparse part of the set is remote too, but is nearer to its neighbour than most pairs
    of references are to each other. A foreign one is not, and a dead one is over twice as far.
    """
    bands = [fit.references for fit in model.fits]
    rows = bands[0].kept
    if (recordings := len(np.unique(bands[0].groups[rows]))) < FEWEST_TO_JUDGE:
        return rows[:0]
    logs = _remoteness(bands, model.scoring, rows)
    remote = _beyond_fence(logs, GROSS_RATIO if recordings < SENSITIVE_SIZES[0] else DOMINANT_RATIO)
    if not remote.any():
        return rows[:0]
    usual = sample(rows[~remote], _PAIRED)
    pairs = [usual[side] for side in np.triu_indices(len(usual), 1)]
    with np.errstate(divide="ignore"):
        apart = [np.log(band.space.references.distances(band.space, *pairs)) for band in bands]
    beyond = logs - np.quantile(np.mean(apart, axis=0), 0.75, method="lower")
    if (remote := remote & (beyond > 0)).any():
        remote &= (beyond > math.log(2)) | (_shares(model)[rows] >= DOMINANT_SHARE)
    return np.compress(remote, rows)


def _shares(model: MemberModel) -> Floats:
    """The share of the own scores that each reference decides; 0 under a scorer without winners."""
    winners = np.array([fit.winners() for fit in model.fits if fit.winners], np.int64).ravel()
    return np.bincount(winners, minlength=len(model.references.vectors)) / max(len(winners), 1)
