"""From paths to final entries: what can be decided only by looking at a whole section."""

from collections.abc import Iterable, Sequence

from asdpool.common.clips import Columns, columns_of, section_name
from asdpool.common.errors import AsdpoolError, some_of, warn
from asdpool.data.layouts.editions import find_parts
from asdpool.data.layouts.paths import PendingEntry
from asdpool.data.layouts.words import names_a_fault

LAYOUTS = (
    "put the clips in train/ and test/ or in normal/ and abnormal/ folders, or list them in a CSV "
    "manifest"
)


def select_clips(clips: Sequence[PendingEntry], source: str) -> list[PendingEntry]:
    """A folder's clips without the baseline's copies and, with a note, those that fit no layout."""
    kept: list[PendingEntry] = []
    strays = [clip for clip in clips if not clip.has_role]
    sections = _by_section(clip for clip in clips if clip.has_role)
    numbered: dict[str, list[str]] = {}
    for machine, section in sections:
        if section:
            numbered.setdefault(machine, []).append(section)
    for (machine, section), members in sections.items():
        if not section and machine in numbered:
            for clip in members:
                if clip.split == "supplemental" and len(numbered[machine]) == 1:
                    clip.section = numbered[machine][0]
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
    sections = _by_section(clips)
    if promoted := [section_name(*key) for key in sections if _fill_splits(sections[key])]:
        warn(
            f"{some_of(promoted)}: there are test clips but no train clips, so the normal clips "
            "outside the test split are the references"
        )
    clips = sorted(clips, key=lambda clip: clip.path)
    named = [(clip, clip.name) for clip in clips if clip.name.form]
    parts, edition = find_parts(clips, named, edition)
    parts |= {(clip.machine, clip.section): clip.part for clip in clips if clip.part}
    columns = columns_of([])
    for clip in clips:
        columns["path"] += (paths := clip.paths)
        for field, value in (
            ("machine", clip.machine),
            ("section", clip.section),
            ("split", clip.split),
            ("domain", clip.domain),
            ("label", "normal" if clip.split == "train" else clip.label),
            ("part", parts.get((clip.machine, clip.section), "unknown")),
        ):
            columns[field] += [value] * len(paths)
    return columns, edition


def _by_section(clips: Iterable[PendingEntry]) -> dict[tuple[str, str], list[PendingEntry]]:
    sections: dict[tuple[str, str], list[PendingEntry]] = {}
    for clip in clips:
        sections.setdefault((clip.machine, clip.section), []).append(clip)
    return sections


def _some_paths(clips: Sequence[PendingEntry]) -> str:
    return some_of(sorted(path for clip in clips for path in clip.paths))


def _fill_splits(section: Sequence[PendingEntry]) -> bool:
    """Give all clips a split if any has one. True if that made references of normal clips."""
    splits = {clip.split for clip in section}
    if "train" not in splits and all(clip.roles.label and not clip.roles.split for clip in section):
        # Sorted into normal/ and abnormal/ by hand: a "test" in the names no longer applies.
        for clip in section:
            if clip.split == clip.name.split:
                clip.split = ""
        splits = {clip.split for clip in section}
    if not splits & {"train", "test"}:
        return False
    promoted = False
    for clip in section:
        if not clip.split:
            is_reference = "train" not in splits and clip.label == "normal"
            clip.split = "train" if is_reference else "test"
            promoted |= is_reference
    return promoted


def _without_copies(section: list[PendingEntry]) -> list[PendingEntry]:
    """Drop the baseline's ``test_rename/``, and the ``test/`` in which it merges 2021's domains."""
    if any(clip.split == "test" and not clip.roles.copy for clip in section):
        section = [clip for clip in section if not clip.roles.copy]
    if not any(clip.name.form and clip.roles.domain for clip in section):
        return section
    section = [single for clip in section for single in clip.separate()]
    originals = {clip.name.stem for clip in section if clip.name.form and clip.roles.domain}
    merged = (clip for clip in section if clip.roles.split == "test" and not clip.roles.domain)
    copies = {clip.path for clip in merged if clip.name.stem in originals}
    return [clip for clip in section if clip.path not in copies]


def _check_names(clips: Sequence[PendingEntry]) -> None:
    """Refuse a DCASE clip that is there twice, or whose folder contradicts its name."""
    seen: dict[tuple[str, str], dict[str, str]] = {}
    relabelled = []
    for clip in clips:
        name, roles = clip.name, clip.roles
        if not name.form:
            if name.label and roles.label not in ("", name.label):
                relabelled.append(clip)
            continue
        for kind, by_name, by_folder in (
            ("label", name.label, roles.label),
            ("domain", name.domain, roles.domain),
            ("section", name.section, roles.section),
        ):
            if by_name and by_folder and by_name != by_folder:
                raise AsdpoolError(
                    f"{clip.path}: the name gives the {kind} {by_name}, but the folder gives "
                    f"{by_folder}; move or rename the clip"
                )
        by_stem = seen.setdefault((clip.machine, clip.split), {})
        for path, stem in zip(clip.paths, (name.stem, *clip.joined_stems), strict=True):
            if (first := by_stem.setdefault(stem, path)) != path:
                raise AsdpoolError(f"{first} and {path} are the same DCASE clip; remove one")
    if relabelled:
        warn(f"the folder's label overrides the one in the name of {_some_paths(relabelled)}")


def _refuse_faulty_references(clips: Sequence[PendingEntry]) -> None:
    """Refuse a folder like ``train/engine2_broken``, whose clips would count as normal."""
    normal = (clip for clip in clips if clip.label == "normal" or clip.split == "train")
    names = {name for clip in normal if clip.label != "anomaly" for name in clip.roles.subfolders}
    if faulty := sorted(f"{name}/" for name in names if names_a_fault(name)):
        raise AsdpoolError(
            f"{some_of(faulty)}: is named like a fault, but its clips would count as normal; move "
            "it to an abnormal/ folder or, if it is normal, rename it or give a manifest"
        )
