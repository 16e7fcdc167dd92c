"""What is held out together when calibrating: a whole recording, or a block of a long one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from asdpool.common.threads import cached_attribute
from asdpool.detector.calibration.wander import Wander, levelled
from asdpool.detector.references import Reference
from asdpool.pipeline.recipes import Recipe
from asdpool.pipeline.vectors import Vectors
from asdpool.score import ReferenceModel
from asdpool.score.arrays import Flags, Floats, Ints
from asdpool.score.audit import far_out
from asdpool.score.calibration import needed_for

UNUSED = -1
_FEWEST_BLOCKS = 10
_FEW_RECORDINGS = 2.5  # three of about one length are enough to hold one out
_FAR_LONGER = 4

Spans = NDArray[np.float64]  # (windows, 2)


@dataclass(frozen=True, eq=False)
class ReferenceWindows:
    """The windows that are fitted, as rows. Their `units` are held out together."""

    owners: list[Reference]
    recordings: Ints  # the owners' numbers
    units: Ints  # recordings, or blocks of time where those are too few
    spans: Spans
    members: list[Vectors]
    in_blocks: bool
    wander: Wander | None = None

    @classmethod
    def of(
        cls, references: Sequence[Reference], rate: float, block: float | None
    ) -> "ReferenceWindows":
        spans = [reference.spans for reference in references]
        units = held_out_groups(spans, rate, block)
        used = units != UNUSED
        recordings = np.repeat(np.arange(len(references)), list(map(len, spans)))[used]
        members = zip(*(reference.vectors for reference in references), strict=True)
        vectors = [np.concatenate(member)[used] for member in members]
        owners, in_blocks = [references[n] for n in recordings], units.max() >= len(references)
        return cls(owners, recordings, units[used], np.concatenate(spans)[used], vectors, in_blocks)

    @property
    def unit_name(self) -> str:
        return "blocks of time" if self.in_blocks else "recordings"

    @cached_attribute
    def unit_seconds(self) -> float:
        """How long a typical unit is. The false-alarm rate is for sound of this length."""
        ends = np.flatnonzero(np.diff(self.units, append=-1))
        starts = np.concatenate([[0], ends[:-1] + 1])
        return float(np.median(self.spans[ends, 1] - self.spans[starts, 0]))

    @cached_attribute
    def compared(self) -> list[Vectors]:
        """The `members` as the scorer gets them."""
        return self.wander.blurred(self.members) if self.wander else self.members

    def levelled(self, vectors: list[Vectors]) -> list[Vectors]:
        """New windows' vectors, less any harmless change of level."""
        return list(map(levelled, vectors, self.wander.usual)) if self.wander else vectors

    def counting(self, scores: Floats, isolated: Ints, among: Flags | slice = slice(None)) -> Flags:
        """Which scores count. As in the model's own calibration, doubtful ones far out do not."""
        doubtful = np.array([owner.vouched for owner in self.owners])
        doubtful[isolated] = True
        return np.asarray(~(doubtful[among] & far_out(scores[among])))

    def fit(self, recipe: Recipe, kept: Flags | slice = slice(None)) -> ReferenceModel:
        return recipe.fit(
            [member[kept] for member in self.compared],
            groups=self.units[kept],
            vouched=np.array([owner.vouched for owner in self.owners])[kept],
            targets=np.array([owner.target for owner in self.owners])[kept],
        )


def held_out_groups(
    recordings: Sequence[Spans], rate: float, block: float | None
) -> NDArray[np.intp]:
    """Number each window's recording or block. One that overlaps the block before is UNUSED.

    Windows of one recording resemble each other more than they will a new recording, so blocks
    are for where holding out a recording would leave too little to compare it with.
    """
    lengths = np.array([spans[-1, 1] - spans[0, 0] for spans in recordings])
    if block is not None:
        blocks = lengths // block
    elif lengths.sum() ** 2 / (lengths**2).sum() < _FEW_RECORDINGS:
        # As long as the rate allows.
        blocks = np.ceil(max(needed_for(rate), _FEWEST_BLOCKS) * lengths / lengths.sum())
    else:
        usual = np.median(lengths)
        blocks = np.where(lengths > _FAR_LONGER * usual, lengths // usual, 1)
    groups: list[int] = []
    number = -1
    for spans, count in zip(recordings, blocks, strict=True):
        indices = np.arange(len(spans)) * int(np.clip(count, 1, len(spans))) // len(spans)
        current, heard_until = -1, -math.inf
        for (start, end), index in zip(spans, indices.tolist(), strict=True):
            if index != current and start < heard_until - 1e-6:
                groups.append(UNUSED)
                continue
            number, current, heard_until = number + (index != current), index, end
            groups.append(number)
    return np.array(groups)


def flattered(scores: Floats, groups: Ints, recordings: Ints) -> Flags:
    """The windows of long recordings that score low only since their own blocks are near copies.

    They lie below every recording that was held out whole, as most of their recording does.
    """
    starts = np.flatnonzero(np.diff(recordings, prepend=-1))
    divided = np.maximum.reduceat(groups, starts) > groups[starts]
    if np.count_nonzero(~divided) < _FEWEST_BLOCKS:
        return np.zeros(len(scores), bool)
    low = scores < scores[~divided[recordings]].min()
    mostly_low = 2 * np.bincount(recordings, low) > np.bincount(recordings)
    return np.asarray(low & mostly_low[recordings])
