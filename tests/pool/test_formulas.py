"""Every kernel against the float64 formulas."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from asdpool.pool import pool_frames, pool_many, weighted_gem
from tests.pool import formulas
from tests.pool.formulas import assert_close, expected

SPECS = [
    *("mean", "max"),
    *(f"gwrp:r={r}" for r in (0, 1e-30, 0.4, 0.9, 0.99999, 1)),
    *(f"gem:p={p}" for p in (1e-6, 0.01, 0.1, 0.5, 1, 2.5, 3, 10, 20, 21, 100, 1000, 1e6)),
    *(f"rdp:gamma={gamma}" for gamma in (0, 0.5, 10, 200, 500, 5000)),
    *(f"rdp-gem:gamma={g},p={p}" for g in (9, 48, 200, 5000) for p in (1e-4, 0.3, 1, 3, 20, 100)),
]
KINDS = {
    "normal": lambda x, rng: x,
    "near 1e3": lambda x, rng: 1e3 + 50 * x,
    "near 1e-3": lambda x, rng: 1e-3 + 1e-4 * x,
    "huge": lambda x, rng: 1e30 * x,
    "tiny": lambda x, rng: 1e-30 * x,
    "mixed scales": lambda x, rng: x * 10 ** rng.uniform(-12, 12, x.shape[1]),
    "heavy tails": lambda x, rng: np.exp(8 * x),
    "offset": lambda x, rng: x + 1e5,
    "offset in half": lambda x, rng: x + 1e6 * (np.arange(x.shape[1]) % 2),
    "identical frames": lambda x, rng: np.broadcast_to(x[0], x.shape),
    "sparse": lambda x, rng: x * (x > 1.5),
    "negative": lambda x, rng: -np.abs(x),
    "one odd frame": lambda x, rng: np.vstack([x[1:] + 9, 1e-3 * np.abs(x[:1])]),
}


def check(clip, specs, preprocessing="none"):
    vectors = pool_many([clip], specs, preprocessing=preprocessing)[:, 0]
    scale = formulas.preprocess(clip.astype(np.float64), preprocessing)
    for spec, vector in zip(specs, vectors, strict=True):
        assert_close(vector, expected(clip, spec, preprocessing), scale, spec)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=10)
@given(length=st.integers(1, 300), width=st.integers(1, 140), seed=st.integers(0, 2**32))
def test_operators_match_the_formulas(kind, length, width, seed):
    rng = np.random.default_rng(seed)
    check(KINDS[kind](rng.standard_normal((length, width)), rng).astype(np.float32), SPECS)


@given(r=st.floats(0, 1), p=st.floats(1e-6, 1e4), gamma=st.floats(0, 1e3), seed=st.integers(0, 99))
def test_any_parameters(r, p, gamma, seed):
    clip = np.random.default_rng(seed).normal(2, 1, (40, 64)).astype(np.float32)
    check(clip, [f"gwrp:r={r}", f"gem:p={p}", f"rdp:gamma={gamma}", f"rdp-gem:{gamma=},{p=}"])


@pytest.mark.parametrize("dtype", ["f4", "f2"])
@pytest.mark.parametrize("shape", [(62, 2200), (65, 64), (257, 1100), (1100, 128), (16_500, 8)])
def test_any_tiling_gives_the_same_vectors(shape, dtype):
    """The companions decide whether a tile is copied, how long it is and which loops run."""
    long = np.random.default_rng(0).normal(1, 1, shape).astype(dtype)
    clips = [long[:7], long, long[:-3]]
    powers = (1, 6, 20, 2.5) if len(long) > 300 else (*range(1, 22), 2.5)
    specs = ["mean", "max", *(f"gem:p={p}" for p in powers)]
    specs += [f"rdp:gamma={gamma}" for gamma in (1, 2, 3, 4)]
    specs += [f"rdp-gem:{gamma=},{p=}" for gamma in (1, 5, 9, 48) for p in powers[-2:]]
    together = pool_many(clips, specs)
    assert_array_equal(pool_many(clips, [*specs, "gwrp", "gem:p=0.1"])[:-2], together)
    for spec, vectors in zip(specs, together, strict=True):
        assert_array_equal(pool_frames(clips, spec), vectors, err_msg=spec)
        assert_close(vectors[1], expected(long, spec), long, spec)


def test_a_clip_worked_by_hand():
    clip = [[-1.0], [2.0], [5.0]]  # deviations 3, 0, 3, so gamma = 1 weights them 2, 1, 2
    specs = ["mean", "max", "gwrp:r=0.5", "gem:p=2", "rdp:gamma=1", "rdp-gem:gamma=1,p=2"]
    wanted = [2, 5, 5.75 / 1.75, (29 / 3) ** 0.5, 2, (54 / 5) ** 0.5]
    assert_allclose(pool_many([clip], specs).ravel(), wanted, rtol=1e-6)


def test_the_ends_of_the_parameter_ranges():
    clip = np.random.default_rng(0).uniform(0.5, 9, (30, 8)).astype(np.float32)
    oddest = clip[np.linalg.norm(clip - clip.mean(axis=0), axis=1).argmax()]
    for spec, wanted in {
        "gem:p=5e-324": np.exp(np.log(clip).mean(axis=0)),
        "gem:p=1e308": clip.max(axis=0),
        "rdp:gamma=1e308": oddest,
        "rdp-gem:gamma=1e308,p=0.5": oddest,
    }.items():
        assert_close(pool_frames([clip], spec)[0], wanted, clip, spec)


def test_gem_of_nothing_positive_is_exactly_zero():
    clip = np.array([[-1, 0, -1e30], [-2, 0, -0.0]], np.float32)
    assert not pool_many([clip], [spec for spec in SPECS if "gem" in spec]).any()


def test_the_sort_is_right_at_every_length():
    rng = np.random.default_rng(0)
    for length in [*range(1, 140), 255, 256, 257, 311, 513, 1000]:
        clip = rng.integers(-20, 20, (length, 64)).astype(np.float32)
        check(clip, ["gwrp:r=0.5", f"gwrp:r={1 - 1 / (length + 1)}"])


def test_an_hour_of_frames():
    clip = np.random.default_rng(0).normal(60, 10, (112_000, 4)).astype(np.float32)
    clip[:, 1] = np.where(np.arange(len(clip)) % 1000, 0.7, 1)  # sums whose roundings all agree
    specs = ["mean", "gwrp:r=0.99999", "gem:p=1", "gem:p=0.01", "rdp:gamma=200", "rdp-gem"]
    check(clip, specs)


def test_the_widest_frames():
    clip = np.random.default_rng(0).normal(3, 1, (5, 1 << 20)).astype(np.float32)
    check(clip, ["rdp:gamma=500"])


@pytest.mark.parametrize("high", ["none", "tanh", "smooth-tanh"])
@pytest.mark.parametrize("low", ["none", "clamp", "zero"])
def test_preprocessing(low, high):
    clip = np.random.default_rng(0).standard_normal((20, 70)).astype(np.float32)
    edges = np.float32([0.1, 0.5])
    clip[0, :7] = [*edges, *np.nextafter(edges, 0), *np.nextafter(edges, 1), 1e30]
    for frames in (clip, clip[:1]):
        check(frames, ["mean", "max", "gwrp", "gem", "rdp", "rdp-gem"], f"{low}+{high}")


@pytest.mark.parametrize("channels", [16, 64])
def test_band_weights_pool_each_band_apart(channels):
    clips = np.random.default_rng(0).standard_normal((3, 20, 4, channels), dtype=np.float32)
    specs = ["rdp", "max", "rdp-gem"]
    apart = np.stack([pool_many(clips[:, :, band], specs) for band in range(4)], axis=2)
    assert_array_equal(pool_many(clips, specs, band_weights=True), apart)
    assert_array_equal(pool_frames(list(clips), "rdp", band_weights=True), apart[0])
    assert not np.allclose(pool_frames(clips, "rdp"), apart[0])


@pytest.mark.parametrize("p", [1e-4, 0.5, 3, 100])
def test_weighted_gem(p):
    rng = np.random.default_rng(0)
    clips = [rng.normal(3, 2, (length, 70)).astype(np.float32) for length in (1, 9, 80)]
    weights = [[7], [0, *rng.uniform(0, 1, 8)], 10 ** rng.uniform(-100, 100, 80)]
    for vector, clip, row in zip(weighted_gem(clips, weights, p), clips, weights, strict=True):
        with np.errstate(divide="ignore"):
            wanted = formulas.weighted_gem(clip.astype(np.float64), np.log(row), p)
        assert_close(vector, wanted, clip)


def test_every_float16_is_read_exactly():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    finite = halves[np.isfinite(halves)].reshape(1, 1, -1)
    assert_array_equal(pool_frames(finite, "max")[0], finite[0, 0].astype(np.float32))
    for bad in (np.inf, -np.inf, np.nan):
        with pytest.raises(ValueError, match="NaN"):
            pool_frames(np.full((1, 1, 64), bad, np.float16), "max")


@pytest.mark.slow
@pytest.mark.parametrize(("name", "features"), [("generic", ""), ("haswell", "+avx,+avx2,+f16c")])
def test_on_an_older_processor(name, features):
    if name == "haswell" and not np._core._multiarray_umath.__cpu_features__.get("AVX2"):
        pytest.skip("this processor lacks AVX2")
    tests = "every_float16 or by_hand or operators_match or any_tiling"
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-k", tests, __file__],
        env={**os.environ, "NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
