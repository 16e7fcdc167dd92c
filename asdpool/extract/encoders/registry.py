"""Finding an encoder by its name."""

from pathlib import Path

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import StrPath
from asdpool.extract.encoders.base import Encoder, EncoderOptions
from asdpool.extract.encoders.logmel import LogMel


def load_encoder(
    name: str = "logmel",
    *,
    weights: StrPath | None = None,
    device: str = "auto",
    layer: int | None = None,
    precision: str = "fp32",
    sample_rate: int | None = None,
) -> Encoder:
    """Load an encoder by name."""
    options = EncoderOptions(
        weights=None if weights is None else Path(weights),
        device=device,
        layer=layer,
        precision=precision,
        sample_rate=sample_rate,
    )
    if name != "logmel":
        raise AsdpoolError(f"unknown encoder {name!r}")
    return LogMel(options)
