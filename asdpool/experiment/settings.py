"""Everything that stage 2 can be told, parsed in one place.

Flags, keyword arguments, grid files, ``best.json`` and stored detectors all use the same names.
"""

import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, TypedDict

from asdpool.common.errors import AsdpoolError
from asdpool.pool import (
    Pooling,
    Preprocessing,
    expand_poolings,
    parse_pooling,
    parse_preprocessing,
)
from asdpool.score import Scoring

MAX_GRID = 100_000
MAX_FUSED = 16
_FUSION = re.compile(r"\+(?=\s*[A-Za-z])")  # not the plus of 1e+3


class Overrides(TypedDict, total=False):
    """Keyword arguments that each replace one field of a preset. None replaces nothing."""

    pool: str | None
    preprocessing: str | None
    band_weights: bool | None
    alpha: float | str | None
    k: int | None
    metric: str | None
    bands: str | None
    density_cap: float | str | None
    drop_isolated: bool | None
    backend: str | None


@dataclass(frozen=True)
class Settings:
    """How one encoder's frames become scores. Several poolings are fused."""

    pool: tuple[Pooling, ...]
    preprocessing: Preprocessing
    band_weights: bool
    scoring: Scoring

    @property
    def spec(self) -> str:
        """The SPEC, with every parameter spelt out."""
        return format_spec(self.pool)

    def replaced(self, parsed: Mapping[str, Any]) -> "Settings":
        """These settings with some fields replaced by values from `parse_fields`."""
        scoring = {name: value for name, value in parsed.items() if name in _SCORING_FIELDS}
        own = {name: value for name, value in parsed.items() if name not in scoring}
        return replace(self, scoring=replace(self.scoring, **scoring), **own)

    def to_json(self) -> dict[str, Any]:
        """Every field under its name, in the form that `parse_fields` reads."""
        return {
            "pool": self.spec,
            "preprocessing": str(self.preprocessing),
            "band_weights": self.band_weights,
            **asdict(self.scoring),
        }

    @classmethod
    def from_json(cls, stored: object) -> "Settings":
        """The inverse of `to_json`. Omitted fields are those of the paper's plain scoring."""
        if not isinstance(stored, Mapping) or "pool" not in stored:
            raise AsdpoolError("the settings do not name a pooling")
        return cls((), Preprocessing(), False, Scoring()).replaced(parse_fields(stored))


def parse_fields(values: Mapping[str, object]) -> dict[str, Any]:
    """Parse each given field, from text or from its plain value. None means not given."""
    return {name: parse_field(name, value) for name, value in values.items() if value is not None}


def parse_field(name: str, value: object) -> Any:
    """One field's checked value."""
    if name not in _PARSERS:
        raise AsdpoolError(f"there is no setting {name!r}; there are {', '.join(FIELDS)}")
    try:
        parsed = _PARSERS[name](str(value).strip())
    except AsdpoolError:
        raise
    except ValueError as error:
        raise AsdpoolError(f"{name} must be {error}, not {value!r}") from None
    if name in _SCORING_FIELDS:
        Scoring(**{name: parsed})
    return parsed


def format_spec(poolings: Iterable[Pooling]) -> str:
    """The SPEC that fuses these poolings."""
    return "+".join(map(str, poolings))


def expand_spec(text: str) -> list[tuple[Pooling, ...]]:
    """All the settings of a SPEC with ranges, each as the poolings that it fuses."""
    choices = [expand_poolings(member) for member in _members(text)]
    if math.prod(map(len, choices)) > MAX_GRID:
        raise AsdpoolError(f"{text!r} has more than {MAX_GRID} settings; narrow its ranges")
    return list(itertools.product(*choices))


def _members(text: str) -> list[str]:
    members = _FUSION.split(text)
    if len(members) > MAX_FUSED:
        raise AsdpoolError(f"at most {MAX_FUSED} poolings can be fused, not {len(members)}")
    return members


def _number(text: str, expected: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(expected) from None


def _whole(text: str) -> int:
    if not (number := _number(text, "a whole number")).is_integer():
        raise ValueError("a whole number")
    return int(number)


def _alpha(text: str) -> float | str:
    if text.lower() in ("varmin", "closed-form"):
        return text.lower()
    return _number(text, "varmin, closed-form or a number")


def _cap(text: str) -> float | None:
    return None if text.lower() == "none" else _number(text, "a quantile such as 0.9, or none")


def _switch(text: str) -> bool:
    if text.lower() not in ("true", "false", "yes", "no", "on", "off"):
        raise ValueError("yes or no")
    return text.lower() in ("true", "yes", "on")


_PARSERS: dict[str, Callable[[str], Any]] = {
    "pool": lambda text: tuple(map(parse_pooling, _members(text))),
    "preprocessing": parse_preprocessing,
    "band_weights": _switch,
    "alpha": _alpha,
    "k": _whole,
    "metric": str.lower,
    "bands": str.lower,
    "density_cap": _cap,
    "drop_isolated": _switch,
    "backend": str.lower,
}
FIELDS = tuple(_PARSERS)
_SCORING_FIELDS = {field.name for field in fields(Scoring)}
