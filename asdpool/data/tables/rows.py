"""Splitting text into rows and cells, for tables of clips and tables of samples alike."""

import csv
import re
from collections.abc import Iterable, Sequence

DELIMITERS = "\t;,|"
NO_DELIMITER = "\x1f"  # never in text, so that each line is one cell
SPREADSHEET_ERROR = re.compile(r"#(?:N/A|NV|[A-Z/0]+[!?])")

_EXCEL_HINT = re.compile(r'"?sep=([^\w"\n])', re.IGNORECASE)
_KEPT_AS_TEXT = re.compile(r"""="(.*)"|'([=+\-@].*|\d+)""")
# A number as Python prints it when it is still in its tensor, NumPy scalar or list.
_PRINTED_NUMBER = re.compile(
    r"(?:(?:tensor|array|np\.\w+)\()?\[* *([-+.\deE]+|True|False) *\]*(?:, *\w+=[^,]*)*\)?"
)
_REMARK = re.compile(r"(?:#|```).*|(?:total|sum|mean|average):?", re.IGNORECASE | re.DOTALL)
_UNIT_OR_RULE = re.compile(r"[-:]*|[(\[]\D*[)\]]")


def possible_delimiters(text: str, usual: str = DELIMITERS) -> str:
    """The delimiter that Excel's ``sep=`` line declares, or else the `usual` ones."""
    return hint[1] if (hint := _EXCEL_HINT.match(text)) else usual


def split_lines(lines: Iterable[str], delimiter: str) -> list[list[str]]:
    """The cells of each line. A stray quote spoils only its own line."""

    def split_quoted(line: str) -> list[str]:
        try:
            return next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            return [line]

    separator = None if delimiter == " " else delimiter
    return [split_quoted(line) if '"' in line else line.split(separator) for line in lines]


def rough_cells(text: str) -> list[str]:
    """The pieces between any delimiters, for a look at a table whose delimiter is not known."""
    return [cell.strip(" \"'") for cell in re.split(f"[\n{DELIMITERS}]", text)]


def clean_cells(cells: Iterable[str]) -> list[str]:
    """Without outer spaces, empty cells at the end, or wrapping like ``="7"`` and ``tensor(1)``."""
    cleaned = [cell.strip().strip("\u200b") for cell in cells]
    while cleaned and not cleaned[-1]:
        cleaned.pop()
    for position, cell in enumerate(cleaned):
        if cell.startswith(("=", "'")) and (kept := _KEPT_AS_TEXT.fullmatch(cell)):
            cleaned[position] = kept[1] or kept[2] or cell
        elif cell.endswith((")", "]")) and cell.startswith(("tensor(", "array(", "np.", "[")):
            number = _PRINTED_NUMBER.fullmatch(cell) if len(cell) < 200 else None
            cleaned[position] = number[1] if number else cell
    return cleaned


def is_remark(cells: Sequence[str]) -> bool:
    """Whether cleaned cells are no data: a comment, a Markdown fence, totals, units or nothing."""
    if all(map(_UNIT_OR_RULE.fullmatch, cells)):
        return True
    return bool(_REMARK.fullmatch(cells[0])) and not SPREADSHEET_ERROR.fullmatch(cells[0])
