"""One table, as CSV, Markdown, LaTeX or the cells of an HTML page."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from asdpool.common.outputs import format_csv


@dataclass(frozen=True)
class Change:
    """A difference of two fractions with its 95% interval."""

    value: float
    low: float
    high: float


Cell = str | int | float | Change | None  # a float is a fraction, shown in per cent

_LATEX = {
    **{letter: f"\\{letter}" for letter in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "Δ": r"$\Delta$",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",  # after a row's end these would be its options
}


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
        """Figures in per cent and unrounded, with each interval in two columns of its own."""
        wide = [self._has(n, Change) for n in range(len(self.columns))]
        header = [
            name.replace("Δ", "change").removesuffix(" [95% CI]") + ending
            for name, is_wide in zip(self.columns, wide, strict=True)
            for ending in (("", " low", " high") if is_wide else ("",))
        ]
        rows = (
            [
                value
                for cell, is_wide in zip(row, wide, strict=True)
                for value in _plain(cell, is_wide)
            ]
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
        """A ``table`` that needs no package."""
        header, *body = (
            " & ".join(map(_latex, row)) + r" \\" for row in (self.columns, *self.texts)
        )
        alignment = "".join("r" if right else "l" for right in self.numeric)
        title = re.sub(r"^Table [IV]+\. ", "", self.title)  # LaTeX numbers it
        lines = [
            *(r"\begin{table}", r"\centering", r"\footnotesize"),
            rf"\caption{{{_latex(f'{title}. {self.caption}')}}}",
            *(rf"\begin{{tabular}}{{{alignment}}}", r"\hline", header, r"\hline"),
            *body,
            *(r"\hline", r"\end{tabular}", r"\end{table}", ""),
        ]
        return "\n".join(lines)


def _plain(cell: Cell, wide: bool) -> list[str | int | float | None]:
    if isinstance(cell, Change):
        return [100 * cell.value, 100 * cell.low, 100 * cell.high]
    if wide:
        return [None] * 3
    if isinstance(cell, float):
        return [None if math.isnan(cell) else 100 * cell]
    return [cell]


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_|<>&~$!]|\](?=[(\[]))", r"\\\1", " ".join(text.split()))


def _latex(text: str) -> str:
    printable = (letter if letter.isprintable() else " " for letter in text)
    return "".join(_LATEX.get(letter, letter) for letter in printable)
