"""The scorers beside the paper's: in a sweep against scikit-learn, and against the paper's own."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.covariance import LedoitWolf
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors

from asdpool.bench.baselines import numpy_pool
from asdpool.bench.measure import Row, check_agreement, cost, race, speedup
from asdpool.bench.pooling import flattened
from asdpool.bench.scoring import distance_matrices
from asdpool.bench.workload import Frames, Workload, section_names
from asdpool.data.dataset import dataset_entries
from asdpool.evaluation import Rule, combine_terms, section_terms
from asdpool.pool import expand_poolings, pool_frames
from asdpool.score import ReferenceModel, Scoring
from asdpool.search.sweeping import sweep

_POOLINGS, _NEIGHBOURS = "rdp:gamma=0..18:2", range(1, 5)
_SCORERS = ["knn", "mean-knn:k=1..4", "lof:k=1..4"]


def many_scorers(workload: Workload) -> Iterator[Row]:
    """Both sides give the official figures. Ours reads the cache, and fits alpha by varmin too."""
    yield _neighbour_scorers(workload)
    vectors = pool_frames(workload.section, "mean").reshape(len(workload.section), -1)
    tests, references = np.split(vectors, [len(vectors) // 6])

    def scores(scorer: str, width: int | None = None) -> np.typing.NDArray[np.float64]:
        model = ReferenceModel([references[:, :width]], Scoring(scorer=scorer))
        return model.score([tests[:, :width]])

    # scikit-learn inverts the whole covariance, which takes minutes at the full width.
    width = len(references) + 8
    theirs = LedoitWolf().fit(references[:, :width].astype(float)).mahalanobis(tests[:, :width])
    check_agreement("mahalanobis", scores("mahalanobis", width), np.log(theirs) / 2, 1e-6)
    times = race({name: partial(scores, name) for name in ("mahalanobis", "knn")}, workload.rounds)
    work = f"mahalanobis, {len(references)} + {len(tests)} vectors of {vectors.shape[1]}"
    yield cost(work, times["mahalanobis"], "knn", times["knn"], 5.0)


def _neighbour_scorers(workload: Workload) -> Row:
    clips = flattened(workload.section)
    entries, _ = dataset_entries(section_names("machine0", len(clips), len(clips) // 6))
    tests = [entry for entry in entries if entry.split == "test"]
    ours = partial(sweep, workload.section_cache, pool=_POOLINGS, scorer=_SCORERS, k=_NEIGHBOURS)
    rows = {(row["pooling"], row["scorer"], row["k"]): row for row in ours()}

    def loop() -> dict[tuple[str, str, int], float]:
        figures: dict[tuple[str, str, int], float] = {}
        for pooling in expand_poolings(_POOLINGS):
            alphas = [rows[str(pooling), "knn", k]["fitted_alpha"] for k in _NEIGHBOURS]
            scores = _their_scores(numpy_pool(clips, pooling), len(tests), alphas)
            terms = section_terms(Rule.ACROSS_DOMAINS, tests, np.array(list(scores.values())))
            found = combine_terms(Rule.ACROSS_DOMAINS, [np.asarray(terms)], ["machine0"])
            figures |= {(str(pooling), *key): one for key, one in zip(scores, found, strict=True)}
        return figures

    theirs = loop()
    work = f"10 poolings by knn, mean-knn and lof, {workload.describe(clips)}"
    expected = [rows[key]["score"] for key in theirs]
    # The baseline's rounding may swap a pair of nearly equal scores.
    check_agreement(work, expected, list(theirs.values()), 20 / len(tests) ** 2)
    times = race({"ours": ours, "scikit-learn loop in memory": loop}, workload.size(3, 1))
    return speedup(work, times.pop("ours"), times, 4.0)


def _their_scores(
    vectors: Frames, tests: int, alphas: list[float]
) -> dict[tuple[str, int], Frames]:
    among, to_tests = distance_matrices(vectors[tests:], vectors[:tests])
    index = NearestNeighbors(n_neighbors=max(_NEIGHBOURS), metric="precomputed").fit(among)
    (own, _), (near, _), logs = index.kneighbors(), index.kneighbors(to_tests), np.log(to_tests)
    scores = {}
    for k, alpha in zip(_NEIGHBOURS, alphas, strict=True):
        scores["knn", k] = (logs - alpha * np.log(own[:, :k].mean(axis=1))).min(axis=1)
        scores[f"mean-knn:k={k}", k] = near[:, :k].mean(axis=1)
        lof = LocalOutlierFactor(k, metric="precomputed", novelty=True).fit(among)
        scores[f"lof:k={k}", k] = -lof.score_samples(to_tests)
    return scores
