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
from asdpool.common.ranges import check_text, format_number
from asdpool.common.settings import SWITCH, Choice, Setting, declared, setting
from asdpool.pipeline.sampling import Sampling
from asdpool.pool import (
    Pooling,
    Preprocessing,
    expand_poolings,
    parse_pooling,
    parse_preprocessing,
)
from asdpool.score import Scoring
from asdpool.score.settings import FUSION, FusionRule

MAX_GRID = 100_000
MAX_FUSED = 16
_FUSION = re.compile(r"\+(?=\s*[A-Za-z])")  # not the plus of 1e+3


def _parse_pool(text: str) -> tuple[Pooling, ...]:
    return tuple(map(parse_pooling, _split_fused(text)))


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
    far_weight: float | None = setting(
        None,
        "W",
        "Given caches of channels 0 and 1, pool the first's frames less W times the second's.",
        Choice("a number from 0 to 1, or none", (None,), lambda w: abs(w) if 0 <= w <= 1 else None),
    )
    members: str = setting(
        "none",
        "LIST",
        "An ensemble: each member's own settings, with ; between members, as in "
        "'pool=max; pool=mean scorer=lof weight=2'. encoder= and layer= choose its frames.",
        lambda text: format_members(parse_members(text)),
    )
    fusion: FusionRule = setting(
        "max",
        "RULE",
        "How members are fused: max, mean, rms, min or sd-mean; raw-max, raw-mean and raw-min do "
        "not standardise them first.",
        FUSION,
    )
    sampling: Sampling = field(default_factory=Sampling)

    @property
    def spec(self) -> str:
        """The SPEC, with every parameter spelt out."""
        return format_spec(self.pool)

    def replaced(self, parsed: Mapping[str, Any]) -> "Settings":
        """These settings with some fields replaced by values from `parse_fields`."""
        scoring, sampling, direct = (
            {name: value for name, value in parsed.items() if name in names} for names in _OWNERS
        )
        return replace(
            self,
            scoring=replace(self.scoring, **scoring),
            sampling=replace(self.sampling, **sampling),
            **direct,
        )

    def to_json(self) -> dict[str, Any]:
        """The fields by name, as `parse_fields` reads them."""
        values = vars(self) | vars(self.scoring) | vars(self.sampling)
        values |= {"pool": self.spec, "preprocessing": str(self.preprocessing)}
        return {name: values[name] for name in FIELDS}

    @classmethod
    def from_json(cls, stored: object) -> "Settings":
        """The inverse of `to_json`. A field that an older file lacks takes its default."""
        if not isinstance(stored, Mapping) or "pool" not in stored:
            raise AsdpoolError("the settings do not name a pooling")
        return cls().replaced(parse_fields(stored))


_OWNERS = declared(Scoring), declared(Sampling), declared(Settings)
_POOLING = ("pool", "preprocessing", "band_weights", "far_weight")
#: All settings, in the order of the options.
FIELDS = {name: _OWNERS[2][name] for name in _POOLING} | declared(Scoring, Settings, Sampling)
SAMPLING_FIELDS = tuple(_OWNERS[1])
_MEMBER_FIELDS = {
    **{name: FIELDS[name] for name in (*_POOLING, *_OWNERS[0])},
    "encoder": Setting("", "", str, None),
    "layer": Setting("", "", Choice.whole(0), None),
    "weight": Setting(
        "", "", Choice("a number above 0", (), lambda w: w if 0 < w < math.inf else None), 1
    ),
}


def parse_members(text: str) -> list[dict[str, Any]]:
    """Each member's own fields, from ``pool=max; pool=mean scorer=lof weight=2``."""
    check_text(text, "a list of members")
    members: list[dict[str, Any]] = []
    for piece in filter(str.strip, [] if text.lower() == "none" else text.split(";")):
        members.append({})
        # A name starts a field only after a space: in gem:p=2 and gamma=9, p=3 it is a parameter.
        before, *pairs = re.split(r"(?<![\s:,])\s+([\w-]+)\s*=", f"> {piece.strip()}")
        for key, value in zip(pairs[::2], pairs[1::2], strict=True):
            name = key.lower().replace("-", "_")
            if name not in _MEMBER_FIELDS or name in members[-1]:
                raise AsdpoolError(
                    f"a member cannot have {key!r} there; it takes each of "
                    f"{', '.join(_MEMBER_FIELDS)} once, and ; starts the next member"
                )
            members[-1][name] = _MEMBER_FIELDS[name].parse(name, value)
        if before != ">":
            raise AsdpoolError(f"a member is NAME=VALUE ..., as in pool=max, not {piece.strip()!r}")
    if len(members) > MAX_FUSED:
        raise AsdpoolError(f"at most {MAX_FUSED} members can be listed, not {len(members)}")
    return members


def format_members(members: Iterable[Mapping[str, Any]]) -> str:
    def text(name: str, value: Any) -> str:
        if isinstance(value, float):
            return format_number(value)
        return format_spec(value) if name == "pool" else str(value)

    fields = (
        " ".join(f"{name}={text(name, value)}" for name, value in member.items())
        for member in members
    )
    return "; ".join(fields) or "none"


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
    choices = [expand_poolings(member) for member in _split_fused(text)]
    if math.prod(map(len, choices)) > MAX_GRID:
        raise AsdpoolError(f"{text!r} has more than {MAX_GRID} settings; narrow its ranges")
    return list(itertools.product(*choices))


def _split_fused(text: str) -> list[str]:
    members = _FUSION.split(text)
    if len(members) > MAX_FUSED:
        raise AsdpoolError(f"at most {MAX_FUSED} poolings can be fused, not {len(members)}")
    return members
