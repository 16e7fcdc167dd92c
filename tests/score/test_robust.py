"""The parts of preset robust on generated vectors: bands apart, isolation and explanations."""

from dataclasses import replace

import numpy as np
import pytest

from asdpool.score import ROBUST, ReferenceModel, Scoring
from tests.score.plain import distances


def normal(count, seed=0, bands=4):
    return np.random.default_rng(seed).normal(size=(count, bands, 16)).astype("f4")


@pytest.mark.parametrize("scoring", [ROBUST, Scoring(bands="each", k=3)])
@pytest.mark.parametrize("sounding", [0, 1, 5])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_silent_band_neither_breaks_the_fit_nor_hides_sound(sounding, scoring):
    references, tests = normal(30), normal(12, seed=1)
    references[sounding:, 3] = tests[:, 3] = 0
    tests[10, 0] += 5  # a fault elsewhere
    tests[11, 3] = 20  # sound where there was none
    model = ReferenceModel([references], scoring)
    scores, held_out = model.score([tests]), model.held_out_scores()
    assert np.isfinite(held_out).all()
    assert scores[10:].min() > max(scores[:10].max(), np.median(held_out))
    assert np.median(scores[:10]) == pytest.approx(np.median(held_out), abs=0.1)
    assert model.explain([tests]).evidence[10:].argmax(axis=1).tolist() == [0, 3]


@pytest.mark.parametrize("offset", [0, 1e-5])
def test_a_match_in_one_band_does_not_hide_a_fault_in_the_others(offset):
    references, tests = normal(30), normal(20, seed=1)
    tests[0] *= 2.5
    tests[0, 0] = references[4, 0] + offset
    assert ReferenceModel([references], ROBUST).score([tests]).argmax() == 0


@pytest.mark.parametrize("backend", ["dense", "faiss"])
@pytest.mark.parametrize("count", [8, 40, 300])
def test_an_isolated_reference_and_its_copies_are_dropped_without_trace(count, backend):
    scoring, references, tests = replace(ROBUST, backend=backend), normal(count), normal(9, seed=1)
    dead = np.full((2, 4, 16), -40, "f4")
    names = [f"{i}.wav" for i in range(count + 2)]
    clean = ReferenceModel([references], scoring)
    spoilt = ReferenceModel([np.vstack([dead, references])], scoring, names=names)
    assert (len(clean.isolated), spoilt.isolated.tolist()) == (0, [0, 1])
    assert spoilt.notes[0].kind == "isolated"
    assert "0.wav, 1.wav" in spoilt.notes[0]
    assert np.array_equal(spoilt.score([tests]), clean.score([tests]))
    assert np.array_equal(spoilt.calibration_scores(), clean.calibration_scores())
    assert spoilt.held_out_scores()[:2].min() > spoilt.held_out_scores()[2:].max()


def test_a_recording_is_not_saved_by_its_own_windows():
    references = normal(60)
    references[:6] += 30
    model = ReferenceModel([references], ROBUST, groups=np.arange(60) // 6)
    assert model.isolated.tolist() == list(range(6))
    assert len(model.calibration_scores()) == 9


@pytest.mark.parametrize(("count", "rare", "looseness"), [(30, 2, 1), (30, 3, 2), (990, 10, 8)])
def test_a_rare_way_of_running_is_kept(count, rare, looseness):
    references = np.vstack([normal(count), looseness * normal(rare, seed=1) + 50])
    assert len(ReferenceModel([references], ROBUST).isolated) == 0


def test_a_remote_reference_is_reported_as_dominant():
    references = normal(200)
    assert ReferenceModel([references], Scoring()).dominant() is None
    references[17] = 25
    index, share = ReferenceModel([references], Scoring()).dominant()
    assert index == 17
    assert 0.1 <= share <= 1
    assert ReferenceModel([references], ROBUST).dominant() is None


@pytest.mark.parametrize("scoring", [Scoring(), Scoring(bands="mean"), ROBUST])
def test_explanations_name_the_member_the_band_and_the_nearest_reference(scoring):
    references = [normal(40), normal(40, seed=1, bands=2)]
    references[0][:, 0] *= 2  # a band that is always restless is no evidence
    tests = [member[[5, 9]] + 1 for member in references]
    tests[0][0, 2] += 12
    tests[1][1, 1] += 12
    explanation = ReferenceModel(references, scoring).explain(tests)
    assert explanation.member.tolist() == [0, 1]
    assert explanation.evidence.argmax(axis=1).tolist() == [2, 1]
    assert np.isneginf(explanation.evidence[1, 2:]).all()
    nearest = [distances(tests[row], references[row])[row].argmin() for row in (0, 1)]
    assert explanation.nearest.tolist() == nearest
