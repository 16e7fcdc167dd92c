"""Telling a failed sensor from a quiet or a loud machine."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from asdpool.audio.channels import used_channels

Fault = Literal["silent", "clipped"]
Wave = NDArray[np.float32]

SILENT_DBFS = -80.0  # three steps of a 16-bit converter
CLIPPED_SHARE = 0.001
_FULL_SCALE = 0.999
_LOWEST_RAIL = 0.05  # below this, rounding alone flattens a wave's peaks
_FEWEST_STEPS = 10 ** (SILENT_DBFS / 20) * 2**15
_FAINTEST = 1e-8  # far below the floor of every encoder's spectrum
# Rounding makes a sine's highest value at most 2.4 times as common as the next one.
_PILE = 4


def sensor_fault(samples: Wave, channel: str, own_scale: bool = False) -> Fault | None:
    """What is wrong with the channels that `channel` uses, in a window of (time, channels).

    With `own_scale` the values may be in any unit, such as g or counts, so 1 is not full scale.
    """
    used = used_channels(channel, samples.shape[1])
    waves = [np.ascontiguousarray(samples[:, number]) for number in used]
    # A mix survives one dead channel; cancelling needs both of the two.
    if (all if channel == "mix" else any)(_is_silent(wave, own_scale) for wave in waves):
        return "silent"
    return "clipped" if any(map(_is_saturated if own_scale else _is_clipped, waves)) else None


def _is_silent(wave: Wave, own_scale: bool) -> bool:
    """Below the floor, whatever its constant offset, or stuck for half of the window at a stretch.

    Small floats are only silent if they are no more than a converter's last few steps.
    """
    spread = wave.std(dtype=np.float64)
    if spread < 10 ** (SILENT_DBFS / 20) and (
        not own_scale
        or spread < _FAINTEST
        or spread < _FEWEST_STEPS * np.diff(np.unique(wave)).min()
    ):
        return True
    moving = np.concatenate([[True], wave[1:] != wave[:-1], [True]])
    return bool(np.diff(np.flatnonzero(moving)).max() >= len(wave) / 2)


def _is_clipped(wave: Wave) -> bool:
    """Often at full scale, or flat at its own extremes, as when it was clipped before a fader."""
    size = np.abs(wave)
    if np.mean(size >= _FULL_SCALE) > CLIPPED_SHARE and (size.max() <= 1 or _crowds(wave, 2)):
        return True
    at_rail = ((wave == wave.max()) | (wave == wave.min())) & (size > _LOWEST_RAIL)
    return bool(np.mean(at_rail[1:] & (wave[1:] == wave[:-1])) > CLIPPED_SHARE)


def _crowds(wave: Wave, ratio: float) -> bool:
    """Whether values gather around 1, as a codec or a resampler leaves a clipped wave."""
    crowd, below = np.histogram(np.abs(wave), [0.8, 0.9, 0.95, 1.05])[0][::-2]
    return bool(crowd > ratio * below)


def _is_saturated(wave: Wave) -> bool:
    """Whether values pile up at the wave's own extremes, wherever those lie."""
    piled = 0
    for side in (wave, -wave):
        top = side == side.max()
        count, rest = np.count_nonzero(top), side[~top]
        piled += int(count * (count > _PILE * (np.count_nonzero(rest == rest.max()) + 1)))
    if piled > CLIPPED_SHARE * len(wave):
        return True
    # Audio that was clipped and then resampled reaches just past both 1 and -1.
    reach = sorted([wave.max(), -wave.min()])
    return bool(reach[0] > 1 and reach[1] < 1.5 and _crowds(wave, _PILE - 1))
