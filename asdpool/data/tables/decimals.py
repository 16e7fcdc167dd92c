"""Numbers as spreadsheets of any language write them."""

import math
import re
from collections.abc import Callable, Sequence

from asdpool.common.errors import AsdpoolError

NARROW_DIGITS = {ord(sign) + 0xFEE0: sign for sign in "0123456789+-.,%"}  # from the full-width ones

_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3}(?!\d))")
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:\{other}\d{{3}})+(?:\{mark}\d*)?", re.ASCII)
    for mark, other in (".,", ",.")
}
_MARK_NAMES = {".": "point", ",": "comma"}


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
    chosen = ""
    for position, text in enumerate(texts):
        marks = [mark for mark in ".," if readings[mark][position] is not None]
        if not marks:
            raise error(position, f"{text[:40]!r} is not a finite number; correct it")
        if chosen and chosen not in marks:
            raise error(
                position,
                f"{text!r} has a decimal {_MARK_NAMES[marks[0]]}, but earlier rows have a decimal "
                f"{_MARK_NAMES[chosen]}; use one of them throughout",
            )
        if len(marks) == 1:
            chosen = marks[0]
    if not chosen:
        usual, unusual = (",", ".") if delimiter == ";" else (".", ",")
        marked = [position for position, text in enumerate(texts) if unusual in text]
        # A mark that every value has is not there to group thousands.
        if 0 < len(marked) < len(texts) and not all(usual in text for text in texts):
            raise error(
                marked[0],
                f"{texts[marked[0]]!r} may have decimals or grouped thousands; save the file with "
                "commas between columns, decimal points and no thousands separator",
            )
        chosen = unusual if len(marked) == len(texts) else usual
    return [value for value in readings[chosen] if value is not None]
