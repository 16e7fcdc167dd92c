"""A user's choice of an encoder's layers."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

from asdpool.common.errors import AsdpoolError
from asdpool.common.ranges import expand_numbers

MAX_LAYER = 999
LayerChoice = int | str | Iterable[int | str] | None
Layers = tuple[int, ...] | Literal["all"]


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
