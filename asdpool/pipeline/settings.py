"""Everything that stage 2 can be told, parsed in one place.

Flags, keyword arguments, grid files, ``best.json`` and stored detectors all use the same names.
"""

import itertools
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from asdpool.common.errors import AsdpoolError
from asdpool.common.settings import SWITCH, declared, setting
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


def _parse_pool(text: str) -> tuple[Pooling, ...]:
    return tuple(map(parse_pooling, _members(text)))


@dataclass(frozen=True)
class Settings:
    """How one encoder's frames become scores. Several poolings are fused."""

    pool: tuple[Pooling, ...] = setting(
        (),
        "SPEC",
        "mean, max, gwrp:r=0.7, gem:p=6, rdp:gamma=10 or rdp-gem:gamma=9,p=3; a+b fuses two.",
        _parse_pool,
    )
    preprocessing: Preprocessing = setting(
        Preprocessing(),
        "NAME",
        "none, clamp, zero, tanh, smooth-tanh, or two, as in clamp+tanh.",
        parse_preprocessing,
    )
    band_weights: bool = setting(False, "yes|no", "Take RDP's weights in each band apart.", SWITCH)
    scoring: Scoring = field(default_factory=Scoring)

    @property
    def spec(self) -> str:
        """The SPEC, with every parameter spelt out."""
        return format_spec(self.pool)

    def replaced(self, parsed: Mapping[str, Any]) -> "Settings":
        """These settings with some fields replaced by values from `parse_fields`."""
        scoring = {name: value for name, value in parsed.items() if hasattr(Scoring, name)}
        own = {name: value for name, value in parsed.items() if name not in scoring}
        return replace(self, scoring=replace(self.scoring, **scoring), **own)

    def to_json(self) -> dict[str, Any]:
        """The fields by name, as `parse_fields` reads them. Later ones are omitted if default."""
        values = vars(self) | vars(self.scoring)
        values |= {"pool": self.spec, "preprocessing": str(self.preprocessing)}
        return {
            name: values[name]
            for name, own in FIELDS.items()
            if name not in LATER_FIELDS or values[name] != own.default
        }

    @classmethod
    def from_json(cls, stored: object) -> "Settings":
        """The inverse of `to_json`. Omitted fields are those of the paper's plain scoring."""
        if not isinstance(stored, Mapping) or "pool" not in stored:
            raise AsdpoolError("the settings do not name a pooling")
        return cls().replaced(parse_fields(stored))


FIELDS = declared(Settings, Scoring)
LATER_FIELDS = ("scorer",)  # not in format 1 of a detector or best.json


def format_version(*stored: Mapping[str, object]) -> int:
    """The oldest version of a detector or best.json that can hold these results of `to_json`."""
    return 2 if any(name in one for one in stored for name in LATER_FIELDS) else 1


def parse_fields(values: Mapping[str, object]) -> dict[str, Any]:
    """Parse each given field, from text or from its plain value. None means not given."""
    return {name: parse_field(name, value) for name, value in values.items() if value is not None}


def parse_field(name: str, value: object) -> Any:
    """One field's checked value."""
    if name not in FIELDS:
        raise AsdpoolError(f"there is no setting {name!r}; there are {', '.join(FIELDS)}")
    return FIELDS[name].parse(name, value)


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
