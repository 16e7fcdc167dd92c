"""An output folder holds one run's files, or says that it is unfinished."""

import errno
import itertools
import os
import shutil
import threading

import pytest

from asdpool.common.outputs import OutputFolder
from asdpool.extract import import_arrays
from tests.support import cli, dcase_names, frames_for, ok, write_sounds

OLD = {"a.csv": "old", "sub/b.csv": "old", "sub/gone.csv": "old"}
NEW = {"a.csv": "new", "sub/b.csv": "new", "sub/added.csv": "new"}


def visible(folder):
    files = (file for file in folder.rglob("[!.]*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_text() for file in files}


def test_no_moment_shows_two_runs(tmp_path, monkeypatch):
    """What the folder holds before each change to it is what a kill would leave."""
    out, moments = tmp_path / "out", []
    OutputFolder(out, "score").write(OLD)
    (out / "a.csv").chmod(0o600)

    def watched(change):
        def step(*arguments, **options):
            moments.append(shutil.copytree(out, tmp_path / str(len(moments))))
            return change(*arguments, **options)

        return step

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(os, name, watched(getattr(os, name)))
        OutputFolder(out, "score").write(NEW)
    assert (visible(out), (out / "a.csv").stat().st_mode & 0o777) == (NEW, 0o600)
    kinds = set()
    for moment in moments:
        files = visible(moment)
        marked = files.pop("UNFINISHED-score.txt", None) is not None
        assert len(set(files.values())) <= 1 if marked else files in (OLD, NEW)
        kinds.add(marked)
        OutputFolder(moment, "score").write(NEW)
        assert visible(moment) == NEW
        assert not list(moment.rglob("*.tmp"))
    assert kinds == {False, True}


def test_runs_that_end_together_take_turns(tmp_path):
    runs = [{f"{number}.csv": run for number in range(20)} for run in "ab"]
    threads = [
        threading.Thread(target=OutputFolder(tmp_path, "score").write, args=[r]) for r in runs
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert visible(tmp_path) in runs


@pytest.fixture
def cache(tmp_path):
    import_arrays(frames_for(dcase_names()), tmp_path / "frames")
    return tmp_path / "frames"


def fail_at(monkeypatch, owner, name, moment):
    calls, original = itertools.count(1), getattr(owner, name)

    def full(*arguments):
        if next(calls) == moment:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return original(*arguments)

    monkeypatch.setattr(owner, name, full)


def test_a_full_disk_keeps_the_last_run_whole(cache, tmp_path, monkeypatch):
    ok("score", cache, "--out", out := tmp_path / "out")
    old = visible(out)
    fail_at(monkeypatch, type(out), "write_bytes", 5)
    assert "No space" in cli("score", cache, "--out", out, "--pool", "mean").error
    assert visible(out) == old
    ok("evaluate", out)


def test_evaluate_refuses_an_unfinished_folder(cache, tmp_path, monkeypatch):
    fail_at(monkeypatch, os, "replace", 7)  # all but scores.csv is in place
    out = tmp_path / "runs/out"
    assert "No space" in cli("score", cache, "--out", out).error
    assert list(out.glob("submission/anomaly_score*"))
    for folder in (out, out / "submission", out.parent):
        assert "did not finish" in cli("evaluate", folder).error
    ok("score", cache, "--out", out)
    ok("evaluate", out)


@pytest.mark.parametrize("place", ["loop", "loop/inside"])
def test_a_loop_of_links_is_named(cache, tmp_path, monkeypatch, place):
    monkeypatch.chdir(tmp_path)
    os.symlink("round", "loop")
    os.symlink("loop", "round")
    train = write_sounds(tmp_path / "data") / "fan/train"
    for command in (
        ("run", "data", "--out"),
        ("score", cache, "--out"),
        ("sweep", cache, "--out"),
        ("pool", cache, "--pool", "max", "--out"),
        ("fit", train, "--out"),
        ("extract", "data", "--cache"),
        ("convert", cache),
        ("demo", "--out"),
        ("bench", "--out"),
    ):
        assert "links form a loop" in cli(*command, place).error, command
