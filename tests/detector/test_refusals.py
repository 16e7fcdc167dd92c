"""What would give a wrong alarm, figure or page is refused or left out, and nothing is lost."""

import json
import zipfile

import numpy as np
import pytest

import asdpool
from asdpool import AsdpoolError, Detector
from asdpool.extract import import_arrays
from asdpool.pool import Pooling, register_operator
from asdpool.score import Scorer, register_scorer, register_transform
from asdpool.score.settings import SCORERS, TRANSFORMS
from tests.detector.notes import noted
from tests.support import RATE, cli, dcase_names, frames_for, hum, ok, write

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")

NORMAL, FAULTY = [hum(n, 0.3) for n in range(10)], hum("faulty", 0.3, faulty=True)


@pytest.fixture
def normal(tmp_path):
    for number, wave in enumerate(NORMAL):
        write(tmp_path / f"normal/{number}.wav", wave)
    return tmp_path / "normal"


def test_force_learns_names_that_are_refused(normal, tmp_path):
    for name in ("pump1/a.wav", "pump2_broken/a.wav"):
        write(normal / name, hum(name, 0.3))
    assert "--force" in cli("fit", normal, "--out", tmp_path / "d").error
    assert not (tmp_path / "d").exists()
    assert "12 recordings" in ok("fit", normal, "--out", tmp_path / "d", "--force").out


def test_a_refused_update_changes_nothing():
    detector = Detector().fit(NORMAL, RATE)
    with pytest.raises(AsdpoolError, match="array 1: it sounds like a fault"):
        detector.update([hum("new", 0.3), FAULTY], RATE)
    assert detector.predict(FAULTY, RATE) == 1
    with noted("suspect", "array 0"):
        assert detector.update(FAULTY, RATE, force=True).predict(FAULTY, RATE) == 0


def test_every_replaced_detector_is_kept(tmp_path):
    path, contents = tmp_path / "pump.asd", []
    for count in (10, 9, 9):
        Detector().fit(NORMAL[:count], RATE).save(path)
        contents.append(path.read_bytes())
    with noted("replaced", "pump.2.asd"):
        Detector.load(path).fit(NORMAL[:8], RATE).save(path)
    Detector.load(path).update(NORMAL[9], RATE, force=True).save(path)
    assert [file.read_bytes() for file in sorted(tmp_path.glob("pump.?.asd"))] == contents[:2]


def test_a_rate_that_was_asked_for_is_never_loosened(normal, tmp_path):
    saved = tmp_path / "d"
    ok("fit", normal, "--out", saved, "--false-alarm-rate", 0.091)
    assert "needs 999" in cli("detect", saved, normal, "--false-alarm-rate", 0.001).error
    assert "needs 10" in cli("fit", normal / "0.wav", "--out", saved, "--remove").error
    more = write(tmp_path / "more.wav", hum("more", 0.3))
    ok("fit", more, "--out", saved, "--update", "--force", "--false-alarm-rate", 0.084)
    assert Detector.load(saved).false_alarm_rate_ == 0.084


def test_only_the_default_rate_of_a_score_gives_way(tmp_path):
    import_arrays(frames_for(dcase_names(tests=1)), tmp_path / "cache")
    with pytest.raises(AsdpoolError, match=r"references of fan.* 0\.001 needs 999"):
        asdpool.score_cache(tmp_path / "cache", false_alarm_rate=0.001)
    with noted("rate", "needs 9"):
        asdpool.score_cache(tmp_path / "cache", references=5)


def register(kind, power):
    class Distance(Scorer):
        def fit(self, references):
            self.mean = references.vectors.mean(axis=0, dtype=float)

        def score(self, tests):
            return np.log(np.linalg.norm(tests.vectors - self.mean, power, axis=1))

    class Power:
        def fit(self, vectors):
            pass

        def transform(self, vectors):
            return np.abs(vectors) ** power

    if kind == "pool":
        register_operator("mine", lambda frames: np.quantile(frames, 0.5 + power / 20, axis=0))
    else:
        register_scorer("mine", Distance) if kind == "scorer" else register_transform("mine", Power)


def as_version_2(path, threshold):
    with zipfile.ZipFile(path) as file:
        members = {name: file.read(name) for name in file.namelist()}
    header = json.loads(members["asdpool-detector.json"]) | {"version": 2, "threshold": threshold}
    del header["probe"], header["columns"]
    with zipfile.ZipFile(path, "w") as file:
        for name, content in (members | {"asdpool-detector.json": json.dumps(header)}).items():
            file.writestr(name, content)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("kind", ["pool", "transform", "scorer"])
def test_a_changed_plug_in_is_refused(normal, tmp_path, monkeypatch, kind, version):
    for registry in (Pooling.registry, SCORERS, TRANSFORMS):
        monkeypatch.setattr(registry, "added", {})
    register(kind, 1)
    (fitted := Detector("logmel", **{kind: "mine"}).fit(normal)).save(saved := tmp_path / "d")
    if version == 2:
        as_version_2(saved, fitted.threshold_)
    for file in normal.glob("[01].wav" if version == 2 else "*"):
        write(file, FAULTY) if file.stem == "1" else file.unlink()
    register(kind, 1)  # other code that does the same
    assert Detector.load(saved, false_alarm_rate=0.5).threshold_ < fitted.threshold_
    register(kind, 2)
    for asked in ({}, {"threshold": 3}):
        with pytest.raises(AsdpoolError, match="the plug-in mine no longer"):
            Detector.load(saved, **asked)


def test_assess_counts_no_reference_and_no_copy_of_one(normal, tmp_path):
    detector, new = Detector().fit(normal), [hum("new", 0.3)]
    copies = [normal / "0.wav", NORMAL[1], write(tmp_path / "quieter.flac", NORMAL[2] / 2)]
    with noted("duplicate", "quieter.flac"):
        found = detector.assess([*copies, *new], [FAULTY, NORMAL[3]], RATE)
    assert (len(found.normal), len(found.faulty)) == (1, 1)
    with pytest.raises(AsdpoolError, match="no normal recording is left"):
        detector.assess(copies, FAULTY, RATE)
    with pytest.raises(AsdpoolError, match="as normal and as faulty"):
        detector.assess([*new, FAULTY], FAULTY, RATE)


def test_the_page_plays_a_reference_only_if_it_is_still_at_its_path(normal, tmp_path):
    def players(file):
        detector.write_report(detector.detect(file), tmp_path / "a.html")
        return (tmp_path / "a.html").read_text().count("<audio")

    detector, bad = Detector().fit(normal), write(tmp_path / "a.wav", FAULTY)
    assert players(bad) == 2
    nearest = detector.detect(bad)[0].events[0].reason.nearest_file
    assert players(write(nearest, FAULTY)) == 1


def table(path, **columns):
    path.parent.mkdir(exist_ok=True)
    rows = np.column_stack([np.arange(len(FAULTY)) / RATE, *columns.values()])
    np.savetxt(path, rows, "%.7f", ",", header=",".join(["time_s", *columns]), comments="")
    return path


def test_a_column_is_remembered_by_its_name_and_unit(tmp_path):
    files = [table(tmp_path / f"{n}.csv", **{"x [mV]": 1000 * NORMAL[n]}) for n in range(4)]
    Detector().fit([*files, table(tmp_path / "4.csv", **{"x [V]": NORMAL[4]})]).save(tmp_path / "d")
    detector, new = Detector.load(tmp_path / "d"), tmp_path / "new.csv"
    assert detector.info()["columns"] == "x [mV]"
    [same] = detector.detect(table(new, **{"x [mV]": 1000 * FAULTY}))
    [moved] = detector.detect(table(new, **{"y [V]": NORMAL[9], "x [V]": FAULTY}))
    assert (moved.status, moved.score) == ("alarm", pytest.approx(same.score, rel=1e-3))
    for heading in ("x [g]", "y [mV]"):
        with pytest.raises(AsdpoolError, match="mV"):
            detector.detect(table(new, **{heading: FAULTY}))


def test_every_file_of_a_folder_is_heard_or_named(normal, tmp_path):
    table(normal / "logger.csv", x=hum("logger", 0.3))
    (normal / "camera.mkv").write_bytes(bytes(5000))
    assert "camera.mkv" in cli("fit", normal, "--out", tmp_path / "d").error
    outcome = cli("detect", tmp_path / "d", normal, "--json")
    statuses = [json.loads(line)["status"] for line in outcome.out.splitlines()]
    assert (outcome.status, len(statuses), statuses.count("error")) == (2, 12, 1)
