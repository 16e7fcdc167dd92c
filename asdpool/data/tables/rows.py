"""Text as rows, cells and numbers of any language, for tables of clips and of samples alike."""

import csv
import math
import re
from collections.abc import Callable, Iterable, Sequence

from asdpool.common.errors import AsdpoolError

DELIMITERS = "\t;,|"
NO_DELIMITER = "\x1f"  # never in text, so that each line is one cell
SPREADSHEET_ERROR = re.compile(r"#(?:N/A|NV|[A-Z/0]+[!?])")
NARROW_DIGITS = {ord(sign) + 0xFEE0: sign for sign in "0123456789+-.,%"}  # from the full-width ones

_EXCEL_HINT = re.compile(r'"?sep=([^\w"\n])', re.IGNORECASE)
_KEPT_AS_TEXT = re.compile(r"""="(.*)"|'([=+\-@].*|\d+)""")
# A number as Python prints it when it is still in its tensor, NumPy scalar or list.
_PRINTED_NUMBER = re.compile(
    r"(?:(?:tensor|array|np\.\w+)\()?\[* *([-+.\deE]+|True|False) *\]*(?:, *\w+=[^,]*)*\)?"
)
_REMARK = re.compile(r"(?:#|```).*|(?:total|sum|mean|average):?", re.IGNORECASE | re.DOTALL)
_UNIT_OR_RULE = re.compile(r"[-:]*|[(\[]\D*[)\]]")
_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3}(?!\d))")
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:\{other}\d{{3}})+(?:\{mark}\d*)?", re.ASCII)
    for mark, other in (".,", ",.")
}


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


def read_decimal(text: str, mark: str) -> float | None:
    """`text` as a finite number whose decimal mark is `mark`, or None if it is not one."""
    other = "," if mark == "." else "."
    text = text.translate(NARROW_DIGITS)
    if text.endswith("%"):
        share = None if "%" in text[:-1] else read_decimal(text[:-1].rstrip(), mark)
        return None if share is None else share / 100
    text = _SPACED_THOUSANDS.sub("", text.replace("\u2212", "-"))
    if other in text and not _GROUPED[mark].fullmatch(text):
        return None
    text = text.replace(other, "").replace(mark, ".")
    return float(text) if _NUMBER.fullmatch(text) and math.isfinite(float(text)) else None


def is_number(text: str) -> bool:
    return read_decimal(text, ".") is not None or read_decimal(text, ",") is not None


def read_decimals(
    texts: Sequence[str], delimiter: str, error: Callable[[int, str], AsdpoolError]
) -> list[float]:
    """A column of numbers. Values that can be read only one way decide the decimal mark.

    Otherwise the table's `delimiter` does. `error` makes the error for a position and a cause.
    """
    readings = {mark: [read_decimal(text, mark) for text in texts] for mark in ".,"}
    if not (marks := [mark for mark in ".," if None not in readings[mark]]):
        text = texts[position := max(values.index(None) for values in readings.values())]
        mixed = f"has a decimal {'comma' if readings['.'][position] is None else 'point'}, unlike"
        cause = f"{mixed} the rows above" if is_number(text) else "is not a finite number"
        raise error(position, f"{text[:40]!r} {cause}; correct it")
    if len(marks) > 1:
        usual, unusual = (",", ".") if delimiter == ";" else (".", ",")
        marked = [position for position, text in enumerate(texts) if unusual in text]
        # A mark that every value has is not there to group thousands.
        if 0 < len(marked) < len(texts) and not all(usual in text for text in texts):
            raise error(
                marked[0],
                f"{texts[marked[0]]!r} may have decimals or grouped thousands; save the file with "
                "commas between columns, decimal points and no thousands separator",
            )
        marks = [unusual if len(marked) == len(texts) else usual]
    return [value for value in readings[marks[0]] if value is not None]
