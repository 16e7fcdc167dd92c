"""The public names for encoders, which live in `asdpool.encoders`."""

from asdpool.encoders.base import Encoder, EncoderInfo
from asdpool.encoders.catalog import View
from asdpool.encoders.options import EncoderOptions
from asdpool.encoders.registry import load_encoder, register_encoder

__all__ = ["Encoder", "EncoderInfo", "EncoderOptions", "View", "load_encoder", "register_encoder"]
