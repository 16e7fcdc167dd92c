"""The plot and the page of `compare`."""

from asdpool.report.page import render
from asdpool.report.plots import label, svg_url
from asdpool.report.tables import Change, Table
from asdpool.search.report.figure import MOST_CHANGES, draw_changes


def comparison_page(table: Table, **values: object) -> tuple[str, bytes]:
    """The page, and the plot that it holds. `values` are the template's others."""
    rows = [dict(zip(table.columns, row, strict=True)) for row in table.rows]
    several_parts, changes = len({row.get("part") for row in rows}) > 1, []
    for row in rows:
        part = f" ({row['part']})" if several_parts and row["part"] else ""
        [change] = [cell for cell in row.values() if isinstance(cell, Change)]
        name = label(str(row["machine"]), 30) + part
        changes.append((name, change, row["machine"] == "all machines"))
    plot = draw_changes(
        changes, "A less B in points, with its 95% interval; A is better to the right"
    )
    values |= {"plot": svg_url(plot), "unplotted": len(rows[MOST_CHANGES:])}
    return render("comparison.html", table=table, **values), plot
