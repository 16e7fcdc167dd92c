"""One table, as CSV, Markdown, LaTeX or the cells of an HTML page."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from asdpool.common.escapes import printable
from asdpool.common.outputs import format_csv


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
        return [self._has(n, int | float | Change) for n in range(len(self.columns))]

    @property
    def texts(self) -> list[list[str]]:
        return [[show(cell) for cell in row] for row in self.rows]

    def _has(self, column: int, kind: object) -> bool:
        return any(isinstance(row[column], kind) for row in self.rows)  # type: ignore[arg-type]

    def csv(self) -> str:
        """Figures in per cent and unrounded.

        An interval's ends stand beside its value, and its unit and their number after all else.
        """
        wide = [n for n in range(len(self.columns)) if self._has(n, Change)]
        names = [
            name.replace("Δ", "change").removesuffix(" [95% CI]") if n in wide else name
            for n, name in enumerate(self.columns)
        ]
        header = [
            name + ending
            for n, name in enumerate(names)
            for ending in (("", " low", " high") if n in wide else ("",))
        ]
        header += [f"{names[n]} {field}" for n in wide for field in ("unit", "units")]
        rows = (
            [value for n, cell in enumerate(row) for value in _plain(cell, n in wide)]
            + [getattr(row[n], field, None) for n in wide for field in ("unit", "units")]
            for row in self.rows
        )
        return format_csv(header, rows)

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
        from asdpool.report.page import render  # Jinja is slow to import

        return render("notebook.html", table=self, notes=notes)

    def _repr_html_(self) -> str:
        return self.html()


def table_names(names: Iterable[str]) -> list[str]:
    """The files of some tables in an output folder."""
    return [f"tables/{name}.{kind}" for name in names for kind in ("csv", "md", "tex")]


def _plain(cell: Cell, wide: bool) -> list[str | int | float | None]:
    if isinstance(cell, Change):
        return [100 * float(number) for number in (cell.value, cell.low, cell.high)]
    if wide:
        return [None] * 3
    if isinstance(cell, float):
        return [None if math.isnan(cell) else 100 * cell]
    return [cell]


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_|<>&~$!]|\](?=[(\[]))", r"\\\1", printable(" ".join(text.split())))
