"""KnnScorer as users meet it: its protocol, its edge cases and its refusals."""

import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from asdpool.common.errors import AsdpoolError, AsdpoolWarning
from asdpool.score import ROBUST, KnnScorer, ReferenceModel, Scoring

VECTORS = np.random.default_rng(0).normal(size=(60, 12)).astype("f4")
REFERENCES, TESTS = VECTORS[:50], VECTORS[50:]


def test_known_values():
    scorer = KnnScorer(alpha=1).fit([[0], [1], [5]])  # radii 1, 1 and 4
    assert scorer.anomaly_score([[2.5], [-0.5]]) == pytest.approx(np.log([2.5 / 4, 0.5]))
    assert scorer.anomaly_score(np.zeros((0, 1))).shape == (0,)


def test_clone_and_pipeline():
    from sklearn.base import clone
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    pipeline = clone(make_pipeline(FunctionTransformer(np.tanh), KnnScorer(alpha=0.5)))
    pipeline.set_params(knnscorer__k=2).fit(REFERENCES)
    expected = KnnScorer(0.5, 2).fit(np.tanh(REFERENCES)).anomaly_score(np.tanh(TESTS))
    assert np.array_equal(pipeline.decision_function(TESTS), expected)


@pytest.mark.parametrize("backend", ["dense", "faiss", "faiss-approx"])
def test_a_scorer_pickles_and_owns_its_references(backend):
    references = REFERENCES.reshape(50, 2, 6).copy()
    scorer, tests = KnnScorer(0.5, backend=backend).fit(references), TESTS.reshape(10, 2, 6)
    before = scorer.anomaly_score(tests)
    references[:] = 0
    assert np.array_equal(scorer.anomaly_score(tests), before)
    restored = pickle.loads(pickle.dumps(scorer))
    assert np.array_equal(restored.anomaly_score(tests), before)
    assert np.array_equal(restored.model_.held_out_scores(), scorer.model_.held_out_scores())


def test_heavy_libraries_load_only_when_needed():
    program = (
        "import sys; from asdpool.score import KnnScorer; scorer = KnnScorer(alpha=0)\n"
        "print(*{'numba', 'faiss', 'sklearn'} & set(sys.modules), end='|')\n"
        "scorer.fit([[0.0], [1.0]]); print(*{'faiss', 'sklearn', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "|"


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("bands", ["concat", "each"])
def test_a_copy_of_a_reference_scores_finite_and_lowest(metric, bands):
    references = REFERENCES.reshape(50, 2, 6)
    scorer = KnnScorer(alpha=1, metric=metric, bands=bands).fit(references)
    same, near, far = scorer.anomaly_score([references[3] + step for step in (0, 1e-6, 0.1)])
    assert -np.inf < same < near < far


def test_cosine_counts_multiples_once_and_handles_zero_vectors():
    def fitted(*more):
        return KnnScorer(metric="cosine").fit(np.vstack([REFERENCES, *more]))

    multiples = fitted(3 * REFERENCES[:9], REFERENCES[4:12] / 7)
    assert multiples.anomaly_score(TESTS) == pytest.approx(fitted().anomaly_score(TESTS))
    zero = np.zeros((1, 12), "f4")
    plain = KnnScorer(alpha=0, metric="cosine")
    assert plain.fit(REFERENCES).anomaly_score(zero) == pytest.approx(0, abs=1e-12)  # log(1 - 0)
    assert -np.inf < plain.fit(np.vstack([REFERENCES, zero, zero])).anomaly_score(zero)[0] < -30


def test_flat_objectives_have_defined_answers():
    assert KnnScorer().fit([[0, 0], [3, 4]]).alpha_ == 1
    assert KnnScorer().fit(np.arange(9)[:, None] * 0.1).alpha_ == 1
    assert KnnScorer("closed-form").fit([[0, 0], [3, 4]]).alpha_ == 0


def test_varmin_warns_at_a_bound():
    with pytest.warns(AsdpoolWarning) as caught:
        scorer = KnnScorer(k=2).fit([[0], [3], [12], [15]])
    assert scorer.alpha_ in (0, 2)
    assert [warning.message.kind for warning in caught] == ["fit"]


def poisoned(vectors, row, value):
    vectors = np.tile(vectors, (4, 1)).astype("f8")
    vectors[row, 2] = value
    return vectors


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("bands", ["concat", "mean", "each"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -1e300])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_non_finite_vectors_are_named(value, bands, metric):
    scorer = KnnScorer(alpha=1, metric=metric, bands=bands)
    for row in (0, 5):
        with pytest.raises(AsdpoolError, match=f"reference vector {row} holds NaN"):
            scorer.fit(poisoned(REFERENCES, row, value).reshape(-1, 2, 6))
    scorer.fit(REFERENCES.reshape(-1, 2, 6))
    with pytest.raises(AsdpoolError, match="test vector 7 holds NaN"):
        scorer.anomaly_score(poisoned(TESTS, 7, value).reshape(-1, 2, 6))


@pytest.mark.parametrize(
    ("references", "message"),
    [
        (np.zeros(5), "have shape"),
        (np.zeros((5, 0)), "have shape"),
        (np.zeros((5, 2, 2, 2)), "have shape"),
        ([[1, 2], [3]], "real numbers"),
        (REFERENCES * 1j, "real numbers"),
        (np.zeros((0, 3)), "two distinct"),
        (REFERENCES[:1], "two distinct"),
        ([[0.0, 1.0], [-0.0, 1.0]], "two distinct"),
        (REFERENCES[[0, 1, 1, 0]], "k = 2 is too large"),
    ],
)
def test_unusable_references_are_refused(references, message):
    with pytest.raises(AsdpoolError, match=message):
        KnnScorer(k=2).fit(references)


@pytest.mark.parametrize(
    "setting",
    [
        *({"alpha": value} for value in ("auto", "0.5", np.nan, -1, None, True)),
        *({"k": value} for value in (0, 1.5)),
        *({"density_cap": value} for value in (0, 1.1, "high")),
        *({name: "other"} for name in ("metric", "bands", "backend", "drop_isolated")),
    ],
)
def test_bad_settings_are_refused(setting):
    with pytest.raises(AsdpoolError, match=f"^{next(iter(setting))} must be"):
        KnnScorer(**setting).fit(REFERENCES)


def test_equal_settings_are_one_setting():
    assert repr(Scoring(alpha=1, k=np.int64(2))) == repr(Scoring(alpha=np.float32(1), k=2))


def test_mismatched_inputs_are_refused():
    with pytest.raises(AsdpoolError, match="not fitted"):
        KnnScorer().anomaly_score(TESTS)
    with pytest.raises(AsdpoolError, match="same encoder and pooling"):
        KnnScorer().fit(REFERENCES).anomaly_score(TESTS[:, :5])
    with pytest.raises(AsdpoolError, match="2 members and the tests 1"):
        ReferenceModel([REFERENCES, REFERENCES], ROBUST).score([TESTS])
    with pytest.raises(AsdpoolError, match="different numbers"):
        ReferenceModel([REFERENCES, TESTS], ROBUST)
    with pytest.raises(AsdpoolError, match="one array for each member"):
        ReferenceModel(REFERENCES, ROBUST)
    with pytest.raises(AsdpoolError, match="one recording for each"):
        ReferenceModel([REFERENCES], ROBUST, groups=[0, 1])
    with pytest.raises(AsdpoolError, match="1 names for 50"):
        ReferenceModel([REFERENCES], ROBUST, names=["a"])


def test_on_macos_faiss_is_never_loaded_beside_torch(monkeypatch):
    monkeypatch.setattr("asdpool.score.neighbours.space.DENSE_REFERENCES", 10)
    expected = KnnScorer().fit(REFERENCES).anomaly_score(TESTS)
    monkeypatch.setattr(
        "asdpool.score.neighbours.space.sys", SimpleNamespace(platform="darwin", modules=["torch"])
    )
    monkeypatch.setitem(sys.modules, "asdpool.score.neighbours.faiss_search", None)
    assert np.array_equal(KnnScorer().fit(REFERENCES).anomaly_score(TESTS), expected)
    with pytest.raises(AsdpoolError, match="crashes beside torch"):
        KnnScorer(backend="faiss").fit(REFERENCES)
