"""Bounds between neighbouring settings save products, and never change a score."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import asdpool
from asdpool.extract import import_arrays
from asdpool.pipeline.chains import along_chains, chains_of
from asdpool.pipeline.open_section import OpenSection
from asdpool.pool import Parameter, pool_frames, register_operator
from asdpool.pool.operators import OPERATORS
from asdpool.score import ReferenceModel, Scoring
from asdpool.score.neighbours import bounds, space
from asdpool.score.pooled import Pooled
from asdpool.search import passes
from tests.score.plain import Plain, distances
from tests.support import dcase_names, seeded

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")


@pytest.fixture(autouse=True)
def any_size(monkeypatch):
    monkeypatch.setattr(bounds, "FEWEST_REFERENCES", 0)
    monkeypatch.setattr(bounds, "FEWEST_VALUES", 0)


def fitted(vectors, scoring, around=()):
    """The model and scores of one setting's (references, tests), and its distances."""
    cache = bounds.DistanceCache(around, stretch=0)  # so that no bounds are declined
    references, tests = (
        Pooled(part[:, None], 1, cache, role) for role, part in enumerate(np.split(vectors, [-8]))
    )
    model = ReferenceModel([references], scoring)
    scores = model.score([tests])
    model.held_out_scores()  # at alpha 0, nothing else asks for the references' products
    return model, scores, cache


@settings(max_examples=90)
@given(
    seed=st.integers(0, 2**32),
    bend=st.sampled_from([0, 1e-7, 1e-3, 0.1, 10]),
    step=st.sampled_from([0, 1e-7, 0.05, 1, -1]),
    tightness=st.sampled_from([1, 1e-5]),
    offset=st.sampled_from([0, 1e4]),
    scale=st.sampled_from([1, 1e-30, 1e30]),
    scoring=st.builds(
        Scoring,
        st.sampled_from(["varmin", "closed-form", 0, 1.7]),
        st.integers(1, 3),
        st.sampled_from(["euclidean", "cosine"]),
        normalisation=st.sampled_from(["log", "ratio", "difference"]),
    ),
)
def test_bounds_hold_and_scores_equal_the_plain_ones(
    seed, bend, step, tightness, offset, scale, scoring
):
    random = np.random.default_rng(seed)
    noise = tightness * random.normal(size=(3, 48, 64))
    start = random.normal(size=(3, 64))[random.integers(3, size=48)] + noise[0] + offset * tightness
    start[1] = start[0]
    first, middle, last = (
        (scale * part).astype("f4")
        for part in (
            start,
            start + step * noise[1] + bend * noise[2],
            (1 + step) * start + 3 * step * noise[1],
        )
    )
    around = tuple(fitted(end, scoring)[2] for end in (first, last))
    model, scores, cache = fitted(middle, scoring, around)
    references, _ = sides = cache._entries.values()
    slack = model._models[0].fits[0].space.slack
    for known in sides:
        assert known.is_bounded
        ours, theirs = (d.rows.vectors * d.rows.factors[:, None] for d in (known, references))
        exact = (distances(ours, theirs) * float(known.rows.scale)) ** 2
        total = known.norms[:, None] + references.norms
        most, least = known.products
        assert (total * (1 - slack) - 2 * most <= exact + 2.0**-100).all()
        assert (total * (1 + slack) - 2 * least >= exact - 2.0**-100).all()
    alone, expected, _ = fitted(middle, scoring)
    assert np.array_equal(scores, expected)
    assert np.array_equal(model.held_out_scores(), alone.held_out_scores())
    # Under cosine, the plain formula itself loses the digits.
    if (scoring.metric, scoring.normalisation) == ("euclidean", "log"):
        plain = Plain(middle[:-8], scoring.k)
        assert scores == pytest.approx(plain.score(middle[-8:], model.alpha), abs=1e-9)


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    directions = seeded("directions").normal(size=(6, 2, 64))
    arrays = {}
    for name in dcase_names(train=150, tests=4):
        random = seeded(name)
        frames = np.tensordot(random.normal(size=6), directions, 1) + random.normal(
            3, 0.5, (9, 2, 64)
        )
        arrays[name] = frames.astype("f4")
    import_arrays(arrays, cache := tmp_path_factory.mktemp("bounds") / "cache")
    return cache, arrays


def swept(cache, monkeypatch, **axes):
    """Every recipe's scores, and how many products between references they took."""
    found, products = {}, []
    score, multiply = OpenSection.score, space.multiply
    with monkeypatch.context() as patch:
        patch.setattr(
            OpenSection, "score", lambda *a, **k: found.update(part := score(*a, **k)) or part
        )
        patch.setattr(space, "multiply", lambda a, b: products.append(a is b) or multiply(a, b))
        asdpool.sweep(cache, **axes)
    return {recipe: scores.values.tolist() for recipe, scores in found.items()}, sum(products)


def test_the_default_grid_takes_under_half_the_products_and_equals_the_plain_scores(
    frames, monkeypatch
):
    cache, arrays = frames
    scores, products = swept(cache, monkeypatch, alpha=1)
    assert len(scores) == 71 > 2 * products
    train, tests = (
        [arrays[name] for name in sorted(arrays) if s in name] for s in ("/train/", "/test/")
    )
    for recipe, values in list(scores.items())[::3]:
        references, new = (pool_frames(part, recipe.poolers[0].pooling) for part in (train, tests))
        assert values == pytest.approx(Plain(references).score(new, 1), abs=1e-9)


def test_scores_depend_on_neither_bounds_threads_passes_nor_order(frames, monkeypatch):
    pool = ["rdp:gamma=1..5+max", "rdp-gem:gamma=1..5,p=2..3"]
    axes = {"scorer": ["knn", "lof", "mean-knn"], "bands": ["concat", "each"]}
    expected, products = swept(frames[0], monkeypatch, pool=pool, **axes)
    with asdpool.use_threads(1):
        assert swept(frames[0], monkeypatch, pool=pool[::-1], **axes)[0] == expected
    monkeypatch.setattr(passes, "_SMALL_PASS_BYTES", 0)
    monkeypatch.setattr(passes, "_SETTINGS_A_PASS", 2)
    monkeypatch.setattr(bounds, "FEWEST_REFERENCES", 1000)
    scores, more = swept(frames[0], monkeypatch, pool=pool, **axes)
    assert scores == expected
    assert products < more


@pytest.mark.parametrize("length", [1, 2, 3, 12])
@pytest.mark.parametrize("anchors", [range(12), (), (0, 11, 6, 3)])
def test_each_group_is_scored_once_between_its_nearest_anchors(length, anchors):
    calls = {}

    def score(group, around, stretch):
        assert group not in calls
        calls[group] = around
        return group if group in anchors else None

    along_chains([list(range(length))], score)
    assert sorted(calls) == list(range(length))
    assert all(around[0] < group < around[1] for group, around in calls.items() if around)
    if length == 12 and len(anchors) == 4:
        assert [calls[group] for group in (1, 4, 7, 10)] == [(0, 3), (3, 6), (6, 11), (6, 11)]


def test_an_operators_parameters_may_change_its_width_or_be_left_out(frames, monkeypatch):
    monkeypatch.setattr(OPERATORS, "added", {})
    register_operator("first", lambda clip, n: clip[:n].ravel(), n=Parameter(1, whole=True))
    register_operator(
        "frame",
        lambda clip, early=0, late=0: clip[int(early - late)],
        early=Parameter(None),
        late=Parameter(None),
    )
    rows = asdpool.sweep(frames[0], pool="first:n=1..3")
    assert None not in [row["score"] for row in rows]
    pools = ["first:n=1", "first:n=2", "first:n=3", "frame:early=1", "frame:late=1"]
    together = swept(frames[0], monkeypatch, pool=pools)[0]
    for pool in pools:
        assert swept(frames[0], monkeypatch, pool=pool)[0].items() <= together.items()


def test_mean_and_max_end_a_chain(frames, monkeypatch):
    recipes = swept(frames[0], monkeypatch, pool=["gwrp:r=0..1:0.5", "rdp:gamma=0..2"])[0]
    chains = [[str(group[0].poolers[0].pooling) for group in chain] for chain in chains_of(recipes)]
    assert sorted(chains) == [["max", "gwrp:r=0.5", "mean"], ["rdp:gamma=1", "rdp:gamma=2"]]


@pytest.mark.parametrize("width", [1, 7, 8, 203])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_distance_depends_on_neither_its_direction_nor_the_pairs_beside_it(width, dtype):
    vectors = seeded("pairs").normal(size=(9, width)).astype(dtype)
    rows, columns = np.divmod(np.arange(81), 9)

    def measured(order):
        where, found = space.Space(vectors, "euclidean", "dense", 1), np.empty(81)
        for part in order:
            found[part] = where.references.distances(where, rows[part], columns[part])
        return found.reshape(9, 9)

    together = measured([np.arange(81)])
    assert together == pytest.approx(distances(vectors, vectors), rel=1e-14)
    assert np.array_equal(together, together.T)
    assert np.array_equal(together, measured(np.arange(81)[::-1, None]))
