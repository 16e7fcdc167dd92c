"""Paths that share an entry must be listed, noted and refused as they are one by one."""

import warnings

from hypothesis import given, settings
from hypothesis import strategies as st

from asdpool.common.errors import AsdpoolError
from asdpool.data.layouts.paths import read_paths
from asdpool.data.layouts.sections import finish_entries, select_clips

FOLDERS = "train test source_test test_rename supplemental normal abnormal train/a test/id_00 x"
NAMES = (
    "section_00_source_train_normal_{}_a section_00_source_test_normal_{} section_01_{} {}"
    " section_00_target_test_anomaly_{}_b normal_id_00_{} anomaly_id_02_{} abnormal{}"
    " section_0{}_source_noise"
)
RUNS = st.tuples(
    st.sampled_from(["fan", "pump"]),
    st.sampled_from(FOLDERS.split()),
    st.sampled_from(NAMES.split()),
    st.sets(st.integers(0, 3), min_size=1),
    st.sampled_from([".wav", ".flac"]),
)


def outcome(paths, join):
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always")
        try:
            result = finish_entries(select_clips(read_paths(paths, join=join), "data"), None)
        except AsdpoolError as error:
            result = str(error)
    return result, [str(note.message) for note in notes]


@settings(max_examples=300, deadline=None)
@given(st.lists(RUNS, min_size=1, max_size=5))
def test_joined_entries_give_what_single_ones_do(runs):
    paths = {
        f"{machine}/{folder}/{name.format(number)}{suffix}"
        for machine, folder, name, numbers, suffix in runs
        for number in numbers
    }
    assert outcome(sorted(paths), True) == outcome(sorted(paths), False)


def test_a_folder_of_like_names_takes_one_entry():
    paths = [f"fan/train/section_00_source_train_normal_{n:04}_v{n % 3}.wav" for n in range(50)]
    (entry,) = read_paths(paths, join=True)
    assert list(entry.stems) == paths
