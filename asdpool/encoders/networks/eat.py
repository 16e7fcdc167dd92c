"""EAT (Chen et al., 2024): a post-norm vision transformer over spectrogram patches."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from asdpool.encoders.networks.blocks import KaldiFilterBank, LayerReader, patches
from asdpool.encoders.networks.checkpoint import Checkpoint, Loader
from asdpool.encoders.networks.network import Transformer, run_blocks
from asdpool.encoders.options import EncoderOptions

_MELS, _PATCH, _BANDS = 128, 16, 8
_MEAN, _DEVIATION = -4.268, 4.569
_FAIRSEQ = "modality_encoders.IMAGE."


class Eat(Transformer):
    """Loads the makers' Hugging Face safetensors, and fairseq files that hold plain data only."""

    span = KaldiFilterBank.samples(_PATCH)
    min_samples = KaldiFilterBank.samples(1)

    def __init__(self, name: str, options: EncoderOptions, load: Loader = Checkpoint) -> None:
        super().__init__(name, options)
        checkpoint = load(name, options.weights)
        read = LayerReader(checkpoint, self.runtime, epsilon=1e-6)
        stem = checkpoint.prefix(_FAIRSEQ, "model.")
        norm, stack = ("context_encoder.norm", "") if stem == _FAIRSEQ else ("pre_norm", stem)

        self._filter_bank = KaldiFilterBank(self.runtime, _MELS)
        self._class_token = read.tensor(f"{stem}extra_tokens", 1, 1, None)
        width = self._class_token.shape[2]
        self._embed = read.linear(f"{stem}local_encoder.proj", width, 1, _PATCH, _PATCH)
        self._positions = read.tensor(f"{stem}fixed_positional_encoder.positions", 1, None, width)
        self._norm = read.norm(stem + norm, width)
        blocks = read.vit_blocks(f"{stack}blocks.", width, pre_norm=False)
        self._blocks = blocks[: self.chosen_layer(len(blocks))]
        self.max_seconds = self._positions.shape[1] // _BANDS * self.hop / self.sample_rate
        self.describe(_BANDS, width, checkpoint.digests, pad_frames_to=_PATCH)

    def front_end(self, waves: Tensor, multiple: int = _PATCH) -> Tensor:
        """The filter bank, padded to a multiple and only then normalised: (clips, frames, mels)."""
        image = self._filter_bank(waves - waves.mean(1, keepdim=True))
        image = functional.pad(image, (0, 0, 0, -image.shape[1] % multiple))
        return (image - _MEAN) / (2 * _DEVIATION)

    def tokens(self, image: Tensor, layers: Sequence[int]) -> list[Tensor]:
        """Each layer's class token and then the patches', (clips, 1 + time * bands, channels)."""
        x = self._embed(patches(image, _PATCH, _PATCH))
        x = x + self._positions[:, : x.shape[1]]
        x = self._norm(torch.cat([self._class_token.expand(len(x), -1, -1), x], 1))
        return run_blocks(x, self._blocks, layers)

    def forward_layers(self, waves: Tensor, layers: Sequence[int]) -> Tensor:
        tokens = [x[:, 1:] for x in self.tokens(self.front_end(waves), layers)]
        return torch.unflatten(torch.stack(tokens, 1), 2, (-1, _BANDS))

    def band_spans(self) -> NDArray[np.float64]:
        return self._filter_bank.band_spans(_PATCH, _PATCH)
