"""A detector's encoder, and those of its layers that are fused."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from asdpool.audio.channels import NEAR_FAR, recorded_channel
from asdpool.common.errors import AsdpoolError
from asdpool.common.layers import Layers
from asdpool.common.threads import use_threads
from asdpool.encoders.base import Encoder
from asdpool.encoders.registry import layer_to_load, load_encoder, views_of
from asdpool.encoders.views import default_poolings
from asdpool.pipeline.presets import EncoderKey, Preset, check_members
from asdpool.pipeline.recipes import Recipe
from asdpool.pipeline.settings import Settings


@dataclass(frozen=True)
class EncoderLayers:
    """Each layer is one source of a recipe. An encoder without layers has the one number None."""

    encoder: Encoder
    numbers: tuple[int | None, ...]

    @classmethod
    def load(cls, name: str, layers: Layers, options: Mapping[str, Any]) -> "EncoderLayers":
        with use_threads(1):  # a CPU's threads each take a window
            encoder = load_encoder(name, **{**options, "layer": layer_to_load(name, layers)})
        if layers != "all" and len(layers) < 2:
            return cls(encoder, (encoder.info.layer,))
        encoder.check_several_layers()
        if layers == "all":
            layers = views_of(name) or tuple(range(1, (encoder.info.layer or 0) + 1))
        return cls(encoder, layers)

    def keys(self, channel: str) -> list[EncoderKey]:
        channel = recorded_channel(channel)
        name, info = self.encoder.info.name, self.encoder.info
        return [
            EncoderKey(name, n, channel, info.sample_rate, default_poolings(name, n, info.settings))
            for n in self.numbers
        ]

    def checked_settings(self, preset: Preset, channel: str) -> list[Settings]:
        """Each layer's settings, unless they are of a kind that only data sets are scored under."""
        settings = preset(keys := self.keys(channel))
        if channel == NEAR_FAR or any(layer.far_weight is not None for layer in settings):
            raise AsdpoolError("a detector embeds one wave; for two, use --channel cancel")
        for layer in settings:
            check_members(layer.members, keys)
        if any(scoring.normalisation != "log" for scoring in Recipe.of(settings, keys).scorings):
            raise AsdpoolError(
                "a detector's thresholds and budgets need scores in logarithms, which ldn, beam, "
                "adabeam and beam-varmin do not give; add --normalisation log, or use preset robust"
            )
        return settings
