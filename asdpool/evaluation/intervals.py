"""95% intervals for official figures and for paired differences between them.

The variance is the jackknife's: each unit is left out in turn, within its stratum. The interval is
Student's, with Satterthwaite's degrees of freedom. Nothing is random, and leading axes of the
scores are kept. scripts/intervals.py measures how often the intervals hold.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace

import numpy as np
import scipy  # which imports `special` only when it is used
from numpy.typing import NDArray

from asdpool.evaluation import jackknife
from asdpool.evaluation.jackknife import ClipRanking, Unit
from asdpool.evaluation.rules import Rule
from asdpool.report.tables import Change
from asdpool.score.metrics import Floats

RATE = 0.05
FEWEST_UNITS = 5  # parts or sections, for an interval over them to be of any use
FEW_CLIPS = 20  # of the rarer class; below this a figure moves in steps too coarse for the rate
_NO_SPREAD = 1e-12

Rankings = Sequence[ClipRanking]  # all the sections of one system


def choose_unit(systems: Iterable[Rankings]) -> Unit:
    """Parts if there are enough, else sections if each part has enough, else clips."""
    sizes = {
        part: len(sections)
        for system in systems
        for part, sections in jackknife.by_part(system).items()
    }
    if len(sizes) >= FEWEST_UNITS:
        return Unit.PARTS
    return Unit.SECTIONS if min(sizes.values()) >= FEWEST_UNITS else Unit.CLIPS


def mean_figure(systems: Sequence[Rankings]) -> Floats:
    """The mean over the systems of each one's mean official figure over its parts."""
    means = [
        np.mean([jackknife.part_figure(part) for part in jackknife.by_part(system).values()], 0)
        for system in systems
    ]
    return np.asarray(np.mean(means, axis=0))


def paired_difference(
    ours: Sequence[Rankings], theirs: Sequence[Rankings], unit: Unit | None = None
) -> Change:
    """The `mean_figure` of `ours` less that of `theirs`, which rank the same clips."""
    unit = unit or choose_unit(ours)
    first, second = _shifts(ours, unit), _shifts(theirs, unit)
    shifts = [first[stratum] - second[stratum] for stratum in first]
    value, rarer = mean_figure(ours) - mean_figure(theirs), _rarer_class(ours)
    interval = _student(value, shifts, unit, rarer)
    if (interval.high - interval.low > 2 * _NO_SPREAD).all():
        return interval
    return _with_unseen_spread(interval, rarer, unless=_rank_alike(ours, theirs))


def contrasts(blocks: Iterable[tuple[Rankings, Floats]]) -> list[Change]:
    """Weighted sums of the figures of many systems on the same clips, such as a mean difference.

    Each block has some systems along a leading axis, and their weights, (sums, systems).
    """
    value, shifts = np.zeros(()), dict[Hashable, Floats]()
    for systems, weights in blocks:
        unit, rarer = choose_unit([systems]), _rarer_class([systems])
        value = value + weights @ mean_figure([systems])
        for stratum, without in _shifts([systems], unit).items():
            shifts[stratum] = shifts.get(stratum, 0) + weights @ without
    found = _with_unseen_spread(_student(value, list(shifts.values()), unit, rarer), rarer, False)
    numbers = np.array([found.value, found.low, found.high, found.p_value]).T.tolist()
    return [replace(found, value=v, low=low, high=high, p_value=p) for v, low, high, p in numbers]


def _shifts(systems: Sequence[Rankings], unit: Unit) -> dict[Hashable, Floats]:
    """By stratum, the `mean_figure` with each member left out, (..., n), up to a constant."""
    shifts: dict[Hashable, Floats] = {}
    names = sorted({section.part for system in systems for section in system}, key=repr)
    for parts in map(jackknife.by_part, systems):
        if unit is Unit.PARTS:
            figures = {part: jackknife.part_figure(sections) for part, sections in parts.items()}
            mean = np.mean(list(figures.values()), axis=0)
            gaps = np.stack([mean - figures.get(part, mean) for part in names], axis=-1)
            found: Iterable[tuple[Hashable, Floats]] = [(unit, gaps)]
        else:
            found = (
                pair
                for sections in parts.values()
                for pair in jackknife.figures_without_each(sections, unit)
            )
        weight = 1 / (len(systems) * max(len(parts) - (unit is Unit.PARTS), 1))
        for stratum, without in found:
            shifts[stratum] = shifts.get(stratum, 0) + weight * without
    return shifts


def _student(value: Floats, shifts: Sequence[Floats], unit: Unit, rarer: int) -> Change:
    sizes = np.array([stratum.shape[-1] for stratum in shifts])
    variances = np.stack([stratum.var(axis=-1) for stratum in shifts], axis=-1) * (sizes - 1)
    variances = np.maximum(variances, _NO_SPREAD**4)
    variance = variances.sum(-1)
    freedom = variance**2 / (variances**2 / np.maximum(sizes - 1, 1)).sum(-1)
    reach = scipy.special.stdtrit(freedom, 1 - RATE / 2) * np.sqrt(variance)
    # Rounding alone must not make equal figures differ.
    t = np.where(np.abs(value) > _NO_SPREAD, np.abs(value), 0) / np.sqrt(variance)
    reach = np.where(reach > _NO_SPREAD, reach, 0)
    low, high = np.maximum(value - reach, -1), np.minimum(value + reach, 1)
    is_rough = unit is Unit.CLIPS and rarer < FEW_CLIPS
    p_value = 2 * scipy.special.stdtr(freedom, -t)
    return Change(value[()], low, high, unit.value, int(sizes.sum()), is_rough, p_value)


def _with_unseen_spread(interval: Change, rarer: int, unless: bool | NDArray[np.bool_]) -> Change:
    """Widen an interval of no width, as between two perfect systems, where all units agree.

    What n clips never showed may still happen to 3 in n (the rule of three).
    """
    unseen = (interval.high - interval.low <= 2 * _NO_SPREAD) & np.logical_not(unless)
    value, reach, freedom = interval.value, 3 / rarer, float(rarer)
    t = np.abs(value) / reach * scipy.special.stdtrit(freedom, 1 - RATE / 2)
    return replace(
        interval,
        low=np.where(unseen, np.maximum(value - reach, -1), interval.low)[()],
        high=np.where(unseen, np.minimum(value + reach, 1), interval.high)[()],
        p_value=np.where(unseen, 2 * scipy.special.stdtr(freedom, -t), interval.p_value),
    )


def _rarer_class(systems: Sequence[Rankings]) -> int:
    """The normal or the anomalous clips, whichever are fewer; in 2021, those of one domain."""
    sections = {
        (ranking.part, ranking.machine, ranking.section): ranking
        for system in systems
        for ranking in system
    }
    counts = [
        np.array([ranking.classes.normal.sum(), ranking.classes.anomalous.sum()])
        / (2 if ranking.rule is Rule.WITHIN_DOMAINS else 1)
        for ranking in sections.values()
    ]
    return max(int(np.sum(counts, axis=0).min()), 1)


def _rank_alike(ours: Sequence[Rankings], theirs: Sequence[Rankings]) -> NDArray[np.bool_]:
    def orders(systems: Sequence[Rankings]) -> NDArray[np.intp]:
        scores = [
            section.scores
            for s in systems
            for part in jackknife.by_part(s).values()
            for section in part
        ]
        # Equal scores keep their order in both directions, which tells them from rising ones.
        both = [np.argsort(sign * row, stable=True) for row in scores for sign in (1, -1)]
        return np.concatenate(both, axis=-1)

    return np.asarray((orders(ours) == orders(theirs)).all(axis=-1))
