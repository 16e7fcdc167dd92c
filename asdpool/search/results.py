"""What a sweep returns: the rows of ``results.csv``, and the content of ``best.json``."""

from collections.abc import Iterator, Sequence
from typing import Any

from asdpool.common.errors import Note, import_extra
from asdpool.common.files import StrPath
from asdpool.common.formats import format_csv, format_json
from asdpool.common.outputs import OutputFolder
from asdpool.encoders.views import encoder_key
from asdpool.evaluation.rules import AREAS
from asdpool.pipeline.presets import BEST_FORMAT, BEST_VERSION
from asdpool.report.page import render
from asdpool.report.tables import Table, table_names
from asdpool.search.grid import Point
from asdpool.search.report.figures import Figure, effect_figure, sweep_figures
from asdpool.search.report.tables import Tables, for_reading
from asdpool.search.scores import Results, SystemResult, finite, mean_over, official
from asdpool.search.selection import Selection, is_held_out, selecting_part

# Programs may read columns by position, so a new setting's column comes after all of these.
_BEFORE_FITTED = [
    *("cache", "encoder", "dataset", "part", "machine", "section", "pooling", "preprocessing"),
    *("band_weights", "alpha", "k", "metric", "bands", "density_cap", "drop_isolated", "backend"),
    *("score", *AREAS),
]
_AFTER_FITTED = [
    *("scorer", "transform", "domains", "members", "fusion"),
    *("references", "target_references", "seed", "layer"),
]


class SweepResults(list[dict[str, Any]]):
    """A tidy table: the rows of ``results.csv``, as dicts.

    Attributes
    ----------
    best : dict
        The content of ``best.json``.
    computed : int
        How many distinct settings of a section were computed, not taken from an earlier sweep.
    """

    def __init__(
        self,
        tables: Tables,
        results: Results,
        points: Sequence[Point],
        computed: int,
        notes: Sequence[Note],
        cost: Figure | None = None,
    ) -> None:
        fits = (row.fitted for result in results for s in result.sections for row in s.rows)
        fitted = dict.fromkeys(f"fitted_{name}" for fit in fits for name in fit)
        blank = dict.fromkeys([*_BEFORE_FITTED, *fitted, *_AFTER_FITTED, "preset", "selects"])
        super().__init__(blank | row for result in results for row in _rows(result, points))
        self.notes = [*notes, *tables.chosen.notes(points)]
        self.best, self.computed = _best_json(tables.chosen), computed
        self._tables, self._points, self._cost = tables, points, cost

    def to_frame(self) -> Any:
        """The rows as a pandas frame."""
        return import_extra("pandas", extra="tables", purpose="to_frame").DataFrame(list(self))

    def selection(self) -> Table:
        """The chosen settings and their figures."""
        return self._tables.selection()

    def overview(self) -> list[Table]:
        """The best systems, and the effect of each axis that varies."""
        return list(self._tables.overview.values())

    def _repr_html_(self) -> str:
        return self.selection().html(self.notes) + "".join(t.html() for t in self.overview())

    def files(self) -> dict[str, str | bytes]:
        """The output files, by their names."""
        selection, overview = self._tables.chosen, self._tables.overview
        files: dict[str, str | bytes] = {
            "results.csv": format_csv(list(self[0]), (list(row.values()) for row in self)),
            "best.json": format_json(self.best),
        }
        for name, table in overview.items():
            files |= table.files(name)
        shown = [self.selection()]
        for name, (table, adds) in self._tables.numbered().items():
            files |= for_reading(table).files(name) | {f"tables/{name}.csv": table.csv()}
            shown += [for_reading(table)] * adds
        leading = [effect_figure(overview["effects"])] if "effects" in overview else []
        figures = sweep_figures(selection, self._points, self._cost)
        for figure in leading + figures:
            files |= figure.files
        keys = {section.job.key for result in selection.results for section in result.sections}
        summary = (
            f"{len(selection.grid)} settings, {len(selection.encoders)} encoder(s), {len(keys)} "
            f"section(s) of {', '.join(sorted({key[0] for key in keys}))}."
        )
        blocks = [*overview.values(), *leading, *shown, *figures]
        page = render("sweep.html", summary=summary, notes=self.notes, blocks=blocks)
        return files | {"report.html": page}


def sweep_folder(out: StrPath, *more: str) -> OutputFolder:
    """The folder for `SweepResults.files`, checked before the work starts."""
    tables = table_names(["best", "effects", *(f"table{number}" for number in range(1, 8))])
    return OutputFolder(out, "sweep", ["results.csv", "best.json", "report.html", *tables, *more])


def _rows(result: SystemResult, points: Sequence[Point]) -> Iterator[dict[str, Any]]:
    settings = {
        result.rows[point]: result.settings[result.rows[point]][0].to_json()
        | {"preset": point.fields.get("preset")}
        for point in points
    }
    for fields in settings.values():
        fields["pooling"] = fields.pop("pool")
    numbers = [frames.layer for frames in result.system.provenances]
    for section in result.sections:
        job = section.job
        where = {
            "cache": " + ".join(cache.location for cache in job.caches),
            "encoder": result.name,
            "dataset": job.dataset,
            "part": job.section.tests[0].part,
            "selects": bool(result.scored) and job.part[1] == selecting_part([result]),
            "machine": section.machine,
            "section": job.section.section,
            "layer": " + ".join(map(str, numbers)).lower() if len(numbers) > 1 else numbers[0],
        }
        figures = section.classes.figures(job.rule, section.scores)
        figures |= {} if section.terms is None else {"score": official([section])}
        for row, fields in settings.items():
            values = {f"fitted_{name}": value for name, value in section.rows[row].fitted.items()}
            if not section.failed[row]:
                values |= {name: column[row] for name, column in figures.items()}
            yield where | fields | {name: finite(value) for name, value in values.items()}


def _best_json(selection: Selection) -> dict[str, Any]:
    shared = _choice(selection, selection.encoders)
    if "preprocessing" not in selection.grid[0].fields:
        shared["settings"].pop("preprocessing", None)  # each encoder keeps its own
    if layers := selection.chosen_layers():
        shared["layers"] = layers
    encoders = {
        result.name: {
            "encoders": [encoder_key(frames).to_json() for frames in result.system.provenances],
            **_choice(selection, [result]),
        }
        for best in selection.results
        for result in selection.layers.get(best, [best])
        if result is best or selection.choose([result])
    }
    return {"format": BEST_FORMAT, "version": BEST_VERSION, **shared, "encoders": encoders}


def _choice(selection: Selection, results: Results) -> dict[str, Any]:
    point = selection.best(results)
    choice, part = [(result, point) for result in results], selecting_part(results)
    each = [s.to_json() for result in results for s in result.settings[result.rows[point]]]
    common = {k: v for k, v in each[0].items() if all(fields[k] == v for fields in each)}
    differing = [{k: v for k, v in fields.items() if k not in common} for fields in each]
    return {
        "settings": common,
        **({"own": differing} if len(results) == 1 and any(differing) else {}),  # fused encoders
        "selected_on": part,
        "selected_on_same_data": not is_held_out(results),
        "selection_score": finite(mean_over(choice, part)),
        "evaluation_score": finite(mean_over(choice, "eval")),
    }
