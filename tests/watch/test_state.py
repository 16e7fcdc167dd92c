"""Going on from a state, after a restart or a kill."""

import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from asdpool.watch import state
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
    shutil.copy(Path(__file__).with_name("version1.state"), tmp_path / "state")
    record_all(folder, "nf", "fff", "n" * 12)
    os.utime(folder / "t2000.wav", (LONG_AGO + 6,) * 2)  # so that only its samples tell it
    lines = again()
    assert heard(lines) == [("t5000.wav", at) for at in range(12)]
    assert kinds(lines) == ["open", "cleared"]
    assert of(lines, "cleared")[0]["alarm"] == "820933a8b370d10c"


def test_the_state_of_many_files_is_small_and_forgets_the_deleted(pump, tmp_path):
    keys = np.random.default_rng(0).integers(1, 2**64, 100_000, np.uint64).tolist()
    kept = state.StateFile(tmp_path / "state", pump, tmp_path)
    kept.done.older = np.sort(np.array(keys[:-300], np.uint64))
    for key in keys[-300:]:
        kept.done.add(key, lambda: keys[10:])
    kept.save({"untold": []})
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 810_000
    assert (tmp_path / "state").stat().st_size < 6000
    with (read := state.StateFile(tmp_path / "state", pump, tmp_path)).held():
        assert [key in read.done for key in keys[:11] + keys[-300:]] == [False] * 10 + [True] * 301
    (tmp_path / "state.done").unlink()
    with pytest.raises(state.AsdpoolError, match=r"state\.done, which is missing"), read.held():
        pass


def test_a_state_that_is_not_this_watchs_is_refused_and_left_alone(pump, folder, tmp_path, again):
    record(folder / "a.wav", "n")
    again()
    saved = (file := tmp_path / "state").read_text()
    other = shutil.copy(pump, tmp_path / "other.asd")
    os.mkfifo(tmp_path / "pipe")
    for detector, source, text, cause in [
        (other, folder, saved, "belongs to the detector"),
        (pump, tmp_path, saved, "belongs to the folder"),
        (pump, tmp_path / "pipe", saved, "belongs to the folder"),
        (pump, folder, saved[:-9], "damaged"),
        (pump, folder, saved.replace('"open": false', '"open": true'), "damaged"),
        (pump, folder, saved.replace('"version": 1', '"version": 2'), "later asdpool"),
        (pump, folder, "my notes", "is not the state"),
    ]:
        file.write_text(text)
        assert cause in cli("watch", detector, source, "--once", "--state", file).error
        assert file.read_text() == text
    file.write_text(saved)
    assert once(pump, folder.rename(tmp_path / "moved"), "--state", file) == []


def test_a_full_disk_is_reported_once_and_survived(folder, again):
    record_all(folder, "nfff", "ff")
    with full_disk():
        lines = again()
    assert (len(heard(lines)), sorted(kinds(lines))) == (6, ["problem", "raised"])
    assert "No space left" in of(lines, "problem")[0]["text"]
    assert of(again(), "raised") == of(lines, "raised")  # a repeat, which its id gives away


@pytest.mark.parametrize("after", [False, True])
def test_a_death_around_the_telling_neither_loses_nor_repeats_an_alarm(
    pump, folder, tmp_path, again, monkeypatch, after
):
    real, arguments = state.StateFile.save, (*RULE, "--once", "--state", tmp_path / "state")

    def dying(self, parts):
        if parts["vigil"]["open"] and not parts["untold"]:
            raise KeyboardInterrupt
        real(self, parts)
        if parts["untold"] and not after:
            monkeypatch.setattr(state.StateFile, "save", lambda *_: None)
            raise KeyboardInterrupt

    record_all(folder, "fffff")
    monkeypatch.setattr(state.StateFile, "save", dying)
    first = parse(cli("watch", pump, folder, *arguments).out)
    monkeypatch.setattr(state.StateFile, "save", real)
    second = again()
    assert (kinds(first), kinds(second)) == ((["raised"], ["open"]) if after else ([], ["raised"]))
    assert [start for _, start in heard(first + second)] == [0, 1, 2, 3, 4]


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
    distinct = list(dict.fromkeys(json.dumps(one) for one in of(lines, "window")))
    assert distinct == [json.dumps(one) for one in of(whole, "window")]
    assert len(of(whole, "raised")) == 6
    for kind in ("raised", "cleared"):
        assert of(lines, kind) == of(whole, kind)
