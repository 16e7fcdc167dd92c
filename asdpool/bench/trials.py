"""An optimiser's trials on an open `Study`."""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np

from asdpool.bench.measure import Row, check_agreement, race, speedup
from asdpool.bench.pooling import BASELINES, flattened
from asdpool.bench.scoring import distance_matrices, scores_from
from asdpool.bench.workload import Workload
from asdpool.experiment.study import Study
from asdpool.pool import Pooling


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
        work = f"a trial with {name}, {workload.describe(workload.section)}"
        yield speedup(work, float(np.median(seconds)), baseline)
