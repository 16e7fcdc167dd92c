"""The encoder that needs no weights and no torch: a log-mel spectrogram."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from asdpool.common.errors import AsdpoolError
from asdpool.encoders import filterbanks
from asdpool.encoders.base import Encoder, EncoderInfo
from asdpool.encoders.options import EncoderOptions

BANDS, MELS = 8, 128
DEFAULT_RATE, MIN_RATE, MAX_RATE = 16_000, 8_000, 384_000
_HOP_SECONDS = 0.032
# GeM clamps at zero, so the decibels are lifted until the floor lies there.
_FLOOR, _OFFSET_DB = 1e-10, 100.0
_BLOCK_VALUES = 1 << 16  # keeps the spectra in the processor's cache, and long clips small


def decibels(power: NDArray[np.float64]) -> NDArray[np.float64]:
    """``10 log10(power + 1e-10) + 100``."""
    return 10.0 * np.log10(power + _FLOOR) + _OFFSET_DB


def powers(
    signal: NDArray[np.floating], size: int, hop: int, *, centred: bool = False
) -> Iterator[NDArray[np.float64]]:
    """The power spectra of Hann windows along the first axis, in blocks of (windows, ..., bins).

    A signal shorter than `size` is one window of its own length, scaled to the same noise level.
    """
    length = min(size, len(signal))
    taper = filterbanks.periodic_hann(length) * math.sqrt(size / length)
    windows = filterbanks.framed(signal, length, hop)
    step = max(1, _BLOCK_VALUES // windows[0].size)
    for start in range(0, len(windows), step):
        block = windows[start : start + step]
        if centred:
            block = block - block.mean(axis=-1, keepdims=True, dtype=np.float64)
        spectra = np.fft.rfft(np.multiply(block, taper, order="C"), size)
        yield spectra.real**2 + spectra.imag**2


def mel_frames(
    wave: NDArray[np.float32], filters: NDArray[np.float64], hop: int
) -> NDArray[np.float32]:
    """(time, mels) in dB, under `filters` of (bins, mels)."""
    blocks = powers(wave, 2 * len(filters) - 2, hop)
    return np.concatenate([decibels(power @ filters).astype(np.float32) for power in blocks])


def chosen_rate(name: str, options: EncoderOptions, lowest: int) -> int:
    """The sample rate for an encoder without weights, which refuses the options of a network."""
    if options.weights or options.precision != "fp32":
        raise AsdpoolError(f"{name} has no weights or precision to choose")
    if options.device not in ("auto", "cpu"):
        raise AsdpoolError(f"{name} runs on the CPU only, not on {options.device!r}")
    rate = DEFAULT_RATE if options.sample_rate is None else options.sample_rate
    if not lowest <= rate <= MAX_RATE:
        raise AsdpoolError(f"{name} runs at {lowest} to {MAX_RATE} Hz, not at {rate}")
    return rate


class LogMel(Encoder):
    """``10 log10(mel power + 1e-10) + 100`` of 64 ms Hann windows every 32 ms, as 8 bands of 16.

    The 128 HTK filters reach up to half the sample rate, which is 16 kHz unless chosen otherwise.
    """

    parallel_calls = True

    def __init__(self, options: EncoderOptions) -> None:
        if options.layer is not None:
            raise AsdpoolError("logmel has no layers to choose")
        rate = chosen_rate("logmel", options, MIN_RATE)
        self._hop = round(_HOP_SECONDS * rate)
        self.min_samples = size = 2 * self._hop
        self._corners = filterbanks.htk_corners(MELS, 0.0, rate / 2)
        self._filters = filterbanks.htk_filters(MELS, size, rate)
        self.info = EncoderInfo(
            name="logmel",
            sample_rate=rate,
            bands=BANDS,
            channels=MELS // BANDS,
            frame_rate=rate / self._hop,
            settings={"window": size, "hop": self._hop, "mels": MELS, "offset_db": _OFFSET_DB},
        )

    def encode(self, waves: NDArray[np.float32]) -> NDArray[np.float32]:
        frames = np.stack([mel_frames(wave, self._filters, self._hop) for wave in waves])
        return frames.reshape(*frames.shape[:2], BANDS, -1)

    def frame_spans(self, count: int) -> NDArray[np.float64]:
        return np.asarray((np.arange(count)[:, None] + [0.0, 2.0]) / self.info.frame_rate)

    def value_spans(self, layer: int | None) -> NDArray[np.float64]:
        return filterbanks.band_spans(self._corners, 1, 1).reshape(BANDS, -1, 2)
