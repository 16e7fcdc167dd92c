"""The options of an encoder."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from asdpool.common.settings import setting


@dataclass(frozen=True, kw_only=True)
class EncoderOptions:
    """What the user may choose. An encoder refuses an option that it cannot honour."""

    weights: Path | None = setting(None, "PATH", "The encoder's weights: a file or folder.", str)
    device: str = setting("auto", "D", "auto, cpu, cuda[:N] or mps.", str)
    layer: int | None = setting(None, "N", "The transformer block to stop after.", int)
    precision: str = setting("fp32", "P", "fp32, tf32, bf16 or fp16.", str)
    sample_rate: int | None = setting(
        None, "HZ", "The rate of an encoder without weights, 16000 by default.", int
    )


def options_among(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The encoder options among a function's arguments, with the weights' path made absolute."""
    options = {option.name: arguments[option.name] for option in fields(EncoderOptions)}
    weights = options["weights"]
    return options | {"weights": None if weights is None else Path(weights).absolute()}
