"""Numbers and inclusive ranges ``a..b[:step]``, read in decimal so that steps do not drift."""

import math
import re
from fractions import Fraction

from asdpool.common.errors import AsdpoolError

MAX_GRID = 10_000  # values in a range, and settings in a SPEC
MAX_TEXT = 1000  # characters

# The exponent is short because a fraction spells out its power of ten.
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")


def expand_numbers(text: str) -> list[float]:
    """The values of a number or of an inclusive range, whose step is 1 unless given.

    Examples
    --------
    >>> expand_numbers("0..0.3:0.1")
    [0.0, 0.1, 0.2, 0.3]
    """
    check_text(text, "a number or a range")
    first, dots, rest = text.partition("..")
    last, colon, stride = rest.partition(":")
    start = _read_number(first)
    stop, step = _read_number(last) if dots else start, _read_number(stride if colon else "1")
    if rest.startswith(".") or step <= 0 or stop < start:
        raise AsdpoolError(f"{text!r} is no range; write two dots, rising, with a step above 0")
    if (count := (stop - start) // step + 1) > MAX_GRID:
        raise AsdpoolError(f"{text!r} has more than {MAX_GRID} values; take a larger step")
    return list(dict.fromkeys(float(start + index * step) for index in range(count)))


def format_number(value: float) -> str:
    """The shortest text that reads back as `value`: 3, 0.7, 1e-06."""
    return repr(value).removesuffix(".0").replace("e+", "e")


def check_text(text: object, what: str) -> None:
    """Refuse what is not text, or is too long to be meant as `what`."""
    if not isinstance(text, str) or len(text) > MAX_TEXT:
        raise AsdpoolError(f"give {what} as text of up to {MAX_TEXT} characters, not {text!r:.40}")


def _read_number(text: str) -> Fraction:
    text = text.strip()
    if not _NUMBER.fullmatch(text):
        raise AsdpoolError(f"{text!r} is not a number; write one such as 3, 0.7 or 1e-3")
    exact, rounded = Fraction(text), float(text)
    if math.isinf(rounded) or (exact and not rounded):
        raise AsdpoolError(f"{text!r} is beyond the range of floating-point numbers")
    return exact
