"""Tests for sounds that anyone would hear: a tone, hiss or knocks that no reference has.

The nearest neighbour averages over values, bands and views. That buries a tone, which changes
three of 2048 values, and where references differ widely it buries hiss and knocks too. These tests
ask only how far a window rises above the references. docs/method.md#plain-sounds has the reasons.
"""

from copy import copy
from dataclasses import dataclass

import numpy as np

from asdpool.common.threads import cached_attribute
from asdpool.detector.calibration.blocks import ReferenceWindows
from asdpool.detector.calibration.stretches import Stretches, held_out_folds, natural_order
from asdpool.detector.signal.frontend import FrontEnd
from asdpool.detector.signal.summary import decibels
from asdpool.encoders.logmel import BANDS
from asdpool.encoders.spectra import FAST, FINE, Spectra
from asdpool.pipeline.vectors import Vectors
from asdpool.score.arrays import Flags, Floats, Ints
from asdpool.score.audit import far_out

# The least that counts, in dB, for each measure of `_Ceiling.excess`. A sound as loud as the
# machine has 0 in the first three, less the part that the references explain.
_LEAST = np.array([-2.0, -3.0, -5.0, 3.0, 10.0])
_MARGIN = 1.0  # dB above what any reference reaches
_LINE_ROOM, _TONES_ROOM = 2, 10  # times the references' prominence, below which nothing is new
_SPEED = 0.015  # by which a reference's tones may move
_FLOOR_BINS = 32  # 125 Hz, whose median no tone lifts
_INAUDIBLE, _NOTHING = 1e-5, 1e-10  # of the highest peak, and as a ratio of powers
_OFFSET_BINS = 4  # hold a sensor's constant offset


def tested_members(front_end: FrontEnd) -> tuple[int, int] | None:
    """Which members are the fine view's mean and the fast view's peaks, if the tests apply."""
    members = {
        (front_end.layers[pooler.source], str(pooler.pooling), str(pooler.preprocessing)): number
        for number, pooler in enumerate(front_end.recipe.poolers)
    }
    fine, fast = members.get((FINE, "mean", "none")), members.get((FAST, "max", "none"))
    applies = isinstance(front_end.encoder, Spectra) and not front_end.model_only
    return (fine, fast) if applies and fine is not None and fast is not None else None


@dataclass(frozen=True)
class _Powers:
    """Each array is (windows, channels, frequencies)."""

    prominence: Floats  # of each bin of the fine view over its floor
    floor: Floats  # for each block of bins
    peaks: Floats  # of the fast view

    @classmethod
    def of(cls, fine: Vectors, fast: Vectors) -> "_Powers":
        shape = len(fine), fine.shape[1] // BANDS, -1
        blocks = fine.reshape(*shape, _FLOOR_BINS)
        floor = np.partition(blocks, _FLOOR_BINS // 2)[..., _FLOOR_BINS // 2]
        prominence = _power(blocks - floor[..., None]).reshape(shape)
        prominence[..., :_OFFSET_BINS] = 0
        return cls(prominence, _power(floor), _power(fast).reshape(shape))

    def __getitem__(self, rows: Flags) -> "_Powers":
        return _Powers(self.prominence[rows], self.floor[rows], self.peaks[rows])

    def above(self, prominence: Floats | int) -> Floats:
        """Each bin's power beyond this prominence. No change of gain makes a tone new."""
        return np.maximum(self.prominence - prominence, 0) * self.floor.repeat(_FLOOR_BINS, axis=2)

    @cached_attribute
    def whole(self) -> Floats:
        return np.asarray(self.above(0).sum(axis=2))

    @property
    def crest(self) -> Floats:
        return np.asarray(self.peaks.sum(axis=2) / self.whole)

    def against_rest(self, part: Floats) -> Floats:
        return part / np.maximum(self.whole - part, self.whole / 1e4)

    def line(self, prominence: Floats | int) -> Floats:
        """The strongest three bins, which a steady tone fills, against the rest."""
        bins = self.above(prominence)
        return self.against_rest((bins[..., :-2] + bins[..., 1:-1] + bins[..., 2:]).max(axis=2))


def _power(decibels: Vectors) -> Floats:
    return np.asarray(np.exp(decibels.astype(np.float64) * (np.log(10) / 10)))


class _Ceiling:
    """The most that some references reach."""

    def __init__(self, references: _Powers) -> None:
        bins = np.arange(references.prominence.shape[2])
        reach = np.ceil(_SPEED * (bins + 1)).astype(int)
        edges = np.column_stack([bins - reach, bins + reach + 1]).clip(0, len(bins)).ravel()
        highest = np.pad(references.prominence.max(axis=0), [(0, 0), (0, 1)])
        self._prominence = np.maximum.reduceat(highest, edges, axis=1)[:, ::2]
        self._floors, self._peaks = references.floor, references.peaks.max(axis=0)
        self._peaks += self._peaks.max(axis=1, keepdims=True) * _INAUDIBLE
        self._crest = references.crest.max(axis=0)

    def excess(self, heard: _Powers) -> Floats:
        """(windows, channels, 5) in dB: a new line, new tones and hiss; the crest and the peaks.

        Hiss is judged by the reference that leaves the least of it.
        """
        line = heard.line(_LINE_ROOM * self._prominence)
        tones = heard.above(_TONES_ROOM * self._prominence).sum(axis=2)
        hiss = np.array([np.maximum(row - self._floors, 0).sum(2).min(0) for row in heard.floor])
        new = line, heard.against_rest(tones), heard.against_rest(_FLOOR_BINS * hiss)
        peaks = (heard.peaks / self._peaks).max(axis=2)
        return decibels(np.stack([*new, heard.crest / self._crest, peaks], axis=2), _NOTHING)


class PlainTests:
    """A window that passes a limit scores above `top`, which is the highest held-out score.

    No window that counts passes one when it is held out, so the threshold stays as it is.
    """

    def __init__(
        self,
        members: tuple[int, int],
        windows: ReferenceWindows,
        stretches: Stretches | None,
        isolated: Ints,
        scores: Floats,
        top: float,
    ) -> None:
        self._members, self._vectors = members, [windows.members[number] for number in members]
        self._learnt = np.isin(np.arange(len(scores)), isolated, invert=True)
        self._top, self._step = top, top - float(np.median(scores))
        references = _Powers.of(*self._vectors)
        reached = np.empty((*references.whole.shape, len(_LEAST)))
        folds = (stretches.numbers, stretches.gap) if stretches else (windows.units, 0)
        for kept, held in held_out_folds(*folds, natural_order(windows.owners)):
            others = kept & self._learnt if (kept & self._learnt).any() else kept
            reached[held] = _Ceiling(references[others]).excess(references[held])
        # At another speed every line is new, so one must outweigh all that the references have.
        reached[..., 0] = decibels(references.line(0), _NOTHING)
        # One odd recording must not deafen the tests.
        odd = far_out(scores) & (windows.units == windows.units[scores.argmax()])
        counts = windows.counting(scores, isolated) & self._learnt & ~odd
        self._limits = np.maximum(_LEAST, reached[counts].max(axis=0, initial=-np.inf) + _MARGIN)
        self._ceiling = _Ceiling(references[self._learnt])

    def score(self, vectors: list[Vectors]) -> float:
        """That of the worst window. Each dB adds the distance from the usual score to the top."""
        heard = _Powers.of(*(vectors[number] for number in self._members))
        beyond = float((self._ceiling.excess(heard) - self._limits).max())
        return self._top + self._step * beyond if beyond > 0 else -np.inf

    def only(self, kept: Flags) -> "PlainTests":
        """With the same limits, as if all but the `kept` windows were new."""
        tests = copy(self)
        tests._ceiling = _Ceiling(_Powers.of(*self._vectors)[self._learnt & kept])
        return tests
