"""The other scorers: in a sweep against scikit-learn, and alone against the paper's."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.covariance import LedoitWolf
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors

from asdpool.bench.baselines import numpy_pool
from asdpool.bench.measure import Row, check_agreement, cost, race, speedup
from asdpool.bench.pooling import flattened
from asdpool.bench.scoring import distance_matrices
from asdpool.bench.workload import Frames, Workload, describe
from asdpool.pool import expand_poolings
from asdpool.score import ReferenceModel, Scoring
from asdpool.search.sweeping import sweep

_POOLINGS, _NEIGHBOURS = "rdp:gamma=0..18:2", range(1, 5)
_SCORERS = ["knn", "mean-knn:k=1..4", "lof:k=1..4"]


def many_scorers(workload: Workload) -> Iterator[Row]:
    """Both sides give the official figures. Ours reads the cache, and fits alpha by varmin too."""
    yield _neighbour_scorers(workload)
    references, tests = workload.mean_vectors()

    def scores(scorer: str, width: int | None = None) -> np.typing.NDArray[np.float64]:
        model = ReferenceModel([references[:, :width]], Scoring(scorer=scorer))
        return model.score([tests[:, :width]])

    # scikit-learn inverts the whole covariance, which takes minutes at the full width.
    width = len(references) + 8
    theirs = LedoitWolf().fit(references[:, :width].astype(float)).mahalanobis(tests[:, :width])
    check_agreement("mahalanobis", scores("mahalanobis", width), np.log(theirs) / 2, 1e-6)
    times = race({name: partial(scores, name) for name in ("mahalanobis", "knn")}, workload.rounds)
    work = f"mahalanobis, {len(references)} + {len(tests)} vectors of {tests.shape[1]}"
    yield cost(work, times["mahalanobis"], "knn", times["knn"])


def _neighbour_scorers(workload: Workload) -> Row:
    clips, tests = flattened(workload.section), len(workload.test_entries)
    work = f"10 poolings by knn, mean-knn and lof, {describe(clips)}"
    ours = partial(sweep, workload.section_cache, pool=_POOLINGS, scorer=_SCORERS, k=_NEIGHBOURS)
    rows = {(row["pooling"], row["scorer"], row["k"]): row for row in ours()}

    def loop() -> None:
        for pooling in expand_poolings(_POOLINGS):
            alphas = [rows[str(pooling), "knn", k]["fitted_alpha"] for k in _NEIGHBOURS]
            scores = _their_scores(numpy_pool(clips, pooling), tests, alphas)
            expected = [rows[str(pooling), *key]["score"] for key in scores]
            workload.check_figures(work, expected, list(scores.values()))

    loop()  # untimed, as our first run was
    times = race({"ours": ours, "scikit-learn loop in memory": loop}, workload.size(3, 1))
    return speedup(work, times.pop("ours"), times)


def _their_scores(
    vectors: Frames, tests: int, alphas: list[float]
) -> dict[tuple[str, int], Frames]:
    among, to_tests = distance_matrices(vectors[tests:], vectors[:tests])
    index = NearestNeighbors(n_neighbors=max(_NEIGHBOURS), metric="precomputed").fit(among)
    (radii, _), (near, _), logs = index.kneighbors(), index.kneighbors(to_tests), np.log(to_tests)
    scores = {}
    for k, alpha in zip(_NEIGHBOURS, alphas, strict=True):
        scores["knn", k] = (logs - alpha * np.log(radii[:, :k].mean(axis=1))).min(axis=1)
        scores[f"mean-knn:k={k}", k] = near[:, :k].mean(axis=1)
        lof = LocalOutlierFactor(k, metric="precomputed", novelty=True).fit(among)
        scores[f"lof:k={k}", k] = -lof.score_samples(to_tests)
    return scores
