"""What a sweep returns and writes."""

import math
from collections.abc import Sequence
from typing import Any

from asdpool.common.errors import Note
from asdpool.common.outputs import format_csv, format_json
from asdpool.encoders.views import encoder_key
from asdpool.evaluation.rules import AREAS
from asdpool.pipeline.presets import BEST_FORMAT, BEST_VERSION
from asdpool.pipeline.settings import FIELDS, LATER_FIELDS, format_version
from asdpool.report.tables import Table
from asdpool.search import layers
from asdpool.search.curves import heat_map, sensitivity_curves
from asdpool.search.grid import Point
from asdpool.search.page import draw_figure_1, draw_heat_map, sweep_page
from asdpool.search.reference_counts import CAPTION, TITLE, draw_curves, draws_csv, reference_draws
from asdpool.search.study import Run, Study, is_held_out, mean_over, selecting_part
from asdpool.search.tables import Tables, for_reading


class SweepResults(list[dict[str, Any]]):
    """A tidy table: the rows of ``results.csv``, which ``pandas.DataFrame`` takes as they are.

    Attributes
    ----------
    best : dict
        The content of ``best.json``.
    computed : int
        How many distinct settings of a section were computed, not taken from an earlier sweep.
    """

    def __init__(
        self,
        study: Study,
        runs: Sequence[Run],
        points: Sequence[Point],
        computed: int,
        notes: list[Note],
    ) -> None:
        fits = (fit for run in runs for one in run.sections for fit in one.fitted)
        fitted = list(dict.fromkeys(name for fit in fits for name in fit))
        super().__init__(row for run in runs for row in _rows(run, points, fitted))
        self.best, self.computed, self.notes = _best(study), computed, notes
        self._study, self._tables, self._points = study, Tables(study), points

    def selection(self) -> Table:
        """The chosen settings and their figures."""
        return self._tables.selection()

    def _repr_html_(self) -> str:
        poolings = for_reading(self._tables.poolings()).without_empty_columns()
        return self.selection().html(self.notes) + poolings.html()

    def files(self) -> dict[str, str | bytes]:
        """The output files, by their names."""
        study = self._study
        curves = sensitivity_curves(study)
        scores = layers.layer_scores(study, self._tables)
        draws = reference_draws(study, self._points, self._tables)
        tables = self._tables.paper()
        files: dict[str, str | bytes] = {
            "results.csv": format_csv(list(self[0]), (list(row.values()) for row in self)),
            "best.json": format_json(self.best),
        }
        for name, table in tables.items():
            files[f"tables/{name}.csv"] = table.csv()
            files[f"tables/{name}.md"] = for_reading(table).markdown()
            files[f"tables/{name}.tex"] = for_reading(table).latex()
        figure_1 = None
        if curves:
            files["figure1.svg"] = figure_1 = draw_figure_1(curves)
            files["figure1.csv"] = format_csv(
                ["encoder", "part", "pooling", "parameter", "value", "ratio"],
                (
                    [one.encoder, one.part, one.family, one.parameter, value, _figure(ratio)]
                    for one in curves
                    for value, ratio in zip(one.values, one.ratios, strict=True)
                ),
            )
        more = []
        if scores:
            files["layers.csv"] = layers.layers_csv(scores)
            files["layers.svg"] = curve = layers.draw_layers(scores)
            more.append((layers.TITLE, layers.CAPTION, curve))
        if draws:
            files["references.csv"] = draws_csv(draws)
            files["references.svg"] = curve = draw_curves(draws)
            more.append((TITLE, CAPTION, curve))
        sections = {one.job.key for run in study.runs for one in run.sections}
        summary = (
            f"{len(study.grid)} settings, {len(study.encoders)} encoder(s), {len(sections)} "
            f"section(s) of {', '.join(sorted({key[0] for key in sections}))}."
        )
        shown = [self.selection(), *map(for_reading, tables.values())]
        drawn = [(run.system.name, draw_heat_map(heat_map(study, run))) for run in study.runs]
        files["report.html"] = sweep_page(summary, self.notes, shown, figure_1, drawn, more)
        return files


def _figure(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def _rows(run: Run, points: Sequence[Point], fitted: list[str]) -> list[dict[str, Any]]:
    settings = {row: run.settings[row][0].to_json() for row in map(run.points.__getitem__, points)}
    numbers = [one.layer for one in run.system.provenances]
    layer = numbers[0] if len(numbers) == 1 else " + ".join(str(n).lower() for n in numbers)
    rows = []
    for one in run.sections:
        job = one.job
        where = {
            "cache": " + ".join(cache.location for cache in job.caches),
            "encoder": run.system.name,
            "dataset": job.dataset,
            "part": one.unit[1],
            "machine": job.section.machine,
            "section": job.section.section,
        }
        areas = one.classes.figures(one.rule, one.scores)
        for row, fields in settings.items():
            terms = dict.fromkeys(AREAS)
            if not one.failed[row]:
                terms |= {name: float(figures[row]) for name, figures in areas.items()}
            rows.append(
                where
                | {
                    "pooling" if name == "pool" else name: value
                    for name, value in fields.items()
                    if name not in LATER_FIELDS
                }
                | {"score": _figure(one.figures[row]), **terms}
                | {f"fitted_{name}": _figure(one.fitted[row].get(name)) for name in fitted}
                | {name: fields.get(name, FIELDS[name].default) for name in LATER_FIELDS}
                | {"layer": layer}
            )
    return rows


def _best(study: Study) -> dict[str, Any]:
    def choice(runs: Sequence[Run]) -> dict[str, Any]:
        point = study.best(runs)
        points, part = [point] * len(runs), selecting_part(runs)
        each = [own.to_json() for run in runs for own in run.settings[run.points[point]]]
        common = {
            name: value
            for name, value in each[0].items()
            if all(other.get(name) == value for other in each)
        }
        own = [{name: one[name] for name in one if name not in common} for one in each]
        return {
            "settings": common,
            **({"own": own} if len(runs) == 1 and any(own) else {}),  # of fused encoders
            "selected_on": part,
            "selected_on_same_data": not is_held_out(runs),
            "selection_score": _figure(mean_over(runs, points, part)),
            "evaluation_score": _figure(mean_over(runs, points, "eval")),
        }

    shared = choice(study.encoders)
    if "preprocessing" not in study.grid[0].fields:
        shared["settings"].pop("preprocessing", None)  # each encoder keeps its own
    encoders = {
        run.system.name: {
            "encoders": [encoder_key(one).to_json() for one in run.system.provenances],
            **choice([run]),
        }
        for best in study.runs
        for run in study.layers.get(best, [best])
        if run is best or study.choose([run])
    }
    version = format_version(*(one["settings"] for one in (shared, *encoders.values())))
    if chosen := layers.chosen_layers(study):
        version, shared["layers"] = BEST_VERSION, chosen
    return {"format": BEST_FORMAT, "version": version, **shared, "encoders": encoders}
