"""Every exact backend against the float64 brute force."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asdpool.common.threads import use_threads
from asdpool.score import ROBUST, ReferenceModel, Scoring, score_grid
from asdpool.score.arrays import SAMPLE
from asdpool.score.neighbours import space
from tests.score.plain import Plain

BACKENDS = ["dense", "faiss"]


def clustered(rng, count, size=24, tightness=1.0):
    centres = np.random.default_rng(0).normal(size=(4, size)) * 3
    cluster = rng.integers(4, size=count)
    spread = tightness * (0.3 + cluster[:, None]) / 2
    return centres[cluster] + spread * rng.normal(size=(count, size))


def with_outlier(vectors):
    vectors[0] *= 1e30
    return vectors


DATA = {
    "plain": lambda rng: clustered(rng, 190).astype("f4"),
    "offset": lambda rng: (clustered(rng, 190) + 1e4).astype("f4"),
    "tight": lambda rng: (100 * clustered(rng, 190, tightness=1e-5)).astype("f4"),
    "huge": lambda rng: (1e30 * clustered(rng, 190)).astype("f4"),
    "tiny": lambda rng: (1e-30 * clustered(rng, 190)).astype("f4"),
    "outlier": lambda rng: with_outlier(clustered(rng, 190)).astype("f4"),
    "float64": lambda rng: clustered(rng, 190, tightness=1e-9),
    "wide": lambda rng: clustered(rng, 190, size=700).astype("f4"),
    "duplicates": lambda rng: clustered(rng, 190).astype("f4")[
        np.r_[rng.integers(80, size=150), 150:190]
    ],
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("kind", DATA)
def test_scores_equal_the_brute_force(kind, metric, backend):
    references, tests = np.split(DATA[kind](np.random.default_rng(1)), [150])
    for alpha, k in [("varmin", 1), ("varmin", 3), ("closed-form", 2), (0, 1), (1.7, 16)]:
        model = ReferenceModel([references], Scoring(alpha, k, metric, backend=backend))
        plain = Plain(references, k, metric)
        if alpha == "varmin":
            assert plain.own(model.alpha).var() <= plain.least_variance() + 1e-7
        else:
            expected = plain.closed_form() if alpha == "closed-form" else alpha
            assert model.alpha == pytest.approx(expected, abs=1e-5)
        assert model.score([tests]) == pytest.approx(plain.score(tests, model.alpha), abs=1e-5)
        assert model.centre == pytest.approx(np.median(plain.own(model.alpha)), abs=1e-5)


@settings(max_examples=60)
@given(st.integers(0, 2**32), st.integers(2, 25), st.integers(1, 6), st.booleans())
def test_varmin_finds_the_global_minimum(seed, count, size, lattice):
    rng = np.random.default_rng(seed)
    references = rng.standard_t(2, size=(count, size))
    if lattice:  # many ties
        references = np.round(2 * references) + 0.0
        references[:2, 0] = 0, 1
    model, plain = ReferenceModel([references], Scoring()), Plain(references)
    assert 0 <= model.alpha <= 2
    assert plain.own(model.alpha).var() <= plain.least_variance() + 1e-10


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("scale", [1e-240, 1e240])
def test_float64_scales_whose_squares_do_not_exist(scale, backend):
    references, tests = np.split(clustered(np.random.default_rng(2), 90), [70])
    scoring = Scoring(backend=backend)
    unit, scaled = (ReferenceModel([references * s], scoring) for s in (1, scale))
    assert scaled.alpha == pytest.approx(unit.alpha, abs=1e-9)
    expected = unit.score([tests]) + (1 - unit.alpha) * np.log(scale)
    assert scaled.score([tests * scale]) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("backend", BACKENDS)
def test_tests_far_beyond_the_references_and_in_another_precision(backend):
    references, tests = np.split(clustered(np.random.default_rng(3), 90), [70])
    references = references.astype("f4")
    tests *= np.logspace(0, 100, 20)[:, None]
    tests[0] = references[0].astype("f8") + 1e-10
    model = ReferenceModel([references], Scoring(alpha=1, backend=backend))
    assert model.score([tests]) == pytest.approx(Plain(references).score(tests, 1), abs=1e-9)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("alpha", "factor"), [(0.95, 1e150), (100, 1e3)])
def test_radii_whose_weights_overflow(alpha, factor, backend):
    references, tests = np.split(clustered(np.random.default_rng(3), 90), [70])
    references[0] *= factor
    model, plain = ReferenceModel([references], Scoring(alpha, backend=backend)), Plain(references)
    assert model.score([tests]) == pytest.approx(plain.score(tests, alpha), abs=1e-9)
    assert model.centre == pytest.approx(np.median(plain.own(alpha)), abs=1e-9)


def test_density_cap_and_averaged_bands():
    vectors = clustered(np.random.default_rng(4), 90).reshape(90, 4, 6).astype("f4")
    model = ReferenceModel([vectors[:70]], Scoring(bands="mean", density_cap=0.7))
    averaged = vectors.mean(axis=1, dtype="f8")
    plain = Plain(averaged[:70], cap=0.7)
    assert plain.own(model.alpha).var() <= plain.least_variance() + 1e-10
    assert model.score([vectors[70:]]) == pytest.approx(plain.score(averaged[70:], model.alpha))


def test_bands_apart_and_fusion_equal_the_brute_force():
    rng = np.random.default_rng(5)
    members = [rng.normal(size=(70, 3, 16)), 9 * rng.normal(size=(70, 2, 20))]
    fused = []
    for member in members:
        bands = [(Plain(band[:50], cap=0.9), band[50:]) for band in member.transpose(1, 0, 2)]
        usual = np.median([p.own(0.5) for p, _ in bands], axis=1, keepdims=True)
        normal, new = (
            np.log(np.sqrt(np.mean(np.exp(np.array(scores) - usual) ** 2, axis=0)))
            for scores in ([p.own(0.5) for p, _ in bands], [p.score(x, 0.5) for p, x in bands])
        )
        spread = np.mean([np.ptp(np.percentile(normal, [p, 100 - p])) for p in range(10, 41, 5)])
        fused.append((new - np.median(normal)) / spread)
    model, tests = ReferenceModel([m[:50] for m in members], ROBUST), [m[50:] for m in members]
    assert model.score(tests) == pytest.approx(np.max(fused, axis=0), abs=1e-9)
    assert (model.explain(tests).member == np.argmax(fused, axis=0)).all()


@pytest.mark.parametrize("backend", [*BACKENDS, "faiss-approx"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_scores_depend_on_neither_the_batch_nor_the_threads(metric, backend, monkeypatch):
    monkeypatch.setattr(space, "TASK_VALUES", 4096)
    vectors = clustered(np.random.default_rng(6), 640, size=70, tightness=0.02).astype("f4")
    references, tests = np.split(vectors, [600])
    scoring = Scoring(metric=metric, backend=backend)
    with use_threads(1):
        serial = ReferenceModel([references], scoring)
        alone = np.concatenate([serial.score([test[None]]) for test in tests])
    with use_threads(3):
        threaded = ReferenceModel([references], scoring)
        assert np.array_equal(threaded.score([tests]), alone)
        assert np.array_equal(threaded.held_out_scores(), serial.held_out_scores())


def test_large_sets_go_through_faiss_and_agree_with_dense(monkeypatch):
    monkeypatch.setattr(space, "DENSE_REFERENCES", 4000)
    references, tests = np.split(clustered(np.random.default_rng(7), 4400, 8).astype("f4"), [4300])
    assert len(references) > SAMPLE
    monkeypatch.setattr(space, "KEPT_PRODUCTS", 0)
    auto, dense = (ReferenceModel([references], Scoring(backend=b)) for b in ("auto", "dense"))
    assert auto._models[0].fits[0].space.backend == "faiss"
    assert auto.alpha == dense.alpha
    assert np.array_equal(auto.score([tests]), dense.score([tests]))
    assert np.array_equal(auto.held_out_scores(), dense.held_out_scores())


def test_the_approximate_index_keeps_the_ranking_of_clustered_data():
    rng = np.random.default_rng(8)
    cluster = rng.integers(30, size=3300)
    noise = rng.uniform(0.2, 0.6, (30, 1))[cluster] * rng.normal(size=(3300, 48))
    noise[3150:] *= 1.5
    references, tests = np.split((rng.normal(size=(30, 48))[cluster] + noise).astype("f4"), [3000])
    exact, approximate = (
        ReferenceModel([references], Scoring(backend=backend)).score([tests]).argsort().argsort()
        for backend in ("dense", "faiss-approx")
    )
    assert np.corrcoef(exact, approximate)[0, 1] >= 0.99


@pytest.mark.parametrize("count", [1, 2])
def test_a_grid_is_bit_identical_to_its_models(count):
    rng = np.random.default_rng(9)
    members = [clustered(rng, 80, size=192).reshape(80, 3, 64).astype("f4") for _ in range(count)]
    members[0][7] += 100
    members[0][9] = members[0][3]
    references, tests = [m[:60] for m in members], [m[60:] for m in members]
    scorings = [ROBUST] + [
        Scoring(alpha, k, metric, bands, drop_isolated=k == 1)
        for alpha, k in [("varmin", 1), ("varmin", 2), ("closed-form", 2)]
        for metric in ("euclidean", "cosine")
        for bands in ("concat", "mean", "each")
    ]
    scorings.append(Scoring())
    for scoring, result in zip(scorings, score_grid(references, tests, scorings), strict=True):
        model = ReferenceModel(references, scoring)
        assert np.array_equal(result.scores, model.score(tests))
        assert (result.alpha, result.centre) == (model.alpha, model.centre)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_plain_nearest_neighbour_compares_references_only_for_an_exact_match(metric):
    references = np.random.default_rng(0).normal(size=(30, 70)).astype("f4")
    model = ReferenceModel([references], Scoring(alpha=0, metric=metric))
    tests, band = references[:3] + 0.1, model._models[0].fits[0].references
    scores = model.score([tests])
    assert not band._densities
    assert scores == pytest.approx(Plain(references, metric=metric).score(tests, 0), abs=1e-9)
    with_match = model.score([np.concatenate([tests, references[:1]])])
    assert np.array_equal(with_match[:3], scores)
    assert -50 < with_match[3] < scores.min()
