"""Spectrograms on the device. They stay in float32 whatever the network's precision."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from asdpool.encoders import filterbanks
from asdpool.encoders.networks.runtime import Runtime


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
