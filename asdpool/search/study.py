"""A sweep's official figures, and the choice among settings that they lead to."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from asdpool.common.clips import Part
from asdpool.common.errors import AsdpoolError
from asdpool.evaluation import Rule, combine_terms, section_terms
from asdpool.pipeline.scoring import Scores
from asdpool.pipeline.settings import Settings
from asdpool.search.grid import Point
from asdpool.search.plan import Job, System

Floats = NDArray[np.float64]
Unit = tuple[str, Part]  # a data set's development or evaluation part

# Settings are chosen on the first of these that has figures.
_SELECTION_ORDER: tuple[Part, ...] = ("dev", "unknown", "eval")


class Swept:
    """One section under one system, with a row for each of the system's points."""

    def __init__(self, job: Job, rule: Rule, scores: Sequence[Scores]) -> None:
        self.job, self.rule = job, rule
        self.unit: Unit = (job.dataset, job.section.tests[0].part)
        self.fitted = [one.fitted for one in scores]
        self.failures = [one.failure for one in scores]
        self.notes = [one.notes for one in scores]
        self.failed = np.array([bool(one.failure) for one in scores])
        self.scores = np.nan_to_num(np.stack([one.values for one in scores]))
        #: (points, terms), or None if the test clips lack labels or a class.
        self.terms = section_terms(rule, job.section.tests, self.scores)

    @cached_property
    def figures(self) -> Floats:
        return official([self]) if self.terms is not None else np.full(len(self.scores), np.nan)


def official(sections: Sequence[Swept]) -> Floats:
    """The figure of some sections at each point. NaN where one of them could not be scored."""
    terms = [one.terms for one in sections if one.terms is not None]
    figures = combine_terms(sections[0].rule, terms, [one.job.section.machine for one in sections])
    return np.where(np.any([one.failed for one in sections], axis=0), np.nan, figures)


@dataclass(frozen=True, eq=False)
class Run:
    """One system's results. Its points are the grid's, then those that only the tables need."""

    system: System
    points: dict[Point, int]
    settings: Sequence[Sequence[Settings]]  # for each point, one for each fused encoder
    sections: Sequence[Swept]

    @cached_property
    def units(self) -> dict[Unit, list[Swept]]:
        """The sections that have figures, by the part that they belong to."""
        units: dict[Unit, list[Swept]] = {}
        for section in self.sections:
            if section.terms is not None:
                units.setdefault(section.unit, []).append(section)
        return units

    @cached_property
    def figures(self) -> dict[Unit, Floats]:
        return {unit: official(sections) for unit, sections in self.units.items()}

    def has(self, part: Part) -> bool:
        return any(own == part for _, own in self.units)

    def average(self, part: Part | None = None) -> Floats:
        """The arithmetic mean at each point over one kind of part, or over all."""
        chosen = [own for unit, own in self.figures.items() if part in (None, unit[1])]
        return np.mean(chosen, axis=0) if chosen else np.full(len(self.points), np.nan)


@dataclass(frozen=True)
class Study:
    """The runs of all systems that have figures, over one grid."""

    grid: Sequence[Point]
    runs: Sequence[Run]

    @property
    def families(self) -> list[str]:
        return list(dict.fromkeys(point.family for point in self.grid))

    @property
    def encoders(self) -> list[Run]:
        """The runs of single encoders, among which the shared settings are chosen."""
        return [run for run in self.runs if len(run.system.provenances) == 1]

    def choose(self, runs: Sequence[Run], family: str | None = None) -> Point | None:
        """The grid's best point for these runs, in one pooling family or in any.

        The first of equals wins. None if no point could be scored on every selecting section.
        """
        part = selecting_part(runs)
        merit = np.mean([run.average(part)[: len(self.grid)] for run in runs if run.has(part)], 0)
        merit[[family not in (None, point.family) for point in self.grid]] = np.nan
        return None if np.isnan(merit).all() else self.grid[int(np.nanargmax(merit))]

    def best(self, runs: Sequence[Run]) -> Point:
        """The best point in any family."""
        if point := self.choose(runs):
            return point
        name, failure = next(
            (section.job.section.name, failure)
            for run in runs
            for section in run.sections
            for failure in section.failures
            if failure
        )
        raise AsdpoolError(
            f"no setting of the grid can be scored on every section; {name}: {failure}"
        )


def selecting_part(runs: Sequence[Run]) -> Part:
    """The kind of part that settings are chosen on: never evaluation if there is any other."""
    return next(part for part in _SELECTION_ORDER if any(run.has(part) for run in runs))


def is_held_out(runs: Sequence[Run]) -> bool:
    """Whether an evaluation part shows how the choice does on data that had no say in it."""
    return selecting_part(runs) != "eval" and all(run.has("eval") for run in runs)


def mean_over(runs: Sequence[Run], points: Sequence[Point], part: Part | None) -> float | None:
    """The runs' mean figure on one kind of part or on all, each at its own point."""
    if part == "eval" and not all(run.has(part) for run in runs):
        return None  # it would pass for the mean of all of them
    figures = [
        run.average(part)[run.points[point]]
        for run, point in zip(runs, points, strict=True)
        if part is None or run.has(part)
    ]
    return float(np.mean(figures)) if figures else None
