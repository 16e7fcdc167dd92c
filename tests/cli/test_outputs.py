"""An output folder holds one run's files, or says that it is unfinished."""

import errno
import itertools
import os
import re
import shutil
import threading
from pathlib import Path
from unittest.mock import Mock

import pytest

from asdpool import AsdpoolError, AsdpoolWarning
from asdpool.common.outputs import OutputFolder, page_writer
from asdpool.evaluation.score_table import read_scores
from asdpool.evaluation.submissions import read_submission
from asdpool.extract import import_arrays
from asdpool.reproduction.results import output_folders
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
        ("fit", train, "--out"),
        ("extract", "data", "--cache"),
        ("convert", cache),
        ("demo", "--out"),
        ("bench", "--out"),
    ):
        assert "links form a loop" in cli(*command, place).error, command
    assert "links form a loop" in cli("pool", cache, "--pool", "max", "--out", "loop/a.npz").error


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_folder_is_replaced_only_by_the_command_that_wrote_it(cache, tmp_path):
    score, sweep = ("score", cache), ("sweep", cache, "--pool", "max")
    ok(*score, "--out", scored := tmp_path / "scored")
    ok("compare", scored, scored, "--out", scored)  # its files have names of their own
    ok(*sweep, "--out", swept := tmp_path / "study/sweep")
    before = contents(tmp_path)
    for *command, writer in (
        (*sweep, "--out", scored, "score"),
        ("demo", "--out", scored, "score"),
        ("compare", scored, scored, "--out", scored / "report.html", "score"),
        (*score, "--out", swept, "sweep"),
        ("run", tmp_path, "--out", swept, "sweep"),
    ):
        assert f"is the output of {writer}" in cli(*command).error
    for study in (swept, swept.parent):
        with pytest.raises(AsdpoolError, match="is the output of sweep"):
            output_folders(study)
    assert contents(tmp_path) == before
    ok(*score, "--out", scored, "--pool", "mean")
    ok(*sweep, "--out", swept)
    ok("compare", scored, scored, "--out", scored / "comparison.html")
    assert (page_writer(scored / "report.html"), page_writer(swept / "report.html")) == (
        "score",
        "sweep",
    )


def test_a_page_is_replaced_only_by_the_command_that_wrote_it(cache, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train = write_sounds(tmp_path / "data", dcase_names(train=20, tests=0)) / "fan/train"
    ok("fit", train, "--out", "p.asd", "--rule", "2/3", "--name", "Alarms")
    ok("score", cache, "--out", "out")
    commands = {
        "watch": ("watch", "p.asd", train, "--once", "--report"),
        "detect": ("detect", "p.asd", min(train.iterdir()), "--threshold", 99, "--report"),
        "compare": ("compare", "out", "out", "--out"),
    }
    for name, command in commands.items():
        ok(*command, f"{name}.html")
        ok(*command, f"{name}.html")
    os.replace("out/report.html", "score.html")
    shutil.copy("watch.html", "out/report.html")  # under a name that the folder's list knows
    before = contents(tmp_path)
    for name, writer in itertools.product(commands, [*commands, "score"]):
        if name != writer:
            outcome = cli(*commands[name], f"{writer}.html")
            assert f"is the output of {writer}" in outcome.error
    assert "is the output of watch" in cli("score", cache, "--out", "out").error
    assert contents(tmp_path) == before


def test_the_releases_pages_are_known_by_their_command(tmp_path):
    assert page_writer(Path(__file__).parents[1] / "watch/version1/pump.html") == "watch"
    for title, writer in {
        "Alarms: &#39;unsafe-inline&#39;; script-src": "detect",
        "Anomaly scores": "score",
        "Pooling study": "sweep",
        "Comparison": "compare",
        "The paper's figures and ours": "reproduce",
    }.items():
        head = f'<meta name="generator" content="asdpool">\n<title>asdpool: {title}</title>'
        (tmp_path / "page").write_text(head)
        assert page_writer(tmp_path / "page") == writer


@pytest.mark.parametrize("name", ["\x1b[31m\x07\x9b\u202e\r\n\t,x", "<U+001B>"])
def test_control_characters_reach_no_file_and_names_are_read_back(tmp_path, name):
    machine, cache = f"a{name}", tmp_path / "cache"
    kinds = ("train/", "test/normal/n", "test/abnormal/a")
    paths = [f"{machine}/{kind}{number}{name}.wav" for kind in kinds for number in range(6)]
    import_arrays(frames_for(paths), cache, encoder=f"e{name}")
    out = tmp_path / "out"
    outcomes = [
        ok("info", cache),
        ok("score", cache, "--out", out / "a"),
        ok("sweep", cache, "--out", out / "b", "--pool", "gem:p=1..2"),
        ok("compare", out / "a", out / "a/submission", "--out", out / "c"),
        ok("pool", cache, "--pool", "max", "--out", out / "vectors.csv"),
    ]
    files = (file for file in out.rglob("[!.]*.*") if file.suffix != ".npz")
    texts = {file: file.read_bytes().decode() for file in files}
    texts |= {number: outcome.out + outcome.err for number, outcome in enumerate(outcomes)}
    assert [key for key, text in texts.items() if re.search("[\0-\t\v-\x1f\x9b\u202e]", text)] == []
    [section] = read_scores(out / "a/scores.csv").sections()
    assert (section.machine, {entry.path for entry in section.entries}) == (machine, {*paths[6:]})
    [section] = read_submission(out / "a/submission")[0].sections()
    assert all(entry.path.endswith(f"{name}.wav") for entry in section.entries)


def test_errors_warnings_and_tracebacks_are_printable(monkeypatch):
    assert str(AsdpoolError("a\x1b")) == str(AsdpoolWarning("a\x1b")) == r"a\x1b"
    monkeypatch.setattr("asdpool.cli.caches._is_detector", Mock(side_effect=RuntimeError("a\x1b")))
    assert cli("info", "cache").err.endswith("RuntimeError: a\\x1b\n")
