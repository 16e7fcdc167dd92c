"""The order of files, their times, and the gaps between them."""

import time
from datetime import UTC, datetime

import pytest

from asdpool.watch.sources.order import FileTiming, in_order, named_time
from asdpool.watch.sources.scanner import FileStat

NOON = datetime(2025, 7, 1, 12, tzinfo=UTC).timestamp()


def file(name, modified):
    return FileStat(name, 100, round((NOON + modified) * 1e9))


@pytest.mark.parametrize(
    "files",
    [
        {"r1.wav": 9, "r2.wav": 0, "r3.wav": 30, "r10.flac": 20},  # copied in any order
        {"r3.wav": 0, "r4.wav": 10, "r1.wav": 20, "r2.wav": 30},  # a ring
        {"r3.wav": 0, "r4.wav": 10, "r1.wav": 20, "r2.wav": 20.01},  # whose newest has just begun
        {"r1.wav": 9, "r2.wav": 0, "r3.wav": 0.01, "r4.wav": 0.02},  # a copy that was mended
        {"log.csv": -5, "r1.wav": 9, "r2.wav": 0, "r3.wav": 30},  # beside a file of another kind
        {"9/2.wav": 0, "9/10.wav": 0, "10/1.wav": 0},
        {"z_20250101_235959.wav": 50, "a/2025-01-02T00-00-09Z.wav": 0},
        {"f3a.wav": 0, "c91.wav": 10, "e07b.wav": 20},  # names that say nothing
        {"a.wav": 0.02, "b.wav": 0.0, "c.wav": 0.01},
    ],
)
def test_order(files):
    found = [file(*entry) for entry in files.items()]
    assert in_order(reversed(found)) == in_order(found) == found


@pytest.fixture
def berlin(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


def test_a_name_has_local_time_unless_something_says_utc(berlin):
    later = NOON + 99_999
    assert named_time("pump_20250701_140000.wav", later) == NOON
    assert named_time("2025/07/01/14-00-00.wav", later) == NOON
    assert named_time("2025-07-01T12:00:00Z.wav", later) == NOON
    assert named_time("20250701_120000.WAV", NOON + 1) == NOON
    assert named_time("2025-07-01/rec_000001.wav", later) is None
    assert named_time("20250231_120000.wav", later) is None
    twice = datetime(2025, 10, 26, 0, 30, tzinfo=UTC).timestamp()
    for true in (twice, twice + 3600):
        assert named_time("20251026_023000.wav", true) == true


def gaps(files, seconds=10):
    timing = FileTiming()
    placed = (timing.place(file(*entry), seconds, entry[0]) for entry in files)
    return [(place.gap.path, round(place.gap.seconds)) for place in placed if place.gap]


def test_a_missing_file_is_a_gap_by_times_by_names_or_by_numbers():
    assert gaps([("a", 10), ("b", 20), ("c", 32), ("d", 52), ("e", 61)]) == [("d", 10)]
    assert gaps([(f"20250101_0000{at}Z", 0) for at in (10, 20, 50)]) == [("20250101_000050Z", 20)]
    assert gaps([("r1", 0), ("r2", 0), ("r5", 0), ("r6", 0)]) == [("r5", 20)]


def test_copies_batches_and_a_sessions_stamp_make_no_gaps():
    assert gaps([(f"r{n}", n // 6 * 60) for n in range(30)]) == []
    assert gaps([(f"20250101_080000/{n}.wav", 0) for n in range(5)]) == []


@pytest.mark.parametrize(
    "files",
    [
        {"r1": 0, "r2": 0, "r10": 0, "r11": 0, "r100": 0},
        {f"{n // 60}{n % 60:02}": 0 for n in range(840, 1000)},  # hours and minutes
        {"r1": 10, "r2": 20, "r3": 30, "r5": 40},  # the times leave no room for r4
        {"r1": 30, "r2": 0, "r3": 40, "r4": 10},  # a slow copy, in the folder's own order
    ],
)
def test_numbers_and_times_that_only_look_like_a_gap(files):
    assert gaps(files.items()) == []


def test_files_that_were_copied_in_hide_no_later_gap():
    copied = [(f"r{n}", 0) for n in range(50)]
    assert gaps([*copied, ("r50", 10), ("r51", 20), ("r52", 90)]) == [("r52", 60)]


def test_a_regular_pause_is_soon_no_gap_but_a_missed_turn_is():
    turns = [(chr(97 + n), 600 * n) for n in (0, 1, 2, 3, 4, 6, 7)]
    assert gaps(turns) == [("b", 590), ("c", 590), ("g", 1190)]


def test_a_late_file_or_a_clock_set_back_is_said_once():
    assert gaps([("a", 1000), ("late", 10), ("b", 1010)]) == [("late", -1000)]
    assert gaps([("a", 1000), ("b", 10), ("c", 20), ("d", 30)]) == [("b", -1000)]
