"""Runs and shards that meet in one cache. A rival runs inside a chosen step of the other."""

import os
import shutil
from importlib import import_module

import pytest

from asdpool import AsdpoolError
from asdpool.extract import extract_frames, recordings, update
from asdpool.storage import CacheWriter, open_cache
from asdpool.storage.location import Shard
from tests.s3 import s3, s3_server  # noqa: F401
from tests.storage.support import records
from tests.support import cli, dcase_names, hum, ok, write, write_sounds

NAMES = sorted(dcase_names())
SHARDS = [[name for name in NAMES if name in Shard(index, 2)] for index in (0, 1)]


@pytest.fixture
def data(tmp_path):
    return write_sounds(tmp_path / "data")


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "frames.zarr"


@pytest.fixture
def before(monkeypatch):
    def arrange(owner, name, rival):
        original = getattr(owner, name)

        def once(*arguments, **options):
            monkeypatch.setattr(owner, name, original)
            rival()
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, once)

    return arrange


def variant(data, names):
    """A copy of the data in which these clips are other recordings."""
    other = shutil.copytree(data, data.with_name("other"))
    for name in names:
        write(other / name, hum(f"other {name}", 0.5))
    return other


def assert_made_from(cache, data):
    extract_frames(data, clean := data.with_name(f"{data.name}-clean.zarr"))
    with open_cache(cache) as ours, open_cache(clean) as expected:
        assert (ours.clips, ours.absent) == (expected.clips, ())
        assert ours.digest(range(len(ours))) == expected.digest(range(len(ours)))


@pytest.mark.parametrize("shard", [(), ("--shard", "1/2")])
@pytest.mark.parametrize("remote", [False, True])
def test_other_data_is_refused_before_the_first_commit(data, cache, before, request, remote, shard):
    cache = f"{request.getfixturevalue('s3').url}/frames" if remote else cache
    other, said = variant(data, NAMES), []
    before(update, "fill", lambda: said.append(cli("extract", other, "--cache", cache, *shard)))
    extract_frames(data, cache)
    assert "another run has begun to fill this cache from other data" in said[0].error
    assert_made_from(cache, data)


def test_other_data_that_fills_the_new_cache_first_keeps_it(data, cache, before):
    other = variant(data, NAMES)
    before(update, "survey", lambda: extract_frames(other, cache))
    assert "shares no clip" in cli("extract", data, "--cache", cache).error
    assert_made_from(cache, other)


def test_the_same_data_may_start_twice(data, cache, before):
    before(update, "fill", lambda: extract_frames(data, cache))
    extract_frames(data, cache)
    assert_made_from(cache, data)
    assert not (cache / "log/claim.json").exists()


def test_a_run_that_stored_nothing_does_not_bind_the_cache(data, cache, before):
    def stop():
        raise KeyboardInterrupt

    before(update, "fill", stop)
    assert cli("extract", variant(data, NAMES), "--cache", cache).status == 130
    extract_frames(data, cache)
    assert_made_from(cache, data)


def test_data_that_differs_in_part_is_never_scored_as_a_mixture(data, cache, before, tmp_path):
    extract_frames(data, cache)
    other = variant(data, NAMES[:3])
    write(data / NAMES[-1], hum("changed", 0.5))
    before(update, "fill", lambda: extract_frames(other, cache))
    out = tmp_path / "out"
    assert "another run changed" in cli("run", data, "--cache", cache, "--out", out).error
    assert "lacks" in cli("score", cache, "--out", out).error
    extract_frames(data, cache)
    assert_made_from(cache, data)


@pytest.mark.parametrize("change", ["sound", "listing"])
def test_run_scores_only_what_it_extracted(data, cache, before, tmp_path, change):
    other = variant(data, NAMES[:1])
    if change == "listing":
        (other / NAMES[0]).unlink()
    before(
        import_module("asdpool.experiment.run"), "open_cache", lambda: extract_frames(other, cache)
    )
    out = tmp_path / "out"
    assert "another run changed" in cli("run", data, "--cache", cache, "--out", out).error
    assert not out.exists()


@pytest.mark.parametrize("first", [["0/2", "1/2"], ["0/3", "1/3", "2/3"], [None]])
def test_a_shard_that_does_not_run_again_is_not_scored(data, cache, tmp_path, first):
    for shard in first:
        extract_frames(data, cache, shard=shard)
    file = data / SHARDS[1][0]  # none of the running job's own clips changes, nor a size or date
    status = file.stat()
    write(file, hum("changed", 0.5))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    for _ in range(2):
        extract_frames(data, cache, shard="0/2")
        assert "1 clips, of shard 1/2" in cli("score", cache, "--out", tmp_path / "out").error
        assert "1 clips, of shard 1/2" in cli("info", cache, "--verify").error
    assert extract_frames(data, cache, shard="1/2").extracted == 1
    assert_made_from(cache, data)
    ok("info", cache, "--verify")


def test_shards_that_run_again_together_void_nothing_new(data, cache, before):
    extract_frames(data, cache)
    other = variant(data, NAMES[1:])
    before(CacheWriter, "store_listing", lambda: extract_frames(other, cache, shard="1/2"))
    extract_frames(other, cache, shard="0/2")
    assert_made_from(cache, other)


def test_shards_of_two_data_sets_do_not_pass_for_one(data, cache, before, tmp_path):
    other = variant(data, [SHARDS[0][0], SHARDS[1][0]])
    before(update, "fill", lambda: extract_frames(other, cache, shard="1/2"))
    extract_frames(data, cache, shard="0/2")
    assert "of shard 1/2" in cli("score", cache, "--out", tmp_path / "out").error


def test_a_shard_reads_no_other_shards_files_while_they_stay_the_same(data, cache, monkeypatch):
    for shard in ("0/2", "1/2"):
        extract_frames(data, cache, shard=shard)
    written, read, fingerprint = records(cache), set(), recordings.file_fingerprint
    monkeypatch.setattr(recordings, "file_fingerprint", lambda f: read.add(f) or fingerprint(f))
    extract_frames(data, cache, shard="0/2")
    # The first clip shows that this is the cache's data set.
    assert read == {str(data / name) for name in (NAMES[0], *SHARDS[0])}
    assert records(cache) == written


def test_a_copy_of_the_data_under_other_dates_is_the_same_data(data, cache):
    extract_frames(data, cache, shard="0/2")
    extract_frames(variant(data, []), cache, shard="1/2")
    assert_made_from(cache, data)
    with pytest.raises(AsdpoolError, match="shares no clip"):
        extract_frames(write_sounds(data, seconds=0.6), cache, shard="0/2")
