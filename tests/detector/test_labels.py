"""What `fit` says about the names of its recordings. No file is opened."""

import warnings

import pytest

from asdpool import AsdpoolError
from asdpool.detector.signal.inputs import list_inputs


@pytest.fixture
def said(tmp_path, monkeypatch):
    """The warnings for empty files at these paths, when `fit` is given `arguments`."""
    monkeypatch.chdir(tmp_path)

    def fit(paths, *arguments, manifest=""):
        for path in paths.split():
            (tmp_path / "plant" / path).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "plant" / path).touch()
        (tmp_path / "plant/list.csv").write_text(manifest)
        with warnings.catch_warnings(record=True, action="always") as caught:
            given = [f"plant/{argument}" for argument in arguments or [""]]
            list_inputs(given, None, normal=True)
        return [warning.message.args[0] for warning in caught]

    return fit


@pytest.mark.parametrize(
    "pair",
    ["NormalSound_IND AnomalousSound_IND", "normal_dir abnormal_dir", "OK NG", "normal Faulty"],
)
def test_a_folder_of_faults_beside_its_counterpart_is_refused(said, pair):
    good, bad = pair.split()
    with pytest.raises(AsdpoolError, match=f"labelled abnormal .*{bad}/a.wav"):
        said(f"{good}/a.wav {bad}/a.wav")


@pytest.mark.parametrize(
    ("paths", "argument", "named"),
    [
        ("abnormal_dir/a.wav", "abnormal_dir", "abnormal_dir/"),
        ("engine1_good/a.wav engine2_broken/a.wav", "", "engine2_broken/"),
        ("train/mon/a.wav train/damaged_belt/mon/a.wav", "", "damaged_belt/"),
        ("a.wav a_fault_2.wav", "", "a_fault_2.wav"),
        ("a.wav pump-NG.wav", "list.csv", "pump-NG.wav"),
    ],
)
def test_what_is_plainly_named_like_a_fault_is_refused(said, paths, argument, named):
    with pytest.raises(AsdpoolError, match=f"includes recordings .*{named}"):
        said(paths, argument, manifest="path\na.wav\npump-NG.wav")


def test_the_user_can_name_a_file_but_a_shells_pattern_names_none(said):
    for path in ("abnormal/a.wav", "pump-NG.wav"):
        [note] = said(f"{path} normal/b.wav", "normal", path)
        assert (note.kind, path in note) == ("labels", True)
        with pytest.raises(AsdpoolError, match=f"{path}: named like a fault.*--force"):
            said("", "normal/b.wav", path)
    assert said("", "list.csv", manifest="path,label\npump-NG.wav,normal") == []


@pytest.mark.parametrize(
    ("paths", "rows"),
    [
        ("pump1/a.wav pump2/a.wav", ""),
        ("Pump_01/mon/a.wav Pump_02/mon/a.wav", ""),
        ("MotorA/a.wav MotorB/a.wav", ""),
        ("fan/train/a.wav ToyCar/train/a.wav", ""),
        ("pump1_2024-05-01/a.wav pump2_2024-05-01/a.wav", ""),
        ("line-1/press/a.wav line-2/press/a.wav", ""),
        ("pump1_007.wav pump2_007.wav", ""),
        ("id_00/normal/a.wav id_02/normal/a.wav", ""),
        ("normal_id_00_0.wav normal_id_02_0.wav", ""),
        ("a.wav b.wav", "path,machine,label\na.wav,x,normal\nb.wav,y,normal"),
        ("a.wav b.wav", "path,machine,section\na.wav,x,1\nb.wav,x,2"),
        ("pump1/a.wav pump2/a.wav", "path\npump1/a.wav\npump2/a.wav"),
    ],
)
def test_several_machines_are_refused(said, paths, rows):
    for arguments in [["list.csv"]] if rows else [[""], paths.split()]:
        with pytest.raises(AsdpoolError, match=r"2 machines.*--force"):
            said(paths, *arguments, manifest=rows)


def test_a_manifest_of_several_days_is_one_machine(said):
    paths = "2024-05-01/normal/a.wav 2024-05-02/normal/a.wav"
    assert said(paths, "list.csv", manifest="\n".join(["path", *paths.split()])) == []


@pytest.mark.parametrize(
    ("paths", "arguments"),
    [
        ("monday/a.wav tuesday/a.wav b.wav", []),
        ("2024-05-01/normal/a.wav 2024-05-02/normal/a.wav", []),
        ("pump/id_00/normal/a.wav pump/id_00/normal/more/a.wav", []),
        ("pump_monday/a.wav pump_tuesday/a.wav", []),
        ("day1/a.wav day2/a.wav take_1/a.wav take_2/a.wav source/a.wav target/a.wav", []),
        ("pump1_day1/a.wav pump1_day2/a.wav pump_01/a.wav", []),
        ("pump_900rpm/a.wav pump_1450/a.wav pump_50_Hz/a.wav pump_60Hz/a.wav", []),
        ("pump_05-01/a.wav pump_06-01/a.wav pump_2024-07-01/a.wav", []),
        ("fan_speed1/a.wav fan_speed2/a.wav pump1.wav pump2.wav fan_1_0.wav fan_2_0.wav", []),
        ("fault_data/healthy/a.wav", ["fault_data"]),
        ("anomaly/fan/train/a.wav", ["anomaly/fan/train"]),
        ("anomaly_detection/a.wav", ["anomaly_detection"]),
        ("no_fault/a.wav fault-free/a.wav default/a.wav", []),
        ("normal/a.wav false_alarms/a.wav", []),
        ("normal/a.wav extra/a.wav", ["normal", "extra"]),
        ("a.wav fan/a.wav", ["list.csv"]),
    ],
)
def test_one_machines_normal_sound_gets_no_warning(said, paths, arguments):
    assert said(paths, *arguments, manifest="path,machine\na.wav,x\nfan/a.wav,x") == []


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("path,label\na.wav,0.0\nb.wav,1.0", "labelled abnormal"),
        ("path,split\na.wav,train\nb.wav,", "for testing"),
    ],
)
def test_a_manifest_with_more_than_normal_clips_is_refused(said, rows, cause):
    with pytest.raises(AsdpoolError, match=cause):
        said("a.wav b.wav", "list.csv", manifest=rows)
