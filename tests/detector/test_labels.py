"""What `fit` says about the names of its recordings. No file is opened."""

import warnings

import pytest

from asdpool import AsdpoolError
from asdpool.data.layouts.words import suggested_label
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
            list_inputs(given, None, default_rate=16_000, normal=True)
        return [str(warning.message) for warning in caught]

    return fit


FAULTS = """AnomalousSound_CNT abnormal_dir ABNORMAL2 anomaly_carA engine2_broken pump-NG niO n.i.O.
tubeleak bearingFault horizontal-misalignment imbalance outer_race not_ok non-normal damaged_prop
Störung fehlerhaft défaut 異常音 故障1 비정상 аномалия pump_no1_fault detected_faults
anomaly_detection_NG 20240501-bad 1101010001_ToyCar_case1_ab01_IND_ch1_0001.wav"""
FINE = "NormalSound_IND engine1_good no_fault fault-free non_defective faultless false_alarms iO"
NEITHER = "default AnomalousSoundDetection 7f3bad41-c2.wav running badminton cracker 2024-05-01 fan"


@pytest.mark.parametrize(("names", "label"), [(FAULTS, "anomaly"), (FINE, "normal"), (NEITHER, "")])
def test_what_names_suggest(names, label):
    assert {name: suggested_label(name) for name in names.split()} == dict.fromkeys(
        names.split(), label
    )


@pytest.mark.parametrize(
    "pair",
    ["NormalSound_IND AnomalousSound_IND", "normal_dir abnormal_dir", "OK NG", "normal Faulty"],
)
def test_a_folder_of_faults_beside_its_counterpart_is_refused(said, pair):
    good, bad = pair.split()
    with pytest.raises(AsdpoolError, match=f"labelled abnormal .*{bad}/a.wav"):
        said(f"{good}/a.wav {bad}/a.wav")


@pytest.mark.parametrize(
    ("paths", "arguments", "named"),
    [
        ("abnormal_dir/a.wav", ["abnormal_dir"], "abnormal_dir/"),
        ("abnormal/bearing/a.wav", ["abnormal/bearing"], "abnormal/"),
        ("abnormal/a.wav", ["abnormal/a.wav"], "abnormal/"),
        ("a/a.wav b_leak/a.wav", ["a/a.wav", "b_leak/a.wav"], "b_leak/"),
        ("train/mon/a.wav train/worn_belt/mon/a.wav", [], "worn_belt/"),
        ("a.wav a_fault_2.wav", [], "a_fault_2.wav"),
        ("Healthy/a.wav Flywheel/a.wav", [], "Flywheel/"),
        ("train/a.wav supplemental/a.wav", [], "supplemental/"),
    ],
)
def test_what_may_be_abnormal_is_named(said, paths, arguments, named):
    [note] = said(paths, *arguments)
    assert note.startswith(f"{named}: ")
    assert "learnt as normal" in note


@pytest.mark.parametrize(
    ("paths", "arguments", "named"),
    [
        ("fan/a.wav pump/a.wav", [], "fan, pump"),
        ("Motor1/a.wav Motor2/a.wav", ["Motor1", "Motor2"], "Motor1, Motor2"),
        ("x/normal/a.wav y/normal/a.wav", ["x/normal", "y/normal"], "x, y"),
        ("id_00/normal/a.wav id_02/normal/a.wav", [], "section 00, section 02"),
        ("normal_id_00_0.wav normal_id_02_0.wav", [], "section 00, section 02"),
        ("train/fan/a.wav train/valve/a.wav", [], "fan, valve"),
    ],
)
def test_several_machines_are_named(said, paths, arguments, named):
    [note] = said(paths, *arguments)
    assert note.startswith(f"{named}: these seem to be 2 machines")


@pytest.mark.parametrize(
    ("rows", "named"),
    [
        ("path,machine,label\na.wav,x,normal\nb.wav,y,normal", "x, y"),
        ("path,machine,section\na.wav,x,1\nb.wav,x,2", "x 01, x 02"),
        ("path\nfan/a.wav\npump/a.wav", "fan, pump"),
    ],
)
def test_a_manifests_machines_are_named(said, rows, named):
    [note] = said("a.wav b.wav fan/a.wav pump/a.wav", "list.csv", manifest=rows)
    assert note.startswith(f"{named}: these seem to be 2 machines")


@pytest.mark.parametrize(
    ("paths", "arguments"),
    [
        ("monday/a.wav tuesday/a.wav b.wav", []),
        ("2024-05-01/normal/a.wav 2024-05-02/normal/a.wav", []),
        ("pump/id_00/normal/a.wav pump/id_00/normal/more/a.wav", []),
        ("pump_monday/a.wav pump_tuesday/a.wav", []),
        ("fault_data/healthy/a.wav", ["fault_data"]),
        ("anomaly/fan/train/a.wav", ["anomaly/fan/train"]),
        ("anomaly_detection/a.wav", ["anomaly_detection"]),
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
