"""A sweep's official figures, and the choice among settings that they lead to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from asdpool.common.clips import Part
from asdpool.common.errors import AsdpoolError
from asdpool.evaluation import Rule, combine_terms
from asdpool.evaluation.jackknife import ClipRanking
from asdpool.evaluation.rules import Classes
from asdpool.pipeline.scoring import Scores
from asdpool.pipeline.settings import Settings
from asdpool.search.grid import Point
from asdpool.search.plan import Job, System

Floats = NDArray[np.float64]
DatasetPart = tuple[str, Part]  # a data set's development or evaluation part

# Settings are chosen on the first of these that has figures.
_SELECTION_ORDER: tuple[Part, ...] = ("dev", "unknown", "eval")


class Swept:
    """One section under one system, with a row for each of the system's points.

    With `half`, 0 or 1, it holds every other clip of each domain and label.
    """

    def __init__(
        self, job: Job, rule: Rule, scores: Sequence[Scores], half: int | None = None
    ) -> None:
        self.job, self.rule, self._given, self._half = job, rule, scores, half
        self.unit: DatasetPart = (job.dataset, job.section.tests[0].part)
        self.fitted = [one.fitted for one in scores]
        self.failures = [one.failure for one in scores]
        self.notes = [one.notes for one in scores]
        self.failed = np.array([bool(one.failure) for one in scores])
        self.scores = np.nan_to_num(np.stack([one.values for one in scores]))
        self.classes = Classes(job.section.tests)
        if half is not None:
            kept = np.concatenate([np.flatnonzero(own)[half::2] for own in self.classes.strata])
            self.scores = self.scores[:, kept]
            self.classes = Classes([job.section.tests[position] for position in kept])
        #: (points, terms), or None if the test clips lack labels or a class.
        self.terms = self.classes.terms(rule, self.scores)
        self._rankings: dict[int, ClipRanking] = {}

    def halved(self, half: int) -> "Swept":
        return Swept(self.job, self.rule, self._given, half)

    def ranking(self, row: int) -> ClipRanking:
        """One point's scores, for an interval. Only a section with figures has any."""
        assert self.terms is not None
        if row not in self._rankings:
            machine, name = self.job.section.machine, (self.job.section.section, self._half)
            self._rankings[row] = ClipRanking(
                self.unit, machine, name, self.rule, self.classes, self.scores[row], self.terms[row]
            )
        return self._rankings[row]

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
    def units(self) -> dict[DatasetPart, list[Swept]]:
        """The sections that have figures, by the part that they belong to."""
        units: dict[DatasetPart, list[Swept]] = {}
        for section in self.sections:
            if section.terms is not None:
                units.setdefault(section.unit, []).append(section)
        return units

    @cached_property
    def figures(self) -> dict[DatasetPart, Floats]:
        return {unit: official(sections) for unit, sections in self.units.items()}

    def rankings(self, point: Point, part: Part | None = None) -> list[ClipRanking] | None:
        """A point's scores on one kind of part or on all. None if it has no figure there."""
        row = self.points[point]
        sections = [one for key, own in self.units.items() if part in (None, key[1]) for one in own]
        if not sections or any(one.failed[row] for one in sections):
            return None
        return [one.ranking(row) for one in sections]

    def has(self, part: Part) -> bool:
        return any(own == part for _, own in self.units)

    def average(self, part: Part | None = None) -> Floats:
        """The arithmetic mean at each point over one kind of part, or over all."""
        chosen = [own for unit, own in self.figures.items() if part in (None, unit[1])]
        return np.mean(chosen, axis=0) if chosen else np.full(len(self.points), np.nan)


@dataclass(frozen=True)
class Study:
    """The runs of all systems that have figures, over one grid.

    Where the layer is an axis, `runs` has only an encoder's best layer, and `layers` all of them.
    Without `beside_paper`, the tables leave the published values out.
    """

    grid: Sequence[Point]
    runs: Sequence[Run]
    layers: Mapping[Run, Sequence[Run]] = field(default_factory=dict)
    beside_paper: bool = True

    @cached_property
    def families(self) -> list[str]:
        return list(dict.fromkeys(self._family_of.tolist()))

    @property
    def encoders(self) -> list[Run]:
        """The runs of single encoders, among which the shared settings are chosen."""
        return [run for run in self.runs if len(run.system.provenances) == 1]

    def choose(
        self, runs: Sequence[Run], family: str | None = None, like: Point | None = None
    ) -> Point | None:
        """The grid's best point for these runs, in one pooling family or in any.

        With `like`, only the pooling may differ from that point. The first of equals wins. None
        if no point could be scored on every selecting section.
        """
        part = selecting_part(runs)
        merit = np.mean([run.average(part)[: len(self.grid)] for run in runs if run.has(part)], 0)
        if family is not None:
            merit[self._family_of != family] = np.nan
        if like is not None:
            merit[np.delete(np.arange(len(merit)), self._alike[like.values[1:]])] = np.nan
        return None if np.isnan(merit).all() else self.grid[int(np.nanargmax(merit))]

    def contender(self, runs: Sequence[Run], family: str) -> Point | None:
        """A family's best point under the best point's other settings, as poolings are compared.

        Mean pooling has one even if the grid lacks it.
        """
        if (best := self.choose(runs)) is None:
            return None
        return best.replaced(pool="mean") if family == "mean" else self.choose(runs, family, best)

    @cached_property
    def _family_of(self) -> NDArray[np.str_]:
        return np.array([point.family for point in self.grid])

    @cached_property
    def _alike(self) -> dict[object, list[int]]:
        rows: dict[object, list[int]] = {}
        for row, point in enumerate(self.grid):
            rows.setdefault(point.values[1:], []).append(row)
        return rows

    def best_run(self, runs: Sequence[Run]) -> Run:
        """The run whose own best point is best, among those that have the most sections."""

        def merit(run: Run) -> tuple[int, float]:
            if (point := self.choose([run])) is None or not run.has(part):
                return 0, 0.0
            sections = sum(len(own) for unit, own in run.units.items() if unit[1] == part)
            return sections, float(run.average(part)[run.points[point]])

        part = selecting_part(runs)
        return max(runs, key=merit)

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
