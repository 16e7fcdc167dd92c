"""BEATs (Chen et al., 2023): a transformer on spectrogram patches, with a gated position bias."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from asdpool.encoders.networks.blocks import Block, KaldiFilterBank, LayerReader, Linear, patches
from asdpool.encoders.networks.checkpoint import HEAD_WIDTH, Checkpoint, Loader
from asdpool.encoders.networks.network import Transformer, run_blocks
from asdpool.encoders.options import EncoderOptions

_MELS, _PATCH, _BANDS = 128, 16, 8
_MEAN, _DEVIATION = 15.41663, 6.55582
_FIXED_CONFIG = {"activation_fn": "gelu", "layer_norm_first": False, "conv_bias": False}


def relative_buckets(tokens: int, buckets: int, max_distance: int) -> NDArray[np.int64]:
    """The table row for each offset ``r = key - query``, from ``1 - tokens`` to ``tokens - 1``.

    With ``e = buckets / 4``, it is ``|r|`` below ``e``, and from there on
    ``min(2e - 1, e + floor(e ln(|r| / e) / ln(max_distance / e)))``; plus ``2e`` where ``r > 0``.
    """
    offsets = np.arange(1 - tokens, tokens)
    distances, exact = np.abs(offsets), buckets // 4
    growth = np.log(np.maximum(distances, exact) / exact) / np.log(max_distance / exact)
    far = np.minimum(exact + (exact * growth).astype(np.int64), 2 * exact - 1)
    return np.asarray(np.where(distances < exact, distances, far) + 2 * exact * (offsets > 0))


@dataclass(frozen=True)
class _Gate:
    """Scales the position bias by ``u (v a - 1) + 2``, with ``u`` and ``v`` gates on the query."""

    weight: Tensor  # (2, 64): the makers' eight outputs are only ever used as two sums of four
    bias: Tensor
    a: Tensor  # (1, heads, 1, 1)

    def __call__(self, by_offset: Tensor, queries: Tensor, rows: slice) -> Tensor:
        u, v = functional.linear(queries.float(), self.weight, self.bias).sigmoid().split(1, 3)
        tokens = (by_offset.shape[1] + 1) // 2
        # Query i sees the offsets from -i on: the windows over them, from last to first.
        windows = by_offset.unfold(1, tokens, 1)[:, tokens - rows.stop : tokens - rows.start]
        gate: Tensor = u * (v * self.a - 1.0) + 2.0
        # `flip` may lay the keys out apart, and then CUDA silently goes without fused attention.
        return windows.flip(1).contiguous() * gate


class Beats(Transformer):
    """Loads ``BEATs_iter3.pt`` and the makers' other BEATs models."""

    span = min_samples = KaldiFilterBank.samples(_PATCH)
    max_seconds = 120.0  # the whole clip is one sequence, so time grows with its square

    def __init__(self, name: str, options: EncoderOptions, load: Loader = Checkpoint) -> None:
        super().__init__(name, options)
        checkpoint = load(name, options.weights)
        if checkpoint.prefix("quantize", ""):
            raise checkpoint.error("it holds a BEATs tokenizer, not the encoder")
        read = LayerReader(checkpoint, self.runtime, epsilon=1e-5)

        self._filter_bank = KaldiFilterBank(self.runtime, _MELS, window_power=0.85)
        kernel = checkpoint.take("patch_embedding.weight", None, 1, _PATCH, _PATCH)
        self._embed = Linear(self.runtime, kernel, None)
        self._embed_norm = read.norm("layer_norm", len(kernel))
        width = len(checkpoint.take("post_extract_proj.bias", None))
        depth = checkpoint.count_blocks("encoder.layers.", width)
        self._widen = read.linear("post_extract_proj", width, len(kernel))
        self._read_convolution(checkpoint, width)
        self._norm = read.norm("encoder.layer_norm", width)
        table = read.tensor(
            "encoder.layers.0.self_attn.relative_attention_bias.weight", None, width // HEAD_WIDTH
        )
        max_distance, deep_norm = _read_config(checkpoint, len(table))
        # Made once, since a copy to the device would wait for the batch before.
        self._most_tokens = _BANDS * int(self.max_seconds * self.sample_rate / self.hop)
        buckets = relative_buckets(self._most_tokens, len(table), max_distance)
        self._by_offset = table[torch.from_numpy(buckets)].T.contiguous()
        skip = (2 * depth) ** 0.25 if deep_norm else 1.0
        blocks = [_read_block(read, f"encoder.layers.{i}.", width, skip) for i in range(depth)]
        self._blocks = blocks[: self.chosen_layer(depth)]
        settings = {"max_distance": max_distance, "deep_norm": deep_norm}
        self.describe(_BANDS, width, checkpoint.digests, **settings)

    def _read_convolution(self, checkpoint: Checkpoint, width: int) -> None:
        name = "encoder.pos_conv.0"
        direction = checkpoint.take(f"{name}.weight_v", width, None, None)
        if width % direction.shape[1]:
            raise checkpoint.error(f"tensor {name}.weight_v has groups that do not divide {width}")
        length = checkpoint.take(f"{name}.weight_g", 1, 1, direction.shape[2])
        # NumPy sums in one order on any number of threads.
        norm = np.sqrt(np.square(direction.numpy(), dtype=np.float64).sum((0, 1)))
        kernel = direction * (length / torch.from_numpy(norm).float())
        place = self.runtime.device, self.runtime.dtype
        self._kernel = kernel.to(*place)
        self._kernel_bias = checkpoint.take(f"{name}.bias", width).to(*place)

    def front_end(self, waves: Tensor) -> Tensor:
        """The normalised filter bank, (clips, frames, mels)."""
        return (self._filter_bank(waves * 32768.0) - _MEAN) / (2 * _DEVIATION)

    def forward_layers(self, waves: Tensor, layers: Sequence[int]) -> Tensor:
        x = self._embed(patches(self.front_end(waves), _PATCH, _PATCH))
        x = self._widen(self._embed_norm(x)).float()
        x = self._norm(x + self._positions(x))
        by_offset = self._by_offset.narrow(1, self._most_tokens - x.shape[1], 2 * x.shape[1] - 1)
        blocks = [partial(block, bias=partial(gate, by_offset)) for block, gate in self._blocks]
        return torch.unflatten(torch.stack(run_blocks(x, blocks, layers), 1), 2, (-1, _BANDS))

    def _positions(self, x: Tensor) -> Tensor:
        """A grouped convolution along the flattened tokens."""
        width, group_width, taps = self._kernel.shape
        # oneDNN is much slower when it has to pad by so much itself.
        padded = functional.pad(x.transpose(1, 2), (taps // 2, (taps - 1) // 2))
        padded, groups = padded.to(self._kernel.dtype), width // group_width
        mixed = functional.conv1d(padded, self._kernel, self._kernel_bias, groups=groups)
        return functional.gelu(mixed).transpose(1, 2)

    def band_spans(self) -> NDArray[np.float64]:
        return self._filter_bank.band_spans(_PATCH, _PATCH)


def _read_config(checkpoint: Checkpoint, buckets: int) -> tuple[int, bool]:
    """`max_distance` and `deep_norm`, which no tensor reveals and whose defaults would be wrong."""
    config = checkpoint.config
    for key, value in _FIXED_CONFIG.items():
        if not isinstance(found := config.get(key, value), type(value)) or found != value:
            raise checkpoint.error(f"its cfg has a {key} other than {value!r}")
    max_distance, deep_norm = config.get("max_distance"), config.get("deep_norm")
    if not isinstance(max_distance, int) or not isinstance(deep_norm, bool):
        raise checkpoint.error("it has no cfg with max_distance and deep_norm")
    if buckets % 4 or not buckets // 4 < max_distance < 2**31:
        raise checkpoint.error(f"max_distance {max_distance} does not suit its {buckets} buckets")
    return max_distance, deep_norm


def _read_block(read: LayerReader, prefix: str, width: int, skip: float) -> tuple[Block, _Gate]:
    take, attention = read.checkpoint.take, f"{prefix}self_attn"
    weight = torch.cat([take(f"{attention}.{part}_proj.weight", width, width) for part in "qkv"])
    bias = torch.cat([take(f"{attention}.{part}_proj.bias", width) for part in "qkv"])
    names = "self_attn.out_proj", "self_attn_layer_norm", "fc1", "fc2", "final_layer_norm"
    block = read.block(Linear(read.runtime, weight, bias), prefix, names, width, skip=skip)
    gate = _Gate(
        read.tensor(f"{attention}.grep_linear.weight", 8, HEAD_WIDTH).view(2, 4, -1).sum(1),
        read.tensor(f"{attention}.grep_linear.bias", 8).view(2, 4).sum(1),
        read.tensor(f"{attention}.grep_a", 1, width // HEAD_WIDTH, 1, 1),
    )
    return block, gate
