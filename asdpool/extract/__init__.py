"""Recordings to frame embeddings: finding clips, decoding audio, and the encoders."""

from typing import TYPE_CHECKING

from asdpool.common.lazy import lazy_exports

if TYPE_CHECKING:
    from asdpool.extract.encoders.base import Encoder, EncoderInfo, EncoderOptions
    from asdpool.extract.encoders.registry import load_encoder
    from asdpool.extract.jobs import extract_frames, import_arrays
    from asdpool.extract.update import Extraction

__all__ = [
    "Encoder",
    "EncoderInfo",
    "EncoderOptions",
    "Extraction",
    "extract_frames",
    "import_arrays",
    "load_encoder",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "Encoder": "encoders.base",
        "EncoderInfo": "encoders.base",
        "EncoderOptions": "encoders.base",
        "Extraction": "update",
        "extract_frames": "jobs",
        "import_arrays": "jobs",
        "load_encoder": "encoders.registry",
    },
)
