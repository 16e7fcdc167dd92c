"""Held-out scores, and the p-values and thresholds that come from them."""

import numpy as np
import pytest

from asdpool.common.errors import AsdpoolError
from asdpool.score import ROBUST, ReferenceModel, Scoring, p_values, threshold
from asdpool.score.fusion import Fusion
from asdpool.score.scorers import knn
from tests.score.plain import Plain


def recordings(rng, count, windows):
    """Two members. The windows of a recording are much more alike than two recordings."""
    base = rng.normal(size=(2, count, 1, 2, 8)) * np.exp(0.3 * rng.normal(size=(count, 1, 1, 1)))
    vectors = base + 0.15 * rng.normal(size=(2, count, windows, 2, 8))
    return [vectors[0].reshape(-1, 2, 8), 5 * vectors[1].reshape(-1, 2, 8)]


@pytest.mark.parametrize("backend", ["dense", "faiss"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize(("windows", "few_pairs"), [(1, 1024), (6, 1024), (6, 20)])
@pytest.mark.parametrize("k", [1, 3])
def test_held_out_scores_equal_refits(k, windows, few_pairs, metric, backend, monkeypatch):
    monkeypatch.setattr(knn, "FEW_PAIRS", few_pairs)
    rng = np.random.default_rng(0)
    vectors, order = recordings(rng, 12, windows)[0], rng.permutation(12 * windows)
    vectors, groups = vectors[order], 7 * (order // windows)
    model = ReferenceModel([vectors], Scoring(k=k, metric=metric, backend=backend), groups=groups)
    whole = Plain(vectors, k, metric, groups)
    assert whole.own(model.alpha).var() <= whole.least_variance() + 1e-10
    expected, largest = np.empty(len(vectors)), []
    for group in np.unique(groups):
        out = groups == group
        expected[out] = Plain(vectors[~out], k, metric, groups[~out]).score(
            vectors[out], model.alpha
        )
        largest.append(expected[out].max())
    assert model.held_out_scores() == pytest.approx(expected, abs=1e-9)
    assert model.calibration_scores() == pytest.approx(largest, abs=1e-9)


def test_copies_are_held_out_together_and_calibrate_once():
    members = recordings(np.random.default_rng(1), 12, 1)
    rows = np.r_[0:12, 3, 3, 5]
    clean, copied = (
        ReferenceModel(members, ROBUST),
        ReferenceModel([m[rows] for m in members], ROBUST),
    )
    assert np.array_equal(copied.held_out_scores(), clean.held_out_scores()[rows])
    assert np.array_equal(copied.calibration_scores(), clean.calibration_scores())


def test_a_held_out_recording_does_not_standardise_itself():
    rng = np.random.default_rng(2)
    values, owners = np.round(rng.normal(size=(2, 40)), 1), rng.integers(6, size=40)
    scores, groups = rng.normal(size=(2, 8)), np.arange(8)
    expected = [Fusion(list(values[:, owners != g])).standardise(scores[:, [g]]) for g in groups]
    found = Fusion(list(values)).standardise_without(scores, groups, owners)
    assert found == pytest.approx(np.hstack(expected))


@pytest.mark.slow
@pytest.mark.parametrize(("count", "windows"), [(10, 1), (35, 1), (10, 20)])
@pytest.mark.parametrize(("scoring", "members"), [(Scoring(), 1), (Scoring(), 2), (ROBUST, 2)])
def test_the_false_alarm_rate_holds(scoring, members, count, windows):
    rng, rates = np.random.default_rng(3), []
    groups = np.arange(count * windows) // windows
    for _ in range(80):
        model = ReferenceModel(recordings(rng, count, windows)[:members], scoring, groups=groups)
        scores = (
            model.score(recordings(rng, 30, windows)[:members]).reshape(30, windows).max(axis=1)
        )
        rates.append(np.mean(scores > threshold(model.calibration_scores(), 0.2)))
    assert 0.08 < np.mean(rates) <= 0.2 + 2 * np.std(rates) / np.sqrt(len(rates))


@pytest.mark.parametrize("scoring", [Scoring(), ROBUST])
@pytest.mark.parametrize(
    ("count", "windows", "calibrated"), [(2, 1, 0), (3, 1, 3), (1, 5, 0), (2, 5, 0), (3, 5, 3)]
)
def test_very_few_recordings(count, windows, calibrated, scoring):
    rng = np.random.default_rng(4)
    groups = np.arange(count * windows) // windows
    model = ReferenceModel(recordings(rng, count, windows), scoring, groups=groups)
    assert np.isfinite(model.score(recordings(rng, 4, 1))).all()
    assert np.isfinite(model.held_out_scores()).sum() == calibrated * windows
    assert len(model.calibration_scores()) == calibrated
    assert threshold(model.calibration_scores(), 0.1) == np.inf
    assert any(note.kind == "references" for note in model.notes) == (count == 1)


def test_p_values_count_ties_against_an_alarm():
    assert p_values([3, 1, 2], [0, 2, 2.5, 4]).tolist() == [1, 0.75, 0.5, 0.25]
    assert p_values([], [5.0]).tolist() == [1]


@pytest.mark.parametrize("count", [0, 1, 9, 19, 99, 200])
@pytest.mark.parametrize("rate", [0.01, 0.05, 0.1, 0.29, 0.999])
def test_the_threshold_agrees_with_the_p_values(count, rate):
    held_out = np.random.default_rng(count).integers(60, size=count)
    scores = np.arange(-1, 61, 0.5)
    assert np.array_equal(scores > threshold(held_out, rate), p_values(held_out, scores) <= rate)


def test_bad_rates_and_nan_are_refused():
    for rate in (0, 1, np.nan):
        with pytest.raises(AsdpoolError, match="between 0 and 1"):
            threshold([1, 2], rate)
    with pytest.raises(AsdpoolError, match="NaN"):
        p_values([1, 2], [np.nan])
