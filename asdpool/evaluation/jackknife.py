"""An official figure with each data set part, section or clip left out in turn.

Scores may have leading axes, which every result keeps.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np

from asdpool.common.clips import group_by
from asdpool.evaluation.rules import Classes, Mask, Rule, combine_terms
from asdpool.score.metrics import MAX_FPR, SMALLEST_TERM, Floats


class Unit(StrEnum):
    """What is taken to be drawn at random, and so what an interval generalises over."""

    PARTS = "data set parts"
    SECTIONS = "sections"
    CLIPS = "clips"


@dataclass(frozen=True, eq=False)
class ClipRanking:
    """One system's scores, (..., M), of a section's test clips, with their `terms`.

    Sections of one `part` make one official figure. Rankings with the same `part`, `machine` and
    `section` are of the same clips, in the same order. Under cross-validation, each `fold` has
    settings of its own, and so is a stratum.
    """

    part: Hashable
    machine: str
    section: Hashable
    rule: Rule
    classes: Classes
    scores: Floats
    terms: Floats
    fold: int = 0

    @cached_property
    def terms_without_each(self) -> Floats:
        """(..., M, terms). The only clip of its class cannot be left out, and changes nothing."""
        terms = np.repeat(self.terms[..., None, :], self.scores.shape[-1], axis=-2)
        for column, name in enumerate(self.rule.terms):
            if (chosen := self.classes.counted(self.rule, name)) is not None:
                limit = 1.0 if name.startswith("auc") else MAX_FPR
                anomalous = self.classes.anomalous[chosen]
                areas = _areas_without_each(anomalous, self.scores[..., chosen], limit)
                if limit < 1:
                    areas = (1 + (areas - limit**2 / 2) / (limit - limit**2 / 2)) / 2
                terms[..., chosen, column] = areas
        return terms


def by_part(rankings: Sequence[ClipRanking]) -> dict[Hashable, list[ClipRanking]]:
    """Each part's sections, in an order that all systems share."""
    ordered = sorted(rankings, key=lambda r: repr((r.part, r.machine, r.section)))
    return group_by(ordered, lambda ranking: ranking.part)


def part_figure(sections: Sequence[ClipRanking]) -> Floats:
    """The official figure of one part."""
    terms = [section.terms for section in sections]
    return combine_terms(sections[0].rule, terms, [section.machine for section in sections])


def figures_without_each(
    sections: Sequence[ClipRanking], unit: Unit
) -> Iterator[tuple[Hashable, Floats]]:
    """For each stratum of a part, its name and the part's figure without each member, (..., n)."""
    sizes = Counter(section.machine for section in sections)
    shares = np.stack([_share(s.rule, s.terms, sizes[s.machine]) for s in sections], -1)
    # Subtracting a share from the total would lose the others beside a term of 0.
    others = np.zeros_like(shares)
    others[..., 1:] += np.cumsum(shares, -1)[..., :-1]
    others[..., :-1] += np.cumsum(shares[..., ::-1], -1)[..., -2::-1]
    if unit is Unit.SECTIONS:
        folds = np.array([section.fold for section in sections])
        for fold, size in zip(*np.unique(folds, return_counts=True), strict=True):
            # A fold keeps its weight in the figure, so its other sections fill the gap alone.
            gain = size * (len(folds) - 1) / (max(size - 1, 1) * len(folds))
            without = (others[0] / others[1])[..., folds == fold]
            shifts = without - without.mean(-1, keepdims=True)
            yield (sections[0].part, fold), without + (gain - 1) * shifts
        return
    for number, section in enumerate(sections):
        share = _share(section.rule, section.terms_without_each, sizes[section.machine])
        above, below = others[..., number, None] + share
        for kind, members in enumerate(section.classes.strata):
            stratum = section.part, section.machine, section.section, kind
            yield stratum, (above / below)[..., members]


def _share(rule: Rule, terms: Floats, in_machine: int) -> Floats:
    """Every rule is a ratio of two sums over sections. This is what one section adds, (2, ...)."""
    if rule is Rule.MEAN:
        return np.stack([terms.mean(-1), np.ones(terms.shape[:-1])]) / in_machine
    inverses = 1 / np.maximum(terms, SMALLEST_TERM)
    return np.stack([(~np.isnan(terms)).sum(-1), np.nansum(inverses, -1)])


def _areas_without_each(anomalous: Mask, scores: Floats, max_fpr: float) -> Floats:
    """The area under the ROC curve up to `max_fpr` without each clip, (..., M), from one sort."""
    order = np.argsort(-scores, axis=-1)
    ranked, is_anomalous = np.take_along_axis(scores, order, -1), anomalous[order]
    changes = ranked[..., 1:] != ranked[..., :-1]
    # Equal scores make one straight piece of the curve, here in counts of clips.
    left, right = _around_ties(~is_anomalous, changes)
    bottom, top = _around_ties(is_anomalous, changes)
    width = right - left

    def beside(limit: float) -> Floats:
        """What each anomalous clip adds to the area up to `limit` false positives."""
        ramp = np.clip(limit - left, 0, width) ** 2 / (2 * np.maximum(width, 1))
        return np.asarray(is_anomalous * (ramp + np.maximum(limit - right, 0)))

    anomalies, normals = int(anomalous.sum()), int((~anomalous).sum())
    added = beside(max_fpr * normals)
    area = added.sum(-1, keepdims=True)
    without_anomaly = without_normal = area / (normals * anomalies)
    if anomalies > 1:
        without_anomaly = (area - added) / (normals * (anomalies - 1))
    if normals > 1:
        # The clip's piece narrows by one, and the curve beyond it moves left.
        limit = max_fpr * (normals - 1)
        steeper = np.maximum(limit - left, 0) ** 2 / (2 * np.maximum(width * (width - 1), 1))
        without_normal = np.where(
            limit >= right - 1,
            beside(limit + 1).sum(-1, keepdims=True) - (bottom + top) / 2,
            beside(limit).sum(-1, keepdims=True) + (top - bottom) * steeper,
        ) / ((normals - 1) * anomalies)
    areas = np.empty(scores.shape)
    np.put_along_axis(areas, order, np.where(is_anomalous, without_anomaly, without_normal), -1)
    return areas


def _around_ties(members: Mask, changes: Mask) -> tuple[Floats, Floats]:
    """For each ranked clip, how many `members` score higher, and how many at least as high."""
    through = np.cumsum(members, axis=-1, dtype=np.float64)
    before = through - members
    if changes.all():
        return before, through
    before[..., 1:][~changes] = 0
    through[..., :-1][~changes] = np.inf
    through = np.minimum.accumulate(through[..., ::-1], -1)[..., ::-1]
    return np.maximum.accumulate(before, -1), through
