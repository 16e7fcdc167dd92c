"""The published systems, and the settings that they are built from, against plain formulas."""

import numpy as np
import pytest

import asdpool
from asdpool.extract import import_arrays
from asdpool.score import ReferenceModel, Scoring
from tests.support import cli, dcase_names, frames_for, seeded, write_sounds

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")

NAMES = dcase_names(train=30, tests=4)
FRAMES = frames_for(NAMES, shape=(9, 3, 8))
TRAIN, TEST = (
    np.array([FRAMES[name] for name in sorted(names)], float) for names in (NAMES[:30], NAMES[30:])
)


def cosine(x, y):
    x, y = (side.reshape(len(side), -1) for side in (x, y))
    return 1 - x @ y.T / np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(y, axis=1))


def among(y, distance=cosine):
    return distance(y, y) + np.diag(np.full(len(y), np.inf))


def radii(between, k=4):
    return np.sort(between, axis=1)[:, :k].mean(axis=1)


def by_band(score, pool):
    return np.mean([score(pool(TEST[:, :, b]), pool(TRAIN[:, :, b])) for b in range(3)], axis=0)


def beam(pool):
    return by_band(lambda x, y: cosine(x, y).min(axis=1), lambda frames: pool(frames, axis=1))


def rdp(frames):
    deviations = np.linalg.norm(frames - frames.mean(axis=1, keepdims=True), axis=2)
    weights = (1 + deviations / deviations.max(axis=1, keepdims=True)) ** 4
    return np.einsum("nt,ntd->nd", weights / weights.sum(axis=1, keepdims=True), frames)


def varmin(x, y):
    b = radii(between := among(y))
    covariance = np.cov(between.min(axis=1), b[between.argmin(axis=1)])
    return (cosine(x, y) - covariance[0, 1] / covariance[1, 1] * b).min(axis=1)


def ldn():
    x, y = TEST.mean(axis=1), TRAIN.mean(axis=1)
    return (cosine(x, y) / radii(among(y))).min(axis=1)


FORMULAS = {
    "ldn": ldn,
    "beam": lambda: beam(np.mean),
    "adabeam": lambda: (beam(np.mean) + beam(np.max)) / 2,
    "beam-varmin": lambda: by_band(varmin, rdp),
}


@pytest.mark.parametrize("preset", FORMULAS)
def test_a_preset_is_its_formula(tmp_path, preset):
    import_arrays(FRAMES, tmp_path / "cache", encoder="eat-base")  # and gets no pre-processing
    rows = asdpool.score_cache(tmp_path / "cache", preset=preset).rows()
    assert [row["score"] for row in rows] == pytest.approx(FORMULAS[preset](), rel=1e-5, abs=1e-7)


@pytest.mark.parametrize("preset", FORMULAS)
def test_a_detector_refuses_scores_that_are_no_logarithms(preset):
    with pytest.raises(asdpool.AsdpoolError, match="--normalisation log"):
        asdpool.Detector(preset=preset)


def test_a_detector_takes_raw_fusion_and_the_plain_mean(tmp_path):
    data = write_sounds(tmp_path)
    options = ("--preset", "adabeam", "--normalisation", "log")
    assert cli("fit", data / "fan/train", "--out", data / "fan.asd", *options).status == 0
    faulty = data / "fan/test/section_00_source_test_anomaly_0000_a.wav"
    assert cli("detect", data / "fan.asd", faulty).status == 1


def euclidean(x, y):
    return np.linalg.norm(x[:, None] - y, axis=2)


@pytest.mark.parametrize("backend", ["dense", "faiss"])
@pytest.mark.parametrize("scale", [1e-9, 1e6])
def test_difference_takes_the_minimum_after_the_normalisation(backend, scale):
    random = seeded("spread")
    y, x = np.split(scale * random.normal(size=(90, 70)) * random.uniform(0.2, 2, (90, 1)), [60])
    model = ReferenceModel([y], Scoring(k=2, normalisation="difference", backend=backend))
    b = radii(between := among(y, euclidean), 2)
    spreads = [(between - a * b).min(axis=1).var() for a in (model.alpha, *np.linspace(0, 2, 201))]
    assert spreads[0] <= min(spreads[1:]) * (1 + 1e-9)
    expected = (euclidean(x, y) - model.alpha * b).min(axis=1)
    assert model.score([x]) == pytest.approx(expected, abs=1e-9 * scale)
    rests = (np.delete(y, row, axis=0) for row in range(60))
    held_out = [
        (euclidean(y[row, None], rest) - model.alpha * radii(among(rest, euclidean), 2)).min()
        for row, rest in enumerate(rests)
    ]
    assert model.held_out_scores() == pytest.approx(held_out, abs=1e-9 * scale)


@pytest.mark.parametrize("normalisation", ["ratio", "difference"])
def test_a_band_of_identical_references_counts_by_its_distance(normalisation):
    y, x = TRAIN.mean(axis=1), TEST.mean(axis=1)
    y[:, 0] = 1
    scoring = Scoring(0, 1, "cosine", "each", normalisation=normalisation, band_fusion="mean")
    expected = np.mean([cosine(x[:, b], y[:, b]).min(axis=1) for b in range(3)], axis=0)
    assert ReferenceModel([y], scoring).score([x]) == pytest.approx(expected)


@pytest.mark.parametrize("rule", ["min", "raw-min", "raw-max", "raw-mean"])
def test_fusion_by_the_minimum_and_of_raw_scores(rule):
    y, x = ([frames.mean(axis=1), frames.max(axis=1)] for frames in (TRAIN, TEST))
    fused = {name: ReferenceModel(y, Scoring(), fusion=name).score(x) for name in (rule, "max")}
    if rule == "min":  # of two standardised scores, whose mean and maximum are known
        expected = 2 * ReferenceModel(y, Scoring(), fusion="mean").score(x) - fused["max"]
    else:
        alone = [ReferenceModel([y[n]], Scoring()).score([x[n]]) for n in range(2)]
        expected = getattr(np, rule.removeprefix("raw-"))(alone, axis=0)
    assert fused[rule] == pytest.approx(expected)
