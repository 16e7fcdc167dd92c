"""Getting every job's scores: from the store where they are done, else here or on the workers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from asdpool.common.cluster import run_tasks, worker_memory
from asdpool.common.errors import AsdpoolError, warn
from asdpool.common.memory import default_limit, resident
from asdpool.common.progress import Advance, progress
from asdpool.common.specs import Method, Spec
from asdpool.common.threads import even_slices, thread_map
from asdpool.pipeline.memory import Memory, sections_at_once
from asdpool.pipeline.open_section import OpenSection
from asdpool.pipeline.recipes import Recipe
from asdpool.pipeline.scoring import Scores
from asdpool.pipeline.sections import Section
from asdpool.pipeline.vectors import BLOCK_BYTES, Vectors
from asdpool.pool.inputs import aligned_empty
from asdpool.score import ReferenceModel, Scoring
from asdpool.search.passes import Passes, overhead, plan_passes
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
        if (missing := [recipe for recipe in dict.fromkeys(recipes) if recipe not in done[number]])
    }
    jobs = [job for job, _ in work]
    total = sum(map(len, due.values()))

    def finish(number: int, scores: Done) -> None:
        done[number] |= scores
        if store := stores[number]:
            store.save(scores)

    with progress("Sweeping", total) as advance:
        if client is None:
            _compute_here(jobs, due, memory, advance, finish)
        else:
            for number, scores in _compute_on_workers(jobs, due, memory, advance, client):
                finish(number, scores)
    return done, total


def _compute_here(
    jobs: Sequence[Job],
    due: dict[int, list[Recipe]],
    memory: int | None,
    advance: Advance,
    finish: Callable[[int, Done], None],
) -> None:
    if not due:
        return
    held = resident()
    room = (memory or default_limit()) - held
    least = max(overhead(jobs[n].caches, jobs[n].section, due[n]) for n in due)
    if least > room:
        warn(
            f"the sweep needs about {(least + held) / 1e6:.0f} MB even with one setting at a "
            f"time, above the limit of {(room + held) / 1e6:.0f} MB; raise --memory"
        )
    plans = {
        n: plan_passes(jobs[n].caches, jobs[n].section, due[n], room, frugal=memory is None)
        for n in due
    }
    largest = max(plan.total for plan in plans.values())
    at_once = sections_at_once(len(due), largest + 2 * BLOCK_BYTES, room - least)
    buffers = _new_buffers(at_once, max(plan.vectors for plan in plans.values()))

    def sweep_section(number: int) -> None:
        job, buffer = jobs[number], buffers.pop()
        try:
            for scores in _run_passes(job.caches, job.section, plans[number], buffer, advance):
                finish(number, scores)
        finally:
            buffers.append(buffer)

    thread_map(sweep_section, due, at_once=at_once)


def _new_buffers(count: int, size: int) -> list[Vectors]:
    """Memory for the vectors, which all passes reuse.

    Its first touch takes up to seconds on a virtual machine, and needs no GIL. So the other threads
    do that while one loads the kernels.
    """
    buffers = [aligned_empty((size // 4,)) for _ in range(count)]
    pages = [buffer[part][::1024] for buffer in buffers for part in even_slices(size // 4, 1 << 24)]
    tasks: list[Callable[[], object]] = [partial(np.copyto, part, 0) for part in pages]
    thread_map(lambda task: task(), [_load_kernels, *tasks])
    return buffers


def _load_kernels() -> None:
    ReferenceModel([np.eye(3, dtype=np.float32)], Scoring())


def _run_passes(
    caches: Sequence[Cache], section: Section, plan: Passes, buffer: Vectors, advance: Advance
) -> Iterator[Done]:
    opened = OpenSection(caches, section, Memory(plan.frames, plan.frames))
    for recipes in plan.recipes:
        yield opened.score(recipes, on_scored=advance, buffer=buffer)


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
        code = {
            spec: spec.registry[spec.operator] for recipe in recipes for spec in recipe.own_code
        }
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
        caches = [stack.enter_context(reopen(address)) for address in task.caches]
        for cache, digest in zip(caches, task.digests, strict=True):
            rows = task.section.positions
            if max(rows) >= len(cache) or cache.digest(rows) != digest:
                raise AsdpoolError(
                    f"a Dask worker sees other frames in {cache.name} than the client does; "
                    "let its extraction finish, then sweep again"
                )
        frugal = task.memory is None
        plan = plan_passes(caches, task.section, task.recipes, room // concurrent, frugal=frugal)
        buffer = aligned_empty((plan.vectors // 4,))
        for scores in _run_passes(caches, task.section, plan, buffer, lambda steps: None):
            done |= scores
    return done
