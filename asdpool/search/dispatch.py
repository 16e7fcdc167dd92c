"""Getting every job's scores: from the store where they are done, else here or on the workers."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from asdpool.common.cluster import Client, run_tasks, worker_memory
from asdpool.common.errors import AsdpoolError, warn
from asdpool.common.memory import default_limit, resident
from asdpool.common.progress import Advance, progress
from asdpool.common.threads import even_slices, thread_map
from asdpool.pipeline.memory import Memory, sections_at_once
from asdpool.pipeline.open_section import OpenSection
from asdpool.pipeline.recipes import Recipe
from asdpool.pipeline.scoring import Scores
from asdpool.pipeline.sections import Section
from asdpool.pipeline.vectors import BLOCK_BYTES, Vectors
from asdpool.pool.inputs import aligned_empty
from asdpool.score import ReferenceModel, Scoring
from asdpool.search.passes import overhead, plan_passes
from asdpool.search.plan import Job
from asdpool.search.scores import Results, SectionScores
from asdpool.search.store import SectionStore
from asdpool.storage import Cache
from asdpool.storage.reader import reopen

Done = dict[Recipe, Scores]
_NO_MEMBER = "no member takes these frames"


class _Task:
    """What a worker needs to read a section's frames itself, with the code registered here."""

    def __init__(self, number: int, job: Job, recipes: list[Recipe], memory: int | None) -> None:
        self.number, self.section, self.recipes, self.memory = number, job.section, recipes, memory
        self.caches = [(cache.address, cache.digest(job.section.positions)) for cache in job.caches]
        self.own_code = {spec: spec.registry[spec.operator] for r in recipes for spec in r.own_code}


def score_grids(
    planned: Results, out: Path | None, client: "Client | None", memory: int | None
) -> tuple[Results, int]:
    """Each system's results, and how many settings of a section the store in `out` lacked."""
    work = [(job, system.recipes) for system in planned for job in system.system.jobs]
    stores = [SectionStore(out, job) if out else None for job, _ in work]
    done = [store.load(work[n][1]) if store else {} for n, store in enumerate(stores)]
    due = {
        number: missing
        for number, (_, recipes) in enumerate(work)
        if (missing := [r for r in dict.fromkeys(recipes) if r.members and r not in done[number]])
    }
    total = sum(map(len, due.values()))

    def finish(number: int, scores: Done) -> None:
        done[number] |= scores
        if store := stores[number]:
            store.save(scores)

    with progress("Sweeping", total) as advance:
        if client is None:
            sections = {n: (work[n][0].caches, work[n][0].section, due[n]) for n in due}
            _compute(sections, memory or default_limit(), 1, memory is None, advance, finish)
        else:
            tasks = [_Task(number, work[number][0], due[number], memory) for number in due]
            for task, scores in run_tasks(client, _on_worker, tasks):
                advance(len(scores))
                finish(task.number, scores)
    scored = []
    for (job, recipes), scores in zip(work, done, strict=True):
        blank = Scores(np.full(len(job.section.tests), np.nan), failure=_NO_MEMBER)
        scored.append(SectionScores(job, [scores.get(recipe, blank) for recipe in recipes]))
    in_turn = iter(scored)
    return [replace(s, sections=list(islice(in_turn, len(s.system.jobs)))) for s in planned], total


def _compute(
    sections: Mapping[int, tuple[Sequence[Cache], Section, list[Recipe]]],
    limit: int,
    sharers: int,
    frugal: bool,
    advance: Advance,
    finish: Callable[[int, Done], None],
) -> None:
    """Run the sections' passes, in a share of what the process may still take under `limit`."""
    if not sections:
        return
    held = resident()
    room, least = (limit - held) // sharers, max(overhead(*work) for work in sections.values())
    if least > room:
        warn(
            f"the sweep needs about {(least * sharers + held) / 1e6:.0f} MB even with one setting "
            f"at a time, above the limit of {limit / 1e6:.0f} MB; raise --memory"
        )
    plans = {n: plan_passes(*work, room, frugal=frugal) for n, work in sections.items()}
    largest = max(plan.total for plan in plans.values())
    at_once = sections_at_once(len(plans), largest + 2 * BLOCK_BYTES, room - least)
    buffers = _new_buffers(at_once, max(plan.vectors for plan in plans.values()))

    def sweep_section(number: int) -> None:
        plan, buffer = plans[number], buffers.pop()
        opened = OpenSection(*sections[number][:2], Memory(plan.frames, plan.frames))
        try:
            for recipes in plan.recipes:
                finish(number, opened.score(recipes, on_scored=advance, buffer=buffer))
        finally:
            buffers.append(buffer)

    thread_map(sweep_section, plans, at_once=at_once)


def _new_buffers(count: int, size: int) -> list[Vectors]:
    """Memory for the vectors, which all passes reuse.

    Its first touch takes up to seconds on a virtual machine, and needs no GIL. So the other threads
    do that while one loads the kernels.
    """
    buffers = [aligned_empty((size // 4,)) for _ in range(count)]
    pages = [buffer[part][::1024] for buffer in buffers for part in even_slices(size // 4, 1 << 24)]
    load_kernels = partial(ReferenceModel, [np.eye(3, dtype=np.float32)], Scoring())
    tasks: list[Callable[[], object]] = [load_kernels, *(partial(np.copyto, p, 0) for p in pages)]
    thread_map(lambda task: task(), tasks)
    return buffers


def _on_worker(task: _Task) -> Done:
    for spec, method in task.own_code.items():
        spec.registry.added[spec.operator] = method
    limit, concurrent = worker_memory()
    limit = task.memory or min(limit or default_limit(), default_limit())
    done: Done = {}
    with ExitStack() as stack:
        caches = [stack.enter_context(reopen(address)) for address, _ in task.caches]
        for cache, (_, digest) in zip(caches, task.caches, strict=True):
            rows = task.section.positions
            if max(rows) >= len(cache) or cache.digest(rows) != digest:
                raise AsdpoolError(
                    f"a Dask worker sees other frames in {cache.name} than the client does; "
                    "let its extraction finish, then sweep again"
                )
        sections, frugal = {0: (caches, task.section, task.recipes)}, task.memory is None
        _compute(sections, limit, concurrent, frugal, lambda _: None, lambda _, s: done.update(s))
    return done
