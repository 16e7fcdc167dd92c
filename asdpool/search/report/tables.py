"""The paper's Tables I to V and two on the selected system, for whatever caches were swept."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import chain

import numpy as np

from asdpool.common.clips import PART_NAMES
from asdpool.report.tables import Cell, Table
from asdpool.score.metrics import harmonic_mean
from asdpool.search.gains import CrossValidation, gain
from asdpool.search.grid import Point
from asdpool.search.published import family_name, published_figures
from asdpool.search.report import captions
from asdpool.search.report.machines import machine_table
from asdpool.search.report.overview import best_systems, effect_table
from asdpool.search.scores import Choice, Results, SystemResult, mean_over
from asdpool.search.selection import SAME_DATA, Selection, is_held_out, selecting_part
from asdpool.search.system_grid import ablation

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
        self._by_family = cache(self._compare_families)  # Table IV often repeats Table II
        self._optimism = captions.selection_caption(chosen)

    def selection(self) -> Table:
        """Each encoder's best setting, and the best across encoders."""
        groups: list[tuple[str, Results]] = [(r.name, [r]) for r in self.chosen.results]
        groups += [("all encoders", self.chosen.encoders)] * (len(self.chosen.encoders) > 1)
        rows = []
        for name, results in groups:
            choice, part = self.chosen.pick(results), selecting_part(results)
            row: list[Cell] = [name, self.chosen.describe(self.chosen.best(results), results[0])]
            row += [f"{PART_NAMES[part]} parts", mean_over(choice, part)]
            if is_held_out(results):
                row += [mean_over(choice, "eval"), None, None]
            else:
                choosing = [result for result in results if result.has(part)]
                found = self._validation.gains(choosing, lambda half, rs: {0: half.pick(rs)})
                row += [None, SAME_DATA, found[0][0] if found else None]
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
        choices = (chosen.by_family([result]).values() for result in chosen.results)
        compared = list(chain(*chain(*choices)))
        selected = [(result, chosen.best([result])) for result in chosen.results]
        family = chosen.families.get("rdp-gem")
        hybrids = [(result, chosen.choose([result], family) or best) for result, best in selected]
        several = len(chosen.results) > 1
        tables = [
            (self._preprocessing(), ablated, len(ablated) > 2 * len(chosen.encoders)),
            (self.poolings(), compared, len({chosen.baseline_family, *chosen.families}) > 1),
            (self._best_settings(), compared, several),
            (self._sharing(), compared, several),
            (self._beside_the_paper(hybrids), hybrids, True),
            (self._selected_by_data_set(selected), selected, several),
            (machine_table(chosen), selected, True),
        ]
        numbered = {}
        for number, (table, shown, adds) in enumerate(tables, 1):
            table = replace(table, caption=f"{table.caption} {chosen.held_fixed(shown)}".strip())
            numbered[f"table{number}"] = table.without_empty_columns(), adds
        return numbered

    def _compare_families(self, results: Results, shared: bool) -> dict[str, list[Cell]]:
        """The `_COMPARED` and `_HELD_OUT` cells of each family that can be scored."""
        choices = self.chosen.by_family(results, shared)
        baseline = choices[self.chosen.baseline_family]
        cells = {
            family: _compared(choice, baseline) for family, choice in choices.items() if choice
        }
        if is_held_out(results) if shared else all(is_held_out([result]) for result in results):
            return {
                family: [*row, *row[2:], captions.BY_EVALUATION] for family, row in cells.items()
            }
        found = self._validation.gains(results, partial(Selection.by_family, shared=shared))
        how = f"cross-validation over {self._validation.unit}"
        return {
            family: [*row, *found[family], how]
            if family in found
            else [*row, None, None, "nothing"]
            for family, row in cells.items()
        }

    def _preprocessing(self) -> Table:
        rows: list[list[Cell]] = [
            [result.name, point.family, str(point.fields["preprocessing"]), *cells]
            for result in self.chosen.results
            for points in ablation(result.system, self.chosen.grid)
            for point in points
            if (cells := _compared([(result, point)], [(result, points[0])]))
        ]
        caption = (
            "Official scores in per cent; the average is over all parts. Δ is the change from no "
            "pre-processing, which the paper applies to EAT, and a grid's axis to any encoder. "
        ) + captions.interval_caption(rows, {"average": -3, "evaluation": -1})
        columns = ["encoder", "pooling", "pre-processing", *_COMPARED]
        return Table("Table I. Pre-processing of the embeddings", columns, rows, caption.strip())

    def poolings(self) -> Table:
        rows = [
            [result.name, family_name(family), self._setting([result], family), *cells]
            for result in self.chosen.results
            for family, cells in self._by_family((result,), True).items()
        ]
        columns = ["encoder", "pooling", "setting", *_COMPARED, *_HELD_OUT]
        caption = captions.held_out_caption(self.chosen, rows)
        return Table("Table II. Pooling by encoder", columns, rows, caption)

    def _setting(self, results: Results, family: str) -> str | None:
        choice = self.chosen.pick(results, family)
        return self.chosen.describe(choice[0][1], results[0]) if choice else None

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
        encoders = tuple(self.chosen.encoders)
        rows = [
            [name, family_name(family), *cells]
            for name, shared in (("shared", True), ("per encoder", len(encoders) == 1))
            for family, cells in self._by_family(encoders, shared).items()
        ]
        caption = f"Means over {len(encoders)} encoder(s). "
        caption += captions.held_out_caption(self.chosen, rows)
        columns = ["settings", "pooling", *_COMPARED, *_HELD_OUT]
        return Table("Table IV. Shared against per-encoder settings", columns, rows, caption)

    def _by_data_set(self, result: SystemResult, point: Point) -> Iterator[list[Cell]]:
        """The `_BY_DATA_SET` cells."""
        setting = self.chosen.describe(point, result)
        figures = {key: float(row[result.rows[point]]) for key, row in result.figures.items()}
        for dataset in sorted({dataset for dataset, _ in figures}):
            dev, evaluation, other = (figures.get((dataset, part)) for part in PART_NAMES)
            both = np.array([dev, evaluation], float)
            mean = None if np.isnan(both).any() else float(harmonic_mean(both))
            yield [result.name, dataset, setting, dev, evaluation, mean, other]

    def _beside_the_paper(self, choice: Choice) -> Table:
        rows = [
            [*row, *(published_figures(result, str(row[1])) if self._beside_paper else [None] * 3)]
            for result, point in choice
            for row in self._by_data_set(result, point)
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

    def _selected_by_data_set(self, choice: Choice) -> Table:
        rows = [row for candidate in choice for row in self._by_data_set(*candidate)]
        caption = (
            "Official scores in per cent, with each encoder's selected setting. The mean is the "
            f"harmonic mean of the two parts. {self._optimism}"
        )
        return Table("Table VI. The selected system by data set", _BY_DATA_SET, rows, caption)


def _compared(choice: Choice, baseline: Choice) -> list[Cell]:
    """The `_COMPARED` cells."""
    average = mean_over(choice, None), gain(choice, baseline)
    return [*average, mean_over(choice, "eval"), gain(choice, baseline, "eval")]
