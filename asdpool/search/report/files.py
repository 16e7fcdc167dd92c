"""A sweep's report: its tables, its figures, and the page that shows them all."""

from collections.abc import Sequence

from asdpool.report.page import render
from asdpool.report.plots import label, svg_url
from asdpool.report.tables import Change, Table
from asdpool.search.grid import Point
from asdpool.search.report.curves import layer_figure, reference_figure, sensitivity_figure
from asdpool.search.report.figures import Figure, draw_changes, heat_map
from asdpool.search.report.tables import Tables, for_reading


def report_files(
    tables: Tables, points: Sequence[Point], notes: Sequence[str], cost: Figure | None
) -> dict[str, str | bytes]:
    """The files by their names. `points` are the grid's, with every draw of the references."""
    selection, overview = tables.chosen, tables.overview
    files: dict[str, str | bytes] = {}
    for name, table in overview.items():
        files |= table.files(name)
    shown = [tables.selection()]
    for name, (table, adds) in tables.numbered().items():
        files |= for_reading(table).files(name) | {f"tables/{name}.csv": table.csv()}
        shown += [for_reading(table)] * adds
    leading = [_effect_figure(overview["effects"])] if "effects" in overview else []
    curves = sensitivity_figure(selection), layer_figure(selection)
    figures = list(filter(None, (*curves, reference_figure(selection, points), cost)))
    figures += [heat_map(selection, result) for result in selection.results]
    for figure in leading + figures:
        files |= figure.files
    sections = {section.job.key for result in selection.results for section in result.sections}
    summary = (
        f"{len(selection.grid)} settings, {len(selection.encoders)} encoder(s), {len(sections)} "
        f"section(s) of {', '.join(sorted({key[0] for key in sections}))}."
    )
    blocks = [*overview.values(), *leading, *shown, *figures]
    page = render("sweep.html", summary=summary, notes=notes, blocks=blocks, svg_url=svg_url)
    return files | {"report.html": page}


def _effect_figure(effects: Table) -> Figure:
    rows = [
        (label(f"{axis} = {value}"), change if isinstance(change, Change) else None, not change)
        for axis, value, *_, change in effects.rows
    ]
    svg = draw_changes(rows, "mean change in points, with its 95% interval")
    caption = (
        "The table above as a plot. A diamond marks the value that the others are compared with."
    )
    return Figure("", caption, svg, {"effects.svg": svg})
