"""Dividing a cache's clips into sections, with their labels and folds."""

from collections.abc import Sequence
from typing import cast

from asdpool.common.clips import Entry, by_section, section_name
from asdpool.common.errors import AsdpoolError, Note, some_of
from asdpool.evaluation import Truth
from asdpool.pipeline.sections import Section
from asdpool.storage import Cache, Clip
from asdpool.storage.completeness import check_complete
from asdpool.storage.leaks import label_leaks

FOLDS = 10


def listing(cache: Cache) -> tuple[list[Entry], int | None]:
    """What ground truth is matched with: the clips, then the skipped ones, and the edition."""
    return [*cache.clips, *(absent.entry for absent in cache.absent)], cache.edition


def plan_sections(cache: Cache, truth: Truth | None) -> tuple[list[Section], list[Note]]:
    """The cache's sections that have clips to score, and the notes that their figures need."""
    notes = check_complete(cache)
    entries = truth.label(*listing(cache))[: len(cache)] if truth else cache.clips
    notes += label_leaks(cast(Sequence[Clip], entries))  # labelling keeps a clip a clip
    sections, untested = [], []
    for key, positions in by_section(entries).items():
        train = [place for place in positions if entries[place].split == "train"]
        tests = [place for place in positions if entries[place].split in ("test", "")]
        if not tests:
            untested.append(section_name(*key))
            continue
        rows = tuple(entries[place] for place in train + tests)
        held_in = () if train else _assign_folds(key, rows, [cache.clips[place] for place in tests])
        sections.append(Section(*key, tuple(train + tests), rows, len(train), held_in))
    if not sections:
        raise AsdpoolError(
            f"{cache.location} has no test clips; add a test/ or abnormal/ folder to the data, or "
            "use `asdpool fit` to make a detector from normal recordings alone"
        )
    if untested:
        notes.append(Note(f"no test clips, and so no scores, for {some_of(untested)}", "data"))
    if unsplit := [section for section in sections if section.held_in]:
        text = (
            f"no train split for {some_of([section.name for section in unsplit])}, so the normal "
            f"clips are cross-validated, in {max(len(section.folds) for section in unsplit)} folds"
        )
        notes.append(Note(text, "data"))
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
