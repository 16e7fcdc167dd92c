"""Dividing caches' clips into sections, with their labels and folds, and holding those open."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import cast

from asdpool.common.clips import PART_NAMES, Entry, by_section, group_by, section_name
from asdpool.common.errors import AsdpoolError, Note, some_of
from asdpool.common.files import StrPath
from asdpool.common.layers import LayerChoice, Layers
from asdpool.evaluation import Truth, load_truth
from asdpool.experiment.matching import check_same_clips, clip_stem, versions
from asdpool.pipeline.memory import Memory
from asdpool.pipeline.open_section import OpenSection
from asdpool.pipeline.sections import Section
from asdpool.storage import Cache, Clip
from asdpool.storage.checks import check_complete, refuse_format_leaks
from asdpool.storage.choosing import CacheLike, CacheSet

FOLDS = 10
Names = str | Sequence[str] | None


def listing(cache: Cache) -> tuple[list[Entry], int | None]:
    """What ground truth is matched with: the clips, then the skipped ones, and the edition."""
    return [*cache.clips, *(absent.entry for absent in cache.absent)], cache.edition


def plan_sections(
    cache: Cache, truth: Truth | None, searched: Sequence[Cache] = ()
) -> tuple[list[Section], list[Note]]:
    """The cache's sections that have clips to score, and the notes that their figures need.

    Versions of one recording are looked for in `searched`, which are caches of the same data, so
    that all their figures cover the same clips.
    """
    notes = check_complete(cache)
    labelled = truth.label(*listing(cache))[: len(cache)] if truth else cache.clips
    entries = list(cast(Sequence[Clip], labelled))  # labelling keeps a clip a clip
    refuse_format_leaks(entries, cache.provenance)
    layers = group_by(searched, lambda other: other.location).values()
    recordings = _recordings([pair for first, *_ in layers for pair in versions(first)])
    sections, untested, leaked = [], [], []
    for key, positions in by_section(entries).items():
        train = [place for place in positions if entries[place].split == "train"]
        tests = [place for place in positions if entries[place].split in ("test", "")]
        if not tests:
            untested.append(section_name(*key))
            continue
        for place in tests if train and recordings else ():
            # It is scored like any other, but without a label no figure counts it.
            if entries[place].label and clip_stem(entries[place]) in recordings:
                leaked.append(entries[place].path)
                entries[place] = replace(entries[place], label="")
        rows = tuple(entries[place] for place in train + tests)
        held_in = () if train else _assign_folds(key, rows, recordings)
        sections.append(Section(*key, tuple(train + tests), rows, len(train), held_in))
    if not sections:
        raise AsdpoolError(
            f"{cache.location} has no test clips; add a test/ or abnormal/ folder to the data, or "
            "use `asdpool fit` to make a detector from normal recordings alone"
        )
    if leaked:
        text = (
            f"{len(leaked)} test clips are copies or versions of references, so no figure counts "
            f"them: {some_of(leaked)}; keep each recording in one split"
        )
        notes.append(Note(text, "leak"))
    if untested:
        notes.append(Note(f"no test clips, and so no scores, for {some_of(untested)}", "data"))
    if unsplit := [section for section in sections if section.held_in]:
        text = (
            f"no train split for {some_of([section.name for section in unsplit])}, so the normal "
            f"clips are cross-validated, in {max(len(section.folds) for section in unsplit)} folds"
        )
        notes.append(Note(text, "data"))
    return sections, notes


def _recordings(pairs: Sequence[tuple[str, str]]) -> dict[str, str]:
    """For each clip in a pair, one of the clips that pairs join it with, the same for them all."""
    groups: dict[str, list[str]] = {}
    for pair in pairs:
        smaller, larger = sorted((groups.setdefault(stem, [stem]) for stem in pair), key=len)
        if smaller is not larger:
            larger += smaller
            groups |= dict.fromkeys(smaller, larger)
    return {stem: group[0] for stem, group in groups.items()}


def _assign_folds(
    key: tuple[str, str], entries: Sequence[Clip], recordings: Mapping[str, str]
) -> tuple[int, ...]:
    """Deal the normal clips to the folds in the order of their paths. Versions stay together."""
    if any(entry.split == "test" for entry in entries):
        raise AsdpoolError(
            f"{section_name(*key)} has test clips but no usable train clips to compare them "
            "with; add its train/ folder to the data"
        )
    order: dict[str, int] = {}
    held_in = tuple(
        order.setdefault(recordings.get(clip_stem(clip), clip.fingerprint), len(order)) % FOLDS
        if clip.label == "normal"
        else -1
        for clip in entries
    )
    if len(order) < 3:
        raise AsdpoolError(
            f"{section_name(*key)} has {len(order)} distinct normal clips and no train split; "
            "cross-validation needs 3, so that two distinct references are left in each fold"
        )
    return held_in


class OpenData(CacheSet):
    """Caches of the same recordings, divided into sections once for each choice of layers."""

    def __init__(
        self,
        caches: CacheLike | Sequence[CacheLike],
        truth: StrPath | Sequence[StrPath],
        memory: Memory | None = None,
    ) -> None:
        self.labels, self.has_truth, self.memory = load_truth(truth), bool(truth), memory
        super().__init__(caches)
        self.notes: list[Note] = []  # for every result
        self._plans: dict[tuple[Cache, ...], tuple[list[OpenSection], list[Note]]] = {}

    def sections(
        self,
        layer: LayerChoice,
        default: Callable[[str], Layers],
        part: Names,
        machines: Names = None,
    ) -> tuple[list[OpenSection], list[Note]]:
        """The chosen sections under the chosen layers, and the notes on the data."""
        caches = tuple(self.choose(layer, default))
        if caches not in self._plans:
            check_same_clips(caches)
            sections, notes = plan_sections(caches[0], self.labels, caches)
            notes += self.labels.notes([listing(caches[0])])
            self._plans[caches] = [OpenSection(caches, s, self.memory) for s in sections], notes
        opened, notes = self._plans[caches]
        return _having(_having(opened, "machine", machines), "part", part), [*self.notes, *notes]


def _having(sections: list[OpenSection], field: str, names: Names) -> list[OpenSection]:
    """The sections whose machine or part is one of these. A part need not be in the data."""
    if not names:
        return sections
    wanted = [str(name) for name in (names if isinstance(names, list | tuple) else [names])]
    values = [getattr(opened.section.tests[0], field) for opened in sections]
    held = list(dict.fromkeys(values))
    known = {name.casefold() for name in (PART_NAMES if field == "part" else held)}
    unknown = [name for name in wanted if name.casefold() not in known]
    folded = {name.casefold() for name in wanted}
    chosen = [s for s, value in zip(sections, values, strict=True) if value.casefold() in folded]
    if unknown or not chosen:
        raise AsdpoolError(
            f"{sections[0].caches[0].location} has no {field} {(unknown or wanted)[0]!r} to score; "
            f"give {field} as one of {some_of(held, 20)}"
        )
    return chosen
