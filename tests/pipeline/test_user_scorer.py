"""A scorer of a few lines gets bands, fusion, the audit and calibration, under every command."""

import json
import zipfile

import numpy as np
import pytest

import asdpool
from asdpool.extract import import_arrays
from asdpool.score import ReferenceModel, Scorer, Scoring, register_scorer
from asdpool.score.metrics import auc
from asdpool.score.settings import SCORERS
from tests.score.plain import Plain
from tests.support import RATE, dcase_names, frames_for, hum, ok, read_csv, scores_in, seeded

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")


class DistanceToMean(Scorer):
    def fit(self, references, order):
        self.mean, self.order = references.vectors.mean(axis=0, dtype=float), order
        self.values["size"] = float(np.linalg.norm(self.mean))

    def score(self, tests):
        return np.log(np.linalg.norm(tests.vectors - self.mean, self.order, axis=1))


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(SCORERS, "added", {})
    register_scorer("to-mean", DistanceToMean, order=2)


FRAMES = frames_for(dcase_names(tests=5), strength=0.5)
TRAIN, TEST = ([name for name in sorted(FRAMES) if f"/{s}/" in name] for s in ("train", "test"))
REFERENCES, TESTS = (np.array([FRAMES[n].max(0).ravel() for n in names]) for names in (TRAIN, TEST))


def to_mean(references, tests, order=2):
    return np.log(np.linalg.norm(tests - references.astype(float).mean(0), order, axis=1))


@pytest.fixture
def cache(tmp_path):
    import_arrays(FRAMES, tmp_path / "cache")
    return tmp_path / "cache"


def test_in_a_score(cache, tmp_path):
    ok("score", cache, "--out", tmp_path / "out", "--pool", "max", "--scorer", "to-mean:order=1")
    scores = scores_in(tmp_path / "out")
    assert [scores[name] for name in TEST] == pytest.approx(to_mean(REFERENCES, TESTS, 1))
    summary = json.loads((tmp_path / "out/metrics.json").read_text())
    assert summary["settings"]["scorer"] == "to-mean:order=1"
    assert summary["sections"][0]["size"] == pytest.approx(np.linalg.norm(REFERENCES.mean(0)))


def test_in_a_sweep_beside_the_papers_scorer(cache, tmp_path):
    axes = ("--pool", "max", "--alpha", 1, "--scorer", "knn", "--scorer", "to-mean:order=1..2")
    for _ in range(2):  # the user's code is unchanged, so its results are reused
        printed = ok("sweep", cache, "--out", tmp_path / "out", *axes).out
    assert "3 results; 0 newly computed" in printed
    expected = {
        "knn": Plain(REFERENCES).score(TESTS, 1),
        **{f"to-mean:order={n}": to_mean(REFERENCES, TESTS, n) for n in (1, 2)},
    }
    faulty = np.array(["anomaly" in name for name in TEST])
    counted = faulty | ["source" in name for name in TEST]
    rows = read_csv(tmp_path / "out/results.csv")
    assert {row["scorer"]: float(row["auc_source"]) for row in rows} == pytest.approx(
        {name: auc(faulty[counted], scores[counted]) for name, scores in expected.items()}
    )
    assert [bool(row["fitted_alpha"]) for row in rows] == [True, False, False]


def test_best_json_keeps_the_scorer(cache, tmp_path):
    best = asdpool.sweep(cache, out=tmp_path / "out", pool="max", scorer="to-mean").best
    assert best["version"] == 3
    rows = asdpool.score_cache(cache, preset=tmp_path / "out/best.json").rows()
    assert [row["score"] for row in rows] == pytest.approx(to_mean(REFERENCES, TESTS))


def test_in_a_detector_with_bands_fusion_and_the_audit(tmp_path):
    normal = [*(hum(n) for n in range(20)), seeded("hiss").normal(0, 0.2, RATE)]
    fitted = asdpool.Detector("logmel", scorer="to-mean").fit(normal, RATE)
    assert [(entry.recording, entry.issue) for entry in fitted.audit_] == [("array 20", "outlier")]
    fitted.save(tmp_path / "pump")
    new = [hum("faulty", faulty=True), *(hum(f"new {n}") for n in range(20))]
    alarm, *others = asdpool.Detector.load(tmp_path / "pump").detect(new, RATE)
    assert alarm == fitted.detect(new[0], RATE)[0]
    assert alarm.events[0].reason.low_hz < 3000 < alarm.events[0].reason.high_hz
    assert sum(entry.alarm for entry in others) <= 3
    with zipfile.ZipFile(tmp_path / "pump") as file:
        assert json.loads(file.read("asdpool-detector.json"))["version"] == 3
    SCORERS.added.clear()
    with pytest.raises(asdpool.AsdpoolError, match="there is no scorer 'to-mean'"):
        asdpool.Detector.load(tmp_path / "pump")


def test_calibration_holds_out_whole_recordings():
    groups = np.arange(12) // 2
    model = ReferenceModel([REFERENCES], Scoring(scorer="to-mean"), groups=groups)
    expected = [to_mean(REFERENCES[groups != g], REFERENCES[groups == g]).max() for g in range(6)]
    assert model.calibration_scores() == pytest.approx(expected)


def test_members_may_have_different_scorers():
    model = ReferenceModel([REFERENCES] * 2, [Scoring(alpha=0.5), Scoring(scorer="to-mean")])
    assert list(model.values) == ["alpha", "size"]
    assert set(model.explain([TESTS] * 2).member) == {0, 1}


def test_a_silent_band_and_a_score_that_is_no_number():
    references = np.stack([REFERENCES, 0 * REFERENCES], axis=1)
    model = ReferenceModel([references], Scoring(scorer="to-mean", bands="each"))
    quiet, loud = model.score([references[:2] + np.array([0, 9])[:, None, None] * [[0], [1]]])
    assert loud > quiet + 1
    with pytest.raises(asdpool.AsdpoolError, match="finite score"), np.errstate(divide="ignore"):
        ReferenceModel([[[0.0], [2.0]]], Scoring(scorer="to-mean")).score([[[1.0]]])
