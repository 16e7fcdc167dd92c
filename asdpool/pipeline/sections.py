"""Which clips of a section are scored against which."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from asdpool.common.clips import Entry, section_name

Rows = slice | NDArray[np.intp]


@dataclass(frozen=True)
class Fold:
    """One reference set and the clips that it scores, as rows of a section's vectors."""

    references: Rows
    tests: Rows


@dataclass(frozen=True)
class Section:
    """One machine section or id. Its rows are the train clips, then the test clips.

    Without a train split, `held_in` gives the fold that holds out each normal clip, and -1 for
    the other clips, which every fold scores.
    """

    machine: str
    section: str
    positions: tuple[int, ...]  # of each row in the cache
    entries: tuple[Entry, ...]
    train: int
    held_in: tuple[int, ...] = ()

    @property
    def name(self) -> str:
        return section_name(self.machine, self.section)

    @property
    def tests(self) -> tuple[Entry, ...]:
        return self.entries[self.train :]

    @cached_property
    def folds(self) -> list[Fold]:
        if not self.held_in:
            return [Fold(slice(0, self.train), slice(self.train, None))]
        held_in = np.array(self.held_in)
        return [
            Fold(
                references=np.flatnonzero((held_in != fold) & (held_in >= 0)),
                tests=np.flatnonzero((held_in == fold) | (held_in < 0)),
            )
            for fold in range(held_in.max() + 1)
        ]

    def merge(self, per_fold: Sequence[NDArray[np.float64]]) -> NDArray[np.float64]:
        """One value per test clip: the mean over the folds that scored it."""
        if not self.held_in:
            return per_fold[0]
        total, count = np.zeros((2, len(self.entries)))
        for fold, values in zip(self.folds, per_fold, strict=True):
            total[fold.tests] += values
            count[fold.tests] += 1
        return np.asarray(total / count)
