"""From paths to final entries: what can be decided only by looking at a whole section."""

from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

from asdpool.common.clips import Columns, columns_of, group_by
from asdpool.common.errors import AsdpoolError, some_of, warn
from asdpool.data.layouts.editions import with_parts
from asdpool.data.layouts.names import names_a_fault
from asdpool.data.layouts.paths import PendingEntry

_SECTION = attrgetter("machine", "section")
_ONE_DIGIT = str.maketrans("123456789", "0" * 9)
LAYOUTS = (
    "put the clips in train/ and test/ or in normal/ and abnormal/ folders, or list them in a CSV "
    "manifest"
)


def select_clips(clips: Sequence[PendingEntry], source: str) -> list[PendingEntry]:
    """A folder's clips without the baseline's copies and, with a note, those that fit no layout."""
    kept: list[PendingEntry] = []
    strays = [clip for clip in clips if not clip.has_role]
    sections = group_by((clip for clip in clips if clip.has_role), _SECTION)
    numbered = group_by((key for key in sections if key[1]), lambda key: key[0])
    for (machine, section), members in sections.items():
        if not section and machine in numbered:
            for clip in members:
                if clip.split == "supplemental" and len(numbered[machine]) == 1:
                    clip.section = numbered[machine][0][1]
                    kept.append(clip)
            members = [clip for clip in members if not clip.section]
            # Among numbered sections, clips without a number count only as a set of their own.
            if len({(clip.split, clip.label) for clip in members}) < 2:
                strays += members
                continue
        kept += _without_copies(members)
    if not kept:
        raise AsdpoolError(f"{source}: no layout fits {_some_paths(strays)}; {LAYOUTS}")
    if strays:
        warn(f"{source}: leaving out what fits no layout: {_some_paths(strays)}; {LAYOUTS}")
    _check_names(kept)
    _refuse_faulty_references(kept)
    return kept


def finish_entries(
    clips: Sequence[PendingEntry], edition: int | None
) -> tuple[Columns, int | None]:
    """The entries, with their final splits and parts, and the edition."""
    faulty = [clip for clip in clips if (clip.split, clip.label) == ("train", "anomaly")]
    if faulty:
        warn(f"anomalous training clips are neither references nor scored: {_some_paths(faulty)}")
    for clip in faulty:
        clip.split = "supplemental"
    for section in group_by(clips, _SECTION).values():
        _fill_splits(section)
    clips = sorted(clips, key=lambda clip: clip.path)
    entries, edition = with_parts([clip.entry() for clip in clips], edition)
    stated = {_SECTION(clip): clip.part for clip in clips if clip.part}
    columns = columns_of([])
    for clip, entry in zip(clips, entries, strict=True):
        paths, final = list(clip.stems), replace(entry, part=stated.get(_SECTION(clip), entry.part))
        for field, values in columns.items():
            values += paths if field == "path" else [getattr(final, field)] * len(paths)
    return columns, edition


def _some_paths(clips: Sequence[PendingEntry]) -> str:
    return some_of(sorted(path for clip in clips for path in clip.stems))


def _fill_splits(section: Sequence[PendingEntry]) -> None:
    """Give all clips a split if any has one. Without train clips, normal ones are references."""
    has_train = any(clip.split == "train" for clip in section)
    if not has_train and all(clip.roles.label and not clip.roles.split for clip in section):
        # Sorted into normal/ and abnormal/ by hand: a "test" in the names no longer applies.
        for clip in section:
            clip.split = "" if clip.split == clip.name.split else clip.split
    if any(clip.split in ("train", "test") for clip in section):
        for clip in section:
            clip.split = clip.split or ("test" if has_train or clip.label != "normal" else "train")


def _without_copies(section: list[PendingEntry]) -> list[PendingEntry]:
    """Drop the baseline's ``test_rename/``, and the ``test/`` in which it merges 2021's domains."""
    if any(clip.split == "test" and not clip.roles.copy for clip in section):
        section = [clip for clip in section if not clip.roles.copy]
    by_domain = (clip for clip in section if clip.name.form and clip.roles.domain)
    originals = {stem for clip in by_domain for stem in clip.stems.values()}
    for clip in section:
        if originals and clip.roles.split == "test" and not clip.roles.domain:
            clip.stems = {path: stem for path, stem in clip.stems.items() if stem not in originals}
    return [clip for clip in section if clip.stems]


def _check_names(clips: Sequence[PendingEntry]) -> None:
    """Refuse a clip whose folder contradicts its name, and a DCASE clip that is there twice."""
    seen: dict[tuple[str, str], dict[str, str]] = {}
    for clip in clips:
        for kind in ("label", "domain", "section"):
            by_name, by_folder = getattr(clip.name, kind), getattr(clip.roles, kind)
            if by_name and by_folder and by_name != by_folder:
                raise AsdpoolError(
                    f"{clip.path}: the name gives the {kind} {by_name}, but the folder gives "
                    f"{by_folder}; move or rename the clip, or settle it in a manifest"
                )
        by_stem = seen.setdefault((clip.machine, clip.split), {})
        for path, stem in clip.stems.items() if clip.name.form else ():
            if (first := by_stem.setdefault(stem, path)) != path:
                raise AsdpoolError(f"{first} and {path} are the same DCASE clip; remove one")


def _refuse_faulty_references(clips: Sequence[PendingEntry]) -> None:
    """Refuse ``train/engine2_broken/`` and ``normal/pump_NG.wav``, which would count as normal."""
    names: set[str] = set()
    for clip in clips:
        if clip.label == "normal" or (clip.split == "train" and not clip.label):
            names.update(f"{name}/" for name in clip.roles.subfolders)
            names.update(() if clip.name.form else (p.rpartition("/")[2] for p in clip.stems))
    # Most names differ only in their digits, and are looked at once.
    if any(map(names_a_fault, set("\n".join(names).translate(_ONE_DIGIT).split("\n")))):
        faulty = sorted(filter(names_a_fault, names))
        raise AsdpoolError(
            f"{some_of(faulty)}: is named like a fault, but would count as normal; move it to an "
            "abnormal/ folder or, if it is normal, rename it or list it in a manifest"
        )
