"""Samples in memory: checking them, and making the one wave that is encoded from their channels."""

from numbers import Real

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from asdpool.common.errors import AsdpoolError, ClipError

MIN_RATE, MAX_RATE = 100, 1_000_000

AUTO = "auto"  # the first channel of audio, and the only signal of a table
ALL = "all"  # each channel apart, as a detector hears them
NEAR_FAR = "near-far"  # the frames of channel 0 less FAR_WEIGHT times those of channel 1
FAR_WEIGHT = 0.5
PAIRED = ("cancel", NEAR_FAR)
_CANCEL_HOP_SECONDS = 0.032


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


def parse_channel(channel: int | str) -> str:
    """The canonical spelling of a number, ``auto``, ``mix``, ``cancel`` or a column's name."""
    text = str(channel).strip().lower()
    if text.isdecimal() and len(text) < 5:
        return str(int(text))
    if isinstance(channel, str) and any(map(str.isalpha, text)):
        return text
    raise AsdpoolError(
        f"the channel must be a number from 0, a column's name, mix or cancel, not {channel!r}"
    )


def is_column_name(channel: str) -> bool:
    return channel not in (AUTO, ALL, "mix", *PAIRED) and not channel.isdecimal()


def recorded_channel(channel: str) -> str:
    """How caches and settings files name the choice."""
    return "0" if channel == AUTO else channel


def check_channel(channel: str, available: int) -> None:
    """Refuse a choice that a recording with `available` channels cannot meet."""
    if channel in PAIRED and available < 2:
        raise ClipError(f"it is mono, but channel {channel!r} needs a near and a far microphone")
    if channel.isdecimal() and int(channel) >= available:
        raise ClipError(
            f"it has no channel {channel}: there are {available}, and they are counted from 0"
        )


def used_channels(channel: str, available: int) -> list[int]:
    """The channels that `channel` reads. A column that is chosen by name is read as the first."""
    if channel in (ALL, "mix"):
        return list(range(available))
    return [0, 1] if channel in PAIRED else [int(channel) if channel.isdecimal() else 0]


def select_channel(samples: NDArray[np.float32], channel: str, rate: int) -> NDArray[np.float32]:
    """The mono wave that `channel` names, from samples of shape (time, channels)."""
    check_channel(channel, samples.shape[1])
    if channel == ALL:
        raise ClipError("only a detector hears all channels; give --channel a number, or mix")
    if channel == "mix":
        return np.asarray(samples.mean(axis=1), np.float32)
    if channel == "cancel":
        return cancel_far(samples[:, 0], samples[:, 1], rate)
    return np.ascontiguousarray(samples[:, used_channels(channel, 1)[0]])


def cancel_far(
    near: NDArray[np.float32], far: NDArray[np.float32], rate: int
) -> NDArray[np.float32]:
    """Subtract from the near microphone what the far one predicts.

    For each STFT bin, ``N - H F`` with the least-squares ``H = sum_t N conj(F) / sum_t |F|^2``.
    """
    hop = max(1, round(_CANCEL_HOP_SECONDS * rate))
    # Applied before and after the transform, a sine window sums to one at half overlap.
    window = np.sin(np.pi * np.arange(2 * hop) / (2 * hop))

    def spectra(wave: NDArray[np.float32]) -> NDArray[np.complex128]:
        padded = np.pad(wave, (hop, hop + -len(wave) % hop))
        return np.asarray(np.fft.rfft(sliding_window_view(padded, 2 * hop)[::hop] * window))

    far_spectra = spectra(far)
    cross = (spectra(near) * far_spectra.conj()).sum(axis=0)
    power = (np.abs(far_spectra) ** 2).sum(axis=0)
    transfer = np.divide(cross, power, out=np.zeros_like(cross), where=power > 0)
    pieces = np.fft.irfft(far_spectra * transfer) * window
    predicted = (pieces[:-1, hop:] + pieces[1:, :hop]).ravel()[: len(near)]
    return np.asarray(near - predicted, np.float32)
