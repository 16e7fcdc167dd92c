"""Named settings, and those that a sweep selected."""

import json
import operator
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from asdpool.common.errors import AsdpoolError, Note, warn
from asdpool.common.files import StrPath, read_text
from asdpool.pipeline.sampling import Sampling
from asdpool.pipeline.settings import Settings, format_members, parse_fields, parse_members
from asdpool.pool import Preprocessing, parse_pooling, parse_preprocessing
from asdpool.score import ROBUST, Scoring

BEST_FORMAT, BEST_VERSION = "asdpool-best", 3

# Table III of the paper, row RDP + GeM.
_PAPER_GAMMA = {"openl3": 8, "beats": 16, "eat": 1, "dasheng": 20}
_SHARED_GAMMA = 9

_BEAM = {"pool": "mean", "metric": "cosine", "alpha": 0, "normalisation": "difference"}
_BEAM |= {"bands": "each", "band_fusion": "mean"}
# As ASDKit v1 reads each paper.
_PUBLISHED: dict[str, Mapping[str, object]] = {
    # Wilkinghoff et al., local density-based normalisation, 2025
    "ldn": {"pool": "mean", "metric": "cosine", "alpha": 1, "k": 4, "normalisation": "ratio"},
    # Saengthong and Shinozaki, arXiv 2603.13749
    "beam": _BEAM,
    "adabeam": _BEAM | {"pool": "mean+max", "fusion": "raw-mean"},
    # arXiv 2608.00447, with the VarMin of Matsumoto et al., DCASE 2025
    "beam-varmin": _BEAM
    | {"pool": "rdp:gamma=4", "band_weights": True, "alpha": "closed-form", "k": 4},
}


class EncoderKey(NamedTuple):
    """The frames that a preset chooses settings for. `encoder_key` makes it for a cache."""

    name: str
    layer: int | None = None
    channel: str | None = None
    sample_rate: int | None = None
    poolings: tuple[str, ...] = ()  # those that the encoder declares, if the layer is a view
    signed: bool = False  # of unknown origin, with values that GeM's clamp would erase

    def to_json(self) -> dict[str, Any]:
        """The fields that identify the frames in a ``best.json``."""
        return dict(zip(self._fields, self[:4], strict=False))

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
    return text in PRESETS or text.lower().endswith(".json")


def choose_settings(
    preset: StrPath, overrides: Mapping[str, object], *, expected: EncoderKey | None = None
) -> Preset:
    """A preset, by name or from a ``best.json``, with single fields replaced.

    All is checked here, also against the `expected` frames, before any long work starts. The
    override ``any_channel`` lets a ``best.json`` serve another channel than its own.
    """
    parsed = parse_fields({name: overrides[name] for name in overrides if name != "any_channel"})
    named = PRESETS.get(os.fspath(preset))
    best = None if named else _read_best(Path(preset))
    bound = None if overrides.get("any_channel") else best  # to the channel of its sweep
    if bound and expected:
        bound.check_channel(expected)

    def resolve(encoders: Sequence[EncoderKey]) -> list[Settings]:
        check_members(parsed.get("members", "none"), encoders)
        chosen = best.fields_for(encoders) if best else [{}] * len(encoders)
        settings = []
        for key, fields in zip(encoders, chosen, strict=True):
            if bound:
                bound.check_channel(key)
            settings.append((named or _paper)(key).replaced({**fields, **parsed}))
        warn(*ignored_settings(parsed, [settings]))
        return settings

    return resolve


def default_encoder(preset: StrPath) -> str:
    """A detector's: ``spectra``, unless a sweep chose the settings on ``logmel`` and not on it."""
    choices = [] if os.fspath(preset) in PRESETS else _read_best(Path(preset)).choices
    swept = {key.name for choice in choices for key, _ in choice}
    return "logmel" if swept & {"logmel", "spectra"} == {"logmel"} else "spectra"


def preferred_layers(
    preset: StrPath, overrides: Mapping[str, object]
) -> Callable[[str], tuple[int, ...]]:
    """By encoder, the layers that the members name, or else the one that a sweep chose."""
    members = parse_members(str(overrides.get("members") or "none"))
    swept = {} if os.fspath(preset) in PRESETS else _read_best(Path(preset)).layers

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
    for member in parse_members(members):
        if not any(key.is_chosen_by(member) for key in sources):
            raise AsdpoolError(
                f"the member {format_members([member])!r} matches none of the frames given, which "
                f"are {', '.join(dict.fromkeys(map(str, sources)))}; add its cache or its --layer, "
                "or give other --members"
            )


def ignored_settings(given: Iterable[str], systems: Sequence[Sequence[Settings]]) -> Iterator[Note]:
    """A note for each of the `given` fields that changes nothing in any of the `systems`."""
    settings = [s for system in systems for s in system]
    listed = [(s, fields) for s in settings for fields in parse_members(s.members) or [{}]]
    members = [base.replaced(fields) for base, fields in listed]
    for name in given:
        if all(name in fields for _, fields in listed):
            text = "changes nothing, since every member has its own; change --members instead"
        elif name == "band_fusion" and all(name in member.scoring.ignored for member in members):
            text = "changes nothing without --bands each"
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


def _auto(key: EncoderKey) -> Settings:
    fields: dict[str, Any] = {"drop_isolated": "gross"}
    if key.signed:
        fields["pool"] = (parse_pooling(f"rdp:gamma={_SHARED_GAMMA}"),)
    return _paper(key).replaced(fields)


def _published(name: str, key: EncoderKey) -> Settings:
    return Settings.from_json(_PUBLISHED[name])


def _robust(key: EncoderKey) -> Settings:
    if key.poolings:
        # The values of a view differ widely in how much they vary, and five members make the
        # largest of them a noisy score.
        scoring = replace(ROBUST, transform="standardise")
        members = tuple(map(parse_pooling, key.poolings))
        return Settings(members, _preprocessing(key.name), False, scoring, fusion="rms")
    poolings = (parse_pooling("mean"), parse_pooling("max"))
    return Settings(poolings, _preprocessing(key.name), False, ROBUST)


PRESETS: dict[str, Callable[[EncoderKey], Settings]] = {
    "auto": _auto,
    "paper": _paper,
    "robust": _robust,
    **{name: partial(_published, name) for name in _PUBLISHED},
}


@dataclass(frozen=True)
class _Best:
    path: Path
    choices: Sequence[Sequence[tuple[EncoderKey, Mapping[str, Any]]]]
    shared: Mapping[str, Any]
    layers: Mapping[str, int]

    def check_channel(self, key: EncoderKey) -> None:
        """Refuse another channel than the sweep's. Imported frames and some old files have none."""
        swept = [stored for choice in self.choices for stored, _ in choice if stored.channel]
        swept = [stored for stored in swept if stored.name == key.name] or swept
        channels = sorted({str(stored.channel) for stored in swept})
        if channels and key.channel and key.channel not in channels:
            raise AsdpoolError(
                f"{self.path} was chosen on channel {' or '.join(channels)}, not on {key.channel}; "
                f"extract with --channel {channels[0]}, or insist with --any-channel"
            )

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
            fitting = (c for c in self.choices if Counter(key[:depth] for key, _ in c) == wanted)
            found = [
                [max(c, key=lambda p: list(map(operator.eq, p[0], key)))[1] for key in encoders]
                for c in fitting
            ]
            if found and all(fields == found[0] for fields in found):
                return found[0]
        return None


@dataclass
class _StoredChoice:
    encoders: list[dict[str, Any]]
    settings: dict[str, Any]
    own: list[dict[str, Any]] = field(default_factory=list)  # where fused encoders differ

    def parsed(self) -> list[tuple[EncoderKey, dict[str, Any]]]:
        keys = [[key.get(name) for name in EncoderKey._fields[:4]] for key in self.encoders]
        fields = (parse_fields(self.settings | fields) for fields in self.own or repeat({}))
        return list(zip(msgspec.convert(keys, list[EncoderKey]), fields, strict=False))


def _read_best(path: Path) -> _Best:
    if not path.is_file():
        raise AsdpoolError(
            f"there is no preset or file {str(path)!r}; give {', '.join(PRESETS)} or the "
            "best.json of a sweep"
        )
    try:
        content = json.loads(read_text(path))
        if content["format"] != BEST_FORMAT:
            raise KeyError("format")
        if content["version"] > BEST_VERSION:
            raise AsdpoolError("it comes from a newer asdpool; upgrade to use it")
        # The defaults, here and of the settings, fill in what older versions lack.
        shared = parse_fields(msgspec.convert(content["settings"], dict[str, Any]))
        choices = msgspec.convert(content["encoders"], dict[str, _StoredChoice]).values()
        layers = msgspec.convert(content.get("layers", {}), dict[str, int])
        return _Best(path, [choice.parsed() for choice in choices], shared, layers)
    except AsdpoolError as error:
        raise AsdpoolError(f"{path}: {error}") from error
    except (ValueError, KeyError, TypeError, RecursionError, msgspec.ValidationError) as error:
        raise AsdpoolError(f"{path} is not the best.json of a sweep ({error})") from error
