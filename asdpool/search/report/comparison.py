"""The plot and the page of `compare`."""

from collections.abc import Sequence

from asdpool.report.page import render
from asdpool.report.plots import BLUE, GREY, canvas, encode, label, svg_url
from asdpool.report.tables import Cell, Change, Table

_MOST_ROWS = 150


def comparison_page(table: Table, **values: object) -> tuple[str, bytes]:
    """The page, and the plot that it holds. `values` are the template's others."""
    rows = [dict(zip(table.columns, row, strict=True)) for row in table.rows]
    plot = _draw(rows[:_MOST_ROWS])
    values |= {"plot": svg_url(plot), "unplotted": len(rows[_MOST_ROWS:])}
    return render("comparison.html", table=table, **values), plot


def _draw(rows: Sequence[dict[str, Cell]]) -> bytes:
    body = 0.28 * len(rows) + 0.3
    several_parts = len({row.get("part") for row in rows}) > 1
    with canvas(8.0, body + 0.7) as figure:
        axes = figure.add_axes((0.33, 0.6 / (body + 0.7), 0.64, body / (body + 0.7)))
        axes.axvline(0, color=GREY, linewidth=0.8)
        names = []
        for height, row in enumerate(rows):
            [change] = [cell for cell in row.values() if isinstance(cell, Change)]
            colour, mark = ("black", "D") if row["machine"] == "all machines" else (BLUE, "o")
            axes.plot([100 * change.low, 100 * change.high], [height] * 2, color=colour)
            axes.plot(100 * change.value, height, mark, color=colour, markersize=5)
            part = f" ({row['part']})" if several_parts and row["part"] else ""
            names.append(label(str(row["machine"]), 30) + part)
        axes.set_yticks(range(len(rows)), names)
        axes.set_ylim(len(rows) - 0.4, -0.6)
        axes.set_xlabel("A less B in points, with its 95% interval; A is better to the right")
        return encode(figure)
