"""The default sweep as a whole process, and how it scales."""

import csv
import itertools
import shutil
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from asdpool.bench.measure import Row, Usage, check_agreement, cost, race, speedup
from asdpool.bench.pooling import BASELINES, flattened
from asdpool.bench.scoring import distance_matrices, scores_from
from asdpool.bench.workload import Workload, section_names, write_sections
from asdpool.data.dataset import dataset_entries
from asdpool.evaluation import Rule, combine_terms, section_terms
from asdpool.pool import parse_pooling

_runs = itertools.count()


def _sweep(
    workload: Workload, cache: Path, rounds: int, threads: int | None = None, *options: str
) -> tuple[Usage, Path]:
    """The fastest of some runs, each into a new folder so that nothing is resumed."""
    outs = [workload.scratch / f"sweep{next(_runs)}" for _ in range(rounds)]
    runs = [
        workload.asdpool("sweep", cache, "--out", out, *options, threads=threads) for out in outs
    ]
    return min(runs, key=lambda usage: usage.seconds), outs[0]


def whole_sweep(workload: Workload) -> Iterator[Row]:
    """From disk to report, against a loop of pooling and distances over frames in memory."""
    cache = workload.section_cache
    first, out = _sweep(workload, cache, 1)
    # The loop takes minutes and runs once, so ours runs at intervals within it and gives a median.
    ours, loop = [first.seconds], 0.0
    for done, seconds in enumerate(_baseline_loop(workload, out), 1):
        loop += seconds
        if done % 18 == 0 and not workload.quick:
            ours.append(_sweep(workload, cache, 1)[0].seconds)
    work = f"sweep of 75 settings, {workload.describe(workload.section)}"
    yield speedup(
        work,
        float(np.median(ours)),
        {"loop in memory": loop},
        14.0 if workload.is_generated else 12.0,
    )
    held = _sweep(workload, cache, 1, None, "--memory", "1T")[0].megabytes
    yield cost("that sweep's peak memory", first.megabytes, "all in one pass", held, 0.5, "MB")
    pairs = [
        [_sweep(workload, cache, 1, threads)[0].seconds for threads in (1, 2)]
        for _ in range(workload.size(3, 1))
    ]
    one, two = map(float, np.median(pairs, axis=0))
    yield speedup("that sweep on two threads", two, {"one thread": one}, 1.8)


def _baseline_loop(workload: Workload, out: Path) -> Iterator[float]:
    """Each setting's seconds of pooling and distances. The rest checks the sweep's figure."""
    clips = flattened(workload.section)
    entries, _ = dataset_entries(section_names("machine0", len(clips), len(clips) // 6))
    tests = [entry for entry in entries if entry.split == "test"]
    with (out / "results.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        pooling = parse_pooling(row["pooling"])
        trials = {name: partial(pool, clips[:12], pooling) for name, pool in BASELINES.items()}
        times = race(trials, 1) if not workload.quick else dict.fromkeys(trials, 0.0)
        start = time.perf_counter()
        vectors = BASELINES[min(times, key=times.__getitem__)](clips, pooling)
        distances = distance_matrices(vectors[len(tests) :], vectors[: len(tests)])
        seconds = time.perf_counter() - start
        scores = scores_from(distances, float(row["fitted_alpha"]))
        terms = section_terms(Rule.ACROSS_DOMAINS, tests, scores)
        figure = combine_terms(Rule.ACROSS_DOMAINS, [np.asarray(terms)], ["machine0"])
        # The baseline's rounding may swap a pair of nearly equal scores.
        check_agreement(f"sweep, {pooling}", float(row["score"]), figure, 20 / len(tests) ** 2)
        yield seconds


def many_sections(workload: Workload) -> Iterator[Row]:
    """Ten sections against one, and two Dask workers against one."""
    from distributed import Client, LocalCluster

    from asdpool.search.sweeping import sweep

    clips, folder = workload.section[:600], workload.scratch / "sections"
    caches = {n: write_sections(folder / f"{n}.zarr", clips, n) for n in (1, 10)}
    one, ten = (_sweep(workload, cache, workload.size(2, 1))[0] for cache in caches.values())
    work = f"sweep of ten sections of {len(clips)} clips"
    yield cost(work, ten.seconds, "one section", one.seconds, 11.0)
    yield cost(f"{work}: peak memory", ten.megabytes, "one section", one.megabytes, 1.2, "MB")
    seconds, figures = [], []
    for workers in (1, 2):
        with (
            LocalCluster(
                n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
            ) as cluster,
            Client(cluster, set_as_default=False) as client,
        ):
            sweep(caches[10], pool="mean", client=client)  # the workers import their libraries
            start = time.perf_counter()
            rows = sweep(caches[10], client=client)
            seconds.append(time.perf_counter() - start)
            figures.append([row["score"] for row in rows])
    check_agreement("Dask", figures[0], figures[1], 0.0)
    yield speedup("that sweep on two Dask workers", seconds[1], {"one worker": seconds[0]}, 1.6)
    shutil.rmtree(folder)
