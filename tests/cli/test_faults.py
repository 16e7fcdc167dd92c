"""After any fault, the same command gives the clean result and redoes only what was lost."""

import re
import signal
import subprocess
import sys

import numpy as np
import pytest

from asdpool import AsdpoolError
from asdpool.storage import open_cache
from tests.cli import forks, interrupted
from tests.support import cli, dcase_names, ok, scores_in, write_sounds

CLIPS = len(dcase_names())
STORES = pytest.mark.parametrize("store", ["frames.zarr", "frames.h5"])


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    ok("run", write_sounds(folder / "data"), "--out", folder)
    with open_cache(folder / "logmel.zarr") as cache:
        for number, clip in enumerate(cache.clips):
            (folder / "arrays" / clip.path).parent.mkdir(parents=True, exist_ok=True)
            np.save((folder / "arrays" / clip.path).with_suffix(".npy"), cache.frames(number))
    return folder


def frames_in(path):
    with open_cache(path) as cache:
        return [cache.frames(number).tobytes() for number in range(len(cache))]


def interrupt(name, moment, *arguments):
    """Whether the command was still running at that moment."""
    if name == "SIGKILL":
        outcome = forks.start(interrupted.run, name, moment, *arguments)()
        status, errors = outcome.status, outcome.err
    else:  # a whole process, as Python's own shutdown is part of the test
        command = [sys.executable, interrupted.__file__, *map(str, (name, moment, *arguments))]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        status, errors = done.returncode, done.stderr
    assert "Traceback" not in errors
    assert status in (0, 130 if name == "SIGINT" else -signal.SIGKILL), errors
    return status != 0


def moments(step):
    """The two signals in turn, at ever later moments."""
    return ((("SIGKILL", "SIGINT")[n % 3 == 2], 1 + n * step) for n in range(100))


@pytest.mark.slow
@STORES
@pytest.mark.parametrize("job", ["extract", "import", "convert"])
def test_filling_a_cache_is_interrupted(clean, tmp_path, store, job):
    kept = []
    for name, moment in moments(5):
        cache = tmp_path / str(moment) / store
        arguments = {
            "extract": ("extract", clean / "data", "--cache", cache),
            "import": ("import", clean / "arrays", "--cache", cache),
            "convert": ("convert", clean / "logmel.zarr", cache),
        }[job]
        if not interrupt(name, moment, *arguments):
            break
        try:
            kept.append(len(frames_in(cache)))
        except AsdpoolError:
            kept.append(None)
        if kept[-1] != CLIPS:
            assert cli("score", cache, "--out", tmp_path / "out").error
        printed = ok(*arguments).out
        if job != "convert" and kept[-1]:
            assert f"{CLIPS - kept[-1]} clips extracted, {kept[-1]} unchanged" in printed
        assert frames_in(cache) == frames_in(clean / "logmel.zarr")
        ok("info", cache, "--verify")
    assert len(kept) >= 4
    assert job == "convert" or any(0 < count < CLIPS for count in filter(None, kept))


@pytest.mark.slow
@STORES
def test_a_sweep_is_interrupted(clean, tmp_path, store):
    ok("convert", clean / "logmel.zarr", tmp_path / store)
    arguments = ("sweep", tmp_path / store, "--pool", "rdp:gamma=0..1", "--memory", 1, "--out")
    assert "3 newly computed" in ok(*arguments, tmp_path / "whole").out
    for name, moment, left in (("SIGKILL", 3, 2), ("SIGINT", 4, 1), ("SIGKILL", 12, 0)):
        out = tmp_path / str(moment)
        assert interrupt(name, moment, *arguments, out)
        assert f"{left} newly computed" in ok(*arguments, out).out
        for file in ("results.csv", "best.json", "report.html"):
            assert (out / file).read_bytes() == (tmp_path / "whole" / file).read_bytes()


@pytest.mark.slow
def test_fit_is_interrupted(clean, tmp_path):
    saved, arguments = tmp_path / "pump.asd", ("fit", clean / "data/fan/train", "--out")
    ok(*arguments, tmp_path / "new.asd")
    ok(*arguments, saved, "--pool", "max")
    old = saved.read_bytes()
    for name, moment, expected in (
        ("SIGKILL", 1, saved),
        ("SIGINT", 1, saved),
        ("SIGKILL", 3, saved),  # the first two moments are those of its copy
        ("SIGKILL", 4, tmp_path / "new.asd"),
    ):
        assert interrupt(name, moment, *arguments, saved)
        assert saved.read_bytes() == (old if expected is saved else expected.read_bytes())
    assert sorted(file.name for file in tmp_path.iterdir()) == ["new.asd", "pump.1.asd", "pump.asd"]
    assert (tmp_path / "pump.1.asd").read_bytes() == old


@pytest.mark.slow
@STORES
def test_a_full_disk(clean, tmp_path, store):
    cache, out = tmp_path / store, tmp_path / "out"
    for arguments in (
        ("extract", clean / "data", "--cache", cache),
        ("score", cache, "--out", out),
        ("fit", clean / "data/fan/train", "--out", out / "pump.asd"),
    ):
        assert "too large" in forks.start(forks.command_on_full_disk, *arguments)().error
        ok(*arguments)
    assert scores_in(out) == scores_in(clean)
    assert not list(tmp_path.rglob("*.tmp"))


@STORES
def test_two_writers_at_once(clean, tmp_path, store):
    arguments = ("extract", clean / "data", "--cache", tmp_path / store)
    writers = [forks.start(forks.command, *arguments) for _ in range(2)]
    refusals = [error for wait in writers if (error := wait().err)]
    assert len(refusals) <= store.endswith(".h5")
    assert all("one writer at a time" in error for error in refusals)
    assert frames_in(tmp_path / store) == frames_in(clean / "logmel.zarr")


@STORES
@pytest.mark.parametrize("damage", ["missing", "truncated", "flipped"])
def test_damaged_frames_are_never_scored_and_extract_repairs_them(clean, tmp_path, store, damage):
    cache, out = tmp_path / "cache" / store, tmp_path / "out"
    ok("extract", clean / "data", "--cache", cache)
    part = max(cache.parent.rglob("*"), key=lambda file: file.stat().st_size)
    content = bytearray(part.read_bytes())
    content[len(content) // 2] ^= 1
    part.write_bytes(content[: len(content) // 2] if damage == "truncated" else content)
    if damage == "missing":
        part.unlink()
    for job in ("score", "sweep"):
        assert "extract" in cli(job, cache, "--out", out).error
    assert not out.exists()
    outcome = cli("info", cache, "--verify")
    named = re.findall(r"damaged: (fan/\S+):", outcome.out)
    assert named[0] in outcome.error
    assert damage != "flipped" or len(named) == 1
    assert f"{len(named)} repaired" in ok("extract", clean / "data", "--cache", cache).out
    ok("score", cache, "--out", out)
    assert scores_in(out) == scores_in(clean)
