"""Checks and conversions of samples in memory."""

from numbers import Real

import numpy as np
import soxr
from numpy.typing import ArrayLike, NDArray

from asdpool.common.errors import ClipError

MIN_RATE, MAX_RATE = 100, 1_000_000


def check_rate(sample_rate: object) -> None:
    """Refuse a sample rate that no recorder uses."""
    if not isinstance(sample_rate, Real) or not MIN_RATE <= float(sample_rate) <= MAX_RATE:
        raise ClipError(
            f"the sample rate must be from {MIN_RATE} to {MAX_RATE} Hz, not {sample_rate!r}"
        )


def whole_rate(csv_rate: float | None) -> int | None:
    """The rate that was given for tables of samples, checked and in whole hertz."""
    if csv_rate is None:
        return None
    check_rate(csv_rate)
    return round(csv_rate)


def as_samples(samples: ArrayLike) -> NDArray[np.float32]:
    """Finite float32 samples. 16- and 32-bit PCM is scaled to [-1, 1], as a decoder would."""
    array = np.asarray(samples)
    if array.dtype in (np.int16, np.int32):
        array = array / -float(np.iinfo(array.dtype).min)
    elif array.dtype.kind != "f":
        raise ClipError(f"samples must be floats in [-1, 1], int16 or int32, not {array.dtype}")
    with np.errstate(over="ignore"):
        floats = np.asarray(array, np.float32, order="C")
    if not np.isfinite(floats).all():
        raise ClipError("the samples contain NaN or infinity")
    return floats


def as_wave(wave: ArrayLike, sample_rate: int) -> NDArray[np.float32]:
    """A checked mono wave."""
    check_rate(sample_rate)
    samples = as_samples(wave)
    if samples.ndim != 1:
        raise ClipError(f"a wave must be mono, of shape (samples,), not {samples.shape}")
    if not samples.size:
        raise ClipError("it holds no samples")
    return samples


def resample(wave: NDArray[np.float32], rate: int, new_rate: int) -> NDArray[np.float32]:
    """The wave at `new_rate`, untouched if it is there already."""
    return wave if rate == new_rate else np.asarray(soxr.resample(wave, rate, new_rate, "HQ"))
