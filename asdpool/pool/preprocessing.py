"""The settings of EAT's pre-processing, which treats each value before it is pooled."""

from dataclasses import dataclass
from typing import Literal, get_args

from asdpool.common.errors import AsdpoolError
from asdpool.common.ranges import check_text
from asdpool.common.settings import Choice

Low = Literal["none", "clamp", "zero"]
High = Literal["none", "tanh", "smooth-tanh"]


@dataclass(frozen=True)
class Preprocessing:
    """What happens to low values and to spikes. The default leaves both alone.

    `low`: "clamp" raises values under 0.1 to 0.1, and "zero" sets them to 0.
    `high`: above 0.5, "tanh" takes ``tanh(x)``, and "smooth-tanh" ``0.5 + tanh(x - 0.5)``.
    """

    low: Low = "none"
    high: High = "none"

    def __post_init__(self) -> None:
        Choice.of(*get_args(Low)).checked("pre-processing: low", self.low)
        Choice.of(*get_args(High)).checked("pre-processing: high", self.high)

    def __str__(self) -> str:
        return "+".join(step for step in (self.low, self.high) if step != "none") or "none"


def parse_preprocessing(text: str | Preprocessing) -> Preprocessing:
    """The pre-processing that a text such as ``none``, ``zero`` or ``clamp+tanh`` names."""
    if isinstance(text, Preprocessing):
        return text
    check_text(text, "a pre-processing")
    steps = sorted(step.strip() for step in text.lower().split("+"))
    for low in get_args(Low):
        for high in get_args(High):
            candidate = Preprocessing(low, high)
            if steps in (sorted((low, high)), [str(candidate)]):
                return candidate
    raise AsdpoolError(
        f"there is no pre-processing {text!r}; choose none, clamp, zero, tanh, smooth-tanh, "
        "or a pair such as clamp+tanh"
    )
