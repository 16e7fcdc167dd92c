"""How loud a window is, over time and in each octave, whatever the encoder."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from asdpool.detector.signal.summary import CELLS, decibels
from asdpool.encoders.filterbanks import framed, periodic_hann

#: The share of the frequencies below half a sample rate that resamplers and recorders leave flat.
FLAT_SHARE = 0.85
OCTAVES = 8
# A profile holds, in dB: the level of the window, of its quietest stretch, of its quietest and its
# loudest block, and then each octave's mean and its peak.
LEVEL, LULL, TROUGH, PEAK = range(4)
MEANS = slice(4, 4 + OCTAVES)
PROFILE_SIZE = 4 + 2 * OCTAVES

_BLOCK_SECONDS, _FEWEST_SAMPLES = 0.25, 64
_STRETCH_BLOCKS = 7  # one second, as blocks overlap by half
_FAINTEST, _RANGE = 1e-30, 1e-6  # an octave 60 dB below the whole holds only leakage
_STANDARD_DB, _QUIETEST_DB = -26.0, -160.0  # anything quieter is a sensor fault

Profile = NDArray[np.float32]
NO_PROFILES: Profile = np.zeros((0, PROFILE_SIZE), np.float32)
NO_STANDSTILLS: Profile = np.zeros((0, PROFILE_SIZE + CELLS), np.float32)


@dataclass(frozen=True)
class Loudness:
    """The mean square of each quarter of a second in each octave: (blocks, octaves)."""

    powers: NDArray[np.float64]

    @classmethod
    def of(cls, wave: NDArray[np.float32], rate: int) -> "Loudness":
        size = min(len(wave), max(round(_BLOCK_SECONDS * rate), _FEWEST_SAMPLES))
        taper = periodic_hann(size)
        blocks = framed(wave, size, max(1, size // 2))
        spectra = np.fft.rfft((blocks - blocks.mean(axis=1, keepdims=True)) * taper)
        power = (spectra.real**2 + spectra.imag**2) * 2 / (size * (taper @ taper))
        tops = FLAT_SHARE * size / 2 * 0.5 ** np.arange(OCTAVES)[::-1]
        octaves = np.searchsorted(tops, np.arange(power.shape[1]))
        return cls(power @ (octaves[:, None] == np.arange(OCTAVES)))

    @property
    def level(self) -> float:
        """In dB, where a square wave at full scale has 0."""
        return float(decibels(self.powers.sum(axis=1).mean(), _FAINTEST))

    def levelled(self, wave: NDArray[np.float32]) -> NDArray[np.float32]:
        """This window's wave without its offset, at the one level that all are compared at."""
        gain = 10 ** ((_STANDARD_DB - max(self.level, _QUIETEST_DB)) / 20)
        return np.asarray((wave - wave.mean(dtype=np.float64)) * gain, np.float32)

    @property
    def blocks(self) -> NDArray[np.float64]:
        """The level of each block."""
        return decibels(self.powers.sum(axis=1), _FAINTEST)

    @property
    def stretches(self) -> NDArray[np.float64]:
        """The level of each second, or of each quarter of a window under 4 s."""
        return decibels(framed(self.powers.sum(axis=1), self._stretch, 1).mean(axis=1), _FAINTEST)

    @property
    def lull(self) -> "Loudness":
        """The quietest of the `stretches`."""
        start = int(self.stretches.argmin())
        return Loudness(self.powers[start : start + self._stretch])

    @property
    def _stretch(self) -> int:
        return min(_STRETCH_BLOCKS, max(1, len(self.powers) // 4))

    def profile(self) -> Profile:
        """What is stored of a window."""
        totals, blocks = self.powers.sum(axis=1), self.blocks
        octaves = np.r_[self.powers.mean(axis=0), self.powers.max(axis=0)] + _RANGE * totals.mean()
        levels = [self.level, self.stretches.min(), blocks.min(), blocks.max()]
        return np.asarray(np.r_[levels, decibels(octaves, _FAINTEST)], np.float32)
