"""A sweep's report: its tables, its figures, and the page that shows them all."""

from collections.abc import Sequence

from asdpool.report.page import render
from asdpool.report.plots import svg_url
from asdpool.search.grid import Point
from asdpool.search.report.heat_map import heat_map
from asdpool.search.report.layers import layer_figure
from asdpool.search.report.reference_counts import reference_figure
from asdpool.search.report.sensitivity import sensitivity_figure
from asdpool.search.report.tables import Tables, for_reading


def report_files(
    tables: Tables, points: Sequence[Point], notes: Sequence[str]
) -> dict[str, str | bytes]:
    """The files by their names. `points` are the grid's, with every draw of the references."""
    selection, shown = tables.chosen, [tables.selection()]
    files: dict[str, str | bytes] = {}
    for name, table in tables.numbered().items():
        shown.append(for_reading(table))
        files |= shown[-1].files(name) | {f"tables/{name}.csv": table.csv()}
    optional = sensitivity_figure(selection), layer_figure(selection)
    figures = list(filter(None, (*optional, reference_figure(selection, points))))
    figures += [heat_map(selection, result) for result in selection.results]
    for figure in figures:
        files |= figure.files
    sections = {section.job.key for result in selection.results for section in result.sections}
    summary = (
        f"{len(selection.grid)} settings, {len(selection.encoders)} encoder(s), {len(sections)} "
        f"section(s) of {', '.join(sorted({key[0] for key in sections}))}."
    )
    plots = [(figure.title, figure.caption, svg_url(figure.svg)) for figure in figures]
    page = render("sweep.html", summary=summary, notes=notes, tables=shown, figures=plots)
    return files | {"report.html": page}
