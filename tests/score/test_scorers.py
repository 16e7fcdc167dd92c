"""Every scorer, transform and domain method against scikit-learn or its plain formula."""

import pickle
import re

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.covariance import LedoitWolf, ShrunkCovariance
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import LocalOutlierFactor, NearestNeighbors
from sklearn.preprocessing import StandardScaler, normalize

from asdpool.common.errors import AsdpoolError
from asdpool.common.threads import use_threads
from asdpool.score import ReferenceModel, Scoring, threshold
from tests.score.plain import Plain, distances


def sample(count, width, seed=0):
    """Two correlated clusters, far from the origin."""
    mixing, random = np.random.default_rng(width), np.random.default_rng(seed)
    rows = random.normal(size=(count, 6)) @ mixing.normal(size=(6, width))
    rows += random.normal(size=(count, width)) + 6 * random.integers(2, size=(count, 1))
    return (rows + 50).astype(np.float32)


def fitted(references, **settings):
    extra = {name: settings.pop(name) for name in ("groups", "targets") if name in settings}
    return ReferenceModel([references], Scoring(**settings), **extra)


def residual(x, y):
    pca = PCA(5, svd_solver="full").fit(x)
    return np.log(np.linalg.norm(y - pca.inverse_transform(pca.transform(y)), axis=1))


NAMESAKES = {
    "mean-knn:k=4": lambda x, y: np.log(NearestNeighbors().fit(x).kneighbors(y, 4)[0].mean(1)),
    "lof:k=4": lambda x, y: np.log(-LocalOutlierFactor(4, novelty=True).fit(x).score_samples(y)),
    "mahalanobis": lambda x, y: np.log(LedoitWolf().fit(x).mahalanobis(y)) / 2,
    "mahalanobis:shrinkage=0.1": lambda x, y: np.log(ShrunkCovariance().fit(x).mahalanobis(y)) / 2,
    "gmm:components=2": lambda x, y: -GaussianMixture(2, random_state=0).fit(x).score_samples(y),
    "kmeans:clusters=5": lambda x, y: np.log(KMeans(5, random_state=0).fit(x).transform(y).min(1)),
    "pca-residual:components=5": residual,
}
TRANSFORMS = {
    "standardise": StandardScaler(),
    "pca:components=5": PCA(5, svd_solver="full"),
    "whiten:components=5": PCA(5, whiten=True, svd_solver="full"),
}


@pytest.mark.parametrize(("count", "width"), [(80, 12), (30, 90)])
@pytest.mark.parametrize("scorer", NAMESAKES)
def test_a_scorer_equals_its_namesake(scorer, count, width):
    x, y = sample(count, width), sample(20, width, 1)
    model = fitted(x, scorer=scorer)
    scores = model.score([y])
    assert scores == pytest.approx(NAMESAKES[scorer](x.astype(float), y.astype(float)), 1e-6, 1e-8)
    assert model.score([y[3:4]]) == pytest.approx(scores[3], 1e-10)
    assert model.score([y[:0]]).shape == (0,)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).score([y]), scores)
    with use_threads(1):
        assert np.array_equal(fitted(x, scorer=scorer).score([y]), scores)


@pytest.mark.parametrize("scorer", NAMESAKES)
def test_held_out_scores_are_those_of_a_fit_without_the_recording(scorer):
    x, groups = sample(40, 8), np.arange(40) // 5
    plain = [
        NAMESAKES[scorer](x[groups != g].astype(float), x[groups == g].astype(float))
        for g in range(8)
    ]
    if scorer.startswith("lof"):  # windows of one recording are never each other's neighbours
        x, groups = x[:10], None
        plain = [
            NAMESAKES[scorer](np.delete(x, n, 0).astype(float), x[[n]].astype(float))
            for n in range(10)
        ]
    found = fitted(x, scorer=scorer, groups=groups).held_out_scores()
    assert found == pytest.approx(np.concatenate(plain), 1e-6, 1e-8)


def test_gmm_says_when_a_covariance_is_singular():
    assert [note.kind for note in fitted(sample(30, 90), scorer="gmm").notes] == ["fit"]
    assert not fitted(sample(30, 90), scorer="gmm:reg=0.1").notes
    assert not fitted(sample(80, 12), scorer="gmm").notes


def test_the_cosine_metric():
    x, y = sample(40, 8) - 52, sample(9, 8, 1) - 52
    lof = LocalOutlierFactor(4, novelty=True, metric="cosine").fit(x.astype(float))
    assert fitted(x, scorer="lof", metric="cosine").score([y]) == pytest.approx(
        np.log(-lof.score_samples(y.astype(float))), abs=1e-7
    )
    assert fitted(x, scorer="mean-knn", metric="cosine").score([y]) == pytest.approx(
        np.log(np.sort(distances(y, x, "cosine"))[:, :4].mean(1))
    )
    assert fitted(x, scorer="mahalanobis", metric="cosine").score([y]) == pytest.approx(
        NAMESAKES["mahalanobis"](normalize(x.astype(float)), normalize(y.astype(float)))
    )


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("count", "width"), [(10, 6), (10, 40)])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_transform_is_fitted_on_the_references_alone(transform, count, width, metric):
    x, y = sample(count, width).astype(float), sample(9, width, 1).astype(float)
    x[:, 0] = 3  # a value that never varies

    def plain(references, tests, alpha):
        step = TRANSFORMS[transform].fit(references)
        return Plain(step.transform(references), metric=metric).score(step.transform(tests), alpha)

    model = fitted(x, transform=transform, metric=metric)
    assert model.score([y]) == pytest.approx(plain(x, y, model.alpha), abs=1e-7)
    expected = [plain(np.delete(x, n, 0), x[[n]], model.alpha)[0] for n in range(count)]
    assert model.held_out_scores() == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("scorer", NAMESAKES)
def test_band_by_band_a_narrow_fault_is_found_beside_a_silent_band(scorer):
    x, y = (sample(count, 32, count).reshape(count, 4, 8) for count in (60, 12))
    x[:, 3] = y[:, 3] = 0
    y[10, 1, :2] += [30, -30]
    y[11, 3] = 2000
    model = fitted(x, scorer=scorer, bands="each", drop_isolated=True)
    scores = model.score([y])
    assert scores[10:].min() > max(scores[:10].max(), threshold(model.calibration_scores(), 0.1))
    assert model.explain([y]).evidence[10:].argmax(axis=1).tolist() == [1, 3]


@pytest.mark.parametrize("scorer", NAMESAKES)
@pytest.mark.parametrize("count", [2, 3, 6])
def test_very_few_references_and_a_copy_of_one(scorer, count):
    x = sample(count, 16).reshape(count, 2, 8)
    model = fitted(x, scorer=scorer.replace("k=4", "k=1"), bands="each")
    assert np.isfinite([*model.score([x]), *model.held_out_scores()]).all()


@pytest.mark.parametrize(
    ("settings", "numbers"),
    [
        ({"scorer": "kmeans"}, {16, 10}),
        ({"scorer": "pca-residual"}, {6, 32}),
        ({"scorer": "mahalanobis:shrinkage=0"}, {9, 12}),
        ({"transform": "pca"}, {9, 32}),
        ({"domains": "smote"}, {10, 0}),
    ],
)
def test_a_setting_that_cannot_be_met_in_full_gets_a_note(settings, numbers):
    [note] = fitted(sample(10, 12), alpha=1, **settings).notes
    assert note.kind == "fit"
    assert numbers <= set(map(int, re.findall(r"\d+", note)))


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("lof:k=2.5", "k must be a whole number"),
        ("lof:k=10", "k = 10 is too large"),
        ("mahalanobis:shrinkage=2", "at most 1"),
        ("mahalanobi", "choose from .*mahalanobis"),
        ("knn+lof", "--members"),
    ],
)
def test_bad_scorers_are_refused(spec, cause):
    with pytest.raises(AsdpoolError, match=cause):
        fitted(sample(10, 12), scorer=spec)


TARGETS = np.arange(45) >= 40
SHIFTED = sample(45, 8).astype(float) + 20 * TARGETS[:, None] * np.sin(np.arange(8))


def test_memmixup_adds_nine_tenths_of_a_target_and_a_tenth_of_each_near_source():
    source, target, y = SHIFTED[:40], SHIFTED[40:], SHIFTED[35:] + 0.5
    near = distances(target, source).argsort()[:, :3]
    added = (0.9 * target[:, None] + 0.1 * source[near]).reshape(-1, 8)
    model = fitted(SHIFTED, domains="memmixup:k=3", scorer="mahalanobis", targets=TARGETS)
    assert model.score([y]) == pytest.approx(
        NAMESAKES["mahalanobis"](np.vstack([SHIFTED, added]), y)
    )


def test_smote_adds_points_between_near_targets():
    model = fitted(SHIFTED, domains="smote:ratio=0.5,k=2", targets=TARGETS)
    vectors, target = model._models[0].fits[0].inner[0].references.vectors, SHIFTED[40:]
    assert np.array_equal(vectors[:45], SHIFTED)
    assert len(vectors) == 60
    between, to_added = distances(target, target), distances(vectors[45:], target)
    detours = [
        to_added[:, first] + to_added[:, other] - between[first, other]
        for first in range(5)
        for other in between[first].argsort()[1:3]
    ]
    assert np.min(detours, axis=0) == pytest.approx(0, abs=1e-9)


def test_apart_takes_the_lower_of_each_domains_standardised_score():
    y, z = SHIFTED[30:] + 0.7, []
    for domain in (Plain(SHIFTED[:40]), Plain(SHIFTED[40:])):
        z.append((domain.score(y, 0) - domain.own(0).mean()) / domain.own(0).std())
    scores = fitted(SHIFTED, domains="apart", alpha=0, targets=TARGETS).score([y])
    source = Plain(SHIFTED[:40]).own(0)
    assert scores == pytest.approx(source.mean() + np.min(z, axis=0) * source.std())
    assert set(np.argmin(z, axis=0)) == {0, 1}


@pytest.mark.parametrize("fusion", ["max", "mean", "rms"])
def test_fusion_rules_with_weights(fusion):
    x, y, z = [sample(30, n) for n in (5, 9)], [sample(9, n, 1) for n in (5, 9)], []
    levels = np.linspace(0.1, 0.4, 7)
    for references, tests in zip(x, y, strict=True):
        normal = (plain := Plain(references)).own(1)
        spread = np.mean(np.quantile(normal, 1 - levels) - np.quantile(normal, levels))
        z.append((plain.score(tests, 1) - np.median(normal)) / spread)
    a, b = z
    expected = {
        "max": np.maximum(a, b / 3),
        "mean": (3 * a + b) / 4,
        "rms": np.sqrt((3 * np.maximum(a + 1, 0) ** 2 + np.maximum(b + 1, 0) ** 2) / 4),
    }
    model = ReferenceModel(x, Scoring(alpha=1), fusion=fusion, weights=[3, 1])
    assert model.score(y) == pytest.approx(expected[fusion])


def false_alarms(settings):
    """The mean rate at a nominal 20% with 29 references, and twice its standard error."""
    rates = []
    for trial in range(40):
        rows = sample(129, 16, trial).reshape(-1, 2, 8)
        targets = rows.mean(axis=(1, 2)) > 53
        model = fitted(rows[:29], targets=targets[:29], **settings)
        rates.append(np.mean(model.score([rows[29:]]) > threshold(model.calibration_scores(), 0.2)))
    return np.mean(rates), 2 * np.std(rates) / np.sqrt(len(rates))


@pytest.mark.slow
def test_singular_covariances_raise_fewer_alarms_than_promised():
    assert false_alarms({"scorer": "gmm:components=2"})[0] < 0.2


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        *({"scorer": name} for name in NAMESAKES if name != "gmm:components=2"),
        {"scorer": "gmm:components=2,reg=1"},
        *({"transform": name} for name in TRANSFORMS),
        *({"domains": name} for name in ("smote:ratio=1", "memmixup:k=3", "apart")),
        {"scorer": "gmm:components=1", "bands": "each"},
        {"scorer": "mahalanobis", "bands": "each", "domains": "apart"},
    ],
    ids=str,
)
def test_the_false_alarm_rate_holds(settings):
    rate, margin = false_alarms(settings)
    assert 0.1 < rate <= 0.2 + margin


@pytest.mark.parametrize("shrinkage", [1e-6, 1e-5, 1])
def test_mahalanobis_on_long_vectors_holds_with_little_shrinkage_and_with_all(shrinkage):
    x, y = sample(30, 90), sample(20, 90, 1)
    theirs = ShrunkCovariance(shrinkage=shrinkage).fit(x.astype(float))
    scores = fitted(x, scorer=f"mahalanobis:shrinkage={shrinkage}").score([y])
    assert scores == pytest.approx(np.log(theirs.mahalanobis(y.astype(float))) / 2, abs=1e-6)
