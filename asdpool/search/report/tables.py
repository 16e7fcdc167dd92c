"""The paper's Tables I to V and two on the selected system, for whatever caches were swept."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from asdpool.common.clips import PART_NAMES
from asdpool.report.tables import Cell, Table
from asdpool.score.metrics import harmonic_mean
from asdpool.search.compute import ablation
from asdpool.search.gains import Chooser, CrossValidation, gain
from asdpool.search.grid import Point
from asdpool.search.published import family_name, published_figures
from asdpool.search.report import captions
from asdpool.search.report.machines import machine_table
from asdpool.search.report.overview import best_systems, effect_table
from asdpool.search.scores import Results, SystemResult, mean_over
from asdpool.search.selection import SAME_DATA, Selection, is_held_out, selecting_part

_COMPARED = ["average", "Δ [95% CI]", "evaluation", "Δ evaluation [95% CI]"]
_HELD_OUT = ["held out", "Δ held out [95% CI]", "held out by"]
_BY_DATA_SET = ["encoder", "data set", "setting", "dev.", "eval.", "mean", "unassigned"]
_FOR_READING = {
    **{name: name for name in ("encoder", "settings", "pooling", "setting", *_HELD_OUT[:2])},
    "average": "average (optimistic)",
    "Δ [95% CI]": "Δ average (optimistic)",
}


def for_reading(table: Table) -> Table:
    """A table with its held-out columns first. In a CSV file they keep their place at the end."""
    return table.arranged(_FOR_READING) if _HELD_OUT[2] in table.columns else table


class Tables:
    """The tables of a selection. Without `beside_paper`, they leave the published values out."""

    def __init__(self, chosen: Selection, *, beside_paper: bool = True) -> None:
        self.chosen, self._beside_paper = chosen, beside_paper
        self._validation = CrossValidation(chosen)
        self._families = list(dict.fromkeys([chosen.baseline_family, *chosen.families]))
        self._optimism = captions.selection_caption(chosen)

    def selection(self) -> Table:
        """Each encoder's best setting, and the best across encoders."""
        groups: list[tuple[str, Results]] = [(r.name, [r]) for r in self.chosen.results]
        groups += [("all encoders", self.chosen.encoders)] * (len(self.chosen.encoders) > 1)
        rows, chooser = [], self._chooser(None, shared=True)
        for name, results in groups:
            points, part = [self.chosen.best(results)] * len(results), selecting_part(results)
            row: list[Cell] = [name, self.chosen.describe(points[0], results[0])]
            row.append(f"{PART_NAMES[part]} parts")
            row.append(mean_over(results, points, part))
            if is_held_out(results):
                row += [mean_over(results, points, "eval"), None, None]
            else:
                choosing = [result for result in results if result.has(part)]
                row += [None, SAME_DATA, self._validation.gain(choosing, chooser, chooser)[0]]
            rows.append(row)
        columns = ["encoder", "setting", "selected on", "score there", "evaluation", "note"]
        columns += ["cross-validated"]
        caption = (
            "Official scores in per cent. The score on the data that chose the setting is "
            "optimistic. Expect the evaluation score or, without one, the cross-validated score."
        )
        return Table("Selected settings", columns, rows, caption).without_empty_columns()

    @cached_property
    def overview(self) -> dict[str, Table]:
        """The best systems and, if any axis varies, its effect, by the names of their files."""
        tables = best_systems(self.chosen, self._validation), effect_table(self.chosen)
        return {name: t for name, t in zip(("best", "effects"), tables, strict=True) if t.rows}

    def numbered(self) -> dict[str, tuple[Table, bool]]:
        """Tables I to VII by the names of their files, each with whether it adds to the others."""
        chosen = self.chosen
        ablated = [
            (r, p) for r in chosen.results for row in ablation(r.system, chosen.grid) for p in row
        ]
        compared = [(r, p) for r in chosen.results for p in self._compared_points(r)]
        selected = [(result, chosen.best([result])) for result in chosen.results]
        hybrids = [(result, self._best(result, "rdp-gem")) for result in chosen.results]
        several = len(chosen.results) > 1
        tables = [
            (self._preprocessing(), ablated, len(ablated) > 2 * len(chosen.encoders)),
            (self.poolings(), compared, len(self._families) > 1),
            (self._best_settings(), compared, several),
            (self._sharing(), compared, several),
            (self._data_sets(), hybrids, True),
            (self._selected_by_data_set(), selected, several),
            (machine_table(chosen), selected, True),
        ]
        numbered = {}
        for number, (table, shown, adds) in enumerate(tables, 1):
            table = replace(table, caption=f"{table.caption} {chosen.held_fixed(shown)}".strip())
            numbered[f"table{number}"] = table.without_empty_columns(), adds
        return numbered

    def _compared_points(self, result: SystemResult) -> Iterator[Point]:
        return filter(None, (self.chosen.best_of_family([result], f) for f in self._families))

    def _best(self, result: SystemResult, family: str) -> Point:
        """A family's best point if it has one, else the best of all."""
        point = self.chosen.choose([result], self.chosen.families.get(family))
        return point or self.chosen.best([result])

    def _chooser(self, family: str | None, *, shared: bool) -> Chooser:
        """Chooses in one family or in any: one point for all systems, or one for each."""

        def choose(results: Results) -> list[Point] | None:
            points = [
                self.chosen.best_of_family(group, family) if family else self.chosen.choose(group)
                for group in ([results] if shared else [[result] for result in results])
            ]
            found = list(filter(None, points)) * (len(results) if shared else 1)
            return found if all(points) else None

        return choose

    def _against_baseline(self, results: Results, family: str, shared: bool = True) -> list[Cell]:
        """The `_COMPARED` and `_HELD_OUT` cells, or none if the family cannot be scored."""
        chooser = self._chooser(family, shared=shared)
        base = self.chosen.baseline_family
        baseline = chooser if family == base else self._chooser(base, shared=shared)
        points, baselines = chooser(results), baseline(results)
        if points is None or baselines is None:
            return []
        cells = _compared(results, points, baselines)
        if is_held_out(results) if shared else all(is_held_out([result]) for result in results):
            return [*cells, *cells[2:], captions.BY_EVALUATION]
        figure, change = self._validation.gain(results, chooser, baseline)
        how = "nothing" if figure is None else f"cross-validation over {self._validation.unit}"
        return [*cells, figure, change, how]

    def _preprocessing(self) -> Table:
        rows: list[list[Cell]] = [
            [result.name, point.family, str(point.fields["preprocessing"]), *cells]
            for result in self.chosen.results
            for points in ablation(result.system, self.chosen.grid)
            for point in points
            if (cells := _compared([result], [point], points[:1]))
        ]
        caption = "Official scores in per cent, averaged over all parts"
        if len(rows) == 2 * len(self.chosen.encoders):
            caption += (
                ". The paper's pre-processing is meant for EAT; to try it on other encoders, give "
                "it as an axis of the grid."
            )
        else:
            has_eval = any(result.has("eval") for result in self.chosen.results)
            caption += " and over the evaluation parts alone" * has_eval
            caption += ". Δ is the change from no pre-processing. "
            caption += captions.interval_caption(rows, {"average": -3, "evaluation": -1})
        columns = ["encoder", "pooling", "pre-processing", *_COMPARED]
        return Table("Table I. Pre-processing of the embeddings", columns, rows, caption.strip())

    def poolings(self) -> Table:
        rows = [
            [result.name, family_name(family), setting, *self._against_baseline([result], family)]
            for result in self.chosen.results
            for family in self._families
            if (setting := self._setting([result], family))
        ]
        columns = ["encoder", "pooling", "setting", *_COMPARED, *_HELD_OUT]
        caption = captions.held_out_caption(self.chosen, rows)
        return Table("Table II. Pooling by encoder", columns, rows, caption)

    def _setting(self, results: Results, family: str) -> str | None:
        point = self.chosen.best_of_family(results, family)
        return self.chosen.describe(point, results[0]) if point else None

    def _best_settings(self) -> Table:
        groups = [*([result] for result in self.chosen.results), self.chosen.encoders]
        rows = [
            [family_name(family), *(self._setting(results, family) for results in groups)]
            for family in self.chosen.families
        ]
        columns = ["pooling", *(result.name for result in self.chosen.results), "all"]
        caption = f"The settings behind the comparison of poolings. {self._optimism}"
        return Table("Table III. Best settings", columns, rows, caption)

    def _sharing(self) -> Table:
        rows = [
            [name, family_name(family), *cells]
            for name, shared in (("shared", True), ("per encoder", False))
            for family in self._families
            if (cells := self._against_baseline(self.chosen.encoders, family, shared))
        ]
        caption = f"Means over {len(self.chosen.encoders)} encoder(s). "
        caption += captions.held_out_caption(self.chosen, rows)
        columns = ["settings", "pooling", *_COMPARED, *_HELD_OUT]
        return Table("Table IV. Shared against per-encoder settings", columns, rows, caption)

    def _by_data_set(self, result: SystemResult, family: str) -> Iterator[list[Cell]]:
        """The `_BY_DATA_SET` cells, under the `_best` point."""
        point = self._best(result, family)
        setting = self.chosen.describe(point, result)
        figures = {key: float(row[result.rows[point]]) for key, row in result.figures.items()}
        for dataset in sorted({dataset for dataset, _ in figures}):
            dev, evaluation, other = (figures.get((dataset, part)) for part in PART_NAMES)
            both = np.array([dev, evaluation], float)
            mean = None if np.isnan(both).any() else float(harmonic_mean(both))
            yield [result.name, dataset, setting, dev, evaluation, mean, other]

    def _data_sets(self) -> Table:
        rows = [
            [*row, *(published_figures(result, str(row[1])) if self._beside_paper else [None] * 3)]
            for result in self.chosen.results
            for row in self._by_data_set(result, "rdp-gem")
        ]
        columns = [*_BY_DATA_SET, "paper dev.", "paper eval.", "paper mean"]
        paper = (
            "The paper's values appear only beside its own encoders and whole parts of its "
            "editions; the weights are not checked here. "
        )
        caption = (
            "In per cent, with each encoder's best RDP + GeM setting where the grid has one, even "
            "if another pooling won. The mean is the harmonic mean of the two parts. "
            f"{paper * self._beside_paper}{self._optimism}"
        )
        return Table("Table V. Official scores by data set", columns, rows, caption)

    def _selected_by_data_set(self) -> Table:
        rows = [row for result in self.chosen.results for row in self._by_data_set(result, "")]
        caption = (
            "Official scores in per cent, with each encoder's selected setting. The mean is the "
            f"harmonic mean of the two parts. {self._optimism}"
        )
        return Table("Table VI. The selected system by data set", _BY_DATA_SET, rows, caption)


def _compared(results: Results, points: Sequence[Point], baselines: Sequence[Point]) -> list[Cell]:
    """The `_COMPARED` cells."""
    is_baseline = list(points) == list(baselines)
    return [
        mean_over(results, points, None),
        None if is_baseline else gain(results, points, baselines, None),
        mean_over(results, points, "eval"),
        None if is_baseline else gain(results, points, baselines, "eval"),
    ]
