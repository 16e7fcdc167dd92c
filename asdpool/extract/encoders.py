"""The public names for encoders, which live in `asdpool.encoders`."""

from asdpool.encoders.base import Encoder, EncoderInfo
from asdpool.encoders.options import EncoderOptions
from asdpool.encoders.registry import load_encoder

__all__ = ["Encoder", "EncoderInfo", "EncoderOptions", "load_encoder"]
