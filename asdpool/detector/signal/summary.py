"""A window's sound in decibels, whatever the encoder. Reasons are made from it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from asdpool.audio.waves import resample
from asdpool.encoders import filterbanks
from asdpool.encoders.logmel import powers

CELLS, BANDS = 1024, 16
SUMMARY_SIZE = CELLS + 2 * BANDS
MEDIANS = slice(-2 * BANDS, -BANDS)  # of a summary
_FRAME_SECONDS = 0.032
_FLOOR = 1e-24  # of the power: far below a sensor that counts as silent
_HANN_POWER = 3 / 8  # that window's mean square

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


def relief(spectra: NDArray[np.floating], side: int) -> Floats:
    """The dB by which each cell of (windows, cells) stands above the `side` cells on each side."""
    heights = spectra - _smoothed(spectra, side)
    heights[:, :3] = 0  # drift, not a tone
    return heights


def details(spectra: NDArray[np.floating]) -> Floats:
    """A `relief` in which no loud tone outweighs the faint ripple of the rest."""
    heights = relief(spectra, 2)
    power = _smoothed(heights**2, 8)
    return np.asarray(heights / np.sqrt(power + median(power, axis=1)[:, None] + 1e-6))


def missing(known: Floats, heard: Floats) -> Floats:
    """What the `heard` relief lacks of each `known` one."""
    return np.asarray(known - known.clip(heard.clip(None, 0), heard.clip(0)))


def _smoothed(rows: NDArray[np.floating], side: int) -> Floats:
    sums = rows.take(np.arange(-side - 1, rows.shape[1] + side), axis=1, mode="clip").cumsum(axis=1)
    return np.asarray((sums[:, 2 * side + 1 :] - sums[:, : -2 * side - 1]) / (2 * side + 1))


def power_frames(wave: NDArray[np.float32], size: int) -> NDArray[np.float32]:
    """Power per sample in each bin below half the rate, for frames that overlap by half.

    White noise gives its variance at any `size`. A shorter wave is one frame.
    """
    blocks = (block[:, :-1] / (size * _HANN_POWER) for block in powers(wave, size, size // 2))
    return np.concatenate([block.astype(np.float32) for block in blocks])


class Sound:
    """What an encoder that runs at `rate` can hear of a wave, over time.

    Narrow cells show tones, and bands show bangs. A frame of either lasts two steps.
    """

    def __init__(self, wave: NDArray[np.float32], wave_rate: int, rate: int) -> None:
        wave = resample(wave - wave.mean(), wave_rate, rate)
        self.wave, self.rate, self.seconds = wave, rate, len(wave) / rate
        half = max(round(_FRAME_SECONDS * rate / 2), BANDS)  # a bin for each band, at any rate
        corners = filterbanks.htk_corners(BANDS - 1, 0.0, rate / 2)
        edges = np.maximum(np.round(corners / (rate / 2) * half), np.arange(BANDS + 1)).astype(int)
        bands = np.add.reduceat(power_frames(wave, 2 * half), edges[:-1], axis=1) / np.diff(edges)
        self.cells: NDArray[np.floating] = power_frames(wave, 2 * CELLS)  # (time, cells)
        self.bands = decibels(bands)
        self.band_hz, self.band_step = edges * rate / (2 * half), half / rate
        self.cell_hz, self.cell_step = np.arange(CELLS) * rate / (2 * CELLS), CELLS / rate
        self.blur = max(1, round(2 * CELLS / len(wave)))  # a short wave's tones span more cells
        frames = len(self.cells)  # noise alone can lift a cell of their mean by so many dB:
        self.noise_db = float(10 * np.log10(1 + 4 / frames**0.5 + 6 / frames))

    def coarsen(self, frames: NDArray[np.float32]) -> None:
        """Take the cells and bands from ``logmel``'s frames, to go with `mel_summaries`."""
        mels = frames.reshape(len(frames), BANDS, -1).astype(np.float64)
        corners = filterbanks.htk_corners(mels[0].size, 0.0, self.rate / 2)
        self.cells, self.cell_hz = 10 ** (frames.reshape(len(frames), -1) / 10), corners[1:-1]
        self.bands, self.blur = mels.mean(axis=2), 1
        self.band_hz = np.append(corners[: -2 : mels.shape[2]], self.rate / 2)
        self.cell_step = self.band_step = _FRAME_SECONDS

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
