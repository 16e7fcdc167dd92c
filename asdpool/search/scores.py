"""What a grid's points stand for under each system, and their scores and official figures."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain
from typing import Any

import numpy as np

from asdpool.common.clips import Part, group_by
from asdpool.encoders.views import frames_key
from asdpool.evaluation import combine_terms
from asdpool.evaluation.jackknife import ClipRanking
from asdpool.evaluation.rules import Classes
from asdpool.pipeline.presets import Preset, choose_settings, encoder_family
from asdpool.pipeline.recipes import Recipe
from asdpool.pipeline.scoring import Scores
from asdpool.pipeline.settings import Settings, parse_members
from asdpool.score.metrics import Floats
from asdpool.search.grid import MEAN, Point
from asdpool.search.plan import DatasetPart, Job, System

_EAT_ABLATION = ("none", "tanh", "clamp", "clamp+tanh")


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
    sections: Sequence[SectionScores] = ()  # none before `score_grids`
    recipes: Sequence[Recipe] = ()  # for each row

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


def plan_rows(
    system: System,
    grid: Sequence[Point],
    more: Sequence[Point],
    preset: Preset,
    baseline: Point = MEAN,
    any_channel: bool = False,
) -> SystemResult:
    """A system with a row for each point: the `grid`'s, `more`, and those that the tables need.

    The point's preset, or else `preset`, gives the fields that a point leaves out.
    """
    sources = zip(*dict.fromkeys(job.caches for job in system.jobs), strict=True)
    keys = [frames_key(*caches) for caches in sources]
    options = {"any_channel": any_channel}
    bases = cache(lambda name: (choose_settings(name, options) if name else preset)(keys))

    def settings_of(point: Point) -> list[Settings]:
        return [base.replaced(point.overrides) for base in bases(point.fields.get("preset"))]

    def against(rest: Point) -> Point:
        """Members go if any has a pooling of its own, which would replace the baseline's."""
        point = rest.updated(baseline.fields)
        members = (m for s in settings_of(point) for m in parse_members(s.members))
        return point.replaced(members="none") if any("pool" in m for m in members) else point

    rests, is_preset = dict.fromkeys(p.without_pool for p in grid), "preset" in baseline.fields
    baselines = {rest: baseline if is_preset else against(rest) for rest in rests}
    points = dict.fromkeys(chain(grid, more, baselines.values(), *ablation(system, grid)))
    rows = {point: row for row, point in enumerate(points)}
    settings = list(map(settings_of, points))
    recipes = [Recipe.of(row, keys, allow_empty=True) for row in settings]
    return SystemResult(system, rows, settings, baselines, recipes=recipes)


def ablation(system: System, grid: Sequence[Point]) -> list[list[Point]]:
    """Table I: for mean and max pooling, the grid's first point under each pre-processing."""
    if len(system.provenances) > 1:
        return []  # a variant would also be forced on the encoders that it is not meant for
    is_eat = encoder_family(system.provenances[0].encoder) == "eat"
    swept = [str(point.fields.get("preprocessing", "none")) for point in grid]
    variants = dict.fromkeys([*(_EAT_ABLATION if is_eat else ["none"]), *swept])
    first = grid[0].replaced(members="none")  # their own poolings would replace the row's
    return [
        [first.replaced(pool=pool, preprocessing=variant) for variant in variants]
        for pool in ("mean", "max")
    ]
