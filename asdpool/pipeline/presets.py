"""Named settings, and those that a sweep selected."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from asdpool.common.errors import AsdpoolError, warn
from asdpool.common.files import StrPath
from asdpool.common.text import read_text
from asdpool.pipeline.settings import Settings, parse_fields
from asdpool.pool import Preprocessing, parse_pooling, parse_preprocessing
from asdpool.score import ROBUST, Scoring
from asdpool.storage import Provenance

BEST_FORMAT, BEST_VERSION = "asdpool-best", 2

# Table III of the paper, row RDP + GeM.
_PAPER_GAMMA = {"openl3": 8, "beats": 16, "eat": 1, "dasheng": 20}
_SHARED_GAMMA = 9


class EncoderKey(NamedTuple):
    """What a preset may go by."""

    name: str
    layer: int | None = None
    channel: str | None = None
    sample_rate: int | None = None

    @classmethod
    def of(cls, made: Provenance) -> "EncoderKey":
        return cls(made.encoder, made.layer, made.channel, made.sample_rate)


Preset = Callable[[Sequence[EncoderKey]], list[Settings]]  # one for each of the fused encoders


def encoder_family(encoder: str) -> str:
    """The name that the paper uses: ``EAT_large`` and ``eat-base`` are both ``eat``."""
    first = re.split(r"[-_ ]", encoder.lower())[0]
    return first if first in _PAPER_GAMMA else encoder


def is_papers_encoder(encoder: str) -> bool:
    """Whether the paper measured this encoder."""
    return encoder_family(encoder) in _PAPER_GAMMA


def choose_settings(preset: StrPath, overrides: Mapping[str, object]) -> Preset:
    """A preset, by name or from a ``best.json``, with single fields replaced.

    All is checked here, before the encoder is known and any long work starts.
    """
    parsed = parse_fields(overrides)
    named = _NAMED.get(os.fspath(preset))
    best = None if named else _read_best(Path(preset))

    def resolve(encoders: Sequence[EncoderKey]) -> list[Settings]:
        fields = {**(best.fields_for(encoders) if best else {}), **parsed}
        return [(named or _paper)(key.name).replaced(fields) for key in encoders]

    return resolve


def _preprocessing(encoder: str) -> Preprocessing:
    return parse_preprocessing("clamp+tanh" if encoder_family(encoder) == "eat" else "none")


def _paper(encoder: str) -> Settings:
    gamma = _PAPER_GAMMA.get(encoder_family(encoder), _SHARED_GAMMA)
    pooling = parse_pooling(f"rdp-gem:gamma={gamma},p=3")
    return Settings((pooling,), _preprocessing(encoder), False, Scoring())


def _robust(encoder: str) -> Settings:
    poolings = (parse_pooling("mean"), parse_pooling("max"))
    return Settings(poolings, _preprocessing(encoder), False, ROBUST)


_NAMED = {"paper": _paper, "robust": _robust}


@dataclass(frozen=True)
class _Best:
    path: Path
    choices: Sequence[tuple[Sequence[EncoderKey], Mapping[str, Any]]]
    shared: Mapping[str, Any]

    def fields_for(self, encoders: Sequence[EncoderKey]) -> Mapping[str, Any]:
        # By name and layer, and where that leaves several, by channel and rate too.
        for depth in (2, len(EncoderKey._fields)):
            wanted = Counter(key[:depth] for key in encoders)
            found = [
                fields for own, fields in self.choices if Counter(k[:depth] for k in own) == wanted
            ]
            if found and all(fields == found[0] for fields in found):
                return found[0]
        names = " + ".join(key.name for key in encoders)
        warn(f"{self.path} has no single choice for {names}, so the one across encoders is used")
        return self.shared


def _read_best(path: Path) -> _Best:
    if not path.is_file():
        raise AsdpoolError(
            f"there is no preset or file {str(path)!r}; give {', '.join(_NAMED)} or the "
            "best.json of a sweep"
        )
    try:
        best = json.loads(read_text(path))
        if best["format"] != BEST_FORMAT:
            raise KeyError("format")
        if best["version"] > BEST_VERSION:
            raise AsdpoolError("it comes from a newer asdpool; upgrade to use it")
        choices = [
            (
                list(Counter(EncoderKey(**key) for key in choice["encoders"]).elements()),
                parse_fields(choice["settings"]),
            )
            for choice in best["encoders"].values()
        ]
        return _Best(path, choices, parse_fields(best["settings"]))
    except AsdpoolError as error:
        raise AsdpoolError(f"{path}: {error}") from error
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise AsdpoolError(f"{path} is not the best.json of a sweep ({error})") from error
