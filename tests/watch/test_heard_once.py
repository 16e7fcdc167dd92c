"""Watching a folder: no file is heard twice, however it is moved, copied or changed."""

import os
import shutil

import numpy as np
import pytest

from asdpool import Detector
from asdpool.watch.sources import file_queue
from asdpool.watch.sources.folder import FolderSource
from asdpool.watch.sources.scanner import FolderScanner
from tests.support import hum, write
from tests.watch.plant import (
    LONG_AGO,
    heard,
    kinds,
    record,
    record_all,
    sound,
)

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")


def test_late_reused_grown_and_touched_files(folder, again):
    record(folder / "2025/02/a.wav", "nn", 100)
    assert len(heard(again())) == 2
    record(folder / "2025/01/late.wav", "n", 10)
    assert (heard(lines := again()), kinds(lines)) == ([("late.wav", 0)], ["gap"])
    write(folder / "2025/02/a.wav", wave := np.r_[sound("a.wav100", "n"), hum("other")])
    assert heard(again()) == [("a.wav", 0), ("a.wav", 1)]
    write(folder / "2025/02/a.wav", np.r_[wave, hum("more")])
    assert heard(again()) == [("a.wav", 2)]
    os.utime(folder / "2025/02/a.wav", (LONG_AGO, LONG_AGO))
    shutil.rmtree(folder / "2025/01")
    assert again() == []


def test_a_renamed_file_is_not_heard_again_but_a_copy_or_a_link_is(folder, again):
    record(folder / "current.wav", "fff", 3)
    assert kinds(again()) == ["raised"]
    (folder / "current.wav").rename(folder / "1.wav")
    record(folder / "current.wav", "n", 4)
    assert (heard(lines := again()), kinds(lines)) == ([("current.wav", 0)], ["open"])
    (folder / "done").mkdir()
    (folder / "1.wav").rename(folder / "done/1.wav")
    assert heard(again()) == []
    shutil.copy2(folder / "current.wav", folder / "2.wav")
    os.link(folder / "current.wav", folder / "3.wav")
    assert heard(again()) == [("2.wav", 0), ("3.wav", 0)]


def move_away_and_back(file):
    shutil.copy(moved := file.rename(file.parents[1] / file.name), file)
    moved.unlink()


@pytest.mark.parametrize(
    "change",
    [
        lambda file: file.rename(file.parent / "old" / file.name),
        lambda file: file.rename(file.with_name(f"done-{file.name}")),
        lambda file: shutil.copy(file, file.parent / "old"),
        lambda file: os.utime(file),
        move_away_and_back,
    ],
)
def test_files_that_are_moved_renamed_or_copied_in_again_are_not_heard(folder, again, change):
    record_all(folder, *"fff", *"n" * 20, *"fff")
    assert kinds(again()) == ["raised", "cleared", "raised"]
    files = sorted(folder.iterdir())
    (folder / "old").mkdir()
    for file in files:
        change(file)
    assert [line["type"] for line in again()] == ["open"]


def test_a_bad_file_that_is_moved_is_not_reported_again_and_restarts_no_rule(folder, again):
    (bad := folder / "a.wav").write_bytes(b"\x01\x02\xfe" * 999)
    os.utime(bad, (LONG_AGO,) * 2)
    record_all(folder, "nff", first=1)
    assert kinds(again()) == ["problem"]
    bad.rename(folder / "b.wav")
    record_all(folder, "f", first=4)
    assert kinds(again()) == ["raised"]


def test_a_file_that_is_away_at_its_turn_is_heard_when_it_is_back(pump, folder):
    record_all(folder, "n", "n")
    source = FolderSource(file_queue.FileQueue(folder, [], False, None), silence=None)
    source.detector = Detector.load(pump).fitted_
    pieces = source.pieces()
    next(filter(None, pieces))
    away = (folder / "t1000.wav").rename(folder.parent / "away.wav")
    while source._files.waiting:
        next(pieces)
    back = away.rename(folder / "t1000.wav")
    assert next(filter(None, pieces)).path == str(back)


def test_a_dead_sensors_files_are_all_heard_although_they_are_the_same(folder, again):
    record_all(folder, "0", "0", "0")
    assert len(heard(again())) == 3


def test_sound_from_before_an_alarm_is_scored_but_does_not_clear_it(folder, again):
    record_all(folder, "fff", first=100)
    again()
    record_all(folder, "n" * 20, "n" * 20)
    assert (len(heard(lines := again())), kinds(lines)) == (40, ["open", "gap"])
    record_all(folder, "n" * 20, first=103)
    assert kinds(again()) == ["open", "cleared"]


def test_old_files_are_not_looked_at_again_but_a_ring_is_noticed(folder, monkeypatch):
    for number in range(3000):
        (folder / f"{number}.wav").touch()
    scanner = FolderScanner(folder, [])
    assert len(list(scanner.scan())) == 3000
    looked, real = [], os.stat
    monkeypatch.setattr(os, "stat", lambda path, **k: looked.append(path) or real(path, **k))
    assert list(scanner.scan()) == []
    assert 0 < len(looked) < 300
    (folder / "7.wav").write_bytes(b"again")
    assert [file.name for _ in range(17) for file in scanner.scan()] == ["7.wav"]
