"""Sorting a sweep's caches into encoders, data sets and parts, or refusing a mismatch."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath

import numpy as np

from asdpool.common.clips import Part, by_section, group_by
from asdpool.common.errors import AsdpoolError, Note, some_of
from asdpool.common.files import StrPath
from asdpool.evaluation import Rule, ScoredSection, Truth, metric_rule, summarise
from asdpool.evaluation.rules import Classes
from asdpool.experiment.matching import check_same_clips, clip_stem, same_recording
from asdpool.experiment.sections import listing, plan_sections
from asdpool.pipeline.sections import Section
from asdpool.storage import Cache, Provenance

DatasetPart = tuple[str, Part]  # a data set's development or evaluation part

# What may set two caches of one encoder apart, and so appears in their systems' names.
_NAMING_FIELDS = (
    *("layer", "channel", "sample_rate", "dtype"),
    *("weights", "settings", "bands", "channels"),
)


@dataclass(frozen=True)
class Job:
    """One section under one encoder, or under several that are fused.

    Its `part` says which sections make one official figure, and whether they choose the settings.
    That is the data's own part unless `assign_parts` has changed it.
    """

    dataset: str
    caches: tuple[Cache, ...]
    section: Section
    rule: Rule
    part: DatasetPart

    @property
    def key(self) -> tuple[str, str, str]:
        """The same for this section under every encoder."""
        return self.dataset, self.section.machine, self.section.section


@dataclass
class System:
    """An encoder with its extraction settings, over all the data sets given for it.

    `unlayered` is the name that it shares with the encoder's other layers, if it is a layer.
    """

    name: str
    provenances: tuple[Provenance, ...]
    jobs: list[Job] = field(default_factory=list)
    unlayered: str | None = None


def plan_systems(
    caches: Sequence[Cache], truth: Truth, *, fuse: bool, find_leaks: bool = True
) -> tuple[list[System], list[Note]]:
    """The systems to compare, and the notes on their data."""
    datasets = _name_datasets(caches)
    provenances = _unify_dtypes(caches, datasets)
    systems: dict[str, System] = {}
    notes, about_data = truth.notes(map(listing, caches)), []
    for cache, dataset, provenance in zip(caches, datasets, provenances, strict=True):
        name = _system_name(provenance, provenances)
        plain = [other.at_layer(None) for other in (provenance, *provenances)]
        unlayered = None if provenance.layer is None else _system_name(plain[0], plain[1:])
        system = systems.setdefault(name, System(name, (cache.provenance,), [], unlayered))
        alike = [other for other, named in zip(caches, datasets, strict=True) if named == dataset]
        sections, section_notes = plan_sections(cache, truth, alike if find_leaks else ())
        rule = metric_rule(cache.edition, (test for section in sections for test in section.tests))
        for section in sections:
            part = dataset, section.tests[0].part
            system.jobs.append(Job(dataset, (cache,), section, rule, part))
        about_data += [(dataset, note) for note in section_notes]
    planned = list(systems.values())
    notes += said_once(about_data) + _check_comparable(planned)
    if fuse:
        planned.append(_fused(planned))
    return planned, list(dict.fromkeys(notes))


def check_labels(systems: Sequence[System]) -> list[Note]:
    """Note the sections that can give no figure, and refuse a sweep that would have none."""
    notes, any_figure = [], False
    jobs = (job for system in systems for job in system.jobs if len(job.caches) == 1)
    for (cache, dataset), group in group_by(jobs, lambda job: (job.caches[0], job.dataset)).items():
        sections = (job.section for job in group)
        blank = [
            ScoredSection(s.machine, s.section, s.tests, np.zeros(len(s.tests))) for s in sections
        ]
        metrics = summarise(blank, cache.edition)
        notes += [(dataset, note) for note in metrics.notes]
        any_figure |= metrics.official_score is not None
    if not any_figure:
        raise AsdpoolError(
            "a sweep needs normal and anomalous test clips to compare settings; "
            + some_of(said_once(notes), 2)
        )
    return said_once(notes)


def assign_parts(systems: Sequence[System], select_on: StrPath | Sequence[StrPath]) -> None:
    """Make the sections that `select_on` names the development part, and all others evaluation.

    Without names, data of no known part chooses together with any development part.
    """
    names = [select_on] if isinstance(select_on, str | os.PathLike) else select_on
    jobs = [job for system in systems for job in system.jobs]
    choosing = {job.key for name in names for job in _named(str(name), jobs)}
    kinds = {job.part for job in jobs}
    has_development = any(kind == "dev" for _, kind in kinds)
    moved = {job.dataset for job in jobs if (job.key in choosing) != (job.part[1] == "dev")}

    def part(job: Job) -> DatasetPart:
        dataset, kind = job.part
        if not names:
            return dataset, "dev" if kind == "unknown" and has_development else kind
        if dataset in moved and sum(name == dataset for name, _ in kinds) > 1:
            dataset += f" {kind}"  # each official part keeps a figure of its own
        return dataset, "dev" if job.key in choosing else "eval"

    for system in systems:
        if names and choosing.isdisjoint(job.key for job in system.jobs):
            raise AsdpoolError(
                f"{system.name} has no cache of the data that --select-on names, so held-out data "
                "would choose its settings; add that cache, or leave this encoder out"
            )
        system.jobs = [replace(job, part=part(job)) for job in system.jobs]


def _named(name: str, jobs: Sequence[Job]) -> list[Job]:
    """By a cache's path, else by the data's names, and only then by a cache's file name."""
    path, folded = Path(name).resolve(), name.casefold()
    spellings = {folded, f"dcase{folded}"}
    files = [(job, Path(cache.location)) for job in jobs for cache in job.caches]
    names = [(j, (j.dataset, j.part[1], j.section.machine, j.section.name)) for j in jobs]
    found = (
        [job for job, file in files if file.resolve() == path]
        or [job for job, texts in names if spellings & set(map(str.casefold, texts))]
        or [job for job, file in files if folded in (file.name.casefold(), file.stem.casefold())]
    )
    if not found:
        known = sorted({text for job in jobs for text in job.key[:2] if text})
        raise AsdpoolError(
            f"--select-on {name}: no cache, data set or machine has that name; choose from the "
            f"caches' paths and {some_of(known, 30)}"
        )
    classes = (Classes(job.section.tests) for job in found)
    if not any(clips.normal.any() and clips.anomalous.any() for clips in classes):
        raise AsdpoolError(
            f"--select-on {name}: it has no normal and anomalous test clips to choose by; give its "
            "labels with --truth, or name other data"
        )
    return found


def said_once(notes: Iterable[tuple[str, Note]]) -> list[Note]:
    """Each note after its subject. Notes that differ in their numbers alone are said once."""
    merged = []
    for alike in group_by(notes, lambda pair: re.sub(r"-?[\d.]+", "", pair[1])).values():
        (subject, note), *rest = dict.fromkeys(alike)
        others = some_of([name if name != subject else other for name, other in rest])
        merged.append(Note(f"{subject}: {note}" + f" (likewise {others})" * bool(rest), note.kind))
    return merged


def are_all_views(sources: Sequence[Provenance]) -> bool:
    """Whether these are all the views of one encoder, which other commands fuse by default."""
    alike = len({source.at_layer(None) for source in sources}) == 1
    return alike and {source.layer for source in sources} == set(sources[0].views)


def _unify_dtypes(caches: Sequence[Cache], datasets: Sequence[str]) -> list[Provenance]:
    """The provenances, in which the dtype counts only if some section is stored in both."""
    dtypes: dict[tuple[object, ...], set[str]] = {}
    plain = [replace(cache.provenance, dtype="float32") for cache in caches]
    for cache, dataset, provenance in zip(caches, datasets, plain, strict=True):
        for key in by_section(cache.clips):
            dtypes.setdefault((provenance, dataset, key), set()).add(cache.provenance.dtype)
    compared = any(len(found) > 1 for found in dtypes.values())
    return [cache.provenance for cache in caches] if compared else plain


def _system_name(frames: Provenance, all_frames: Sequence[Provenance]) -> str:
    """The encoder's name, with whatever sets this cache apart from others of that encoder."""
    # A view's shape follows from its number, and so sets nothing apart.
    frames, *namesakes = (
        # The heading of a table's column belongs to the data set, not to the system.
        replace(other.at_layer(None), layer=other.layer, settings={**other.settings, "columns": ""})
        for other in (frames, *all_frames)
        if other.encoder == frames.encoder
    )
    marks = ["imported"] * (frames.imported and not all(other.imported for other in namesakes))
    for name in _NAMING_FIELDS:
        values = [getattr(other, name) for other in namesakes if other.imported == frames.imported]
        value = getattr(frames, name)
        if values.count(value) < len(values):
            marks.append(f"{name} {value if len(str(value)) <= 12 else values.index(value) + 1}")
    return f"{frames.encoder} ({', '.join(marks)})" if marks else frames.encoder


def _name_datasets(caches: Sequence[Cache]) -> list[str]:
    """A DCASE edition goes by its year. Other caches are one data set if they share a clip.

    Such a data set is called after its machines, as in ``fan +3``.
    """
    names: list[str] = []
    stems = [{clip_stem(clip): clip for clip in cache.clips} for cache in caches]
    for number, cache in enumerate(caches):
        name = f"DCASE{cache.edition}" if cache.edition else None
        for earlier, other in enumerate(caches[:number]):
            if cache.edition and other.edition:
                continue
            common = stems[number].keys() & stems[earlier].keys()
            if not any(same_recording(stems[number][at], stems[earlier][at]) for at in common):
                continue
            if cache.edition != other.edition:
                raise AsdpoolError(
                    f"{other.location} and {cache.location} do not match: they hold the same "
                    "clips, but only one records an edition; extract the other with --edition too"
                )
            name = names[earlier]
        if name is None:
            first, *more = sorted({clip.machine for clip in cache.clips})
            stem = (first or PurePath(cache.location).stem) + (f" +{len(more)}" if more else "")
            name = stem if stem not in names else f"{stem} ({number + 1})"
        names.append(name)
    return names


def _check_comparable(systems: Sequence[System]) -> list[Note]:
    for system in systems:
        for job, *twins in group_by(system.jobs, lambda job: job.key).values():
            if twins:
                raise AsdpoolError(
                    f"{job.caches[0].location} and {twins[0].caches[0].location} both hold "
                    f"{job.section.name} under {system.name}; give only one, or rename an encoder"
                )
    alike = group_by((job for system in systems for job in system.jobs), lambda job: job.key)
    for jobs in alike.values():
        check_same_clips([job.caches[0] for job in jobs], [job.section.positions for job in jobs])
    notes = []
    for system in systems:
        parts, keys = {job.part for job in system.jobs}, {job.key for job in system.jobs}
        lacking = [job for key, (job, *_) in alike.items() if key not in keys]
        if partial := [job for job in lacking if job.part in parts]:
            raise AsdpoolError(
                f"the caches do not match: {partial[0].caches[0].location} has "
                f"{some_of([job.section.name for job in partial])} of {partial[0].dataset}, which "
                f"{system.name} lacks; extract all from the same data"
            )
        if lacking:
            names = sorted({" ".join(job.part).removesuffix(" unknown") for job in lacking})
            text = (
                f"{system.name} has no cache for {some_of(names)}, so its averages do not compare "
                "with the other encoders'"
            )
            notes.append(Note(text, "data"))
    return notes


def _fused(systems: Sequence[System]) -> System:
    by_key = [{job.key: job for job in system.jobs} for system in systems]
    jobs = [
        replace(job, caches=tuple(other[job.key].caches[0] for other in by_key))
        for job in systems[0].jobs
        if all(job.key in other for other in by_key)
    ]
    if len(systems) < 2 or not jobs:
        raise AsdpoolError("fusing needs caches of two or more encoders for the same recordings")
    for caches in {job.caches for job in jobs}:
        check_same_clips(caches)
    provenances = tuple(system.provenances[0] for system in systems)
    return System(" + ".join(system.name for system in systems), provenances, jobs)
