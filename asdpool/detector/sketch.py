"""Recognising one recording in another format, at another rate or at another level."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from asdpool.extract.encoders.logmel import DEFAULT_RATE, LogMel
from asdpool.extract.encoders.options import EncoderOptions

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


def are_alike(one: Sketch, other: Sketch) -> bool:
    """Whether two sketches are of the same sound."""
    products = one * other
    known = np.count_nonzero(products)
    return bool(known >= _FEWEST_SIGNS and products.sum() > _ALIKE * known)
