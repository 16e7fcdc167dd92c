import json
import shutil

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from asdpool import Detector
from tests.support import RATE, cli, hum, ok, seeded, write

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")

NORMAL = [hum(n, 0.5) for n in range(20)]


@pytest.fixture
def saved(tmp_path):
    for number, wave in enumerate(NORMAL):
        write(tmp_path / f"normal/{number}.wav", wave)
    assert (
        "replaced"
        not in ok("fit", "--encoder=logmel", tmp_path / "normal", "--out", tmp_path / "pump").err
    )
    return tmp_path / "pump"


def test_the_window_follows_short_references_unless_it_is_given(saved):
    assert Detector.load(saved).info()["window"] == 0.5
    assert Detector(window=10.0).fit(NORMAL, RATE).info()["window"] == 10
    fitted = Detector().fit(iter([hum("long", 2), *NORMAL]), RATE)
    assert (fitted.info()["hop"], fitted.info()["recordings"][0]["windows"]) == (0.5, 4)
    assert fitted.fit([hum(n, 0.7) for n in range(3)], RATE).info()["window"] == 0.7


def test_info(saved, tmp_path):
    out = ok("info", saved).out
    assert f"threshold         {Detector.load(saved).threshold_:.4g}" in out
    assert out.index("normal/2.wav") < out.index("normal/10.wav")


def test_a_fault_is_added_only_by_force_and_can_be_taken_out(saved, tmp_path):
    before, fault = saved.read_bytes(), write(tmp_path / "a.wav", hum("a", 0.5, faulty=True))
    assert "--force" in cli("fit", fault, "--out", saved, "--update").error
    assert saved.read_bytes() == before
    ok("fit", fault, "--out", saved, "--update", "--force")
    assert -10 < Detector.load(saved).anomaly_score(fault)[0] < 0
    ok("fit", shutil.move(fault, tmp_path / "moved.wav"), "--out", saved, "--remove")
    assert saved.read_bytes() == before
    assert ok("fit", write(fault, hum("b", 0.5)), "--out", saved, "--update").err == ""
    shutil.rmtree(tmp_path / "normal")
    assert "not among" in cli("fit", "3.wav", "99.wav", "--out", saved, "--remove").error
    assert "at least two" in cli("fit", tmp_path / "normal", "--out", saved, "--remove").error
    assert "19 recordings" in ok("fit", "3.wav", fault, "--out", saved, "--remove").out


def test_assess_counts_as_detect_does(saved, tmp_path):
    good = [write(tmp_path / f"good/{n}.wav", hum(-n, 0.5)) for n in range(1, 9)]
    bad = [write(tmp_path / f"bad/{n}.wav", hum(n + 50, 0.5, faulty=n > 2)) for n in range(8)]
    arguments = "assess", saved, "--normal", tmp_path / "good", "--faulty", tmp_path / "bad"
    found, detector = json.loads(ok(*arguments, "--json").out), Detector.load(saved)
    scores = detector.anomaly_score(good + bad)
    assert found["auc"] == pytest.approx(roc_auc_score(np.arange(16) >= 8, scores))
    for row in (row for row in found["rows"] if row["rate"]):
        detector.false_alarm_rate = row["rate"]
        expected = [detector.predict(files).sum() for files in (bad, good)]
        assert [row["faults_caught"], row["false_alarms"]] == expected
    for name in ("a.png", "a.svg") * 2:
        assert "in force" in ok(*arguments, "--plot", tmp_path / name).out
    (tmp_path / "a.png").write_text("mine")
    assert "not a plot" in cli(*arguments, "--plot", tmp_path / "a.png").error


def test_a_standstill_can_be_added_on_its_own(tmp_path):
    Detector("logmel").fit([hum(n) for n in range(5)], RATE).save(path := tmp_path / "a.asd")
    still = [write(tmp_path / f"{n}.wav", seeded(n).normal(0, 0.001, RATE)) for n in "ab"]
    assert "NORMAL" in cli("fit", "--off", still[0], "--out", path).error
    ok("fit", "--update", "--off", still[0], "--out", path)
    assert Detector.load(path).detect(still[1])[0].status == "off"
