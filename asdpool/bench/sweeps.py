"""The default sweep as a whole process."""

import csv
import itertools
import shutil
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from asdpool.bench.measure import Row, Usage, cost, race, speedup
from asdpool.bench.pooling import BASELINES, flattened
from asdpool.bench.scoring import distance_matrices, scores_from
from asdpool.bench.workload import Workload, write_sections
from asdpool.pool import parse_pooling

_runs = itertools.count()


def run_sweep(
    workload: Workload, cache: Path, *options: str, threads: int | None = None
) -> tuple[Usage, Path]:
    """Run the command, into a new folder so that nothing is resumed."""
    out = workload.scratch / f"sweep{next(_runs)}"
    return workload.asdpool("sweep", cache, "--out", out, *options, threads=threads), out


def whole_sweep(workload: Workload) -> Iterator[Row]:
    """From disk to report, against a loop of pooling and distances over frames in memory."""
    cache = workload.section_cache
    first, out = run_sweep(workload, cache)
    # The loop takes minutes and runs once, so ours runs at intervals within it and gives a median.
    ours, loop = [first.seconds], 0.0
    for done, seconds in enumerate(_baseline_loop(workload, out), 1):
        loop += seconds
        if done % 18 == 0 and not workload.quick:
            ours.append(run_sweep(workload, cache)[0].seconds)
    work = f"sweep of 75 settings, {workload.describe(workload.section)}"
    yield speedup(work, float(np.median(ours)), {"loop in memory": loop})
    frames = sum(clip.nbytes for clip in workload.section) / 1e6
    yield cost("that sweep's peak memory", first.megabytes, "the frames", frames, "MB")
    bounded = run_sweep(workload, cache, "--memory", "1G")[0]
    yield speedup("that sweep with --memory 1G", bounded.seconds, {"loop in memory": loop})
    yield cost("its peak memory", bounded.megabytes, "that bound", 1000, "MB")
    study = write_sections(workload.scratch / "study.zarr", workload.section, 4)
    four = min(
        (run_sweep(workload, study)[0] for _ in range(workload.size(2, 1))), key=lambda u: u.seconds
    )
    shutil.rmtree(study)
    yield speedup("four such sections, for each", four.seconds / 4, {"loop in memory": loop})
    yield cost("their peak memory", four.megabytes, "one section", first.megabytes, "MB")
    pairs = [
        [run_sweep(workload, cache, threads=threads)[0].seconds for threads in (1, 2)]
        for _ in range(workload.size(3, 1))
    ]
    serial, parallel = map(float, np.median(pairs, axis=0))
    yield speedup("that sweep on two threads", parallel, {"one thread": serial})


def _baseline_loop(workload: Workload, out: Path) -> Iterator[float]:
    """Each setting's seconds of pooling and distances. The rest checks the sweep's figure."""
    clips, tests = flattened(workload.section), len(workload.test_entries)
    with (out / "results.csv").open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        pooling = parse_pooling(row["pooling"])
        trials = {name: partial(pool, clips[:12], pooling) for name, pool in BASELINES.items()}
        times = race(trials, 1) if not workload.quick else dict.fromkeys(trials, 0.0)
        start = time.perf_counter()
        vectors = BASELINES[min(times, key=times.__getitem__)](clips, pooling)
        distances = distance_matrices(vectors[tests:], vectors[:tests])
        seconds = time.perf_counter() - start
        scores = scores_from(distances, float(row["fitted_alpha"]))
        workload.check_figures(f"sweep, {pooling}", float(row["score"]), scores)
        yield seconds
