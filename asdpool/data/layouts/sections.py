"""From first readings to entries: what can be settled only by looking at a whole section."""

from collections.abc import Iterable, Sequence

from asdpool.common.clips import Columns, columns_of, section_name
from asdpool.common.errors import AsdpoolError, some_of, warn
from asdpool.data.layouts.drafts import Draft
from asdpool.data.layouts.editions import find_parts
from asdpool.data.layouts.words import names_a_fault

LAYOUTS = (
    "put the clips in train/ and test/ or in normal/ and abnormal/ folders, or list them in a CSV "
    "manifest"
)


def select_clips(drafts: Sequence[Draft], source: str) -> list[Draft]:
    """The clips of a folder that count: neither copies nor, with a warning, strays."""
    kept: list[Draft] = []
    strays = [draft for draft in drafts if not draft.fits]
    sections = _grouped(draft for draft in drafts if draft.fits)
    numbered: dict[str, list[str]] = {}
    for machine, section in sections:
        if section:
            numbered.setdefault(machine, []).append(section)
    for (machine, section), members in sections.items():
        if not section and machine in numbered:
            for draft in members:
                if draft.split == "supplemental" and len(numbered[machine]) == 1:
                    draft.section = numbered[machine][0]
                    kept.append(draft)
            members = [draft for draft in members if not draft.section]
            # Among numbered sections, clips without a number count only as a set of their own.
            if len({(draft.split, draft.label) for draft in members}) < 2:
                strays += members
                continue
        kept += _without_copies(members)
    if not kept:
        raise AsdpoolError(f"{source}: no layout fits {_listed(strays)}; {LAYOUTS}")
    if strays:
        warn(f"{source}: leaving out what fits no layout: {_listed(strays)}; {LAYOUTS}")
    _check_names(kept)
    _warn_of_merged_subfolders(kept)
    _refuse_faulty_references(kept)
    return kept


def settle(drafts: Sequence[Draft], edition: int | None) -> tuple[Columns, int | None]:
    """The entries, with their final splits and parts, and the edition."""
    misfiled = [draft for draft in drafts if (draft.split, draft.label) == ("train", "anomaly")]
    if misfiled:
        warn(f"anomalous training clips are neither references nor scored: {_listed(misfiled)}")
    for draft in misfiled:
        draft.split = "supplemental"
    promoted = [
        section_name(*key) for key, members in _grouped(drafts).items() if _fill_splits(members)
    ]
    if promoted:
        warn(
            f"{some_of(promoted)}: there are test clips but no train clips, so the normal clips "
            "outside the test split are the references"
        )
    drafts = sorted(drafts, key=lambda draft: draft.path)
    named = [(draft, draft.name) for draft in drafts if draft.name.form]
    parts, edition = find_parts(drafts, named, edition)
    columns = columns_of([])
    for draft in drafts:
        columns["path"] += (paths := draft.paths)
        for field, value in (
            ("machine", draft.machine),
            ("section", draft.section),
            ("split", draft.split),
            ("domain", draft.domain),
            ("label", "normal" if draft.split == "train" else draft.label),
            ("part", parts.get((draft.machine, draft.section), "unknown")),
        ):
            columns[field] += [value] * len(paths)
    return columns, edition


def _grouped(drafts: Iterable[Draft]) -> dict[tuple[str, str], list[Draft]]:
    sections: dict[tuple[str, str], list[Draft]] = {}
    for draft in drafts:
        sections.setdefault((draft.machine, draft.section), []).append(draft)
    return sections


def _listed(drafts: Sequence[Draft]) -> str:
    return some_of(sorted(path for draft in drafts for path in draft.paths))


def _fill_splits(section: Sequence[Draft]) -> bool:
    """Leave splits empty only where all are. True if that made references of normal clips."""
    splits = {draft.split for draft in section}
    if "train" not in splits and all(d.place.label and not d.place.split for d in section):
        # Sorted into normal/ and abnormal/ by hand: a "test" in the names no longer applies.
        for draft in section:
            if draft.split == draft.name.split:
                draft.split = ""
        splits = {draft.split for draft in section}
    if not splits & {"train", "test"}:
        return False
    promoted = False
    for draft in section:
        if not draft.split:
            is_reference = "train" not in splits and draft.label == "normal"
            draft.split = "train" if is_reference else "test"
            promoted |= is_reference
    return promoted


def _without_copies(section: list[Draft]) -> list[Draft]:
    """Drop the baseline's ``test_rename/``, and the ``test/`` in which it merges 2021's domains."""
    if any(draft.split == "test" and not draft.place.copy for draft in section):
        section = [draft for draft in section if not draft.place.copy]
    if not any(draft.name.form and draft.place.domain for draft in section):
        return section
    section = [single for draft in section for single in draft.apart()]
    originals = {draft.name.stem for draft in section if draft.name.form and draft.place.domain}
    return [
        draft
        for draft in section
        if draft.place.domain or draft.place.split != "test" or draft.name.stem not in originals
    ]


def _check_names(drafts: Sequence[Draft]) -> None:
    """Refuse a DCASE clip that is there twice, or whose folder contradicts its name."""
    seen: dict[tuple[str, str], dict[str, str]] = {}
    relabelled = []
    for draft in drafts:
        name, place = draft.name, draft.place
        if not name.form:
            if name.label and place.label not in ("", name.label):
                relabelled.append(draft)
            continue
        for kind, by_name, by_folder in (
            ("label", name.label, place.label),
            ("domain", name.domain, place.domain),
            ("section", name.section, place.section),
        ):
            if by_name and by_folder and by_name != by_folder:
                raise AsdpoolError(
                    f"{draft.path}: the name gives the {kind} {by_name}, but the folder gives "
                    f"{by_folder}; move or rename the clip"
                )
        by_stem = seen.setdefault((draft.machine, draft.split), {})
        for path, stem in zip(draft.paths, (name.stem, *draft.alike_stems), strict=True):
            if (first := by_stem.setdefault(stem, path)) != path:
                raise AsdpoolError(f"{first} and {path} are the same DCASE clip; remove one")
    if relabelled:
        warn(f"the folder's label overrides the one in the name of {_listed(relabelled)}")


def _refuse_faulty_references(drafts: Sequence[Draft]) -> None:
    """Refuse a folder like ``train/engine2_broken``, whose clips would count as normal."""
    normal = (d for d in drafts if d.label == "normal" or (d.split == "train" and not d.label))
    names = {name for draft in normal for name in draft.place.subfolders}
    if faulty := sorted(f"{name}/" for name in names if names_a_fault(name)):
        raise AsdpoolError(
            f"{some_of(faulty)}: is named like a fault, but its clips would count as normal; move "
            "it to an abnormal/ folder or, if it is normal, rename it or give a manifest"
        )


def _warn_of_merged_subfolders(drafts: Sequence[Draft]) -> None:
    """``train/a``, ``train/b``, ``test/a`` and ``test/b`` may be two days, or two machines."""
    for key, section in _grouped(drafts).items():
        sides: dict[str, set[tuple[str, str]]] = {}
        for place in {draft.place for draft in section if draft.place.subfolders}:
            sides.setdefault(place.subfolders[0], set()).add((place.split, place.label))
        recurring = sorted(name for name, seen in sides.items() if len(seen) > 1)
        if len(recurring) > 1:
            warn(
                f"{section_name(*key)}: the subfolders {some_of(recurring)} share one reference "
                "set; if they are different machines, put each machine's folder first"
            )
