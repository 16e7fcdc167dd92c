"""Which clips of a cache are scored against which."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
from numpy.typing import NDArray

from asdpool.common.clips import Entry, by_section, section_name
from asdpool.common.errors import AsdpoolError, some_of
from asdpool.evaluation import Truth
from asdpool.extract.completeness import check_complete
from asdpool.extract.leaks import label_leaks
from asdpool.storage import Cache, Clip

FOLDS = 10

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


def listing(cache: Cache) -> tuple[list[Entry], int | None]:
    """What ground truth is matched with: the clips, then the skipped ones, and the edition."""
    return [*cache.clips, *(absent.entry for absent in cache.absent)], cache.edition


def plan_sections(cache: Cache, truth: Truth | None) -> tuple[list[Section], list[str]]:
    """The cache's sections that have clips to score, and the caveats that their figures need."""
    notes = check_complete(cache)
    entries = truth.label(*listing(cache))[: len(cache)] if truth else cache.clips
    notes += label_leaks(cast(Sequence[Clip], entries))  # labelling keeps a clip a clip
    sections, idle = [], []
    for key, positions in by_section(entries).items():
        train = [place for place in positions if entries[place].split == "train"]
        tests = [place for place in positions if entries[place].split in ("test", "")]
        if not tests:
            idle.append(section_name(*key))
            continue
        rows = tuple(entries[place] for place in train + tests)
        held_in = () if train else _assign_folds(key, rows, [cache.clips[at] for at in tests])
        sections.append(Section(*key, tuple(train + tests), rows, len(train), held_in))
    if not sections:
        raise AsdpoolError(
            f"{cache.location} has no test clips; add a test/ or abnormal/ folder to the data, or "
            "use `asdpool fit` to make a detector from normal recordings alone"
        )
    if idle:
        notes.append(f"no test clips, and so no scores, for {some_of(idle)}")
    if crossed := [section for section in sections if section.held_in]:
        notes.append(
            f"no train split for {some_of([section.name for section in crossed])}, so the normal "
            f"clips are cross-validated, in {max(len(section.folds) for section in crossed)} folds"
        )
    return sections, notes


def _assign_folds(
    key: tuple[str, str], entries: Sequence[Entry], clips: Sequence[Clip]
) -> tuple[int, ...]:
    """Deal the normal clips to the folds in the order of their paths. Copies stay together."""
    if any(entry.split == "test" for entry in entries):
        raise AsdpoolError(
            f"{section_name(*key)} has test clips but no usable train clips to compare them "
            "with; add its train/ folder to the data"
        )
    order: dict[str, int] = {}
    held_in = tuple(
        order.setdefault(clip.fingerprint, len(order)) % FOLDS if entry.label == "normal" else -1
        for entry, clip in zip(entries, clips, strict=True)
    )
    if len(order) < 3:
        raise AsdpoolError(
            f"{section_name(*key)} has {len(order)} distinct normal clips and no train split; "
            "cross-validation needs 3, so that two distinct references are left in each fold"
        )
    return held_in
