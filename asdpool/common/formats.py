"""The text of CSV and JSON output files."""

import csv
import json
import re
from collections.abc import Iterable, Sequence
from types import SimpleNamespace

from asdpool.common.escapes import escape_cell

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def format_json(value: object) -> str:
    """The text of a JSON output file."""
    return json.dumps(value, indent=2, allow_nan=False) + "\n"


def format_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """CSV for a spreadsheet. Floats round-trip, None is empty, and text cannot act as a formula."""
    return format_exact_csv([_as_text(cell) for cell in row] for row in (header, *rows))


def format_exact_csv(rows: Iterable[Sequence[object]]) -> str:
    """CSV for a program: every cell as it is, but for `escape_cell`."""
    # With its default line end the writer quotes cells that hold either of CR and LF.
    writer = csv.writer(SimpleNamespace(write=lambda line: escape_cell(line[:-2]) + "\n"))
    return "".join(map(writer.writerow, rows))


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
