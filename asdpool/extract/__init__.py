"""Recordings to frame embeddings: finding clips, decoding audio, and the encoders."""

from asdpool.extract.encoders.base import Encoder, EncoderInfo, EncoderOptions
from asdpool.extract.encoders.registry import load_encoder

__all__ = ["Encoder", "EncoderInfo", "EncoderOptions", "load_encoder"]
