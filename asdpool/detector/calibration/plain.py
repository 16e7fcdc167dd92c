"""Tests for sounds that anyone would hear: a tone, hiss or knocks that no reference has.

The nearest neighbour averages over values, bands and views. That buries a tone, which changes
three of 2048 values, and where references differ widely it buries hiss and knocks too. These tests
ask only how far a window rises above the references. docs/method.md#plain-sounds has the reasons,
and docs/measurements.md#alarms the results at half and at double each constant.
"""

from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass

import numpy as np

from asdpool.detector.calibration.blocks import ReferenceWindows
from asdpool.detector.calibration.wander import SpeedTest
from asdpool.detector.signal.frontend import FrontEnd
from asdpool.detector.signal.loudness import FLAT_SHARE
from asdpool.detector.signal.summary import decibels
from asdpool.encoders.logmel import BANDS
from asdpool.pipeline.vectors import Vectors
from asdpool.score.arrays import Flags, Floats, Ints
from asdpool.score.audit import far_out

MARGIN = 1.0  # dB, the least change of level that people notice
# In dB against the rest, for a tone or hiss as loud as the machine. References may explain half of
# a hiss. The limits lie a margin below these, and a margin above any held-out reference.
TONE, HISS = 0.0, -3.0
CREST, PEAKS = 3.0, 10.0  # dB over the references': twice the power, and twice the loudness
REACH = np.array([6, 0.108])  # an auditory filter's width: bins of 4 Hz, and a share of the pitch
ROOM = 2.0  # times the references' prominence, which the scatter of noise does not reach
_FLOOR_BINS = 32  # 125 Hz, whose median no tone lifts
_INAUDIBLE, _NOTHING = 1e-5, 1e-10  # of the highest peak, and as a ratio of powers
_OFFSET_BINS = 4  # hold a sensor's constant offset


def tested_members(front_end: FrontEnd) -> list[int]:
    """Which members are the fine view's mean and the fast view's peaks, if there are both."""
    members = [
        (front_end.layers[pooler.source], f"{pooler.preprocessing} {pooler.pooling}")
        for pooler in front_end.recipe.poolers
    ]
    wanted = list(zip(front_end.encoder.fine_and_fast, ("none mean", "none max"), strict=False))
    return list(map(members.index, wanted)) if set(wanted) <= set(members) else []


@dataclass(frozen=True)
class _Powers:
    """Each array is (windows, channels, frequencies), in the same units as the `whole`."""

    bins: Floats  # of the fine view
    prominence: Floats  # of each bin over its floor
    floor: Floats  # for each block of bins
    peaks: Floats  # of the fast view
    whole: Floats  # (windows, channels)
    white: Floats  # the share of the whole that white noise under the floor could have

    @classmethod
    def of(cls, fine: Vectors, fast: Vectors) -> "_Powers":
        shape = len(fine), fine.shape[1] // BANDS, -1
        bins = _power(fine).reshape(shape)
        floor = np.partition(bins.reshape(*shape, _FLOOR_BINS), _FLOOR_BINS // 2)
        floor = floor[..., _FLOOR_BINS // 2]
        bins[..., :_OFFSET_BINS] = 0
        whole, lowest = bins.sum(axis=2), floor[..., : int(FLAT_SHARE * floor.shape[2])].min(axis=2)
        prominence, white = bins / floor.repeat(_FLOOR_BINS, axis=2), lowest * bins.shape[2] / whole
        return cls(bins, prominence, floor, _power(fast).reshape(shape), whole, white)

    def __getitem__(self, rows: Flags) -> "_Powers":
        return _Powers(*(values[rows] for values in vars(self).values()))

    @property
    def crest(self) -> Floats:
        return np.asarray(self.peaks.sum(axis=2) / self.whole)


def _power(decibels: Vectors) -> Floats:
    return np.asarray(np.exp(decibels.astype(np.float64) * (np.log(10) / 10)))


class _Ceiling:
    """The most that some references reach. Each of their tones covers those that sound alike."""

    def __init__(self, references: _Powers) -> None:
        bins = np.arange(references.bins.shape[2])
        reach = np.ceil(REACH[0] + REACH[1] * bins).astype(int)
        edges = np.column_stack([bins - reach, bins + reach + 1]).clip(0, len(bins)).ravel()
        highest = np.pad(references.prominence.max(axis=0), [(0, 0), (0, 1)])
        self._prominence = np.maximum.reduceat(highest, edges, axis=1)[:, ::2]
        self._floors, self._peaks = references.floor, references.peaks.max(axis=0)
        self._peaks += self._peaks.max(axis=1, keepdims=True) * _INAUDIBLE
        self._crest, self._white = references.crest.max(axis=0), references.white.max(axis=0)

    def excess(self, heard: _Powers) -> Floats:
        """(windows, channels, 6) in dB. Four are the power of a new sound against the rest.

        They are the strongest three bins, which a steady tone fills; all tones; hiss, by the
        reference that leaves the least of it; and white hiss, at any gain. Then crest and peaks.
        """
        new = heard.bins * (heard.prominence > self._prominence)
        line = (new[..., :-2] + new[..., 1:-1] + new[..., 2:]).max(axis=2)
        tones = np.vecdot(new, heard.prominence > ROOM * self._prominence)
        hiss = np.array([np.maximum(row - self._floors, 0).sum(2).min(0) for row in heard.floor])
        white = np.maximum(heard.white - self._white, 0)
        shares = np.array([line, tones, _FLOOR_BINS * hiss, white * heard.whole]) / heard.whole
        ratios = heard.crest / self._crest, (heard.peaks / self._peaks).max(axis=2)
        return decibels(np.dstack([*shares / np.maximum(1 - shares, 1e-4), *ratios]), _NOTHING)


class PlainTests:
    """A window that passes a limit scores above `top`, which is the highest held-out score.

    No window that counts passes one when it is held out, so the threshold stays as it is.
    """

    def __init__(
        self,
        members: list[int],
        windows: ReferenceWindows,
        folds: Iterable[tuple[Flags, Flags]],
        isolated: Ints,
        scores: Floats,
        top: float,
    ) -> None:
        self._members, self._vectors = members, [windows.members[number] for number in members]
        self._learnt = np.isin(np.arange(len(scores)), isolated, invert=True)
        self._top, self._step = top, top - float(np.median(scores))
        references = _Powers.of(*self._vectors)
        least = [*np.repeat([TONE, HISS], 2) - MARGIN, CREST, PEAKS]
        reached = np.empty((*references.whole.shape, len(least)))
        for kept, held in folds:
            others = kept & self._learnt if (kept & self._learnt).any() else kept
            reached[held] = _Ceiling(references[others]).excess(references[held])
        # One odd recording must not deafen the tests.
        odd = far_out(scores) & (windows.units == windows.units[scores.argmax()])
        counts = windows.counting(scores, isolated) & self._learnt & ~odd
        highest = reached[counts].max(axis=0, initial=-np.inf)
        self._limits = np.maximum(least, highest + MARGIN)
        self._ceiling = _Ceiling(references[self._learnt])
        self._speed = windows.wander and SpeedTest(self._vectors[0][self._learnt])

    def score(self, vectors: list[Vectors]) -> float:
        """That of the worst window. Each dB adds the distance from the usual score to the top."""
        heard = _Powers.of(*(vectors[number] for number in self._members))
        beyond = float((self._ceiling.excess(heard) - self._limits).max())
        if self._speed:
            beyond = max(beyond, self._speed.lead(vectors[self._members[0]]) - self._speed.limit)
        return self._top + self._step * beyond if beyond > 0 else -np.inf

    def only(self, kept: Flags) -> "PlainTests":
        """With the same limits, as if all but the `kept` windows were new."""
        tests = copy(self)
        tests._ceiling = _Ceiling(_Powers.of(*self._vectors)[self._learnt & kept])
        return tests
