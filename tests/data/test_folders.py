import os
import unicodedata

import pytest

from asdpool.common.errors import AsdpoolError, AsdpoolWarning
from asdpool.extract.layouts import AUDIO_SUFFIXES, dataset_entries, find_dataset, walk_files

pytestmark = pytest.mark.filterwarnings("error::asdpool.common.errors.AsdpoolWarning")
needs_links = pytest.mark.skipif(os.name == "nt", reason="links need privileges on Windows")


def listing(folder):
    entries = find_dataset(folder).entries
    return {e.path: ",".join((e.machine, e.section, e.split, e.label)) for e in entries}


@pytest.mark.parametrize(
    "expected",
    [
        {"Train/a.WAV": "plant,,train,normal", "TEST/a.m4a": "plant,,test,"},
        {"normal/a.wav": "plant,,,normal", "Abnormal/a.wav": "plant,,,anomaly"},
        {"normal_1.wav": "plant,,,normal", "anomaly-2.wav": "plant,,,anomaly"},
        {"train/normal/a.wav": "plant,,train,normal", "test/abnormal/a.wav": "plant,,test,anomaly"},
        {"train/a.wav": "plant,,train,normal", "normal/a.wav": "plant,,test,normal"},
        {"x/風扇 [1]/train/a.wav": "風扇 [1],,train,normal", "x/b/test/a.wav": "b,,test,"},
        {"train/mon/a.wav": "plant,,train,normal", "test/tue/normal/a.wav": "plant,,test,normal"},
        {"train/fan/a.wav": "fan,,train,normal", "test/fan/a.wav": "fan,,test,"},
        {"train/m/a.wav": "m,,train,normal", "test/m/abnormal/a.wav": "m,,test,anomaly"},
        {"m/normal/a.wav": "m,,,normal", "m/abnormal/bearing/a.wav": "m,,,anomaly"},
        {"test/fan/id_00/normal/a.wav": "fan,00,,normal"},
        {"fan/train/id_2/a.wav": "fan,02,train,normal", "fan/id_02/test/a.wav": "fan,02,test,"},
        {
            "-6_dB/fan/id_00/normal/a.wav": "-6_dB/fan,00,,normal",
            "6_dB/fan/id_00/normal/a.wav": "6_dB/fan,00,,normal",
            "fan/id_00/normal/a.wav": "fan,00,,normal",
        },
        {"dev/fan/normal/a.wav": "dev/fan,,,normal", "eval/fan/normal/a.wav": "eval/fan,,,normal"},
        {f"{x}/{day}/a.wav": f"plant,,,{x}" for x in ("normal", "anomaly") for day in "ab"},
        {"normal/a.wav": "plant,,train,normal", "test/a.wav": "plant,,test,"},
        {"OK/a.wav": "plant,,,normal", "NG/a.wav": "plant,,,anomaly"},
        {
            "case1/NormalSound_IND/a.wav": "case1,,,normal",
            "case1/AnomalousSound_IND/a.wav": "case1,,,anomaly",
        },
        {"test/good/a.wav": "plant,,test,normal", "test/faulty/a.wav": "plant,,test,anomaly"},
        {"anomaly_data/train/a.wav": "anomaly_data,,train,normal", "ok/test/a.wav": "ok,,test,"},
        {"fan/normal/section_00_source_test_normal_0_a.wav": "fan,00,,normal"},
    ],
)
def test_layouts(make, expected):
    assert listing(make(*expected)) == expected


@pytest.mark.parametrize(
    ("expected", "named"),
    [
        ({"train/a.wav": "plant,,train,normal", "spare/a.wav": None}, "spare/a.wav"),
        ({"test/id_01_0.wav": "plant,01,test,", "test/a.wav": None}, "test/a.wav"),
        ({"train/abnormal/a.wav": "plant,,supplemental,anomaly"}, "abnormal/a.wav"),
        ({"train/anomaly_id_00_0.wav": "plant,00,supplemental,anomaly"}, "anomaly_id_00_0"),
    ],
)
def test_doubtful_layouts_are_said(make, expected, named):
    with pytest.warns(AsdpoolWarning, match=named) as caught:
        assert listing(make(*expected)) == {path: row for path, row in expected.items() if row}
    assert [note.message.kind for note in caught] == ["input"]


@pytest.mark.parametrize("folder", ["engine2_broken", "pump-NG", "bearingFault", "NG2", "not_ok"])
@pytest.mark.parametrize("parent", ["train", "normal/monday"])
def test_references_named_like_a_fault_are_refused(make, parent, folder):
    root = make(f"{parent}/a.wav", f"{parent}/{folder}/a.wav")
    with pytest.raises(AsdpoolError, match=f"{folder}/: is named like a fault"):
        find_dataset(root)
    (root / "list.csv").write_text(f"path,split\n{parent}/{folder}/a.wav,train")
    assert find_dataset(root / "list.csv").entries[0].label == "normal"


@pytest.mark.parametrize(
    "path",
    ["train/pump_NG.wav", "normal/3_broken.wav", "normal/anomaly_1.wav", "abnormal/normal_1.wav"],
)
def test_a_name_that_contradicts_its_folder_is_refused(make, path):
    root = make("normal/0.wav", path)
    with pytest.raises(AsdpoolError, match=path.partition("/")[2]):
        find_dataset(root)
    (root / "list.csv").write_text(f"path,label\n{path},normal")
    assert find_dataset(root / "list.csv").entries[0].label == "normal"


def test_names_that_only_resemble_a_fault_are_references(make):
    names = "no_fault fault-free non_defective default 7f3bad41 badminton AnomalousSoundDetection"
    paths = [f"train/{name}/a.wav" for name in names.split()]
    paths.append("train/123e4567-bad4-42d3-a456-426614174000.wav")
    assert listing(make(*paths)) == dict.fromkeys(paths, "plant,,train,normal")


def test_data_may_be_one_machine_or_a_part_of_it(make, monkeypatch):
    root = make("fan/id_02/normal/a.wav", "test/normal/a.wav")
    assert listing(root / "fan") == {"id_02/normal/a.wav": "fan,02,,normal"}
    assert listing(root / "fan/id_02/normal") == {"a.wav": "fan,02,,normal"}
    assert listing(root / "test") == {"normal/a.wav": "test,,,normal"}
    monkeypatch.chdir(root / "fan/id_02")
    assert listing(".") == {"normal/a.wav": "fan,02,,normal"}


def test_junk_is_ignored(make):
    junk = "train/._a.wav", "__MACOSX/train/a.wav", ".Trash/train/a.wav", "Thumbs.db", "notes.txt"
    root = make("train/a.wav", *junk)
    assert walk_files(root, AUDIO_SUFFIXES) == [root / "train/a.wav"]


def test_paths_do_not_depend_on_the_normal_form(make):
    dataset = find_dataset(make(unicodedata.normalize("NFD", "pümp/train/é.wav")))
    (entry,) = dataset.entries
    assert (entry.path, entry.machine) == ("pümp/train/é.wav", "pümp")
    assert dataset.file(entry).is_file()


@needs_links
def test_links_are_followed_and_loops_are_not(make):
    root = make("data/train/a.wav", "elsewhere/b.wav") / "data"
    (root / "test").symlink_to(root.parent / "elsewhere")
    (root / "train/self").symlink_to(".")
    (root / "train/up").symlink_to("../..")
    (root / "train/c.wav").symlink_to("c.wav")
    assert list(listing(root)) == ["test/b.wav", "train/a.wav", "train/c.wav"]


@needs_links
def test_a_link_cannot_make_references_of_test_clips(make):
    root = make("train/a.wav", "test/b.wav")
    (root / "train/more").symlink_to("../test")
    assert list(listing(root)) == ["test/b.wav", "train/a.wav"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("no", "no such folder"),
        ("empty", "holds no .wav"),
        ("flat", "no layout fits a.wav"),
        ("flat/a.wav", "one clip"),
    ],
)
def test_what_is_no_data_set_is_refused(make, data, cause):
    with pytest.raises(AsdpoolError, match=cause):
        find_dataset(make("empty/notes.txt", "flat/a.wav") / data)


def test_folders_may_not_be_nested_without_end(make):
    with pytest.raises(AsdpoolError, match="over 200 folders deep"):
        find_dataset(make("train/a.wav", "d/" * 201 + "b.wav"))
    with pytest.raises(AsdpoolError, match="over 200 folders deep"):
        dataset_entries(["train/" * 1500 + "a.wav"])


def test_real_folders(shared):
    mimii = find_dataset(shared / "audio/mimii").entries
    assert (len(mimii), len({(e.machine, e.section) for e in mimii})) == (120, 8)
    valve = find_dataset(shared / "audio/dcase2023").entries
    assert [entry.split for entry in valve] == ["test"] * 80 + ["train"] * 35
