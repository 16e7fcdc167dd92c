"""OpenL3 (Cramer et al., 2019), as env, mel128, 512: a convolutional network on 1 s windows."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from asdpool.common.threads import even_slices
from asdpool.encoders import filterbanks
from asdpool.encoders.networks.blocks import Stft, decibels, read_batch_norm
from asdpool.encoders.networks.checkpoint import Checkpoint, Loader
from asdpool.encoders.networks.network import Network
from asdpool.encoders.options import EncoderOptions

_FFT, _HOP, _MELS, _PADDING = 2048, 242, 128, 1964
_RANGE_DB, _EPSILON = 80.0, 1e-3
_CONVOLUTIONS, _POOLED = 8, (2, 4, 6)
_GPU_WINDOWS = 64  # in one pass, over all clips; each takes about 20 MB


class OpenL3(Network):
    """Loads the torchopenl3 port or the makers' Keras file, each with its own front end."""

    span, lead = 48_000, 24_000

    def __init__(self, name: str, options: EncoderOptions, load: Loader = Checkpoint) -> None:
        super().__init__(name, options)
        self.min_samples = self.hop
        checkpoint = load(name, options.weights)
        self._keras = "0.0" in checkpoint.tensors  # its tensors are named by position

        self._stft = Stft(self.runtime, _FFT, _HOP)
        bins = np.linspace(0.0, self.sample_rate / 2, _FFT // 2 + 1)
        self._filters = self.runtime.filters(
            filterbanks.slaney_filters(bins, _MELS, bins[-1])
            if self._keras
            else checkpoint.take("speclayer.mel_basis", _MELS, len(bins)).numpy().T
        )
        self._scale, self._shift = map(float, self._read_norm(checkpoint, 1, 1))
        self._convolutions: list[tuple[Tensor, Tensor]] = []  # with their batch norms folded in
        width, place = 1, (self.runtime.device, self.runtime.dtype)
        for number in range(1, _CONVOLUTIONS + 1):
            kernel, bias = self._read_convolution(checkpoint, number, width)
            width = len(bias)
            if number < _CONVOLUTIONS:
                scale, shift = self._read_norm(checkpoint, number + 1, width)
                kernel, bias = kernel * scale[:, None, None, None], bias * scale + shift
            kernel = kernel.contiguous(memory_format=torch.channels_last)
            self._convolutions.append((kernel.to(*place), bias.to(*place)))
        if self._keras and f"{2 * _CONVOLUTIONS}.0" in checkpoint.tensors:
            raise checkpoint.error("it has more layers than OpenL3's audio model")
        front_end = "openl3-0.4" if self._keras else "torchopenl3"
        self.describe(1, width, checkpoint.digests, front_end=front_end)

    def windows(self, waves: Tensor) -> Tensor:
        """A view of the padded waves, (clips, time, 48000)."""
        excess = self.lead + waves.shape[1] - self.span
        behind = -excess if excess < 0 else -excess % self.hop
        return functional.pad(waves, (self.lead, behind)).unfold(1, self.span, self.hop)

    def front_end(self, windows: Tensor) -> Tensor:
        """(windows, 48000) to images in dB under their own peak, (windows, mels, frames)."""
        if self._keras:
            mels = self._filters(self._stft(functional.pad(windows, (0, _PADDING))).sqrt())
        else:
            power = self._stft(functional.pad(windows, (_PADDING // 2, _PADDING // 2)))
            mels = self._filters(power).sqrt()
        # The makers take 10 log10 although these are amplitudes.
        levels = decibels(mels, _RANGE_DB)
        return (levels - levels.amax((1, 2), keepdim=True)).transpose(1, 2)

    def forward(self, waves: Tensor) -> Tensor:
        windows = self.windows(waves)
        most = 1 if self.runtime.on_cpu else max(1, _GPU_WINDOWS // len(waves))
        pieces = even_slices(windows.shape[1], most)
        return self.runtime.join(lambda steps: self._embed(windows[:, steps]), pieces, 1)

    def _embed(self, windows: Tensor) -> Tensor:
        x = self.front_end(windows.flatten(0, 1))[:, None] * self._scale + self._shift
        x = x.to(self.runtime.dtype).contiguous(memory_format=torch.channels_last)
        for number, (kernel, bias) in enumerate(self._convolutions, 1):
            x = functional.conv2d(x, kernel, bias, padding=1)
            if number in _POOLED:  # commutes with the ReLU, which then has a quarter to do
                x = functional.max_pool2d(x, 2)
            if number < _CONVOLUTIONS:
                x = x.relu_()
        return torch.unflatten(x.amax((2, 3)), 0, (len(windows), -1, 1))

    def _read_norm(self, checkpoint: Checkpoint, number: int, width: int) -> list[Tensor]:
        name = str(2 * number - 2) if self._keras else f"batch_normalization_{number}"
        return read_batch_norm(checkpoint, name, width, _EPSILON)

    def _read_convolution(self, checkpoint: Checkpoint, number: int, inputs: int) -> list[Tensor]:
        """The kernel, as (outputs, inputs, mel, time), and the bias."""
        if self._keras:
            kernel = checkpoint.take(f"{2 * number - 1}.0", 3, 3, inputs, None).permute(3, 2, 0, 1)
            return [kernel, checkpoint.take(f"{2 * number - 1}.1", len(kernel))]
        name = f"conv2d_{number}" if number < _CONVOLUTIONS else "audio_embedding_layer"
        kernel = checkpoint.take(f"{name}.weight", None, inputs, 3, 3)
        return [kernel, checkpoint.take(f"{name}.bias", len(kernel))]
