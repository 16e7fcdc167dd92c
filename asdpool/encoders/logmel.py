"""The encoder that needs no weights and no torch: a log-mel spectrogram."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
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
_FRAMES_PER_BLOCK = 64  # keeps the spectra in the processor's cache, and long clips small


def decibels(power: NDArray[np.float64]) -> NDArray[np.float64]:
    """``10 log10(power + 1e-10) + 100``."""
    return 10.0 * np.log10(power + _FLOOR) + _OFFSET_DB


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
        self._window = filterbanks.periodic_hann(size)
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
        windows = sliding_window_view(waves, len(self._window), axis=1)[:, :: self._hop]
        clips, count = windows.shape[:2]
        frames = np.empty((clips, count, MELS), np.float32)
        for clip in range(clips):
            for start in range(0, count, _FRAMES_PER_BLOCK):
                block = slice(start, start + _FRAMES_PER_BLOCK)
                spectra = np.fft.rfft(windows[clip, block] * self._window)
                power = (spectra.real**2 + spectra.imag**2) @ self._filters
                frames[clip, block] = decibels(power)
        return frames.reshape(clips, count, BANDS, MELS // BANDS)

    def frame_spans(self, count: int) -> NDArray[np.float64]:
        return np.asarray((np.arange(count)[:, None] + [0.0, 2.0]) / self.info.frame_rate)

    def value_spans(self, layer: int | None) -> NDArray[np.float64]:
        return filterbanks.band_spans(self._corners, 1, 1).reshape(BANDS, -1, 2)

    def band_spans(self) -> NDArray[np.float64]:
        return filterbanks.band_spans(self._corners, MELS // BANDS, MELS // BANDS)
