"""A sweep's scores and official figures, by section and by system."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from asdpool.common.clips import Part, group_by
from asdpool.evaluation import combine_terms
from asdpool.evaluation.jackknife import ClipRanking
from asdpool.evaluation.rules import Classes
from asdpool.pipeline.scoring import Scores
from asdpool.pipeline.settings import Settings, parse_members
from asdpool.score.metrics import Floats
from asdpool.search.grid import Point
from asdpool.search.plan import DatasetPart, Job, System


class SectionScores:
    """One section under one system, with a row for each of the system's points.

    With `half`, 0 or 1, it holds every other clip of each domain and label.
    """

    def __init__(self, job: Job, rows: Sequence[Scores], half: int | None = None) -> None:
        self.job, self.rows, self._half = job, rows, half
        self.machine = job.section.machine
        self.failed = np.array([bool(row.failure) for row in rows])
        self.scores = np.nan_to_num(np.stack([row.values for row in rows]))  # (points, clips)
        self.classes = Classes(job.section.tests)
        if half is not None:
            kept = np.concatenate([np.flatnonzero(mask)[half::2] for mask in self.classes.strata])
            self.scores = self.scores[:, kept]
            self.classes = Classes([job.section.tests[position] for position in kept])
        #: (points, terms), or None if the test clips lack labels or a class.
        self.terms = self.classes.terms(job.rule, self.scores)
        self.ranking = cache(self.stacked)  # a ranking keeps its terms without each clip

    def stacked(self, rows: int | list[int]) -> ClipRanking:
        """One point's scores, or several's, for an interval. The section must have figures."""
        assert self.terms is not None
        where = self.job.part, self.machine, (self.job.section.section, self._half)
        return ClipRanking(*where, self.job.rule, self.classes, self.scores[rows], self.terms[rows])


def official(sections: Sequence[SectionScores]) -> Floats:
    """The figure of some sections at each point. NaN where one of them could not be scored."""
    terms = [section.terms for section in sections if section.terms is not None]
    figures = combine_terms(sections[0].job.rule, terms, [section.machine for section in sections])
    return np.where(np.any([section.failed for section in sections], axis=0), np.nan, figures)


@dataclass(frozen=True, eq=False)
class SystemResult:
    """One system's results. Its rows are the grid's points, then those that only tables need."""

    system: System
    rows: dict[Point, int]
    settings: Sequence[Sequence[Settings]]  # for each row, one for each fused encoder
    baselines: Mapping[Point, Point]  # by the other axes than the pooling
    sections: Sequence[SectionScores]

    @property
    def name(self) -> str:
        return self.system.name

    @cached_property
    def scored(self) -> list[SectionScores]:
        """The sections that have figures."""
        return [section for section in self.sections if section.terms is not None]

    @cached_property
    def parts(self) -> dict[DatasetPart, list[SectionScores]]:
        return group_by(self.scored, lambda section: section.job.part)

    @cached_property
    def figures(self) -> dict[DatasetPart, Floats]:
        return {part: official(sections) for part, sections in self.parts.items()}

    def sections_of(self, part: Part | None) -> list[SectionScores]:
        """The scored sections in one kind of part, or in all."""
        return [section for section in self.scored if part in (None, section.job.part[1])]

    def has(self, part: Part | None) -> bool:
        return any(part in (None, kind) for _, kind in self.parts)

    def baseline(self, point: Point) -> Point:
        """What a point is compared with: a whole preset, or a pooling under its other axes."""
        return self.baselines[point.without_pool]

    def average(self, part: Part | None = None) -> Floats:
        """The arithmetic mean at each point over one kind of part, or over all."""
        chosen = [figures for (_, kind), figures in self.figures.items() if part in (None, kind)]
        return np.mean(chosen, axis=0) if chosen else np.full(len(self.rows), np.nan)

    def in_effect(self, point: Point) -> dict[str, Any]:
        """A point's settings, without those that every member ignores or replaces."""
        settings = self.settings[self.rows[point]][0]
        members = parse_members(settings.members)
        each = [{*member, *settings.replaced(member).scoring.ignored} for member in members]
        ignored = set.intersection(*each) if each else settings.scoring.ignored
        fields = settings.to_json() | {"preset": point.fields.get("preset")}
        return {name: value for name, value in fields.items() if name not in ignored}

    def figure(self, point: Point, part: Part | None = None) -> float:
        return float(self.average(part)[self.rows[point]])


Results = Sequence[SystemResult]
Candidate = tuple[SystemResult, Point]
Choice = Sequence[Candidate]  # a point for each of some systems; empty if any has none


def mean_over(choice: Choice, part: Part | None) -> float | None:
    """The systems' mean figure on one kind of part or on all."""
    if part == "eval" and not all(result.has(part) for result, _ in choice):
        return None  # it would pass for the mean of all of them
    figures = [result.figure(point, part) for result, point in choice if result.has(part)]
    return float(np.mean(figures)) if figures else None


def finite(value: float | None) -> float | None:
    """A number as CSV and JSON files hold it."""
    return float(value) if value is not None and math.isfinite(value) else None
