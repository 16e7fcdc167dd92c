"""What is held out together when calibrating: a whole recording, or a block of a long one."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from asdpool.common.errors import AsdpoolError
from asdpool.score.arrays import Flags, Floats, Ints
from asdpool.score.calibration import needed_for

UNUSED = -1
_FEWEST_BLOCKS = 10
_FEW_RECORDINGS = 2.5  # three of about one length are enough to hold one out
_FAR_LONGER = 4

Spans = NDArray[np.float64]  # (windows, 2)


def check_block(block: float | None, window: float) -> None:
    """Refuse a block that holds no window."""
    if block is not None and not window <= block < math.inf:
        raise AsdpoolError(f"a block is at least one window long ({window:g} s), not {block} s")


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
        own = np.arange(len(spans)) * int(np.clip(count, 1, len(spans))) // len(spans)
        current, heard_until = -1, -math.inf
        for (start, end), index in zip(spans, own.tolist(), strict=True):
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
    return np.asarray(
        low & (2 * np.bincount(recordings, low) > np.bincount(recordings))[recordings]
    )
