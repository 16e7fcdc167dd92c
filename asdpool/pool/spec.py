"""One pooling setting, and the SPEC text that names it."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass

from asdpool.common.errors import AsdpoolError
from asdpool.pool.operators import BUILT_IN, find_operator
from asdpool.pool.ranges import MAX_GRID, check_text, expand_numbers, format_number

# Raise this whenever a change to the kernels alters any vector, so that kept results are redone.
KERNEL_VERSION = 1


@dataclass(frozen=True, init=False)
class Pooling:
    """An operator with a value for each of its parameters; omitted ones take their defaults.

    >>> pooling = Pooling("rdp-gem", {"gamma": 16})
    >>> str(pooling), pooling["p"]
    ('rdp-gem:gamma=16,p=3', 3.0)
    """

    operator: str
    _values: tuple[tuple[str, float], ...]

    def __init__(self, operator: str, parameters: Mapping[str, float] | None = None) -> None:
        declared = find_operator(operator).parameters
        given = dict(parameters or {})
        for name in given:
            if name not in declared:
                takes = " and ".join(declared) or "none"
                raise AsdpoolError(f"{operator} has no parameter {name!r}; it takes {takes}")
        values = tuple(
            (name, parameter.checked(name, given.get(name, parameter.default)))
            for name, parameter in declared.items()
        )
        object.__setattr__(self, "operator", operator)
        object.__setattr__(self, "_values", values)

    @property
    def parameters(self) -> dict[str, float]:
        """Every parameter's value, in the operator's order."""
        return dict(self._values)

    @property
    def cache_key(self) -> str | None:
        """A key under which results may be kept between runs; equivalent settings share it.

        None for a user's operator, whose code may have changed by the next run.
        """
        return f"{self.simplest()}@{KERNEL_VERSION}" if self.operator in BUILT_IN else None

    def simplest(self) -> "Pooling":
        """The plainest setting that gives the very same vectors, as max does for gwrp:r=0."""
        match self.operator, self.parameters:
            case "gwrp", {"r": 0}:
                return Pooling("max")
            case ("gwrp", {"r": 1}) | ("rdp", {"gamma": 0}):
                return Pooling("mean")
            case "rdp-gem", {"gamma": 0}:
                return Pooling("gem", {"p": self["p"]})
        return self

    def __getitem__(self, name: str) -> float:
        return self.parameters[name]

    def __str__(self) -> str:
        values = ",".join(f"{name}={format_number(value)}" for name, value in self._values)
        return f"{self.operator}:{values}" if values else self.operator

    def __repr__(self) -> str:
        return f"Pooling({self.operator!r}, {self.parameters})"


def parse_pooling(text: str | Pooling) -> Pooling:
    """The one setting that a SPEC such as ``rdp-gem:gamma=9,p=3`` names."""
    if isinstance(text, Pooling):
        return text
    poolings = expand_poolings(text)
    if ".." in text:
        raise AsdpoolError(
            f"pooling {text!r}: a range cannot be used here; give one value, as in {poolings[0]}"
        )
    return poolings[0]


def expand_poolings(text: str) -> list[Pooling]:
    """Every setting of a SPEC whose values may be ranges, with the last one varying fastest.

    >>> [str(pooling) for pooling in expand_poolings("gem:p=1..2:0.5")]
    ['gem:p=1', 'gem:p=1.5', 'gem:p=2']
    """
    check_text(text, "a pooling SPEC")
    operator, colon, assignments = (part.strip() for part in text.lower().partition(":"))
    try:
        find_operator(operator)
        axes = _read_axes(operator, assignments) if colon else {}
        return [
            Pooling(operator, dict(zip(axes, values, strict=True)))
            for values in itertools.product(*axes.values())
        ]
    except AsdpoolError as error:
        raise AsdpoolError(f"pooling {text!r}: {error}") from error.__cause__


def _read_axes(operator: str, assignments: str) -> dict[str, list[float]]:
    axes: dict[str, list[float]] = {}
    for assignment in assignments.split(","):
        name, equals, values = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise AsdpoolError(
                f"{name!r} is not NAME=VALUE; write it as in {Pooling(operator)}, "
                "with a point for decimals"
            )
        if name in axes:
            raise AsdpoolError(f"{name!r} is given twice; keep one, or give a range a..b[:step]")
        axes[name] = expand_numbers(values)
        if math.prod(map(len, axes.values())) > MAX_GRID:
            raise AsdpoolError(f"the grid has more than {MAX_GRID} settings; take larger steps")
    return axes
