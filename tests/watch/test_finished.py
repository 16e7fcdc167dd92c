"""Watching a folder: when a file is finished, and when the recorder has gone silent."""

import os
import sys
import time
from unittest.mock import Mock

import psutil
import pytest

from asdpool import Detector
from asdpool.watch.sources import file_queue
from asdpool.watch.sources.folder import FolderSource
from asdpool.watch.sources.scanner import FileStat
from asdpool.watch.state import StateFile
from tests.support import hum
from tests.watch.plant import (
    LONG_AGO,
    Process,
    endless_header,
    heard,
    kinds,
    pcm,
    record,
    record_all,
    sound,
)

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")


def test_silence_waits_for_two_files_and_for_one_that_grows(pump, folder, monkeypatch):
    record_all(folder, "nnnnn", "nnnnn")
    source = FolderSource(file_queue.FileQueue(folder, [], True, None), silence=None)
    source.detector = Detector.load(pump).fitted_
    list(source.pieces())
    source._files.once = False
    now = time.monotonic()
    for later, said in ((15, False), (21, True)):
        monkeypatch.setattr(time, "monotonic", lambda later=later: now + later)
        assert bool(source.silence()) == said
    for later, said in ((3000, False), (4000, True)):
        source._files.growing = file_queue.QueuedFile(FileStat("a.wav", 1, 1), now, now + later)
        monkeypatch.setattr(time, "monotonic", lambda later=later: now + later)
        assert bool(source.silence()) == said


def test_a_regular_pause_is_no_silence_also_after_a_restart(pump, folder, monkeypatch):
    for turn in range(3):
        record(folder / f"{turn}.wav", "n", 600 * turn)
    queues = (file_queue.FileQueue(folder, [], once, None) for once in (True, False))
    first, source = (FolderSource(files, None) for files in queues)
    first.detector = source.detector = Detector.load(pump).fitted_
    assert [piece.pause for piece in first.pieces() if piece] == [0, 599, 599]
    with StateFile(folder.parent / "state", pump, folder).locked() as state:
        state.save(first.state_parts())
        source.restore(state)
    now = time.monotonic()
    for later, said in ((900, False), (1220, True)):
        monkeypatch.setattr(time, "monotonic", lambda later=later: now + later)
        assert bool(source.silence()) == said


def test_a_file_with_an_unfinished_header_waits_until_it_is_old(folder, again):
    for number in (1, 2):
        (folder / f"{number}.wav").write_bytes(endless_header() + pcm(sound(number, "nn")))
    os.utime(folder / "1.wav", (LONG_AGO, LONG_AGO))
    lines = again()
    assert heard(lines) == [("1.wav", 0), ("1.wav", 1)]
    assert kinds(lines) == ["problem", "unfinished"]
    os.utime(folder / "2.wav", (LONG_AGO + 2, LONG_AGO + 2))
    assert heard(again()) == [("2.wav", 0), ("2.wav", 1)]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells if a file is open")
def test_a_file_that_is_open_is_not_finished_whatever_its_header(folder):
    with record(file := folder / "a.wav", "n").open("ab"):
        assert not file_queue.is_finished(file, file_queue.LIKELY, followed=True)
        assert file_queue.is_finished(file, file_queue.FOLLOWED, followed=True)
    assert file_queue.is_finished(file, file_queue.SURE, followed=False)
    file.write_bytes(file.read_bytes()[:999])
    assert not file_queue.is_finished(file, file_queue.FOLLOWED, followed=False)
    assert not file_queue.is_finished(file, file_queue.SURE, followed=True)
    assert file_queue.is_finished(file, file_queue.LIKELY, followed=True)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has leases")
def test_a_lease_that_nfs_refuses_holds_no_file_up(folder, monkeypatch):
    mounts = [Mock(mountpoint="/", fstype="ext4"), Mock(mountpoint=str(folder), fstype="autofs")]
    mounts.append(Mock(mountpoint=str(folder), fstype="nfs4"))
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    monkeypatch.setattr("fcntl.fcntl", Mock(side_effect=BlockingIOError))
    remote, local = (record(place / "a.wav", "n") for place in (folder / "day", folder.parent))
    assert file_queue.is_finished(remote, file_queue.LIKELY, followed=False)
    assert not file_queue.is_finished(local, file_queue.LIKELY, followed=False)


def test_a_file_that_grows_beside_a_later_one_is_not_ended_by_it(folder, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    (current := folder / "current.wav").write_bytes(endless_header())
    record(folder / "done.wav", "n")
    waiting, taken = file_queue.FileQueue(folder, [], once=False, form=None), []
    for now[0] in range(60):
        if now[0] <= 8 or now[0] == 16:  # at last, a recorder's buffer fills only slowly
            current.write_bytes(current.read_bytes() + bytes(2))
        taken += [(file.name, now[0] > 40)] if (file := waiting.next()) else []
    assert taken == [("done.wav", False), ("current.wav", True)]


@pytest.mark.slow
def test_a_file_that_never_finishes_is_silence_and_holds_no_other_up(pump, folder):
    with Process(pump, folder, "--silence", 1) as watch, (folder / "1.wav").open("wb", 0) as file:
        file.write(endless_header())
        stop = watch.keep_doing(lambda: file.write(pcm(hum("endless", 0.01))))
        watch.until("silence")
        record(folder / "2.wav", "n")
        assert watch.until("window")["path"].endswith("2.wav")
        assert "1.wav keeps growing" in watch.until("silence")["text"]
        stop()
