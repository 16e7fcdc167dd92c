"""Numbers and inclusive ranges ``a..b[:step]``, as settings and choices of layers give them.

They are read in decimal, so that steps do not drift.
"""

import math
import re
from collections.abc import Iterable
from contextlib import suppress
from fractions import Fraction
from typing import Literal

from asdpool.common.errors import AsdpoolError

MAX_GRID = 10_000  # values in a range, and settings in a SPEC
MAX_TEXT = 1000  # characters

# The exponent is short because a fraction spells out its power of ten.
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,3})?")

MAX_LAYER = 999

LayerChoice = int | str | Iterable[int | str] | None
Layers = tuple[int, ...] | Literal["all"]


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


def parse_layers(choice: LayerChoice) -> Layers:
    """The chosen layers in ascending order, or ``"all"``. Empty: there is no choice.

    >>> parse_layers(["1..3", 8, "2,12"])
    (1, 2, 3, 8, 12)
    """
    given = choice if isinstance(choice, Iterable) and not isinstance(choice, str) else [choice]
    texts = {text.strip().lower() for part in given for text in str(part).split(",")}
    if choice is None or texts == {"all"}:
        return () if choice is None else "all"
    with suppress(AsdpoolError):
        numbers = {number for text in texts for number in expand_numbers(text)}
        if all(number.is_integer() and 0 <= number <= MAX_LAYER for number in numbers):
            return tuple(sorted(map(int, numbers)))
    raise AsdpoolError(
        f"there is no layer {','.join(sorted(texts))[:40]!r}; give whole numbers from 0 to "
        f"{MAX_LAYER} and rising ranges such as 1..4, or all alone"
    )


def name_layers(layers: Iterable[int | None]) -> str:
    """As in ``layer 4`` or ``layers 2, 4``."""
    numbers = list(map(str, layers))
    return f"layer{'s' * (len(numbers) > 1)} {', '.join(numbers)}"
