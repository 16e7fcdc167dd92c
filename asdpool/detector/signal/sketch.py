"""Recognising one recording in another format, at another rate or at another level."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from asdpool.encoders.logmel import DEFAULT_RATE, LogMel
from asdpool.encoders.options import EncoderOptions

SKETCH_SIZE = 1024
_WORDS = SKETCH_SIZE // 64
_SECONDS = 1.2
_MELS = slice(24, 57)  # about 500 to 1800 Hz, which every codec keeps
_LOWEST_RATE, _FAINT = 4000, 1e-4
_DEVIATIONS = 9.6  # of chance agreement, which the few signs of a short clip must exceed too
_ALIKE = 0.6  # the share of signs that agree less the share that differ: 0 for strangers

Sketch = NDArray[np.int8]
_logmel = cache(lambda: LogMel(EncoderOptions()))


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


def packed(signs: Sketch) -> bytes:
    """As bits, so that one sketch is compared with thousands at once."""
    return np.packbits([signs != 0, signs > 0]).tobytes()


def alike(many: bytes | bytearray, signs: Sketch) -> list[int]:
    """Which of `many` packed sketches are of the same sound as this one."""
    has_sign, rises = np.frombuffer(many, np.uint64).reshape(-1, 2, _WORDS).transpose(1, 0, 2)
    other_has_sign, other_rises = np.frombuffer(packed(signs), np.uint64).reshape(2, _WORDS)
    both = has_sign & other_has_sign
    known, differing = np.bitwise_count([both, (rises ^ other_rises) & both]).sum(2, np.int16)
    is_alike = known - 2 * differing > np.maximum(_ALIKE * known, _DEVIATIONS * known**0.5)
    return [int(number) for number in np.flatnonzero(is_alike)]
