"""Making a steady machine's detector ignore that every motor wanders in speed and level.

A few minutes of a hum can be so alike that the scorer hears a fraction of a decibel, and no
threshold then lies between such wander and a fault. docs/method.md#steady-machines has more.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from asdpool.detector.signal.frontend import FrontEnd
from asdpool.detector.signal.loudness import FLAT_SHARE
from asdpool.encoders.logmel import BANDS
from asdpool.pipeline.vectors import Vectors
from asdpool.score.arrays import Floats

# Five times a motor's usual wander, since the references may lie to one side of it.
HARMLESS_DB, HARMLESS_SPEED = 2.5, 0.01
_STEADY_DB = 0.5  # references whose bands vary by more show more than such wander themselves
_FEWEST_WINDOWS = 20  # fewer cannot show which values are steady, and blurring would deafen them
_EVEN = 3**0.5  # an even spread of this half width has a standard deviation of 1
_DIGIT_DB = 1 / 512
_TRIED = np.linspace(-5, 5, 101)  # changes of speed, in harmless ones
_CHANCE = 6  # standard deviations, which noise does not reach
_BESIDE_A_TONE = 4  # values on each side, whose median is the sound without it


@dataclass(frozen=True, eq=False)
class Wander:
    """For each member: the `usual` vector in dB, and by how much wander can move each value."""

    usual: list[Vectors]
    reaches: list[Vectors]

    @classmethod
    def of(cls, members: list[Vectors], front_end: FrontEnd | None) -> "Wander | None":
        """None unless the references are standardised spectra, and steady but for their level."""
        if not (front_end and front_end.encoder.fine_and_fast):
            return None
        recipe, found = front_end.recipe, cls([], [])
        is_plain = all(each.transform == "standardise" for each in recipe.scorings)
        if recipe.own_code or not is_plain or len(members[0]) < _FEWEST_WINDOWS:
            return None
        bands = np.median(members[0] - np.median(members[0], axis=0), axis=2)
        if np.quantile(np.abs(bands - np.median(bands, axis=1)[:, None]), 0.75) > _STEADY_DB:
            return None
        for pooler, member in zip(recipe.poolers, members, strict=True):
            spans = front_end.encoder.value_spans(front_end.layers[pooler.source])
            if spans is None or (hz := spans.mean(axis=2)).shape[1] != member.shape[2]:
                return None
            even = levelled(member, np.median(member, axis=0))
            usual, spread = np.median(even, axis=0), even.std(axis=0)
            channels = [_reach(spectrum, hz.ravel()) for spectrum in usual.reshape(-1, hz.size)]
            reach = np.reshape(channels, usual.shape).astype(np.float32)
            found.usual.append(usual)
            found.reaches.append(reach * ((spread > _DIGIT_DB) & (spread < reach)))
        return found

    def blurred(self, members: list[Vectors]) -> list[Vectors]:
        """The references, levelled, with each value moved at random, as far as wander could.

        A window that has wandered is then no farther from them than they are from each other. The
        moves are spread evenly, so one that has not is in their midst. They are drawn from digits
        far below the value's noise, and so are the same at every loading.
        """
        pairs = zip(map(levelled, members, self.usual), self.reaches, strict=True)
        return [rows + _EVEN * reach * (rows / _DIGIT_DB % 2 - 1) for rows, reach in pairs]


class SpeedTest:
    """Whether a steady machine's tones fit far better at over twice the harmless change of speed.

    Dense harmonics slip into each other's blurred places, where the scorer hardly hears them.
    """

    def __init__(self, fine: Vectors) -> None:
        usual = np.median(_slopes(fine), axis=0)
        places, speeds = np.arange(len(usual)) + 1.5, 1 + HARMLESS_SPEED * _TRIED[:, None]
        combs = np.interp(places / speeds, places, usual).astype(np.float32)
        self._combs = combs / np.linalg.norm(combs, axis=1, keepdims=True)
        self.limit = _CHANCE + max(self.lead(fine), 0)

    def lead(self, fine: Vectors) -> float:
        """That of the far speeds in the worst window, in standard deviations of a chance fit."""
        slopes, is_far = _slopes(fine), np.abs(_TRIED) > 2
        fits = self._combs @ slopes.T / slopes.std(axis=1).clip(_DIGIT_DB)
        return float((fits[is_far].max(axis=0) - fits[~is_far].max(axis=0)).max())


def _slopes(fine: Vectors) -> Vectors:
    """The steps from bin to bin below any roll-off, which only tones and noise make."""
    spectra = fine.reshape(len(fine), -1, BANDS * fine.shape[2]).mean(axis=1)
    return np.asarray(np.diff(spectra[:, : int(FLAT_SHARE * spectra.shape[1])]))


def levelled(member: Vectors, usual: Vectors) -> Vectors:
    """With each band at its usual level, unless it is more than harmlessly far from that."""
    axes = (2,) if usual.shape[1] > 2 else (1, 2)  # a band must keep a shape to compare
    compared = usual != 0  # what is masked stays as it is
    offset = np.median((member - usual) * compared, axes, keepdims=True)
    return np.asarray(member - offset * (compared & (np.abs(offset) <= HARMLESS_DB)))


def _reach(spectrum: Vectors, hz: Floats) -> Floats:
    """By how much each value can move, as the tones near it change in level and in pitch."""
    # What is masked takes the last value before it, or the mask's edge would pass for a tone's.
    spectrum = spectrum[np.maximum.accumulate(np.arange(len(spectrum)) * (spectrum != 0))]
    around = sliding_window_view(np.pad(spectrum, _BESIDE_A_TONE, "edge"), 2 * _BESIDE_A_TONE + 1)
    tones = np.abs(spectrum - np.median(around, axis=1)).clip(max=HARMLESS_DB)
    level = sliding_window_view(np.pad(tones, 1), 3).max(axis=1)
    if not (np.diff(hz) > 0).all():  # the values are rates of modulation
        return np.asarray(level)
    speeds = 1 + HARMLESS_SPEED * np.linspace(-1, 1, 20)[:, None]
    pitch = np.abs(np.interp(hz * speeds, hz, spectrum) - spectrum).max(axis=0)
    return np.asarray(np.hypot(level, pitch))
