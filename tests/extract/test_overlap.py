"""Decoding, encoding and writing go on at once, in bounded memory, and failures stop them all."""

import re
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from asdpool import AsdpoolError
from asdpool.common.threads import use_threads
from asdpool.encoders.logmel import LogMel
from asdpool.extract import extract_frames, recordings, sources, tasks
from asdpool.extract.recordings import RecordingSource
from asdpool.storage import CacheWriter, Encoded, Provenance, open_cache, open_writer
from asdpool.storage.containers.objects import Folder
from tests.support import hum, ok, write

CLIPS, BATCH, THREADS, PATIENCE = 48, 2, 2, 60
STORES = pytest.mark.parametrize("store", ["frames.zarr", "frames.h5"])


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for number in range(CLIPS):
        write(folder / f"normal/{number:02}.wav", hum(number, 0.1))
    return folder


@pytest.fixture(scope="module")
def expected(data, tmp_path_factory):
    extract_frames(data, cache := tmp_path_factory.mktemp("clean") / "cache")
    return content(cache)


@pytest.fixture(autouse=True)
def in_batches(expected, monkeypatch):
    """logmel is given batches, as a device is, and each part holds four clips."""
    monkeypatch.setattr(LogMel, "parallel_calls", False)
    monkeypatch.setattr(LogMel, "batch_size", lambda self, samples: BATCH)
    monkeypatch.setattr(tasks, "PART_BYTES", 4 * len(expected["normal/00.wav"]))
    monkeypatch.setattr(tasks, "_PART_SECONDS", np.inf)
    with use_threads(THREADS):
        yield


@pytest.fixture
def before(monkeypatch):
    """Calls a function with a method's arguments, before the method."""

    def install(owner, name, function):
        def call(self, *arguments, **options):
            function(*arguments)
            return method(self, *arguments, **options)

        method = getattr(owner, name)
        monkeypatch.setattr(owner, name, call)

    return install


def content(path):
    with open_cache(path) as cache:
        assert cache.verify() == []
        return {clip.path: cache.frames(n).tobytes() for n, clip in enumerate(cache.clips)}


def test_decoding_runs_whole_batches_ahead_of_the_model(data, expected, tmp_path, before):
    ahead, callers = threading.Event(), set()
    last = f"normal/{(2 + recordings._BATCHES_AHEAD) * BATCH + 4 * THREADS - 1:02}.wav"

    def encode(_):
        callers.add(threading.current_thread())
        assert ahead.wait(PATIENCE)

    before(RecordingSource, "_decode", lambda item: item.path == last and ahead.set())
    before(LogMel, "encode", encode)
    extract_frames(data, tmp_path / "cache")
    assert content(tmp_path / "cache") == expected
    assert callers == {threading.current_thread()}  # a plug-in may rely on its thread's settings


@STORES
def test_several_parts_are_written_at_once_and_all_else_waits(
    data, expected, tmp_path, before, store
):
    together, decoded, seen = threading.Barrier(tasks.WRITERS, timeout=PATIENCE), [], []

    def put(key, pieces):
        if len(pieces) > 1 and len(seen) < tasks.WRITERS and decoded:  # a part's frames
            seen.append(len(decoded))
            together.wait()

    before(RecordingSource, "_decode", decoded.append)
    before(Folder, "put", put)
    extract_frames(data, tmp_path / store)
    waiting = (2 + recordings._BATCHES_AHEAD) * BATCH + 4 * THREADS
    assert len(seen) == tasks.WRITERS
    assert max(seen) <= 4 * (tasks.WRITERS + 1) + waiting < CLIPS
    assert content(tmp_path / store) == expected


@STORES
def test_a_part_that_fails_costs_none_that_were_committed_after_it(
    data, expected, tmp_path, before, store
):
    later, started, turn = threading.Event(), [], threading.Lock()

    def commit(clips):
        started.append(clips[0].path)
        if len(started) > tasks.WRITERS:  # so one of the others has ended
            later.set()

    def put(key, pieces):
        if started and len(pieces) > 1 and turn.acquire(blocking=False):
            assert later.wait(PATIENCE)
            raise AsdpoolError("the disk is full")

    before(CacheWriter, "commit", commit)
    before(Folder, "put", put)
    with pytest.raises(AsdpoolError, match="the disk is full"):
        extract_frames(data, tmp_path / store)
    kept = content(tmp_path / store)
    assert len(kept) == 4 * (len(started) - 1) >= 4 * tasks.WRITERS
    assert extract_frames(data, tmp_path / store).unchanged == len(kept)
    assert content(tmp_path / store) == expected


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize(
    "stage", [(RecordingSource, "_decode"), (LogMel, "encode"), (CacheWriter, "commit")]
)
def test_a_failure_in_any_stage_ends_all_and_keeps_what_was_written(
    data, expected, tmp_path, before, stage, error
):
    def fail(_):
        if next(calls, 0) == 1:
            raise error

    calls, threads = (
        iter(range(20 if stage[1] == "_decode" else 8, 0, -1)),
        {*threading.enumerate()},
    )
    before(*stage, fail)
    with pytest.raises(error):
        extract_frames(data, tmp_path / "cache")
    assert {*threading.enumerate()} <= threads
    kept = content(tmp_path / "cache")
    assert 0 < len(kept) < CLIPS
    assert extract_frames(data, tmp_path / "cache").unchanged == len(kept)
    assert content(tmp_path / "cache") == expected


def test_a_clip_that_cannot_be_stored_costs_no_other(data, tmp_path, monkeypatch):
    def encode(self, waves):
        frames = plain(self, waves)
        frames[(waves == hum(5, 0.1)).all(1)] = np.inf
        return frames

    plain = LogMel.encode
    monkeypatch.setattr(LogMel, "encode", encode)
    outcome = ok("extract", data, "--cache", tmp_path / "cache", "--skip-bad")
    assert "normal/05.wav: its frames hold NaN or infinity" in outcome.err
    assert len(content(tmp_path / "cache")) == CLIPS - 1


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("slow", ["decoding", "the model", "the disk"])
def test_it_ends_with_its_rate_and_what_held_it_back(
    data, tmp_path, monkeypatch, before, slow, parallel
):
    class Clock(threading.local):
        now = 0.0

    def spend(seconds):
        return lambda *_: setattr(clock, "now", clock.now + seconds)

    clock = Clock()
    monkeypatch.setattr(sources, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(LogMel, "parallel_calls", parallel)
    before(RecordingSource, "_decode", spend(100 if slow == "decoding" else 1))
    before(LogMel, "encode", spend(100 if slow == "the model" else 1))
    before(CacheWriter, "commit", spend(100 if slow == "the disk" else 1))
    arguments = ("extract", data, "--cache", tmp_path / "cache", "--threads", THREADS)
    assert re.search(rf"; [\d.]+ clips/s, held back by {slow}\n\Z", ok(*arguments).out)
    assert ok(*arguments).out == f"0 clips extracted, {CLIPS} unchanged\n"


def test_a_writer_keeps_its_lock_until_the_commits_in_flight_have_ended(tmp_path, before):
    def put(key, pieces):
        if len(pieces) > 1:
            closing.start()
            with writer._appending:  # which `close` frees only to wait
                while not writer._closed:
                    writer._appending.wait(0.01)
            with pytest.raises(AsdpoolError, match="one writer at a time"):
                open_writer(tmp_path / "a.h5", writer.provenance)
            refused.append(key)

    writer = open_writer(tmp_path / "a.h5", Provenance(encoder="mine", bands=1, channels=1))
    closing, refused = threading.Thread(target=writer.close), []
    before(Folder, "put", put)
    writer.commit([Encoded("a", "0" * 32, 0, 0, np.ones((2, 1, 1), np.float32))])
    closing.join()
    assert len(refused) == 1
    with open_writer(tmp_path / "a.h5", writer.provenance) as reopened:
        assert list(reopened.stored) == ["a"]
