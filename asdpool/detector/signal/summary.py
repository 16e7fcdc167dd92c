"""A window's sound in decibels, whatever the encoder. Reasons are made from it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from asdpool.audio.waves import resample
from asdpool.encoders import filterbanks

CELLS, BANDS = 1024, 16
SUMMARY_SIZE = CELLS + 2 * BANDS
MEDIANS = slice(-2 * BANDS, -BANDS)  # of a summary
FRAME_SECONDS = 0.032
_FLOOR = 1e-24  # of the power: far below a sensor that counts as silent
_BLOCK = 2**17  # samples transformed at once, so that long windows stay small

Floats = NDArray[np.float64]
#: In dB: the mean spectrum, then each band's median over time, then each band's peak.
Summary = NDArray[np.float16]
NO_SUMMARIES: Summary = np.zeros((0, SUMMARY_SIZE), np.float16)


def decibels(power: NDArray[np.floating], floor: float = _FLOOR) -> Floats:
    return np.asarray(10 * np.log10(power.astype(np.float64) + floor))


def median(values: NDArray[np.floating], axis: int = 0) -> Floats:
    """As ``np.median``, which is many times slower on small arrays."""
    ranked = np.sort(values, axis).swapaxes(0, axis)
    return np.asarray((ranked[len(ranked) // 2] + ranked[(len(ranked) - 1) // 2]) / 2)


def power_frames(wave: NDArray[np.float32], size: int) -> NDArray[np.float32]:
    """Power per sample in each bin below half the rate, for frames that overlap by half.

    White noise gives its variance at any `size`. A shorter wave is one frame.
    """
    length = min(size, len(wave))
    taper = filterbanks.periodic_hann(length).astype(np.float32)
    taper /= np.linalg.norm(taper)
    frames = filterbanks.framed(wave, length, size // 2)
    power, step = np.empty((len(frames), size // 2), np.float32), max(1, _BLOCK // size)
    for at in range(0, len(frames), step):
        spectra = np.fft.rfft(frames[at : at + step] * taper, size)[:, : size // 2]
        power[at : at + step] = spectra.real**2 + spectra.imag**2
    return power


@dataclass(frozen=True)
class Sound:
    """One window over time, in narrow cells that show tones and in bands that show bangs."""

    cells: NDArray[np.floating]  # power, (time, cells)
    cell_hz: Floats  # the centres
    cell_step: float  # seconds from frame to frame; a frame lasts two steps
    bands: Floats  # dB, (time, bands)
    band_hz: Floats  # the edges
    band_step: float
    wave: NDArray[np.float32]
    rate: int

    @property
    def seconds(self) -> float:
        return len(self.wave) / self.rate

    @property
    def is_fine(self) -> bool:
        """Whether the cells are those of `of`, and not mels."""
        return len(self.cell_hz) == CELLS

    @classmethod
    def of(cls, wave: NDArray[np.float32], wave_rate: int, rate: int) -> Self:
        """What an encoder that runs at `rate` can hear of a wave."""
        wave = resample(wave - wave.mean(), wave_rate, rate)
        half = max(round(FRAME_SECONDS * rate / 2), BANDS)  # a bin for each band, at any rate
        corners = filterbanks.htk_corners(BANDS - 1, 0.0, rate / 2)
        edges = np.maximum(np.round(corners / (rate / 2) * half), np.arange(BANDS + 1)).astype(int)
        bands = np.add.reduceat(power_frames(wave, 2 * half), edges[:-1], axis=1) / np.diff(edges)
        return cls(
            cells=power_frames(wave, 2 * CELLS),
            cell_hz=np.arange(CELLS, dtype=np.float64) * rate / (2 * CELLS),
            cell_step=CELLS / rate,
            bands=decibels(bands),
            band_hz=edges * rate / (2 * half),
            band_step=half / rate,
            wave=wave,
            rate=rate,
        )

    def in_mels(self, frames: NDArray[np.float32]) -> Self:
        """The coarser view that ``logmel``'s frames give, to go with `mel_summaries`."""
        mels = frames.reshape(len(frames), BANDS, -1).astype(np.float64)
        corners = filterbanks.htk_corners(mels[0].size, 0.0, self.rate / 2)
        return replace(
            self,
            cells=10 ** (mels.reshape(len(mels), -1) / 10),
            cell_hz=corners[1:-1],
            cell_step=FRAME_SECONDS,
            bands=mels.mean(axis=2),
            band_hz=np.append(corners[: -2 : mels.shape[2]], self.rate / 2),
            band_step=FRAME_SECONDS,
        )

    def summary(self) -> Summary:
        spectrum = decibels(self.cells.mean(axis=0, dtype=np.float64))
        levels = [spectrum, median(self.bands), self.bands.max(axis=0)]
        return np.concatenate(levels).clip(None, 1000).astype(np.float16)


def mel_summaries(members: Sequence[NDArray[np.floating]]) -> Summary:
    """Summaries from pooled ``logmel`` vectors, for a detector that stores none.

    The lowest pooling stands for the usual level and the highest for the peaks.
    """
    pooled = np.stack(members).reshape(len(members), len(members[0]), BANDS, -1)
    usual, peak = pooled.min(axis=0), pooled.max(axis=0)
    parts = [usual.reshape(len(usual), -1), usual.mean(axis=2), peak.mean(axis=2)]
    return np.concatenate(parts, axis=1).astype(np.float16)
