"""The networks' spectrograms and transformer layers, for inference only.

Products run in the chosen precision. Spectrograms, the skip path and the norms stay in float32.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from asdpool.common.threads import even_slices
from asdpool.encoders import filterbanks
from asdpool.encoders.networks.checkpoint import HEAD_WIDTH, Checkpoint
from asdpool.encoders.networks.runtime import Runtime, serial_torch

# Tokens per piece of work. Pieces also keep an attention bias linear in the clip's length.
_CPU_ROWS, _GPU_ROWS = 256, 1024

#: Queries (clips, heads, rows, 64) and their place among the tokens, to a term of their scores.
AttentionBias = Callable[[Tensor, slice], Tensor]
LayerNorm = Callable[[Tensor], Tensor]


def power_spectra(frames: Tensor, size: int) -> Tensor:
    """``|FFT|^2`` along the last axis, zero-padded to `size`."""
    spectra: Tensor = torch.fft.rfft(frames, size)
    return spectra.real.square() + spectra.imag.square()


def decibels(power: Tensor, depth: float) -> Tensor:
    """``10 log10(max(power, 1e-10))`` of (images, time, mels), down to `depth` under each peak."""
    levels = 10.0 * power.clamp_min(1e-10).log10()
    return torch.maximum(levels, levels.amax((1, 2), keepdim=True) - depth)


class Stft:
    """Power spectra under a periodic Hann window: (clips, samples) to (clips, time, bins)."""

    def __init__(self, runtime: Runtime, size: int, hop: int) -> None:
        self._size, self._hop = size, hop
        self._window = runtime.table(filterbanks.periodic_hann(size))

    def __call__(self, waves: Tensor) -> Tensor:
        return power_spectra(waves.unfold(1, self._size, self._hop) * self._window, self._size)

    def centred(self, waves: Tensor) -> Tensor:
        """With frame ``t`` centred on sample ``t * hop``, and the ends reflected."""
        half = self._size // 2
        return self(functional.pad(waves[:, None], (half, half), mode="reflect")[:, 0])


class KaldiFilterBank:
    """Kaldi's log-mel energies at 16 kHz, without dither: (clips, samples) to (clips, time, mels).

    `window_power` is 1 for the Hann window and 0.85 for Povey's.
    """

    RATE, WINDOW, HOP = 16_000, 400, 160
    _FFT, _PREEMPHASIS, _FLOOR = 512, 0.97, 2.0**-23

    def __init__(self, runtime: Runtime, mels: int, window_power: float = 1.0) -> None:
        # Kaldi's 1127 ln(1 + f / 700) is the HTK scale but for a factor.
        self._corners = filterbanks.htk_corners(mels, 20.0, self.RATE / 2)
        bins = np.fft.rfftfreq(self._FFT, 1 / self.RATE)
        self._filters = runtime.filters(
            filterbanks.triangles(filterbanks.htk_mel(bins), filterbanks.htk_mel(self._corners))
        )
        self._window = runtime.table(np.hanning(self.WINDOW) ** window_power)

    def __call__(self, waves: Tensor) -> Tensor:
        frames = waves.unfold(1, self.WINDOW, self.HOP)
        frames = frames - frames.mean(2, keepdim=True)
        previous = torch.cat([frames[..., :1], frames[..., :-1]], 2)
        power = power_spectra((frames - self._PREEMPHASIS * previous) * self._window, self._FFT)
        return self._filters(power).clamp_min(self._FLOOR).log()

    @classmethod
    def samples(cls, frames: int) -> int:
        """The length of a wave that gives so many frames."""
        return cls.WINDOW + (frames - 1) * cls.HOP

    def band_spans(self, width: int, stride: int) -> NDArray[np.float64]:
        """The frequencies under patches of `width` mels, `stride` apart."""
        return filterbanks.band_spans(self._corners, width, stride)


def _can_pack() -> bool:
    """The two operators are the ones that torch's compiler uses, and are not in every build."""
    return (
        bool(torch.backends.mkldnn.is_available())
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        and hasattr(torch.ops.mkldnn, "_reorder_linear_weight")
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    )


class Linear:
    """``x W^T + b``.

    On x86 the weights are laid out once for oneDNN, where MKL would do so in every product.
    """

    def __init__(self, runtime: Runtime, weight: Tensor, bias: Tensor | None) -> None:
        self._weight = weight.flatten(1).to(runtime.device, runtime.dtype)
        self._bias = None if bias is None else bias.to(runtime.device, runtime.dtype)
        if runtime.on_cpu and runtime.dtype == torch.float32 and _can_pack():
            with serial_torch():
                self._weight = torch.ops.mkldnn._reorder_linear_weight(self._weight, _CPU_ROWS)

    def __call__(self, x: Tensor) -> Tensor:
        if not self._weight.is_mkldnn:
            return functional.linear(x.to(self._weight.dtype), self._weight, self._bias)
        y: Tensor = torch.ops.mkldnn._linear_pointwise(x, self._weight, self._bias, "none", [], "")
        return y


@dataclass(frozen=True, kw_only=True)
class Block:
    """Self-attention and an MLP, each with a skip path and a norm.

    Pre-norm: ``x + f(norm(x))``. Post-norm: ``norm(skip * x + f(x))``.
    """

    runtime: Runtime
    qkv: Linear
    project: Linear
    norm1: LayerNorm
    expand: Linear
    contract: Linear
    norm2: LayerNorm
    pre_norm: bool = False
    skip: float = 1.0

    def __call__(self, x: Tensor, bias: AttentionBias | None = None) -> Tensor:
        """Tokens (clips, tokens, width) to the same shape."""
        pieces = even_slices(x.shape[1], _CPU_ROWS if self.runtime.on_cpu else _GPU_ROWS)
        source = self.norm1(x) if self.pre_norm else x
        qkv = self.runtime.join(lambda rows: self.qkv(source[:, rows]), pieces, 1)
        queries, keys, values = qkv.unflatten(2, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)

        def update(rows: slice) -> Tensor:
            query = queries[:, :, rows]
            mask = None if bias is None else bias(query, rows).to(query.dtype)
            heads = functional.scaled_dot_product_attention(query, keys, values, mask)
            attended = self._add(self.project(heads.transpose(1, 2).flatten(2)), x[:, rows])
            if self.pre_norm:
                return self._add(self._mlp(self.norm2(attended)), attended)
            attended = self.norm1(attended)
            return self.norm2(self._add(self._mlp(attended), attended))

        return self.runtime.join(update, pieces, 1)

    def _mlp(self, x: Tensor) -> Tensor:
        return self.contract(functional.gelu(self.expand(x)))

    def _add(self, branch: Tensor, x: Tensor) -> Tensor:
        return branch.float().add_(x, alpha=self.skip)


def patches(image: Tensor, frames: int, mels: int) -> Tensor:
    """(clips, time, mel) as (clips, tokens, frames * mels), band within step, less leftover frames.

    A convolution whose stride is its kernel is a linear layer on these.
    """
    return image.unfold(1, frames, frames).unfold(2, mels, mels).flatten(3).flatten(1, 2)


@dataclass(frozen=True)
class LayerReader:
    """Builds layers on a device from a checkpoint's tensors."""

    checkpoint: Checkpoint
    runtime: Runtime
    epsilon: float

    def tensor(self, name: str, *shape: int | None) -> Tensor:
        return self.checkpoint.take(name, *shape).to(self.runtime.device)

    def linear(self, name: str, outputs: int, *inputs: int) -> Linear:
        weight = self.checkpoint.take(f"{name}.weight", outputs, *inputs)
        return Linear(self.runtime, weight, self.checkpoint.take(f"{name}.bias", outputs))

    def norm(self, name: str, width: int) -> LayerNorm:
        weight, bias = (self.tensor(f"{name}.{part}", width) for part in ("weight", "bias"))
        epsilon = self.epsilon  # so that the checkpoint is not kept
        return lambda x: functional.layer_norm(x.float(), (width,), weight, bias, epsilon)

    def block(self, qkv: Linear, stem: str, names: Sequence[str], width: int, **kind: Any) -> Block:
        """A block whose further layers have these `names`, in the order that they run in."""
        project, norm1, expand, contract, norm2 = (stem + name for name in names)
        return Block(
            runtime=self.runtime,
            qkv=qkv,
            project=self.linear(project, width, width),
            norm1=self.norm(norm1, width),
            expand=self.linear(expand, 4 * width, width),
            contract=self.linear(contract, width, 4 * width),
            norm2=self.norm(norm2, width),
            **kind,
        )

    def vit_blocks(self, prefix: str, width: int, *, pre_norm: bool) -> list[Block]:
        """The blocks of a model with the tensor names of a vision transformer."""
        blocks, names = [], ("attn.proj", "norm1", "mlp.fc1", "mlp.fc2", "norm2")
        for index in range(self.checkpoint.count_blocks(prefix, width)):
            qkv = self.linear(f"{prefix}{index}.attn.qkv", 3 * width, width)
            blocks.append(self.block(qkv, f"{prefix}{index}.", names, width, pre_norm=pre_norm))
        return blocks


BATCH_NORM_PARTS = ("weight", "bias", "running_mean", "running_var")


def read_batch_norm(checkpoint: Checkpoint, name: str, width: int, epsilon: float) -> list[Tensor]:
    """A batch norm as the `scale` and `shift` of ``scale * x + shift``. Keras numbers its parts."""
    parts = BATCH_NORM_PARTS if f"{name}.0" not in checkpoint.tensors else "0123"
    weight, bias, mean, variance = (checkpoint.take(f"{name}.{part}", width) for part in parts)
    if (variance < 0).any():
        raise checkpoint.error(f"batch norm {name} holds a negative variance")
    scale = weight / (variance + epsilon).sqrt()
    return [scale, bias - mean * scale]
