"""Telling a failed microphone from a quiet or a loud machine."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

Fault = Literal["silent", "clipped"]

SILENT_DBFS = -80.0  # three steps of a 16-bit converter
CLIPPED_SHARE = 0.001
_FULL_SCALE = 0.999
_LOWEST_RAIL = 0.05  # below this, rounding alone flattens a wave's peaks


def sensor_fault(samples: NDArray[np.float32], channel: str) -> Fault | None:
    """What is wrong with the channels that `channel` uses, in a window of (time, channels)."""
    used = {"mix": range(samples.shape[1]), "cancel": range(2)}.get(channel) or [int(channel)]
    waves = [np.ascontiguousarray(samples[:, number]) for number in used]
    # A mix survives one dead channel; cancelling needs both of its own.
    if (all if channel == "mix" else any)(map(_is_silent, waves)):
        return "silent"
    return "clipped" if any(map(_is_clipped, waves)) else None


def _is_silent(wave: NDArray[np.float32]) -> bool:
    """Below the floor, whatever its constant offset, or stuck for half of the window on end."""
    if wave.std(dtype=np.float64) < 10 ** (SILENT_DBFS / 20):
        return True
    moving = np.concatenate([[True], wave[1:] != wave[:-1], [True]])
    return bool(np.diff(np.flatnonzero(moving)).max() >= len(wave) / 2)


def _is_clipped(wave: NDArray[np.float32]) -> bool:
    """Often at full scale, or flat at its own extremes, as when it was clipped before a fader."""
    size = np.abs(wave)
    # Floats beyond 1 may have lost nothing, but a codec or resampler leaves a crowd around it.
    crowd, below = np.histogram(size, [0.8, 0.9, 0.95, 1.05])[0][::-2]
    if np.mean(size >= _FULL_SCALE) > CLIPPED_SHARE and (size.max() <= 1 or crowd > 2 * below):
        return True
    at_rail = ((wave == wave.max()) | (wave == wave.min())) & (size > _LOWEST_RAIL)
    return bool(np.mean(at_rail[1:] & (wave[1:] == wave[:-1])) > CLIPPED_SHARE)
