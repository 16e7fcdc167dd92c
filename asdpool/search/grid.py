"""The settings that a sweep tries."""

import itertools
import math
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import StrPath, read_text
from asdpool.common.layers import parse_layers
from asdpool.pipeline.presets import choose_settings, is_preset
from asdpool.pipeline.settings import (
    FIELDS,
    MAX_GRID,
    SAMPLING_FIELDS,
    expand_spec,
    format_spec,
    parse_field,
    parse_members,
)
from asdpool.pool import expand_numbers

DEFAULT_POOL = (
    "mean",
    "max",
    "gwrp:r=0..1:0.1",
    "gem:p=1..20",
    "rdp:gamma=0..20",
    "rdp-gem:gamma=0..20,p=3",
)
OWN_POOLING = "preset"  # as a value of the axis pool, in a point it is ()
_AXES = (*FIELDS, "preset")
_ALIASES = {"pooling": "pool", "distance": "metric"}
_FRACTIONAL = ("alpha", "density_cap", "far_weight")


@dataclass(frozen=True)
class Point:
    """One value for each axis of a grid. The fields that it leaves out are the preset's."""

    values: tuple[tuple[str, Any], ...]

    @property
    def fields(self) -> dict[str, Any]:
        return dict(self.values)

    @property
    def overrides(self) -> dict[str, Any]:
        """The settings that replace the preset's."""
        return {name: value for name, value in self.values if name != "preset" and value != ()}

    def replaced(self, **texts: str) -> "Point":
        """This point with some settings replaced, each from its text."""
        return self.updated({name: parse_field(name, text) for name, text in texts.items()})

    def updated(self, values: Mapping[str, Any]) -> "Point":
        fields = self.fields | dict(values)
        return Point(tuple((name, fields[name]) for name in _AXES if name in fields))

    @cached_property
    def without_pool(self) -> "Point":
        return Point(tuple(pair for pair in self.values if pair[0] != "pool"))

    @property
    def undrawn(self) -> "Point":
        """This point with all the references."""
        return Point(tuple(pair for pair in self.values if pair[0] not in SAMPLING_FIELDS))

    @property
    def spec(self) -> str:
        return format_spec(self.fields["pool"]) or OWN_POOLING

    @property
    def family(self) -> str:
        """The pooling operator without its parameters, as ``rdp`` or ``mean+max``."""
        return "+".join(pooling.operator for pooling in self.fields["pool"]) or OWN_POOLING


def parse_baseline(text: StrPath) -> Point:
    """The system that differences refer to, from a pooling's SPEC or a preset."""
    if is_preset(text := os.fspath(text)):
        return Point((("pool", ()), ("preset", _axis("preset", text)[0])))
    return Point(()).replaced(pool=text)


def read_axes(file: StrPath | None, axes: Mapping[str, object]) -> dict[str, list[Any]]:
    """Each axis's values. Those given directly replace the file's."""
    values = {} if file is None else _read_file(Path(file))
    return values | {name: _axis(name, given) for name, given in axes.items() if given is not None}


def members_of(axes: Mapping[str, list[Any]]) -> list[dict[str, Any]]:
    """The members of all the grid's ensembles. A setting that is no ensemble has one, empty."""
    return [m for text in axes.get("members", ["none"]) for m in parse_members(text) or [{}]]


def combine_axes(axes: Mapping[str, list[Any]]) -> list[Point]:
    """All combinations of the axes but the layer, which chooses frames and is no setting."""
    values = {name: axis for name, axis in axes.items() if name != "layer"}
    are_pooled = all("pool" in member for member in members_of(axes))
    default = OWN_POOLING if "preset" in values else "mean" if are_pooled else DEFAULT_POOL
    values.setdefault("pool", _axis("pool", default))
    if (size := math.prod(map(len, values.values()))) > MAX_GRID:
        raise AsdpoolError(
            f"the grid has {size} settings, and the limit is {MAX_GRID}; narrow its ranges"
        )
    names = [name for name in _AXES if name in values]
    combinations = itertools.product(*(values[name] for name in names))
    return [Point(tuple(zip(names, chosen, strict=True))) for chosen in combinations]


def _axis(name: str, given: object) -> list[Any]:
    several = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    values: dict[Any, None] = {}
    for item in given if several and isinstance(given, Iterable) else [given]:
        values |= dict.fromkeys(_expand(name, str(item)))
        if len(values) > MAX_GRID:
            raise AsdpoolError(f"the axis {name} has more than {MAX_GRID} values")
    if not values:
        raise AsdpoolError(f"the axis {name} has no values; give one, or leave the axis out")
    return list(values)


def _expand(name: str, text: str) -> list[Any]:
    if name == "pool":
        return [()] if text.strip().lower() == OWN_POOLING else expand_spec(text)
    if name == "preset":
        choose_settings(text, {})  # refuses an unknown one before any work
        return [text]
    if name == "layer":
        layers = parse_layers(text)
        return ["all"] if layers == "all" else list(layers)
    if name == "members":
        return [parse_field(name, text)]
    if name in FIELDS and (spec := FIELDS[name].spec):
        return list(map(str, spec.expand(text)))
    if name in _FRACTIONAL and re.fullmatch(r"\s*\d+,\d+\s*", text):
        raise AsdpoolError(
            f"{name} {text!r} could be one number or two; write a decimal point, or give each "
            "value apart"
        )
    return [
        parse_field(name, value)
        for piece in text.split(",")
        for value in (expand_numbers(piece) if ".." in piece else [piece])
    ]


def _read_file(path: Path) -> dict[str, list[Any]]:
    text = read_text(path)
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise AsdpoolError(
            f"{path} is not valid TOML: {error}; each line is like alpha = [0, 0.5] or "
            'pool = ["max"], and comments start with #'
        ) from error
    if len(table) == 1 and isinstance(inner := next(iter(table.values())), dict):
        table = inner  # all under one heading, such as [grid]
    axes: dict[str, list[Any]] = {}
    for key, given in table.items():
        name = key.strip().lower().replace("-", "_")
        name = _ALIASES.get(name, name)
        try:
            if name in axes:
                raise AsdpoolError(f"the axis {name} is given twice")
            axes[name] = _axis(name, given)
        except AsdpoolError as error:
            raise AsdpoolError(f"{path}, {key}: {error}") from error
    if not axes:
        raise AsdpoolError(f"{path} names no axis; there are {', '.join(_AXES)}, layer")
    return axes


MEAN = parse_baseline("mean")
