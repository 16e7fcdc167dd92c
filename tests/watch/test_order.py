"""The order of files, their times, and the gaps between them."""

import time
from datetime import UTC, datetime

import pytest

from asdpool import AsdpoolError
from asdpool.watch.sources.scanner import FileStat
from asdpool.watch.sources.timing import Arrival, FileTiming, in_order

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")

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
        {"r1.wav": 9, "r2.wav": 0, "test.wav": 20, "r3.wav": 30},  # or of another name
        {"01-05-2025_1000.wav": 0, "02-05-2025_1000.wav": 9, "01-06-2025_1000.wav": 20},  # unread
        {"9/2.wav": 0, "9/10.wav": 0, "10/1.wav": 0},
        {"z_20250101_235959.wav": 50, "a/2025-01-02T00-00-09Z.wav": 0},
        {"20250101T120000+1000.wav": 9, "20250101T030000Z.wav": 0, "20241231T230000-0500.wav": 5},
        {"20250101_000000.wav": 9, "20250101_000010.wav": 0, "current.wav": 3},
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


def place(files, seconds=10, form=None, backlog=True):
    timing, found = FileTiming(), [file(*entry) for entry in files]
    return [
        timing.place(Arrival([new, *found[n + 1 :] * backlog], seconds, new.name, form))
        for n, new in enumerate(found)
    ]


def begins(files, **options):
    return [round(placed.begin - NOON) for placed in place(files.items(), **options)]


def gaps(files, **options):
    return [(at.gap.path, round(at.gap.seconds)) for at in place(files, **options) if at.gap]


def test_a_name_has_local_time_unless_the_files_own_times_say_utc(berlin):
    assert begins({"20250701_140000.wav": 99_999}) == [0]
    assert begins({"20250701_120000.wav": 11, "20250701_120010.wav": 5000}) == [0, 10]
    # These were copied just when their names, read as UTC, would agree.
    assert begins({"20250701_140000.wav": 7210, "20250701_140010.wav": 7210}) == [0, 10]


def test_summer_time_ends(berlin):
    first = datetime(2025, 10, 26, 0, 50, tzinfo=UTC).timestamp() - NOON
    names = ["20251026_025000.wav", "20251026_020001.wav", "20251026_021001.wav"]
    true = [first, first + 601, first + 1201]
    kept = {name: begin + 10 for name, begin in zip(names, true, strict=True)}
    assert [found.name for found in in_order(file(*entry) for entry in kept.items())] == names
    assert begins(kept) == begins(dict.fromkeys(names, first + 99_999)) == true


def test_summer_time_begins(berlin):
    assert gaps([("20250330_015950.wav", 0), ("20250330_030000.wav", 0)]) == []
    unaware = [file(f"20250330_{at}00.wav", 0) for at in ("0150", "0210", "0250", "0305", "0320")]
    assert in_order(reversed(unaware)) == unaware


def test_a_sessions_stamp_dates_its_files_only_if_they_were_copied():
    names = [f"20250701T120000Z/{number}.wav" for number in (7, 8, 9)]
    assert begins(dict.fromkeys(names, 99_999)) == [0, 10, 20]
    assert begins(dict(zip(names, (610, 1210, 1810), strict=True))) == [600, 1200, 1800]


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("01-07-2025_14-00-{}0.wav", "%d-%m-%Y_%H-%M-%S"),
        ("2025-07-01_pump_1400{}0.wav", "%Y-%m-%d*_%H%M%S"),
        ("2025-07-01/14/00{}0.wav", "%Y-%m-%d/%H/%M%S"),
        ("2025-07-01_07-00-{}0-0500.wav", "%Y-%m-%d_%H-%M-%S%z"),
    ],
)
def test_an_unsure_name_is_refused_unless_a_format_settles_it(berlin, name, form):
    for times in ((40, 40), (400_000, 400_030)):  # copied at once, and slowly on another day
        files = {name.format(number): time for number, time in enumerate(times)}
        for wrong in (None, "%Y_%j"):
            with pytest.raises(AsdpoolError, match="--time-format"):
                begins(files, form=wrong)
        assert begins(files, form=form) == [0, 10]
        assert begins(files, form="none")[0] == times[0] - 10


def test_an_unread_name_that_agrees_with_its_files_time_needs_no_format(berlin):
    assert begins({"01-07-2025_14-00-00.wav": 10, "01-07-2025_14-00-10.wav": 20}) == [0, 10]


@pytest.mark.parametrize(
    ("files", "form", "dated"),
    [
        ({"1.wav": 10, "2.wav": 20}, None, True),
        ({"1.wav": 0, "2.wav": 0}, "none", True),
        ({"20250101_000000.wav": 0, "20250101_000010.wav": 0}, None, True),
        ({"1.wav": 0, "2.wav": 0.1, "3.wav": 0.2}, None, False),
        ({"1.wav": 0, "2.wav": 40, "3.wav": 41, "4.wav": 1}, None, False),  # in any order
    ],
)
def test_a_file_is_not_dated_by_its_copying(files, form, dated):
    timing, found = FileTiming(), [file(*entry) for entry in files.items()]
    for number, new in enumerate(found[:3]):
        timing.place(Arrival(found[number:], 10, new.name, form))
        assert timing.dated == dated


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


def test_a_regular_pause_is_no_gap_but_a_missed_turn_is():
    turns = [(chr(97 + n), 600 * n + n % 3) for n in (0, 1, 2, 3, 4, 6, 7, 9, 10)]
    assert gaps(turns) == [("g", 1189), ("j", 1189)]
    assert gaps(turns, backlog=False) == [("b", 591), ("g", 1189), ("j", 1189)]
    assert [round(at.pause, -1) for at in place(turns[:3])] == [0, 590, 590]


@pytest.mark.parametrize("apart", [0, 10])
def test_a_recorder_may_write_several_files_in_each_turn(apart):
    turns = [n for n in range(12) if n != 8]
    files = [(f"{chr(97 + n)}{k}", 600 * n + apart * k) for n in turns for k in range(3)]
    assert gaps(files) == [("j0", 1170)]


def test_losses_that_are_alike_by_chance_are_gaps():
    files = [(chr(97 + n), 10 * n) for n in range(20) if n not in (3, 7, 13)]
    assert gaps(files) == [("e", 10), ("i", 10), ("o", 10)]
    assert gaps([("a", 0), ("b", 70), ("c", 3680)]) == [("b", 60), ("c", 3600)]


def test_older_files_are_late_until_only_they_have_come_for_long(monkeypatch):
    timing, late = FileTiming(), []
    for now, entry in enumerate([("a", 9000), ("b", 10), ("c", 20), ("d", 30), ("e", 40)], 1):
        monkeypatch.setattr(time, "time", lambda now=now: 500.0 * now)
        timing.place(Arrival([file(*entry)], 10, entry[0]))
        late.append(bool(timing.late_since))
    assert late == [False, True, True, False, False]


def test_a_late_file_or_a_clock_set_back_is_said_once():
    assert gaps([("a", 1000), ("late", 10), ("b", 1010)]) == [("late", -1000)]
    assert gaps([("a", 1000), ("b", 10), ("c", 20), ("d", 30)]) == [("b", -1000)]
