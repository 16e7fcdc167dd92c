import pickle
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from asdpool.common.errors import AsdpoolError, ClipError
from asdpool.common.threads import use_threads
from asdpool.pool import (
    PoolingTransformer,
    engine,
    parse_pooling,
    parse_preprocessing,
    pool_frames,
    pool_many,
    weighted_gem,
)
from asdpool.pool.inputs import MAX_FRAMES, MAX_WIDTH
from tests.pool.test_formulas import SPECS

ONE_OF_EACH = ["mean", "max", "gwrp", "gem", "gem:p=2.5", "gem:p=1e-5", "rdp", "rdp-gem"]


@pytest.fixture
def clips():
    rng = np.random.default_rng(0)
    lengths = (62, 1, 2, 17, 300, 63, 515)
    return [rng.normal(1, 1, (length, 2, 64)).astype(np.float32) for length in lengths]


@pytest.fixture
def small_runs(monkeypatch):
    monkeypatch.setattr(engine, "RUN_BYTES", 50_000)
    monkeypatch.setattr(engine, "MIN_TASK_BYTES", 100_000)


@pytest.mark.parametrize("silence", [False, True])
def test_vectors_do_not_depend_on_companions_batch_or_threads(clips, small_runs, silence):
    clips += [np.ones_like(clips[0])] * silence
    with use_threads(3):
        together = pool_many(clips, SPECS[::-1])[::-1]
    assert together.dtype == np.float32
    for spec, vectors in zip(SPECS, together, strict=True):
        with use_threads(1):
            assert_array_equal(pool_frames(clips, spec), vectors, err_msg=spec)
        assert_array_equal(pool_frames(clips[4][np.newaxis], spec)[0], vectors[4], err_msg=spec)


@pytest.mark.parametrize(
    "specs",
    [("gwrp:r=0", "max"), ("gwrp:r=1", "rdp:gamma=0", "mean"), ("rdp-gem:gamma=0,p=6", "gem")],
)
def test_equivalent_settings_are_identical(clips, specs):
    for vectors in (*pool_many(clips, specs), pool_frames(clips, specs[0])):
        assert_array_equal(vectors, pool_frames(clips, specs[-1]))


def test_dtype_and_layout_do_not_matter(small_runs):
    plain = np.random.default_rng(0).integers(-99, 99, (20, 30, 64)).astype(np.float32)
    wanted = pool_many(plain, ONE_OF_EACH)
    for other in (
        *(plain.astype(dtype) for dtype in ("f2", "f8", ">f4", ">f2", "i2")),
        np.asfortranarray(plain),
        np.repeat(plain, 2, axis=1)[:, ::2],
        [clip.astype("f2" if i % 3 else "f4") for i, clip in enumerate(plain)],
        plain.tolist(),
    ):
        assert_array_equal(pool_many(other, ONE_OF_EACH), wanted)


def test_kept_statistics_are_used_and_change_no_vector(clips, small_runs):
    def pool(spec, preprocessing="none", band_weights=False, statistics=None):
        settings = [parse_pooling(spec)], parse_preprocessing(preprocessing), band_weights
        return engine.pool_each(clips, *settings, None, None, statistics=statistics)

    clips.append(np.ones_like(clips[0]))  # measured in float64
    statistics = {}
    for spec in ("rdp:gamma=3", "rdp-gem:gamma=7.3", "rdp:gamma=900", "rdp-gem:p=1e-4", "gem"):
        for options in (("none", False), ("clamp+tanh", False), ("none", True)):
            assert_array_equal(pool(spec, *options, statistics), pool(spec, *options))
    for kept in statistics.values():
        for emphasis in kept.values():
            emphasis[:] = 0  # equal weights
    assert_allclose(pool("rdp", statistics=statistics), pool("mean"), atol=1e-5)
    clips[4][5, 0, 0] = np.nan
    with pytest.raises(ClipError, match="clip 4: holds NaN"):
        pool("rdp", statistics=statistics)


def test_a_lazy_sequence_is_read_once_with_progress(clips, small_runs):
    fetched, steps = [], []

    class Lazy:
        def __len__(self):
            return len(clips)

        def __getitem__(self, index):
            fetched.append(index)
            return clips[index].copy()

    vectors = pool_many(Lazy(), ONE_OF_EACH, advance=steps.append)
    assert_array_equal(vectors, pool_many(clips, ONE_OF_EACH))
    assert Counter(fetched) == Counter(range(len(clips)))
    assert sum(steps) == len(clips)


@pytest.mark.parametrize("preprocessing", ["none", "clamp+tanh"])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("spec", ONE_OF_EACH)
def test_non_finite_values_are_an_error_that_names_the_clip(clips, spec, bad, preprocessing):
    names = [f"{i}.wav" for i in range(len(clips))]
    for frame, band_weights in ((0, False), (8, True), (16, False)):
        clips[3] = np.ones_like(clips[3])
        clips[3][frame, 1, -1] = bad
        with pytest.raises(ClipError, match=r"^3\.wav: holds NaN"):
            pool_many(
                clips, [spec], preprocessing=preprocessing, names=names, band_weights=band_weights
            )


@pytest.mark.parametrize(
    ("clips", "message"),
    [
        ([], "no clips"),
        (None, "array or a list"),
        ("clip.npy", "array or a list"),
        (np.ones((3, 4)), "single clip in a list"),
        ([np.ones(4)], "clip 0: has shape"),
        ([np.ones((2, 4)), np.ones((0, 4))], "clip 1: is empty"),
        ([np.ones((2, 4)), np.ones((2, 5))], "clip 1: has frames of shape"),
        ([np.ones((2, 4), complex)], "not real numbers"),
        ([[[1, 2], [3]]], "not an array"),
        (np.full((1, 2, 4), 1e300), "beyond"),
        ([np.broadcast_to(1.0, (MAX_FRAMES + 1, 9999))], "limit"),
        ([np.broadcast_to(1.0, (9999, MAX_WIDTH + 1))], "limit"),
    ],
)
def test_bad_clips(clips, message):
    with pytest.raises(AsdpoolError, match=message):
        pool_frames(clips, "mean")


def test_an_array_of_no_clips_keeps_its_shape():
    assert pool_frames(np.ones((0, 5, 2, 3)), "rdp").shape == (0, 2, 3)


@pytest.mark.parametrize(
    "weights", [[[1, -1]], [[0, 0]], [[1, np.nan]], [[1, np.inf]], [[1]], [1, 1], 3, [["a", "b"]]]
)
def test_bad_weights(weights):
    with pytest.raises(AsdpoolError, match="weights"):
        weighted_gem(np.ones((1, 2, 3)), weights, 3)


def test_the_transformer_in_a_pipeline(clips):
    from sklearn.base import clone
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import Normalizer

    pipeline = clone(make_pipeline(PoolingTransformer(), Normalizer()))
    pipeline.set_params(poolingtransformer__pooling="max").fit(clips)
    wanted = Normalizer().transform(pool_frames(clips, "max").reshape(len(clips), -1))
    assert_array_equal(pickle.loads(pickle.dumps(pipeline)).transform(clips), wanted)
    with pytest.raises(AsdpoolError, match="no operator"):
        PoolingTransformer("nothing").fit(clips)
