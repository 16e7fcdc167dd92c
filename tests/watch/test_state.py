"""Going on from a state, after a restart or a kill."""

import errno
import json
import os
import resource
import shutil
import signal
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from asdpool.watch import state as state_module
from asdpool.watch.sources.file_queue import FileQueue
from asdpool.watch.state import StateFile
from tests.support import cli, ok
from tests.watch.plant import (
    LONG_AGO,
    RULE,
    Process,
    heard,
    kinds,
    of,
    once,
    parse,
    record,
    record_all,
)
from tests.watch.staged import full_disk

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")

VERSION_1 = Path(__file__).with_name("version1.state")


def test_the_history_and_an_open_alarm_outlast_a_restart(folder, again):
    runs = []
    for first, pattern in ((0, "nff"), (3, "f"), (4, "fff"), (7, "nnn"), (10, "n" * 15)):
        record_all(folder, pattern, first=first)
        runs.append(lines := again())
        assert heard(lines) == [(f"t{first}000.wav", at) for at in range(len(pattern))]
    assert list(map(kinds, runs)) == [[], ["raised"], ["open"], ["open"], ["open", "cleared"]]
    assert runs[2][0]["event"] == of(runs[1], "raised")[0]
    assert again() == []


def test_a_stored_state_of_version_1_is_gone_on_from(folder, again, tmp_path):
    """It was saved after the files of "nf" and "fff", and must open for good."""
    shutil.copy(VERSION_1, tmp_path / "state")
    record_all(folder, "nf", "fff", "n" * 12)
    os.utime(folder / "t2000.wav", (LONG_AGO + 6,) * 2)  # so that only its samples tell it
    lines = again()
    assert heard(lines) == [("t5000.wav", at) for at in range(12)]
    assert kinds(lines) == ["open", "cleared"]
    assert of(lines, "cleared")[0]["alarm"] == "820933a8b370d10c"


def test_the_state_of_many_files_is_small_and_forgets_the_long_deleted(pump, tmp_path):
    keys = np.random.default_rng(0).integers(1, 2**64, 100_000, np.uint64).tolist()
    heard, path = FileQueue(tmp_path, [], True, None), tmp_path / "state"
    with StateFile(path, pump, tmp_path).locked() as state:
        state.save({"heard": np.array(keys[:-600], "<u8").tobytes()})
        heard.restore(state)
        heard.scanner.known = lambda: enumerate(keys[10:20])
        for key in keys[-600:]:
            heard.mark_heard(key)
        state.save(heard.state_parts())
    assert path.stat().st_size < 800_000 + 5 * 4096  # the keys, and a few of SQLite's pages
    with StateFile(path, pump, tmp_path).locked() as state:
        (heard := FileQueue(tmp_path, [], True, None)).restore(state)
    assert [heard.is_heard(key) for key in keys[:30]] == [False] * 10 + [True] * 10 + [False] * 10
    assert all(map(heard.is_heard, keys[-65_000:]))


def test_parts_keep_any_text_and_outlast_a_watch_that_does_not_know_them(pump, tmp_path):
    path = tmp_path / "a ?#%41 \udcff" / "state"
    for parts in ({"later": {"\udcff.wav": 2**64 - 1}, "bytes": b"[1]"}, {"engine": {}}):
        with StateFile(path, pump, None).locked() as state:
            state.save(parts)
    assert state.get("later", dict[str, int], {}) == {"\udcff.wav": 2**64 - 1}
    assert state.get("bytes", bytes, b"") == b"[1]"
    with closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA journal_mode").fetchone() == ("delete",)


def test_a_state_that_is_deleted_under_a_watch_comes_back_whole(pump, tmp_path):
    with StateFile(path := tmp_path / "state", pump, None).locked() as state:
        state.save({"first": 1})
        path.unlink()
        state.save({"second": 2})
    with StateFile(path, pump, None).locked() as state:
        assert (state.get("first", int, 0), state.get("second", int, 0)) == (1, 2)


@pytest.mark.parametrize(
    ("owner", "name", "stand_in", "cause"),
    [
        (state_module, "system_lock", Mock(side_effect=OSError(errno.ENOLCK, "no")), "be locked"),
        (os, "access", Mock(return_value=False), "be written"),
    ],
)
def test_a_place_without_locks_or_write_access_is_refused(
    pump, folder, tmp_path, monkeypatch, owner, name, stand_in, cause
):
    monkeypatch.setattr(owner, name, stand_in)
    assert cause in cli("watch", pump, folder, "--once", "--state", tmp_path / "state").error


def test_a_state_that_is_not_this_watchs_is_refused_and_left_alone(pump, folder, tmp_path, again):
    record(folder / "a.wav", "n")
    again()
    saved = (file := tmp_path / "state").read_bytes()
    old = VERSION_1.read_bytes()
    other = shutil.copy(pump, tmp_path / "other.asd")
    os.mkfifo(tmp_path / "pipe")
    for detector, source, content, cause in [
        (other, folder, saved, "belongs to the detector"),
        (pump, tmp_path, saved, "belongs to the folder"),
        (pump, tmp_path / "pipe", saved, "belongs to the folder"),
        (pump, folder, b"", "empty"),
        (pump, folder, saved[:-4096], "damaged"),
        (pump, folder, saved[:4096] + bytes(len(saved) - 4096), "damaged"),
        (pump, folder, saved.replace(b'"heard": 16000', b'"heard": 16001'), "damaged"),
        (pump, folder, saved[:63] + b"\3" + saved[64:], "later asdpool"),
        (pump, folder, saved[:68] + bytes(4) + saved[72:], "is not the state"),
        (pump, folder, b"my notes", "is not the state"),
        (pump, tmp_path / "pipe", old, "belongs to the folder"),
        (pump, folder, old[:-9], "damaged"),
        (pump, folder, old.replace(b'"open": false', b'"open": true'), "damaged"),
    ]:
        file.write_bytes(content)
        assert cause in cli("watch", detector, source, "--once", "--state", file).error
        assert file.read_bytes() == content
    file.write_bytes(saved)
    assert once(pump, folder.rename(tmp_path / "moved"), "--state", file) == []


@contextmanager
def no_file_may_grow():
    """Unlike `full_disk`, this reaches SQLite's own writes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("exists", [False, True])
def test_a_full_disk_is_reported_once_and_survived(folder, again, exists):
    if exists:
        again()
    record_all(folder, "nfff", "ff")
    with no_file_may_grow() if exists else full_disk():
        lines = again()
    assert (len(heard(lines)), sorted(kinds(lines))) == (6, ["problem", "raised"])
    assert "cannot be written" in of(lines, "problem")[0]["text"]
    assert of(again(), "raised") == of(lines, "raised")  # a repeat, which its id gives away


@pytest.mark.parametrize("committed", [False, True])
def test_an_alarm_its_state_and_its_delivery_commit_together(
    pump, folder, tmp_path, monkeypatch, committed
):
    options = (*RULE, "--state", tmp_path / "state", "--events", "raised")
    options += ("--on-event", f"tee -a '{tmp_path / 'got'}'")
    save = StateFile.save

    def dying(self, parts):
        if committed or not parts["outbox"]:
            save(self, parts)
        if parts["outbox"]:
            monkeypatch.setattr(StateFile, "save", lambda *_: None)
            raise KeyboardInterrupt

    record_all(folder, "fffff")
    monkeypatch.setattr(StateFile, "save", dying)
    first = parse(cli("watch", pump, folder, "--once", *options).out)
    monkeypatch.setattr(StateFile, "save", save)
    second = once(pump, folder, *options)
    assert (kinds(first), kinds(second)) == ([], ["open" if committed else "raised"])
    assert kinds(parse((tmp_path / "got").read_text())) == ["raised"]
    assert list(dict.fromkeys(start for _, start in heard(first + second))) == [0, 1, 2, 3, 4]
    assert not committed or len(heard(first + second)) == 5


@pytest.mark.parametrize("deleted", [False, True])
def test_the_journal_of_a_kill_restores_its_state_and_spoils_no_new_one(pump, tmp_path, deleted):
    path, killed = tmp_path / "live/state", tmp_path / "killed/state"
    with StateFile(path, pump, None).locked() as state:
        state.save({"heard": b"old" * 99_999})
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA cache_size = 1")  # so that pages are written before the commit
        database.execute("UPDATE parts SET value = randomblob(299997)")
        shutil.copytree(path.parent, killed.parent)
    if deleted:
        killed.unlink()
        with StateFile(killed, pump, None).locked() as state:
            state.save({"heard": b"new"})
    with StateFile(killed, pump, None).locked() as state:
        assert state.get("heard", bytes, b"") == (b"new" if deleted else b"old" * 99_999)


@pytest.mark.slow
def test_real_kills_lose_no_window_and_raise_no_alarm_twice(pump, folder, tmp_path):
    record_all(folder, *["nnff", "ffff", "n" * 20] * 6)
    arguments, lines = (pump, folder, *RULE, "--once", "--state", tmp_path / "state"), []
    for kind, count in (("raised", 1), ("window", 9), ("cleared", 1)):
        with Process(*arguments) as watch:
            watch.until(kind, count)
            watch.end(signal.SIGKILL)
        lines += watch.lines
    lines += parse(ok("watch", *arguments).out)
    whole = once(pump, folder, *RULE)
    distinct = list(dict.fromkeys(json.dumps(line) for line in of(lines, "window")))
    assert distinct == [json.dumps(line) for line in of(whole, "window")]
    assert len(of(whole, "raised")) == 6
    for kind in ("raised", "cleared"):
        assert of(lines, kind) == of(whole, kind)
