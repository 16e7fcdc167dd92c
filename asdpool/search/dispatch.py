"""Getting every job's scores: from the store where they are done, else here or on the workers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from asdpool.common.cluster import run_tasks, worker_memory
from asdpool.common.errors import AsdpoolError, warn
from asdpool.common.memory import default_limit, resident
from asdpool.common.progress import Advance, progress
from asdpool.common.specs import Method, Spec
from asdpool.pipeline.recipes import Recipe
from asdpool.pipeline.scoring import Scores, score_section
from asdpool.pipeline.sections import Section
from asdpool.search.passes import overhead, pass_bytes, plan_passes
from asdpool.search.plan import Job
from asdpool.search.store import SectionStore
from asdpool.storage import Cache
from asdpool.storage.location import Address
from asdpool.storage.reader import reopen

if TYPE_CHECKING:
    from distributed import Client

Done = dict[Recipe, Scores]


@dataclass(frozen=True)
class _Task:
    """What a worker needs to read a section's frames itself."""

    number: int
    caches: tuple[Address, ...]
    digests: tuple[str, ...]
    section: Section
    recipes: list[Recipe]
    memory: int | None
    own_code: Mapping[Spec, Method]  # what the user registered here


def collect_scores(
    work: Sequence[tuple[Job, Sequence[Recipe]]],
    *,
    out: Path | None,
    memory: int | None,
    client: "Client | None",
) -> tuple[list[Done], int]:
    """Each job's scores under each of its recipes, and how many of these were newly computed."""
    stores = [SectionStore(out, job) if out else None for job, _ in work]
    done = [
        store.load(recipes) if store else {}
        for store, (_, recipes) in zip(stores, work, strict=True)
    ]
    due = {
        number: missing
        for number, (_, recipes) in enumerate(work)
        if (missing := [one for one in dict.fromkeys(recipes) if one not in done[number]])
    }
    jobs = [job for job, _ in work]
    total = sum(map(len, due.values()))
    with progress("Sweeping", total) as advance:
        finished = (
            _compute_here(jobs, due, memory, advance)
            if client is None
            else _compute_on_workers(jobs, due, memory, advance, client)
        )
        for number, scores in finished:
            done[number] |= scores
            if store := stores[number]:
                store.save(scores)
    return done, total


def _compute_here(
    jobs: Sequence[Job], due: dict[int, list[Recipe]], memory: int | None, advance: Advance
) -> Iterator[tuple[int, Done]]:
    held = resident()
    room = (memory or default_limit()) - held
    least = max((overhead(jobs[n].caches, jobs[n].section, due[n]) for n in due), default=0)
    if due and least > room:
        warn(
            f"the sweep needs about {(least + held) / 1e6:.0f} MB even with one setting at a "
            f"time, above the limit of {(room + held) / 1e6:.0f} MB; raise --memory"
        )
    sweep_section = _Sweeper(room, memory is None, advance)
    for number, recipes in due.items():
        for scores in sweep_section(jobs[number].caches, jobs[number].section, recipes):
            yield number, scores


class _Sweeper:
    """Scores sections pass by pass. All passes keep their vectors in the same memory."""

    def __init__(self, room: int, frugal: bool, advance: Advance) -> None:
        self._room, self._frugal, self._advance = room, frugal, advance
        self._buffer = np.empty(0, np.float32)

    def __call__(
        self, caches: Sequence[Cache], section: Section, recipes: Sequence[Recipe]
    ) -> Iterator[Done]:
        passes = plan_passes(caches, section, recipes, self._room, frugal=self._frugal)
        if (
            size := max(pass_bytes(caches, section, one) for one in passes) // 4
        ) > self._buffer.size:
            self._buffer = np.empty(size, np.float32)
        for one in passes:
            yield score_section(caches, section, one, on_scored=self._advance, buffer=self._buffer)


def _compute_on_workers(
    jobs: Sequence[Job],
    due: dict[int, list[Recipe]],
    memory: int | None,
    advance: Advance,
    client: "Client",
) -> Iterator[tuple[int, Done]]:
    tasks = []
    for number, recipes in due.items():
        job = jobs[number]
        digests = tuple(cache.digest(job.section.positions) for cache in job.caches)
        addresses = tuple(cache.address for cache in job.caches)
        code = {spec: spec.registry[spec.operator] for one in recipes for spec in one.own_code}
        tasks.append(_Task(number, addresses, digests, job.section, recipes, memory, code))
    for task, scores in run_tasks(client, _on_worker, tasks):
        advance(len(scores))
        yield task.number, scores


def _on_worker(task: _Task) -> Done:
    for spec, method in task.own_code.items():
        spec.registry.added[spec.operator] = method
    limit, concurrent = worker_memory()
    room = (task.memory or min(limit or default_limit(), default_limit())) - resident()
    done: Done = {}
    with ExitStack() as stack:
        caches = [stack.enter_context(reopen(one)) for one in task.caches]
        for cache, digest in zip(caches, task.digests, strict=True):
            rows = task.section.positions
            if max(rows) >= len(cache) or cache.digest(rows) != digest:
                raise AsdpoolError(
                    f"a Dask worker sees other frames in {cache.name} than the client does; "
                    "let its extraction finish, then sweep again"
                )
        sweep_section = _Sweeper(room // concurrent, task.memory is None, lambda steps: None)
        for scores in sweep_section(caches, task.section, task.recipes):
            done |= scores
    return done
