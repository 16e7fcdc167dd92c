"""Numbers as spreadsheets of any language write them."""

import math
import re
from collections.abc import Callable, Sequence

from asdpool.common.errors import AsdpoolError

_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[ '\u2019\u00a0\u202f](?=\d{3}(?!\d))")
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:\{other}\d{{3}})+(?:\{mark}\d*)?", re.ASCII)
    for mark, other in (".,", ",.")
}
NARROW_DIGITS = {ord(sign) + 0xFEE0: sign for sign in "0123456789+-.,%"}  # from the full-width ones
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


def read_decimals(
    texts: Sequence[str], usual_mark: str, error: Callable[[int, str], AsdpoolError]
) -> list[float]:
    """A column of numbers. Its values that can be read only one way settle the decimal mark.

    `usual_mark` goes with the file's delimiter. `error` makes the error for a position and a cause.
    """
    readings = {mark: [read_decimal(text, mark) for text in texts] for mark in ".,"}
    settled = ""
    for position, text in enumerate(texts):
        marks = [mark for mark in ".," if readings[mark][position] is not None]
        if not marks:
            raise error(position, f"{text[:40]!r} is not a finite number; correct it")
        if settled and settled not in marks:
            raise error(
                position,
                f"{text!r} has a decimal {_MARK_NAMES[marks[0]]}, but earlier rows have a decimal "
                f"{_MARK_NAMES[settled]}; use one of them throughout",
            )
        if len(marks) == 1:
            settled = marks[0]
    if not settled:
        written = {mark for text in texts for mark in ".," if mark in text}
        # Where every value has the mark, it is not there to group thousands.
        everywhere = [mark for mark in written if all(mark in text for text in texts)]
        if not everywhere and written - {usual_mark}:
            position = next(i for i, text in enumerate(texts) if (written - {usual_mark}) & {*text})
            raise error(
                position,
                f"{texts[position]!r} may have decimals or grouped thousands; save the file with "
                "commas between columns, decimal points and no thousands separator",
            )
        settled = everywhere[0] if everywhere else usual_mark
    return [value for value in readings[settled] if value is not None]
