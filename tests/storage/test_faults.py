"""Kills, full disks and rival writers, with real processes."""

import errno
import os
import signal
import time
from dataclasses import replace

import numpy as np
import pytest

from asdpool.common.errors import AsdpoolError
from asdpool.storage import convert_cache, open_cache, open_writer
from asdpool.storage.containers.objects import Folder
from tests.storage.support import (
    NAMES,
    PROVENANCE,
    assert_holds,
    encoded,
    entries,
    fill,
    forget,
    frames_of,
    records,
    root_of,
    run_python,
    start_python,
)

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals, fork and resource limits")

# One child forks a victim for each moment, which saves starting Python each time. Victim n dies
# just before its n-th change to the file system, or its n-th fsync.
KILL_AT_EVERY_STEP = """
import itertools, signal, filelock
import asdpool.storage.convert, asdpool.storage.containers.hdf5
from asdpool.storage import convert_cache
asdpool.storage.convert.PART_BYTES = 600
for moment in itertools.count(0, 4 if sys.argv[3:] else 1):
    target = f"{sys.argv[1]}/{moment}/cache{sys.argv[2]}"
    if (victim := os.fork()) == 0:
        steps = itertools.count()
        def step(event, arguments):
            changes = ("os.mkdir", "os.rename", "os.link", "fsync")
            if event in changes and next(steps) == moment:
                os.kill(os.getpid(), signal.SIGKILL)
        os.fsync = lambda descriptor: step("fsync", ())
        sys.addaudithook(step)
        convert_cache(sys.argv[3], target) if sys.argv[3:] else fill(target, NAMES[:6])
        os._exit(0)
    if not os.WIFSIGNALED(os.waitpid(victim, 0)[1]):
        print(moment)
        break
"""


def leftovers(path):
    files = [*root_of(path).glob("log/*.tmp"), *root_of(path).glob("parts/0*")]
    return [file for file in files if file.name not in records(path)]


def visible(path):
    """The clips that a reader finds now, each checked."""
    forget()
    try:
        cache = open_cache(path)
    except AsdpoolError as error:
        if not any(text in str(error) for text in ("no cache here", "is unfinished", "is missing")):
            raise
        return []
    with cache:
        names = [clip.path for clip in cache.clips]
        assert all(np.array_equal(cache.frames(i), frames_of(n)) for i, n in enumerate(names))
        assert cache.verify() == []
        return names


@pytest.mark.slow
@posix
def test_a_kill_at_any_step_loses_only_the_part_in_flight(path):
    moments = int(run_python(KILL_AT_EVERY_STEP, path.parent, path.suffix))
    survivors = []
    for moment in range(moments):
        killed = path.parent / str(moment) / path.name
        survivors.append(len(kept := visible(killed)))
        assert fill(killed, NAMES[:6]) == NAMES[len(kept) : 6]
        assert_holds(killed, NAMES[:6])
        assert leftovers(killed) == []
    assert survivors == sorted(survivors)
    assert set(survivors) == {0, 4, 6}


@posix
def test_a_killed_conversion_never_passes_and_resumes(path, tmp_path):
    fill(source := tmp_path / "source.zarr", NAMES[:4])
    moments = int(run_python(KILL_AT_EVERY_STEP, path.parent, path.suffix, source))
    refusals = set()
    for moment in range(0, moments, 4):
        killed = path.parent / str(moment) / path.name
        try:
            assert_holds(killed, NAMES[:4])
        except AsdpoolError as error:
            refusals.add("is unfinished" in str(error))
        convert_cache(source, killed)
        assert_holds(killed, NAMES[:4])
        assert open_cache(killed).stored_bytes == open_cache(source).stored_bytes
    assert refusals == {True, False}


@posix
@pytest.mark.parametrize("how", [signal.SIGINT, getattr(signal, "SIGKILL", None)])
def test_reading_beside_a_writer_that_is_then_stopped(path, how):
    code = """
import signal
signal.signal(signal.SIGINT, signal.default_int_handler)
with open_writer(sys.argv[1], PROVENANCE) as writer:
    names = [f"{number:04}" for number in range(1000)]
    writer.set_listing(entries(names), edition=None)
    for name in names:
        writer.commit(encoded([name]))
        print(name)
"""
    child = start_python(code, path)
    child.stdout.readline()
    counts = [len(visible(path)) for _ in range(4)]
    child.send_signal(how)
    acknowledged = child.communicate()[0].split()
    kept = visible(path)
    assert counts == sorted(counts)
    assert kept == [f"{number:04}" for number in range(len(kept))]
    assert set(acknowledged) <= set(kept)
    assert fill(path, [*kept, "new"]) == ["new"]  # the dead writer's lock is no obstacle
    assert leftovers(path) == []


@posix
def test_a_full_disk_keeps_what_was_stored(path):
    code = """
import resource
from asdpool.common.errors import AsdpoolError
import asdpool.storage.containers.hdf5, filelock
fill(sys.argv[1], NAMES[:4])
with open_writer(sys.argv[1], PROVENANCE) as writer:
    for limit in (0, 100, 700):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, -1))
        try:
            writer.commit(encoded(NAMES[4:5]))
        except AsdpoolError as error:
            print(error)
    resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
    writer.commit(encoded(NAMES[5:6]))
"""
    messages = run_python(code, path).splitlines()
    assert ["cannot be written" in line and "make room" in line for line in messages] == [True] * 3
    assert_holds(path, NAMES[:4])
    assert fill(path) == [NAMES[4], *NAMES[6:]]
    assert_holds(path)
    assert leftovers(path) == []


def test_a_second_writer(path):
    code = """
with open_writer(sys.argv[1], PROVENANCE) as writer:
    writer.set_listing(entries(NAMES), edition=None)
    print("open")
    input()
    writer.commit(encoded(NAMES))
"""
    child = start_python(code, path)
    assert child.stdout.readline() == "open\n"
    if path.suffix == ".h5":
        for shared in (False, True):
            with pytest.raises(AsdpoolError, match="one writer at a time"):
                fill(path, shared=shared)
    else:
        assert fill(path) == NAMES
    assert child.communicate("\n") == ("", "")
    assert_holds(path)


def test_a_stale_lock_file_means_nothing(path):
    fill(path, NAMES[:4])
    (root_of(path) / "log/lock").write_text("12345\nsome-host\n")
    assert fill(path) == NAMES[4:]


def test_racing_creators_agree_on_one_provenance(tmp_path):
    code = """
from dataclasses import replace
from asdpool.common.errors import AsdpoolError
me = int(sys.argv[1])
print("ready")
for line in sys.stdin:
    try:
        with open_writer(line.strip(), replace(PROVENANCE, layer=me // 2), shared=me > 0) as writer:
            writer.set_listing(entries("012"), edition=None)
            writer.commit(encoded(str(me)))
        print("won")
    except AsdpoolError as error:
        print("lost" if "other settings" in str(error) else error)
"""
    children = [start_python(code, number) for number in range(3)]
    assert [child.stdout.readline() for child in children] == ["ready\n"] * 3
    for attempt in range(6):
        path = tmp_path / f"{attempt}.zarr"
        for child in np.roll(children, attempt):
            print(path, file=child.stdin, flush=True)
        results = [child.stdout.readline().strip() for child in children]
        assert results in (["won", "won", "lost"], ["lost", "lost", "won"])
        assert visible(path) == (["0", "1"] if results[0] == "won" else ["2"])
    assert [child.communicate() for child in children] == [("", "")] * 3


def test_a_task_committed_twice_counts_once(location):
    if str(location).endswith(".h5"):
        writers = [open_writer(location, PROVENANCE)] * 2
    else:
        writers = [open_writer(location, PROVENANCE, shared=True) for _ in range(2)]
    for writer in writers:
        writer.set_listing(entries(NAMES), edition=None)
        writer.commit(encoded(NAMES))
    for writer in writers:
        writer.close()
    assert_holds(location)


def test_a_drop_overrules_what_others_stored_meanwhile(tmp_path):
    with open_writer(path := tmp_path / "cache.zarr", PROVENANCE, shared=True) as early:
        fill(path, shared=True)
        early.drop({NAMES[-1]: "bad"})
    assert visible(path) == NAMES[:-1]


def test_a_shared_writer_that_only_commits_reads_no_record(tmp_path):
    fill(path := tmp_path / "cache.zarr")
    code = """
sys.addaudithook(lambda event, details: event == "open" and print(details[0]))
with open_writer(sys.argv[1], PROVENANCE, shared=True) as writer:
    writer.commit(encoded("a"))
"""
    names = records(path)
    opened = run_python(code, path)
    assert "header.json" in opened
    assert not any(name in opened for name in names)


def test_unfinished_work_of_writers_without_the_lock_gets_a_day(tmp_path):
    fill(path := tmp_path / "cache.zarr")
    part = path / "parts" / f"{5:010}-s{'0' * 16}"
    part.mkdir()
    files = [part / "c.0.0.0", path / "log" / f"s{'1' * 16}.tmp"]
    for file in files:
        file.write_bytes(b"in flight")
    fill(path)
    assert len(leftovers(path)) == 2
    for file in path.rglob("*"):
        os.utime(file, (time.time() - 25 * 3600,) * 2)
    fill(path, shared=True)
    assert leftovers(path) == []
    assert_holds(path)


def test_a_refused_writer_releases_the_lock(path):
    fill(path)
    with pytest.raises(AsdpoolError, match="other settings"):
        open_writer(path, replace(PROVENANCE, layer=1))
    assert fill(path) == []


@posix
def test_a_file_system_without_locks_gets_no_marker_in_their_place(path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", no_locks)
    if path.suffix == ".h5":
        with pytest.raises(AsdpoolError, match=r"cannot be locked here.*use a Zarr cache"):
            fill(path)
    else:
        with open_writer(path, PROVENANCE):
            fill(path, NAMES[:4])
        assert all("-s" in name for name in records(path))  # nobody is taken to hold the lock
    monkeypatch.undo()
    fill(path)
    assert_holds(path)


def test_a_folder_that_a_racing_writer_has_just_made_is_no_foreign_object(tmp_path, monkeypatch):
    def missing_until_now(path):
        os.mkdir(path)
        raise FileNotFoundError

    monkeypatch.setattr(os, "listdir", missing_until_now)
    assert Folder(tmp_path).names("log") == []
