"""Fitting and scoring, at DCASE size and far beyond it."""

import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from asdpool.bench.measure import Row, check_agreement, cost, race, run_python, speedup
from asdpool.bench.workload import Frames, Workload
from asdpool.common.threads import thread_count, use_threads
from asdpool.score import KnnScorer

_LARGE_WIDTH, _LARGE_TESTS, _CLUSTERS = 768, 1000, 200

Distances = tuple[NDArray[np.floating], NDArray[np.floating]]


def distance_matrices(references: Frames, tests: Frames) -> Distances:
    """The baseline: scikit-learn's distances among the references, and from the tests to them."""
    from sklearn.metrics.pairwise import euclidean_distances  # not in the measured process

    return euclidean_distances(references), euclidean_distances(tests, references)


def scores_from(distances: Distances, alpha: float) -> NDArray[np.float64]:
    """The paper's score from those matrices, to check ours by."""
    among, to_tests = distances
    radius = np.where(np.eye(len(among), dtype=bool), np.inf, among).min(axis=1)
    return np.asarray((np.log(to_tests) - alpha * np.log(radius)).min(axis=1), np.float64)


def dcase_size(workload: Workload) -> Iterator[Row]:
    """Fitting and scoring a section, varmin included, against computing its distances alone."""
    from sklearn.neighbors import NearestNeighbors

    references, tests = workload.mean_vectors()
    work = f"fit and score, {len(references)} + {len(tests)} vectors of {tests.shape[1]}"
    scorer, distances = KnnScorer().fit(references), partial(distance_matrices, references, tests)
    expected = scores_from(distances(), scorer.alpha_)
    check_agreement(work, scorer.anomaly_score(tests), expected, 1e-4)

    def ours(**options: Any) -> NDArray[np.float64]:
        return KnnScorer(**options).fit(references).anomaly_score(tests)

    def nearest() -> Any:
        return NearestNeighbors(n_neighbors=1, metric="cosine").fit(references).kneighbors(tests)[0]

    times = race({"ours": ours, "scikit-learn's distances": distances}, workload.rounds)
    yield speedup(work, times.pop("ours"), times)
    work = f"cosine 1-NN on one thread, {len(references)} + {len(tests)} vectors"
    cosine = partial(ours, alpha=0, metric="cosine")
    check_agreement(work, np.exp(cosine()), nearest(), 1e-5)
    with use_threads(1), threadpool_limits(1):
        times = race({"ours": cosine, "scikit-learn": nearest}, workload.rounds)
    yield speedup(work, times.pop("ours"), times)


def large(workload: Workload) -> Iterator[Row]:
    """Exact and approximate FAISS on clustered vectors, each in a process of its own."""
    count = workload.size(100_000, 2000)
    results, usage = {}, {}
    for backend in ("faiss", "faiss-approx"):
        file = workload.scratch / f"{backend}.npy"
        usage[backend] = run_python("-m", __name__, count, backend, thread_count(), file)
        results[backend] = np.load(file)
    (exact_seconds, *exact), (seconds, *approximate) = results.values()
    work = f"{count} references of {_LARGE_WIDTH}"
    peak, vectors = usage["faiss"].megabytes, count * _LARGE_WIDTH * 4 / 1e6
    yield cost(f"{work}, exact: peak memory", peak, "the vectors", vectors, "MB")
    yield speedup(f"{work}, approximate", float(seconds), {"exact": float(exact_seconds)})
    agreement = float(np.min(np.corrcoef(np.argsort(np.argsort([exact, approximate])))))
    yield Row(f"{work}, approximate: rank correlation", agreement, "exact", 1, agreement, unit="")


def _score_large(count: int, backend: Any, file: Path) -> None:
    """Writes the seconds of fitting and scoring, then the scores."""
    random = np.random.default_rng(0)
    centres = random.standard_normal((_CLUSTERS, _LARGE_WIDTH), np.float32)
    spreads = random.uniform(0.2, 0.6, _CLUSTERS).astype(np.float32)
    vectors = random.standard_normal((count + _LARGE_TESTS, _LARGE_WIDTH), np.float32)
    vectors[count:] *= random.uniform(1.0, 1.3, (_LARGE_TESTS, 1)).astype(np.float32)
    for row, cluster in zip(vectors, random.integers(_CLUSTERS, size=len(vectors)), strict=True):
        row[:] = centres[cluster] + spreads[cluster] * row
    KnnScorer(backend=backend).fit(vectors[:500]).anomaly_score(vectors[-9:])  # loads the kernels
    start = time.perf_counter()
    scores = KnnScorer(backend=backend).fit(vectors[:count]).anomaly_score(vectors[count:])
    np.save(file, np.concatenate([[time.perf_counter() - start], scores]))


if __name__ == "__main__":
    with use_threads(int(sys.argv[3])):
        _score_large(int(sys.argv[1]), sys.argv[2], Path(sys.argv[4]))
