"""Reading a choice of layers."""

from collections.abc import Iterable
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
    if choice is None:
        return ()
    several = isinstance(choice, Iterable) and not isinstance(choice, str)
    given = list(choice) if several else [choice]  # type: ignore[arg-type]
    texts = [text.strip().lower() for part in given for text in str(part).split(",")]
    if "all" in texts:
        if set(texts) != {"all"}:
            raise AsdpoolError("layer all takes no others beside it; give a range such as 0..12")
        return "all"
    return tuple(sorted({layer for text in texts for layer in _numbers(text)}))


def _numbers(text: str) -> list[int]:
    try:
        numbers = expand_numbers(text)
    except AsdpoolError:
        numbers = []
    if not numbers or not all(n.is_integer() and 0 <= n <= MAX_LAYER for n in numbers):
        raise AsdpoolError(
            f"there is no layer {text[:40]!r}; give a whole number from 0 to {MAX_LAYER}, a rising "
            "range such as 1..4, or all"
        )
    return list(map(int, numbers))


def name_layers(layers: Iterable[int | None]) -> str:
    """As in ``layer 4`` or ``layers 2, 4``."""
    numbers = list(map(str, layers))
    return f"layer{'s' * (len(numbers) > 1)} {', '.join(numbers)}"
