"""Which sections choose a sweep's settings, and which only report on them."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from asdpool.common.errors import AsdpoolError, some_of
from asdpool.common.files import StrPath
from asdpool.evaluation.rules import Classes
from asdpool.search.plan import DatasetPart, Job, System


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
        system.jobs = [replace(job, assigned=part(job)) for job in system.jobs]


def _named(name: str, jobs: Sequence[Job]) -> list[Job]:
    """By a cache's path, else by the data's names, and only then by a cache's file name."""
    path, folded = Path(name).resolve(), name.casefold()
    files = [(job, Path(cache.location)) for job in jobs for cache in job.caches]
    found = (
        [job for job, file in files if file.resolve() == path]
        or [job for job in jobs if folded in map(str.casefold, _names(job))]
        or [job for job, file in files if folded in (file.name.casefold(), file.stem.casefold())]
    )
    if not found:
        known = sorted(
            {text for job in jobs for text in (job.dataset, job.section.machine) if text}
        )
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


def _names(job: Job) -> list[str]:
    datasets = job.dataset, job.dataset.removeprefix("DCASE")
    return [*datasets, job.part[1], job.section.machine, job.section.name]
