"""Layers that are different views of the sound, and what presets need to know about them.

Unlike a transformer's blocks, views are extracted and fused together unless some are chosen.
Nothing here loads an encoder, so that a cache is scored without torch and without its plug-in.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from asdpool.encoders.catalog import BUILT_IN
from asdpool.pipeline.notes import is_signed
from asdpool.pipeline.presets import EncoderKey, is_papers_encoder
from asdpool.storage import Cache
from asdpool.storage.model import Plain, Provenance, layer_shapes

if TYPE_CHECKING:
    from asdpool.encoders.base import Encoder

_POOLINGS = "layer_poolings"


def view_settings(encoder: "Encoder") -> dict[str, Plain]:
    """The settings that record the shapes and poolings of a plug-in's views."""
    shapes = [encoder.layer_shape(layer) for layer in range(1, len(encoder.views) + 1)]
    poolings = " ".join("+".join(view.poolings).replace(" ", "") for view in encoder.views)
    return layer_shapes(shapes) | {_POOLINGS: poolings} if shapes else {}


def default_poolings(
    encoder: str, layer: int | None, settings: Mapping[str, Plain]
) -> tuple[str, ...]:
    """The poolings that an encoder declares for one of its views. Other layers have none."""
    if encoder in BUILT_IN:
        declared = [view.poolings for view in BUILT_IN[encoder].views]
    else:
        declared = [tuple(text.split("+")) for text in str(settings.get(_POOLINGS, "")).split()]
    return declared[layer - 1] if layer and layer <= len(declared) else ()


def encoder_key(made: Provenance) -> EncoderKey:
    """What a preset may go by for the frames of a cache."""
    poolings = default_poolings(made.encoder, made.layer, made.settings)
    return EncoderKey(made.encoder, made.layer, made.channel, made.sample_rate, poolings)


def frames_key(*caches: Cache) -> EncoderKey:
    """As `encoder_key`, for one encoder's caches, with a look at frames of unknown origin."""
    made = caches[0].provenance
    is_ours = not made.imported and (made.encoder in BUILT_IN or made.encoder.startswith("hf:"))
    is_known = is_ours or is_papers_encoder(made.encoder)
    return encoder_key(made)._replace(signed=not is_known and any(map(is_signed, caches)))
