"""One table, as CSV, Markdown, LaTeX or the cells of an HTML page."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from asdpool.common.escapes import printable
from asdpool.common.formats import format_csv
from asdpool.report.page import render


@dataclass(frozen=True)
class Change:
    """A difference of two fractions with its 95% interval, over so many `units`.

    `p_value` is two-sided. Outside a table, the numbers may be arrays, for many systems at once.
    """

    value: Any
    low: Any
    high: Any
    unit: str
    units: int
    is_rough: bool = False
    p_value: Any = None

    @property
    def basis(self) -> str:
        """The interval's units, as in ``7 sections``."""
        return f"{self.units} {self.unit}" + " (too few for an exact rate)" * self.is_rough


Cell = str | int | float | Change | None  # a float is a fraction, shown in per cent


def show(cell: Cell) -> str:
    """A cell as people read it."""
    if isinstance(cell, Change):
        return f"{100 * cell.value:+.2f} [{100 * cell.low:.2f}, {100 * cell.high:.2f}]"
    if isinstance(cell, float):
        return "-" if math.isnan(cell) else f"{100 * cell:.2f}"
    return "-" if cell is None else str(cell)


@dataclass(frozen=True)
class Table:
    """Rows of cells under a title. `caption` says how to read them."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""

    def without_empty_columns(self) -> "Table":
        kept = [n for n in range(len(self.columns)) if any(row[n] is not None for row in self.rows)]
        rows = [[row[n] for n in kept] for row in self.rows]
        return Table(self.title, [self.columns[n] for n in kept], rows, self.caption)

    def arranged(self, headings: Mapping[str, str]) -> "Table":
        """Those of these columns that the table has, in this order, each under a new heading."""
        kept = {self.columns.index(k): new for k, new in headings.items() if k in self.columns}
        rows = [[row[n] for n in kept] for row in self.rows]
        return Table(self.title, list(kept.values()), rows, self.caption)

    @property
    def numeric(self) -> list[bool]:
        """Which columns are aligned on the right."""
        figure = re.compile(r"-?\d+\.\d+").fullmatch  # one that has been written out already
        return [
            any(figure(cell) if isinstance(cell, str) else cell is not None for cell in cells)
            for _, cells in self._by_column()
        ]

    @property
    def texts(self) -> list[list[str]]:
        return [[show(cell) for cell in row] for row in self.rows]

    def _by_column(self) -> list[tuple[str, list[Any]]]:
        return [(name, [row[n] for row in self.rows]) for n, name in enumerate(self.columns)]

    def csv(self) -> str:
        """Figures in per cent and unrounded.

        An interval's ends stand beside its value, and its unit and their number after all else.
        """
        columns, bases = list[list[Any]](), list[list[Any]]()
        for name, cells in self._by_column():
            if not any(isinstance(cell, Change) for cell in cells):
                columns.append([name, *map(_per_cent, cells)])
                continue
            name = name.replace("Δ", "change").removesuffix(" [95% CI]")
            for field in ("value", "low", "high", "unit", "units"):
                values = (_per_cent(getattr(cell, field, None)) for cell in cells)
                heading = name if field == "value" else f"{name} {field}"
                (bases if field.startswith("unit") else columns).append([heading, *values])
        rows = zip(*columns, *bases, strict=True)
        return format_csv(next(rows, ()), rows)

    def markdown(self) -> str:
        rule = "|" + "|".join("---:" if right else "---" for right in self.numeric) + "|"
        header, *body = (
            f"| {' | '.join(map(_markdown, row))} |" for row in (self.columns, *self.texts)
        )
        lines = [f"**{_markdown(self.title)}**", "", header, rule, *body]
        return "\n".join([*lines, "", _markdown(self.caption), ""])

    def latex(self) -> str:
        """Floats that need no package."""
        from asdpool.report.latex import format_latex  # only output files need its libraries

        title = re.sub(r"^Table [IV]+\. ", "", self.title)  # LaTeX numbers it
        return format_latex(title, self.caption, self.columns, self.texts, self.numeric)

    def files(self, name: str) -> dict[str, str]:
        """The table in each format, under its `table_names`."""
        texts = self.csv(), self.markdown(), self.latex()
        return dict(zip(table_names([name]), texts, strict=True))

    def html(self, notes: Sequence[str] = ()) -> str:
        """A piece of a notebook's page, with all text escaped."""
        return render("notebook.html", table=self, notes=notes)

    _repr_html_ = html


def table_names(names: Iterable[str]) -> list[str]:
    """The files of some tables in an output folder."""
    return [f"tables/{name}.{kind}" for name in names for kind in ("csv", "md", "tex")]


def _per_cent(cell: Any) -> Any:
    return (None if math.isnan(cell) else 100 * float(cell)) if isinstance(cell, float) else cell


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_|<>&~$!]|\](?=[(\[]))", r"\\\1", printable(" ".join(text.split())))
