"""Recognising one recording in another format, at another rate or at another level."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from asdpool.encoders.logmel import DEFAULT_RATE, LogMel
from asdpool.encoders.options import EncoderOptions

SKETCH_SIZE = 1024
_SECONDS = 1.2
_MELS = slice(24, 57)  # about 500 to 1800 Hz, which every codec keeps
_LOWEST_RATE, _FAINT = 4000, 1e-4
_FEWEST_SIGNS = 256
_ALIKE = 0.6  # the share of signs that agree less the share that differ: 0 for strangers

Sketch = NDArray[np.int8]


@cache
def _logmel() -> LogMel:
    return LogMel(EncoderOptions())


def sketch(wave: NDArray[np.float32], rate: int) -> Sketch:
    """Whether the step between neighbouring mel bands rises or falls from frame to frame.

    Level, timbre and broad clicks cancel in these differences. What is left is the fine noise of
    this very second, which no other recording shares (after Haitsma and Kalker, ISMIR 2002).
    """
    signs = np.zeros(SKETCH_SIZE, np.int8)
    # Signs from bands without sound would be the same for all recordings, so a slow sensor's
    # wave is sped up, and one in a small unit is scaled.
    rate = max(rate, _LOWEST_RATE)
    if 0 < (spread := wave.std(dtype=np.float64)) < _FAINT:
        wave = (wave / spread).astype(np.float32)
    if len(wave) / rate > 2 * _logmel().min_samples / DEFAULT_RATE:
        mels = _logmel().embed(wave[: round(_SECONDS * rate)], rate)
        steps = np.diff(np.diff(mels.reshape(len(mels), -1)[:, _MELS], axis=1), axis=0)
        found = np.sign(steps).ravel()[:SKETCH_SIZE]
        signs[: len(found)] = found
    return signs


class Sketches:
    """Many sketches as bits, so that a new one is compared with all of them at once."""

    def __init__(self) -> None:
        self._count = 0
        self._bits = np.empty((2, SKETCH_SIZE // 64, 64), np.uint64)  # a column for each sketch

    def add(self, signs: Sketch) -> None:
        if self._count == self._bits.shape[2]:
            self._bits = np.concatenate([self._bits, self._bits], axis=2)
        self._bits[:, :, self._count] = _packed(signs)
        self._count += 1

    def alike(self, other: Sketch) -> list[int]:
        """Which of them are of the same sound as `other`, in the order in which they were added."""
        has_sign, rises = self._bits[:, :, : self._count]
        other_has_sign, other_rises = _packed(other)[:, :, None]
        both = has_sign & other_has_sign
        known, differing = (
            np.bitwise_count(bits).sum(axis=0, dtype=np.int16)
            for bits in (both, (rises ^ other_rises) & both)
        )
        is_alike = (known >= _FEWEST_SIGNS) & (known - 2 * differing > _ALIKE * known)
        return [int(number) for number in np.flatnonzero(is_alike)]


def _packed(signs: Sketch) -> NDArray[np.uint64]:
    return np.packbits([signs != 0, signs > 0], axis=1).view(np.uint64)
