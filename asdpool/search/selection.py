"""Choosing the best settings and layers, and never on an evaluation part if there is another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain

import numpy as np

from asdpool.common.clips import Part, group_by
from asdpool.common.errors import AsdpoolError, Note, some_of
from asdpool.pipeline.settings import FIELDS, parse_members
from asdpool.search.grid import MEAN, Point
from asdpool.search.plan import are_all_views, said_once
from asdpool.search.scores import Candidate, Choice, Results, SystemResult
from asdpool.storage.records import LAYERED_VERSION

SAME_DATA = "selected on the same data"
_ALWAYS_NAMED = ("scorer", "metric", "alpha", "k")
_SELECTION_ORDER: tuple[Part, ...] = ("dev", "unknown", "eval")


def selecting_part(results: Results) -> Part:
    """The kind of part that settings are chosen on."""
    return next(part for part in _SELECTION_ORDER if any(result.has(part) for result in results))


def is_held_out(results: Results) -> bool:
    """Whether an evaluation part shows how the choice does on data that had no say in it."""
    return selecting_part(results) != "eval" and all(result.has("eval") for result in results)


@dataclass(frozen=True)
class Selection:
    """The choice among a grid's points, for the systems that have figures.

    Where the layer is an axis, `results` has only an encoder's best layer, and `layers` gives all
    of them under that one.
    """

    grid: Sequence[Point]
    results: Results
    layers: Mapping[SystemResult, Results] = field(default_factory=dict)
    baseline: Point = MEAN

    @property
    def baseline_name(self) -> str:
        return str(self.baseline.fields.get("preset", f"{self.baseline.spec} pooling"))

    @property
    def baseline_family(self) -> str:
        """The baseline's row among the poolings. One without parameters is its whole family."""
        is_family = self.baseline.overrides and self.baseline.spec == self.baseline.family
        return self.baseline.family if is_family else "baseline"

    @cached_property
    def comparable(self) -> Results:
        """All systems and layers that have the same selecting sections as the one with the most."""
        results = [layer for best in self.results for layer in self.layers.get(best, [best])]
        part = selecting_part(results)
        groups = group_by(results, lambda r: frozenset(s.job.key for s in r.sections_of(part)))
        return groups[max(groups, key=len)]

    def ranked(self, results: Results) -> list[Candidate]:
        """All their scored points, best first. Of equivalent settings, the first stands for all."""
        part, merits = selecting_part(results), dict[int, tuple[float, Candidate]]()
        for result in results:
            for point, merit, scores in zip(
                self.grid, result.average(part), result.sections[0].rows, strict=False
            ):
                if np.isfinite(merit):
                    merits.setdefault(id(scores), (-merit, (result, point)))
        return [candidate for _, candidate in sorted(merits.values(), key=lambda pair: pair[0])]

    @cached_property
    def families(self) -> dict[str, list[int]]:
        """The grid's rows of each pooling family."""
        return group_by(range(len(self.grid)), lambda row: self.grid[row].family)

    @property
    def encoders(self) -> Results:
        """The systems of one encoder each, among which the shared settings are chosen."""
        return [r for r in self.results if len(r.system.provenances) == 1] or self.results

    @cached_property
    def optimism(self) -> str:
        """Which systems have no held-out data, and what follows. Empty if all have some."""
        names = some_of([result.name for result in self.results if not is_held_out([result])])
        return names and (
            f"no evaluation part is held out for {names}, so the best figures are {SAME_DATA} and "
            "optimistic"
        )

    def choose(self, results: Results, rows: Sequence[int] | None = None) -> Point | None:
        """The best point for these systems, among some of the grid's `rows` or all.

        The first of equals wins. None if no point could be scored on every selecting section.
        """
        part, rows = selecting_part(results), range(len(self.grid)) if rows is None else rows
        merit = np.mean([result.average(part)[rows] for result in results if result.has(part)], 0)
        return None if np.isnan(merit).all() else self.grid[rows[int(np.nanargmax(merit))]]

    def best(self, results: Results) -> Point:
        """The best point in any family."""
        if point := self.choose(results):
            return point
        sections = (section for result in results for section in result.sections)
        name, failure = next(
            (s.job.section.name, row.failure) for s in sections for row in s.rows if row.failure
        )
        raise AsdpoolError(
            f"no setting of the grid can be scored on every section; {name}: {failure}"
        )

    def pick(self, results: Results, family: str | None = None) -> Choice:
        """The best point for these systems, each at its best layer.

        With a `family`, its best under the best point's other settings, as poolings are compared.
        The baseline has one even if the grid lacks it.
        """
        results = [self.best_system(self.layers[r]) if r in self.layers else r for r in results]
        if (best := self.choose(results)) and family == self.baseline_family:
            return [(result, result.baseline(best)) for result in results]
        if best and family:
            best = self.choose(results, self.beside(best, family))
        return [(result, best) for result in results] if best else []

    def by_family(self, results: Results, shared: bool = True) -> dict[str, Choice]:
        """The baseline and each family's `pick`: one point for all the systems, or one for each."""
        groups = [results] if shared else [[result] for result in results]
        families = dict.fromkeys([self.baseline_family, *self.families])
        picks = {family: [self.pick(group, family) for group in groups] for family in families}
        return {family: list(chain(*each)) if all(each) else [] for family, each in picks.items()}

    def beside(self, point: Point, family: str | None = None) -> list[int]:
        """The grid's rows, of one family or of all, with a point's other axes than the pooling."""
        rows = self.families[family] if family else range(len(self.grid))
        return [row for row in rows if self.grid[row].without_pool == point.without_pool]

    def best_system(self, results: Results) -> SystemResult:
        """The system whose own best point is best, among those that have the most sections."""
        part = selecting_part(results)

        def merit(result: SystemResult) -> tuple[int, float]:
            if (point := self.choose([result])) is None or not result.has(part):
                return 0, 0.0
            return len(result.sections_of(part)), result.figure(point, part)

        return max(results, key=merit)

    def with_best_layers(self, *, is_axis: bool) -> "Selection":
        """This selection with each encoder at its best layer.

        Unless the layer was given as an axis, caches of one layer each stay separate encoders.
        """
        layers, beaten = {}, set()
        for group in group_by(self.results, lambda result: result.system.unlayered).values():
            versions = {job.caches[0].version for result in group for job in result.system.jobs}
            if group[0].system.unlayered and (is_axis or LAYERED_VERSION in versions):
                group.sort(key=lambda result: result.system.provenances[0].layer or 0)
                layers[best := self.best_system(group)] = group
                beaten |= set(group) - {best}
        return replace(self, results=[r for r in self.results if r not in beaten], layers=layers)

    def chosen_layers(self) -> dict[str, int | None]:
        """The best layer by the encoder's name, unless all its views are at least as good fused."""
        fused = [result for result in self.results if are_all_views(result.system.provenances)]
        named = group_by([*fused, *self.layers], lambda r: r.system.provenances[0].encoder)
        best = {name: self.best_system(group).system.provenances for name, group in named.items()}
        return {name: frames[0].layer for name, frames in best.items() if len(frames) == 1}

    @cached_property
    def varying(self) -> list[str]:
        """The axes beside the pooling that have several values."""
        names = self.grid[0].without_pool.fields
        return [name for name in names if len({point.fields[name] for point in self.grid}) > 1]

    def describe(self, point: Point, result: SystemResult | None = None) -> str:
        """A point by its SPEC, its members, and the axes that vary and that its scorer uses."""
        fields = (result or self.results[0]).in_effect(point)
        named = [name for name in fields if name in point.fields]
        texts = {n: _pair(n, fields[n]) for n in named if n in self.varying or n == "preset"}
        if parse_members(fields["members"]):
            texts["members"] = f"members=({fields['members']})"
        return "; ".join(filter(None, [fields.get("pool"), *texts.values()]))

    def held_fixed(self, candidates: Sequence[Candidate]) -> str:
        """A sentence that names the settings which these share, but for the unremarkable ones."""
        settings = [result.in_effect(point) for result, point in candidates]
        shared = [
            _pair(name, values.pop())
            for name, declared in FIELDS.items()
            if len(values := {fields[name] for fields in settings if name in fields}) == 1
            and (name in _ALWAYS_NAMED or not values & {declared.default, str(declared.default)})
        ]
        return f"Held fixed: {'; '.join(shared)}." if shared else ""

    def notes(self, points: Sequence[Point]) -> list[Note]:
        """On the best settings, on those of the `points` that failed, and on the choice itself."""
        found = []
        for result in self.results:
            best = result.rows[self.best([result])]
            for section in result.sections:
                where = f"{section.job.dataset} {section.job.section.name} with {result.name}"
                found += [
                    (where, n.about("under the best setting")) for n in section.rows[best].notes
                ]
                rows = (section.rows[result.rows[point]] for point in points)
                if failed := [row.failure for row in rows if row.failure]:
                    text = f"{len(failed)} settings cannot be scored and have no figure"
                    found.append((where, Note(f"{text}: {failed[0]}", "failure")))
        return said_once(found) + [Note(self.optimism, "selection")] * bool(self.optimism)


def _pair(name: str, value: object) -> str:
    return f"{name}={value if isinstance(value, str) else str(value).lower()}"
