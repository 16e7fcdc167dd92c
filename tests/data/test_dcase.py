import csv
import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asdpool.common.clips import Entry
from asdpool.common.errors import AsdpoolError
from asdpool.extract.layouts import dataset_entries

pytestmark = pytest.mark.filterwarnings("error::asdpool.common.errors.AsdpoolWarning")

TRAIN = "train/section_00_source_train_normal_0000_a.wav"
LABELLED = "test/section_00_target_test_anomaly_0000_id_05.wav"
ANONYMOUS = "test/section_00_0000.wav"


@pytest.mark.parametrize("year", range(2020, 2027))
def test_real_names(shared, year):
    with (shared / f"dcase/names/{year}.csv").open(newline="") as file:
        expected = tuple(
            sorted((Entry(**row) for row in csv.DictReader(file)), key=lambda e: e.path)
        )
    paths = [entry.path for entry in expected]
    assert dataset_entries(paths, edition=year) == dataset_entries(paths) == (expected, year)
    for entry in expected:
        (alone,), edition = dataset_entries([entry.path])
        assert edition in (year, None)
        assert alone.part in (entry.part, "unknown")


@pytest.mark.parametrize("ending", [".WAV", ".flac", ".npy", ".wav.npy", ".M4A"])
def test_the_extension_and_the_letter_case_do_not_matter(ending):
    path = f"fan/Test/SECTION_00_Source_Test_Normal_0001_ac_0.30{ending}"
    fields = {"machine": "fan", "section": "00", "split": "test", "domain": "source"}
    assert dataset_entries([path]) == (
        (Entry(path=path, label="normal", part="dev", **fields),),
        None,
    )


@pytest.mark.parametrize(
    ("paths", "edition", "part"),
    [
        (["ToyCar/train/normal_id_05_00000000.wav"], 2020, "eval"),
        (["fan/source_test/section_00_source_test_normal_0000.wav"], 2021, "dev"),
        (["fan/test/section_03_0000.wav"], 2022, "eval"),
        ([f"Vacuum/{TRAIN}"], 2023, "eval"),
        ([f"ToyDrone/{TRAIN}"], None, "eval"),
        ([f"valve/{TRAIN}"], None, "dev"),
        ([f"mine/{TRAIN}"], None, "unknown"),
        ([f"mine/{TRAIN}", f"mine/{LABELLED}"], None, "dev"),
        ([f"mine/{TRAIN}", f"mine/{ANONYMOUS}"], None, "eval"),
        ([f"pump/{TRAIN}", f"pump/{LABELLED}"], None, "dev"),
        (["fan/id_01/normal/0.wav"], None, "unknown"),
    ],
)
def test_edition_and_part_follow_from_the_names(paths, edition, part):
    entries, found = dataset_entries(paths)
    assert (found, {entry.part for entry in entries}) == (edition, {part})


def test_test_names_without_attributes_need_their_year():
    paths = ["fan/test/section_00_source_test_normal_0000.wav"]
    with pytest.raises(AsdpoolError, match="--edition"):
        dataset_entries(paths)
    assert dataset_entries(paths, edition=2021)[1] == 2021
    assert dataset_entries(paths, edition=2023)[1] == 2023


@pytest.mark.parametrize(
    ("paths", "edition", "cause"),
    [
        ([f"fan/{TRAIN}"], 2020, "not 2020"),
        ([f"fan/{LABELLED}"], 2021, "not 2021"),
        ([f"Vacuum/{TRAIN}"], 2024, "Vacuum 00 is named as in DCASE 2023, not 2024"),
        (["fan/test/section_03_0000.wav"], 2023, "2022, not 2023"),
        (["fan/id_00/normal/0.wav"], 2023, "needs source and target"),
        ([f"fan/{TRAIN}"], 2019, "no edition 2019"),
        ([f"Vacuum/{TRAIN}", f"Scanner/{TRAIN}"], None, "each edition in a folder of its own"),
        ([f"fan/{TRAIN}", f"fan/{TRAIN}.npy"], None, "the same DCASE clip"),
        (["fan/normal/anomaly_id_00_00000000.wav"], None, "name gives the label anomaly"),
    ],
)
def test_contradictions_are_errors(paths, edition, cause):
    with pytest.raises(AsdpoolError, match=cause):
        dataset_entries(paths, edition=edition)


@pytest.mark.parametrize(
    ("original", "copy"),
    [
        (f"Vacuum/{ANONYMOUS}", f"Vacuum/{LABELLED}".replace("test/", "test_rename/")),
        (
            "fan/source_test/section_03_source_test_0000.wav",
            "fan/test/section_03_source_test_0000.wav",
        ),
    ],
)
def test_the_baselines_copies_count_once(original, copy):
    assert dataset_entries([original, copy]) == dataset_entries([original])


def test_renamed_clips_of_2022_are_refused():
    with pytest.raises(AsdpoolError, match="dcase2022_evaluator"):
        dataset_entries(["ToyCar/test_rename/section_03_source_test_normal_0000_a.wav"])


def test_supplemental_clips_go_by_their_folder():
    entries, _ = dataset_entries([f"fan/{TRAIN}", "fan/supplemental/noise.wav"])
    assert [(e.section, e.split) for e in entries] == [("00", "supplemental"), ("00", "train")]


def test_archives_unpacked_apart_are_one_machine_but_years_are_not():
    unpacked = [
        f"eval_data_Vacuum_train/Vacuum/{TRAIN}",
        f"eval_data_Vacuum_test/Vacuum/{ANONYMOUS}",
    ]
    assert {entry.machine for entry in dataset_entries(unpacked)[0]} == {"Vacuum"}
    entries, _ = dataset_entries(f"all/{year}/dev_data/fan/{TRAIN}" for year in (2023, 2024))
    assert [(e.machine, e.part) for e in entries] == [("2023/fan", "dev"), ("2024/fan", "dev")]
    entries, _ = dataset_entries(f"{folder}/fan/{TRAIN}" for folder in ("dev", "raw"))
    assert [entry.machine for entry in entries] == ["dev/fan", "raw/fan"]


WORDS = "train test Normal abnormal id_00 section_01 source_test test_rename supplemental fan . .."
NAMES = [TRAIN, LABELLED, ANONYMOUS, "normal_id_00_0.wav", "anomaly_1.wav", "a.wav", "\udce9.wav"]
PATHS = st.builds(
    lambda folders, name: "/".join([*folders, name]),
    st.lists(st.sampled_from(WORDS.split()) | st.text(max_size=3), max_size=4),
    st.sampled_from(NAMES) | st.text(max_size=8),
)


@given(st.lists(PATHS, max_size=6, unique=True), st.sampled_from([None, None, 2020, 2021, 2023]))
def test_any_paths_give_a_sound_listing_or_our_error(paths, edition):
    with warnings.catch_warnings(action="ignore"):
        try:
            entries, found = dataset_entries(paths, edition=edition)
        except AsdpoolError:
            return
        assert dataset_entries(reversed(paths), edition=edition) == (entries, found)
    assert [entry.path for entry in entries] == sorted({entry.path for entry in entries})
    split = {(e.machine, e.section) for e in entries if e.split in ("train", "test")}
    for entry in entries:
        assert entry.split or (entry.label and (entry.machine, entry.section) not in split)
        assert entry.split != "train" or "abnormal" not in entry.path.split("/")
