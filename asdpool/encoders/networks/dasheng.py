"""Dasheng (Dinkel et al., 2024): a pre-norm transformer with one token for every four frames."""

from collections.abc import Sequence

import torch
from torch import Tensor

from asdpool.encoders import filterbanks
from asdpool.encoders.networks.blocks import (
    LayerReader,
    Linear,
    Stft,
    decibels,
    patches,
    read_batch_norm,
)
from asdpool.encoders.networks.checkpoint import Checkpoint, Loader
from asdpool.encoders.networks.network import Transformer, run_blocks
from asdpool.encoders.options import EncoderOptions

_FFT, _HOP, _MELS, _PATCH_FRAMES = 512, 160, 64, 4
_RANGE_DB = 120.0


class Dasheng(Transformer):
    """Loads ``dasheng_base.pt`` and the makers' Hugging Face safetensors, with equal results."""

    min_samples = (_PATCH_FRAMES - 1) * _HOP
    span, lead = min_samples + _FFT, _FFT // 2

    def __init__(self, name: str, options: EncoderOptions, load: Loader = Checkpoint) -> None:
        super().__init__(name, options)
        checkpoint = load(name, options.weights)
        read = LayerReader(checkpoint, self.runtime, epsilon=1e-6)
        stem = checkpoint.prefix("encoder.", "")

        self._stft = Stft(self.runtime, _FFT, _HOP)
        self._filters = self.runtime.filters(filterbanks.htk_filters(_MELS, _FFT, self.sample_rate))
        by_time = read.tensor(f"{stem}time_pos_embed", 1, None, 1, None)
        width = by_time.shape[1]
        positions = by_time + read.tensor(f"{stem}freq_pos_embed", 1, width, 1, 1)
        self._positions = positions[0, :, 0].T.contiguous()  # (tokens of a chunk, width)
        norm = read_batch_norm(checkpoint, f"{stem}init_bn.1", _MELS, 1e-5)
        self._scale, self._shift = (part.to(self.runtime.device) for part in norm)
        kernel = checkpoint.take(f"{stem}patch_embed.proj.weight", width, 1, _MELS, _PATCH_FRAMES)
        bias = checkpoint.take(f"{stem}patch_embed.proj.bias", width)
        self._embed = Linear(self.runtime, kernel.transpose(2, 3), bias)
        blocks = read.vit_blocks(f"{stem}blocks.", width, pre_norm=True)
        self._blocks = blocks[: self.chosen_layer(len(blocks))]
        self._norm = read.norm(f"{stem}norm", width)
        self._depth = len(blocks)
        self.describe(1, width, checkpoint.digests, last_chunk="short")

    def front_end(self, waves: Tensor) -> Tensor:
        """Mel levels in dB, floored by each clip's own peak: (clips, frames, mels)."""
        return decibels(self._filters(self._stft.centred(waves)), _RANGE_DB)

    def forward_layers(self, waves: Tensor, layers: Sequence[int]) -> Tensor:
        def chunk(x: Tensor) -> Tensor:
            outputs = run_blocks(x + self._positions[: x.shape[1]], self._blocks, layers)
            pairs = zip(layers, outputs, strict=True)
            return torch.stack([self._norm(y) if n == self._depth else y for n, y in pairs], 1)

        image = self.front_end(waves) * self._scale + self._shift
        x = self._embed(patches(image, _PATCH_FRAMES, _MELS))
        return self.runtime.join(chunk, x.split(len(self._positions), 1), 2)[:, :, :, None]
