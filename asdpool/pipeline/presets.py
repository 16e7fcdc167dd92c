"""Named settings, and those that a sweep selected."""

import json
import operator
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from asdpool.common.errors import AsdpoolError, Note, warn
from asdpool.common.files import StrPath
from asdpool.common.text import read_text
from asdpool.pipeline.sampling import Sampling
from asdpool.pipeline.settings import Settings, format_members, parse_fields, parse_members
from asdpool.pool import Preprocessing, parse_pooling, parse_preprocessing
from asdpool.score import ROBUST, Scoring

BEST_FORMAT, BEST_VERSION = "asdpool-best", 2

# Table III of the paper, row RDP + GeM.
_PAPER_GAMMA = {"openl3": 8, "beats": 16, "eat": 1, "dasheng": 20}
_SHARED_GAMMA = 9


class EncoderKey(NamedTuple):
    """The frames that a preset chooses settings for. `encoder_key` makes it for a cache."""

    name: str
    layer: int | None = None
    channel: str | None = None
    sample_rate: int | None = None
    poolings: tuple[str, ...] = ()  # those that the encoder declares, if the layer is a view

    def to_json(self) -> dict[str, Any]:
        """The fields that identify the frames in a ``best.json``."""
        return {name: value for name, value in self._asdict().items() if name != "poolings"}

    def __str__(self) -> str:
        return f"encoder={self.name}" + ("" if self.layer is None else f" layer={self.layer}")

    def is_chosen_by(self, member: Mapping[str, Any]) -> bool:
        name, layer = member.get("encoder", self.name), member.get("layer", self.layer)
        return bool(name.lower() == self.name.lower() and layer == self.layer)


Preset = Callable[[Sequence[EncoderKey]], list[Settings]]  # one for each of the fused encoders


def encoder_family(encoder: str) -> str:
    """The name that the paper uses: ``EAT_large`` and ``eat-base`` are both ``eat``."""
    first = re.split(r"[-_ ]", encoder.lower())[0]
    return first if first in _PAPER_GAMMA else encoder


def is_papers_encoder(encoder: str) -> bool:
    """Whether the paper measured this encoder."""
    return encoder_family(encoder) in _PAPER_GAMMA


def is_preset(text: str) -> bool:
    """Whether a text is meant as a preset, by its name or as a ``best.json``."""
    return text in _NAMED or text.lower().endswith(".json")


def choose_settings(preset: StrPath, overrides: Mapping[str, object]) -> Preset:
    """A preset, by name or from a ``best.json``, with single fields replaced.

    All is checked here, before the encoder is known and any long work starts.
    """
    parsed = parse_fields(overrides)
    named = _NAMED.get(os.fspath(preset))
    best = None if named else _read_best(Path(preset))

    def resolve(encoders: Sequence[EncoderKey]) -> list[Settings]:
        check_members(parsed.get("members", "none"), encoders)
        chosen = best.fields_for(encoders) if best else [{}] * len(encoders)
        settings = [
            (named or _paper)(key).replaced({**fields, **parsed})
            for key, fields in zip(encoders, chosen, strict=True)
        ]
        warn(*ignored_settings(parsed, [settings]))
        for members in dict.fromkeys(s.members for s in settings):
            for fields in _unmatched(members, encoders):
                text = (
                    f"the member {format_members([fields])!r} of {preset} is left out, since its "
                    "frames are not given; add its cache or its --layer"
                )
                warn(Note(text, "settings"))
        return settings

    return resolve


def preferred_layers(
    preset: StrPath, overrides: Mapping[str, object]
) -> Callable[[str], tuple[int, ...]]:
    """By encoder, the layers that the members name, or else the one that a sweep chose."""
    members = parse_members(parse_fields(overrides).get("members", "none"))
    swept = {} if os.fspath(preset) in _NAMED else _read_best(Path(preset)).layers

    def layers(encoder: str) -> tuple[int, ...]:
        named = {
            member["layer"]
            for member in members
            if "layer" in member and EncoderKey(encoder, member["layer"]).is_chosen_by(member)
        }
        return tuple(sorted(named)) or ((swept[encoder],) if encoder in swept else ())

    return layers


def check_members(members: str, sources: Sequence[EncoderKey]) -> None:
    """Refuse a member that names an encoder or layer which is not there."""
    if unmatched := _unmatched(members, sources):
        raise AsdpoolError(
            f"the member {format_members(unmatched[:1])!r} matches none of the frames given, which "
            f"are {', '.join(dict.fromkeys(map(str, sources)))}"
        )


def _unmatched(members: str, sources: Sequence[EncoderKey]) -> list[dict[str, Any]]:
    return [m for m in parse_members(members) if not any(key.is_chosen_by(m) for key in sources)]


def ignored_settings(given: Iterable[str], systems: Sequence[Sequence[Settings]]) -> Iterator[Note]:
    """A note for each of the `given` fields that changes nothing in any of the `systems`."""
    settings = [s for system in systems for s in system]
    listed = [(s, fields) for s in settings for fields in parse_members(s.members) or [{}]]
    members = [base.replaced(fields) for base, fields in listed]
    for name in given:
        if all(name in fields for _, fields in listed):
            text = "changes nothing, since every member has its own; change --members instead"
        elif all(name in member.scoring.ignored for member in members):
            scorers = " or ".join(sorted({member.scoring.scorer for member in members}))
            text = f"is a setting of scorer knn, and changes nothing under {scorers}"
        elif name == "seed" and all(s.sampling.simplest() == Sampling() for s in settings):
            text = "changes nothing without --references; a scorer has its own, as in kmeans:seed=1"
        elif name == "fusion" and sum(len(member.pool) for member in members) == len(systems):
            text = "changes nothing with one member; give --members or, in a sweep, --fuse"
        else:
            continue
        yield Note(f"{name} {text}", "settings")


def _preprocessing(encoder: str) -> Preprocessing:
    return parse_preprocessing("clamp+tanh" if encoder_family(encoder) == "eat" else "none")


def _paper(key: EncoderKey) -> Settings:
    gamma = _PAPER_GAMMA.get(encoder_family(key.name), _SHARED_GAMMA)
    pooling = parse_pooling(f"rdp-gem:gamma={gamma},p=3")
    return Settings((pooling,), _preprocessing(key.name), False, Scoring())


def _robust(key: EncoderKey) -> Settings:
    if key.poolings:
        # The values of a view differ widely in how much they vary, and five members make the
        # largest of them a noisy score.
        scoring = replace(ROBUST, transform="standardise")
        members = tuple(map(parse_pooling, key.poolings))
        return Settings(members, _preprocessing(key.name), False, scoring, fusion="rms")
    poolings = (parse_pooling("mean"), parse_pooling("max"))
    return Settings(poolings, _preprocessing(key.name), False, ROBUST)


_NAMED = {"paper": _paper, "robust": _robust}


@dataclass(frozen=True)
class _Best:
    path: Path
    choices: Sequence[Sequence[tuple[EncoderKey, Mapping[str, Any]]]]
    shared: Mapping[str, Any]
    layers: Mapping[str, int]

    def fields_for(self, encoders: Sequence[EncoderKey]) -> list[Mapping[str, Any]]:
        """Each encoder's own choice, unless the sweep made one for exactly these fused."""
        if len(encoders) > 1 and (fused := self._choice(encoders)) is not None:
            return fused
        choices = [self._choice([key]) for key in encoders]
        for key in (key for key, fields in zip(encoders, choices, strict=True) if fields is None):
            text = f"has no single choice for {key.name}, so the one across encoders is used"
            warn(Note(f"{self.path} {text}", "settings"))
        return [self.shared if fields is None else fields[0] for fields in choices]

    def _choice(self, encoders: Sequence[EncoderKey]) -> list[Mapping[str, Any]] | None:
        # By name and layer, and where that leaves several, by channel and rate too.
        for depth in (2, 4):
            wanted = Counter(key[:depth] for key in encoders)
            found = [
                [
                    max(choice, key=lambda p: list(map(operator.eq, p[0], key)))[1]
                    for key in encoders
                ]
                for choice in self.choices
                if Counter(key[:depth] for key, _ in choice) == wanted
            ]
            if found and all(fields == found[0] for fields in found):
                return found[0]
        return None


@dataclass
class _StoredKey:
    name: str
    layer: int | None = None
    channel: str | None = None
    sample_rate: int | None = None


@dataclass
class _StoredChoice:
    encoders: list[_StoredKey]
    settings: dict[str, Any]
    own: list[dict[str, Any]] = field(default_factory=list)  # where fused encoders differ


@dataclass
class _StoredBest:
    """A ``best.json``. The defaults, here and of the settings, make version 1 a version 2."""

    settings: dict[str, Any]
    encoders: dict[str, _StoredChoice]
    layers: dict[str, int] = field(default_factory=dict)


def _read_best(path: Path) -> _Best:
    if not path.is_file():
        raise AsdpoolError(
            f"there is no preset or file {str(path)!r}; give {', '.join(_NAMED)} or the "
            "best.json of a sweep"
        )
    try:
        content = json.loads(read_text(path))
        if content["format"] != BEST_FORMAT:
            raise KeyError("format")
        if content["version"] > BEST_VERSION:
            raise AsdpoolError("it comes from a newer asdpool; upgrade to use it")
        best = msgspec.convert(content, _StoredBest)
        choices = [
            [
                (EncoderKey(**vars(key)), parse_fields(choice.settings | fields))
                for key, fields in zip(choice.encoders, choice.own or repeat({}), strict=False)
            ]
            for choice in best.encoders.values()
        ]
        return _Best(path, choices, parse_fields(best.settings), best.layers)
    except AsdpoolError as error:
        raise AsdpoolError(f"{path}: {error}") from error
    except (ValueError, KeyError, TypeError, RecursionError, msgspec.ValidationError) as error:
        raise AsdpoolError(f"{path} is not the best.json of a sweep ({error})") from error
