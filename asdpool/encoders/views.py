"""Layers that are different views of the sound, and what presets need to know about them.

Unlike a transformer's blocks, views are extracted and fused together unless some are chosen.
Nothing here loads an encoder, so that a cache is scored without torch and without its plug-in.
"""

from collections.abc import Mapping, Sequence

from asdpool.encoders.catalog import BUILT_IN, View
from asdpool.pipeline.presets import EncoderKey
from asdpool.storage.model import Plain, Provenance

_POOLINGS = "layer_poolings"


def pooling_setting(views: Sequence[View]) -> dict[str, Plain]:
    """The setting that records the default poolings of an encoder outside the catalog."""
    return {_POOLINGS: " ".join("+".join(view.poolings) for view in views)}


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
