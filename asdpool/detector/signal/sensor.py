"""Telling a failed sensor from a quiet or a loud machine, by what the references do."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asdpool.audio.waves import used_channels

Fault = Literal["silent", "clipped"]
Wave = NDArray[np.float32]

FLOOR = 1e-4  # -80 dBFS
CLIPPED_SHARE = 0.001
_STUCK_SHARE = 0.499
_FULL_SCALE = 0.999
_LOWEST_RAIL = 0.05  # below this, rounding alone flattens a wave's peaks
_FEWEST_STEPS = FLOOR * 2**15  # of a converter
_FAINTEST = 1e-8  # far below the floor of every encoder's spectrum
# Rounding makes a sine's highest value at most 2.4 times as common as the next one.
_PILE = 4


class Signs(NamedTuple):
    """How far sound shows each sign of a failed sensor, in its worst channel. 0 is not at all."""

    clipped: float = 0.0  # the share of the samples
    stuck: float = 0.0  # the longest share of the window with one value
    faint: float = 0.0  # how many times smaller than the `FLOOR`
    dead: float = 0.0  # the share of the channels that move by less than a converter's step

    @classmethod
    def of(cls, samples: Wave, channel: str, own_scale: bool = False) -> "Signs":
        """Of the channels that `channel` uses, in a window of (time, channels).

        With `own_scale` the values may be in any unit, such as g or counts, so 1 is not full scale.
        """
        used = used_channels(channel, samples.shape[1])
        waves = (np.ascontiguousarray(samples[:, number]) for number in used)
        if not (live := [signs for wave in waves if (signs := _live_signs(wave, own_scale))]):
            return cls(dead=1.0)
        if channel == "mix":  # it survives as long as one channel does
            return worst(live)._replace(
                stuck=min(signs.stuck for signs in live), faint=min(signs.faint for signs in live)
            )
        return worst(live)._replace(dead=1 - len(live) / len(used))

    def fault(self, usual: "Signs") -> Fault | None:
        """What is wrong with a sensor whose signs were at most the `usual` ones when it worked.

        Each has room to vary. Noise that is clipped in a share p of its samples is clipped in
        about the square root of p at twice the power.
        """
        lost = self.dead == 1 or self.dead > usual.dead or self.faint > max(1, 2 * usual.faint)
        if lost or self.stuck > max(_STUCK_SHARE, usual.stuck**0.5):
            return "silent"
        return "clipped" if self.clipped > max(CLIPPED_SHARE, usual.clipped**0.5) else None


NO_SIGNS = Signs()


def worst(many: Iterable[Signs]) -> Signs:
    """The most of each sign."""
    return Signs(*map(max, zip(*many, strict=True)))


def _live_signs(wave: Wave, own_scale: bool) -> Signs | None:
    """None for a dead channel. Small floats are faint only within a converter's last few steps."""
    spread, floor = float(wave.std(dtype=np.float64)), FLOOR
    if spread < FLOOR:
        if spread < _FAINTEST or spread < (step := float(np.diff(np.unique(wave)).min())):
            return None
        floor = min(FLOOR, _FEWEST_STEPS * step) if own_scale else FLOOR
    moving = np.concatenate([[True], wave[1:] != wave[:-1], [True]])
    stuck = float(np.diff(np.flatnonzero(moving)).max() / len(wave))
    return Signs((_saturated if own_scale else _clipped)(wave), stuck, floor / spread)


def _clipped(wave: Wave) -> float:
    """The share at full scale, or flat at its own extremes, as if clipped before a fader."""
    size = np.abs(wave)
    full = np.mean(size >= _FULL_SCALE) if size.max() <= 1 or _crowds(wave, 2) else 0.0
    at_rail = ((wave == wave.max()) | (wave == wave.min())) & (size > _LOWEST_RAIL)
    return max(float(full), float(np.mean(at_rail[1:] & (wave[1:] == wave[:-1]))))


def _crowds(wave: Wave, ratio: float) -> bool:
    """Whether values gather around 1, as a codec or a resampler leaves a clipped wave."""
    crowd, below = np.histogram(np.abs(wave), [0.8, 0.9, 0.95, 1.05])[0][::-2]
    return bool(crowd > ratio * below)


def _saturated(wave: Wave) -> float:
    """The share of values that pile up at the wave's own extremes, wherever those lie."""
    # Audio that was clipped and then resampled reaches just past both 1 and -1.
    reach = sorted([wave.max(), -wave.min()])
    if reach[0] > 1 and reach[1] < 1.5 and _crowds(wave, _PILE - 1):
        return float(np.mean(np.abs(wave) >= _FULL_SCALE))
    piled = 0
    for side in (wave, -wave):
        top = side == side.max()
        count, rest = np.count_nonzero(top), side[~top]
        piled += int(count * (count > _PILE * (np.count_nonzero(rest == rest.max()) + 1)))
    return piled / len(wave)
