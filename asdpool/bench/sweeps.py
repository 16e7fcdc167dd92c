"""Whole commands as processes, and an optimiser's trials on an open `Study`."""

import csv
import itertools
import shutil
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from asdpool.bench.measure import Row, Usage, check_agreement, cost, race, run_python, speedup
from asdpool.bench.pooling import BASELINES, flattened
from asdpool.bench.scoring import distance_matrices, scores_from
from asdpool.bench.workload import Workload, describe, generate, write_sections
from asdpool.experiment.study import Study
from asdpool.pool import Pooling, parse_pooling

_runs = itertools.count()
_VALVE_CLIPS, _VALVE_TESTS, _LOGMEL = 115, 80, (311, 8, 16)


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
    work = f"sweep of 75 settings, {describe(workload.section)}"
    yield speedup(work, float(np.median(ours)), {"loop in memory": loop})
    frames = sum(clip.nbytes for clip in workload.section) / 1e6
    yield cost("that sweep's peak memory", first.megabytes, "the frames", frames, "MB")
    bounded = run_sweep(workload, cache, "--memory", "1G")[0]
    yield speedup("that sweep with --memory 1G", bounded.seconds, {"loop in memory": loop})
    yield cost("its peak memory", bounded.megabytes, "that bound", 1000, "MB")
    study = write_sections(workload.scratch / "study.zarr", workload.section, 4)
    four = min(run_sweep(workload, study)[0] for _ in range(workload.size(2, 1)))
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
    for row in csv.DictReader((out / "results.csv").read_text(encoding="utf-8").splitlines()):
        pooling = parse_pooling(row["pooling"])
        samples = {name: partial(pool, clips[:12], pooling) for name, pool in BASELINES.items()}
        times = race(samples, 1) if not workload.quick else dict.fromkeys(samples, 0.0)
        start = time.perf_counter()
        vectors = BASELINES[min(times, key=times.__getitem__)](clips, pooling)
        distances = distance_matrices(vectors[tests:], vectors[:tests])
        seconds = time.perf_counter() - start
        scores = scores_from(distances, float(row["fitted_alpha"]))
        workload.check_figures(f"sweep, {pooling}", float(row["score"]), scores)
        yield seconds


def start_up(workload: Workload) -> Iterator[Row]:
    """Whole processes against Python's import of NumPy alone."""
    clips = 50 + 10 * generate(_VALVE_CLIPS, _LOGMEL)
    cache = write_sections(workload.scratch / "small.zarr", clips, tests=_VALVE_TESTS)
    score = ("score", cache, "--out", workload.scratch / "small")
    workload.asdpool(*score)
    rounds = [
        (run_python("-c", "import numpy"), workload.asdpool("--help"), workload.asdpool(*score))
        for _ in range(workload.rounds)
    ]
    bare, shown, scored = (min(run.seconds for run in runs) for runs in zip(*rounds, strict=True))
    yield cost("asdpool --help", shown, "import numpy", bare)
    yield cost(f"asdpool score, {describe(clips)}", scored, "import numpy", bare)
    if workload.quick:
        return
    cold = workload.asdpool(*score, NUMBA_CACHE_DIR=str(workload.scratch / "numba")).seconds
    yield cost("that score's first run, which compiles", cold, "import numpy", bare)
    sweep = partial(workload.asdpool, NUMBA_CACHE_DIR=str(workload.scratch / "numba-sweep"))
    cold, warm = (sweep("sweep", cache, "--out", workload.scratch / out).seconds for out in "ab")
    yield cost("a first sweep of it, which compiles", cold, "warm", warm)


def trials(workload: Workload) -> Iterator[Row]:
    """Medians of trials that are each new, against pooling and distances over frames in memory."""
    clips, tests, ours, theirs = flattened(workload.section), len(workload.test_entries), [], []
    changes: dict[str, dict[str, float]] = {
        "a new RDP + GeM setting": {},
        "another alpha": {"alpha": 0.5},
        "another K": {"k": 4},
    }
    with Study(workload.section_cache) as study:
        study.score()  # reads the frames
        for number in range(workload.rounds):
            pool = Pooling("rdp-gem", {"gamma": 7.3 + number, "p": 3})
            pooling = race({n: partial(f, clips, pool) for n, f in BASELINES.items()}, 1)
            vectors = BASELINES[min(pooling, key=pooling.__getitem__)](clips, pool)
            start = time.perf_counter()
            distances = distance_matrices(vectors[tests:], vectors[:tests])
            theirs.append(min(pooling.values()) + time.perf_counter() - start)
            expected = scores_from(distances, 0.5)
            time.sleep(0.15)  # until BLAS's threads have stopped spinning
            for change in changes.values():
                start = time.perf_counter()
                results = study.score(pool=pool, **change)
                ours.append(time.perf_counter() - start)
                if "alpha" in change:
                    check_agreement(str(pool), results.sections[0].scored.scores, expected, 1e-3)
    baseline = {"pooling and distances": float(np.median(theirs))}
    for name, seconds in zip(changes, np.reshape(ours, (-1, len(changes))).T, strict=True):
        work = f"a trial with {name}, {describe(workload.section)}"
        yield speedup(work, float(np.median(seconds)), baseline)
