"""Views of a cache, while threads read them and its files change."""

import gc
import os

import numpy as np
import psutil
import pytest

from asdpool.common.threads import thread_map, use_threads
from asdpool.storage import DamagedCacheError, Encoded, open_cache, open_writer
from asdpool.storage.containers import objects
from tests.storage.support import PROVENANCE, entries, frames_file, records

CLIPS = [
    np.random.default_rng(seed).standard_normal((600 + seed, 2, 8), dtype=np.float32)
    for seed in range(60)
]


@pytest.fixture
def large(path):
    clips = [Encoded(f"{number:02}", "v1", 0, 0, frames) for number, frames in enumerate(CLIPS)]
    with open_writer(path, PROVENANCE) as writer:
        writer.set_listing(entries(clip.path for clip in clips), edition=None)
        for start in range(0, 60, 5):
            writer.commit(clips[start : start + 5])
    gc.collect()
    return path


@pytest.mark.parametrize("way", ["default", "copied", "without positioned reads"])
def test_every_way_of_reading_gives_the_frames(large, monkeypatch, way):
    if way == "without positioned reads":
        monkeypatch.delattr(os, "preadv", raising=False)
    with open_cache(large) as cache, use_threads(3):
        view = cache.view(range(60), copy=way == "copied")
        read = thread_map(view.__getitem__, range(60))
    assert all(map(np.array_equal, read, CLIPS))  # also after the cache is closed
    assert not any(frames.flags.writeable for frames in read)


@pytest.mark.skipif(os.name != "posix", reason="counts file descriptors")
def test_open_files_are_bounded_even_if_every_clip_is_kept(large):
    before = psutil.Process().num_fds()
    with open_cache(large) as cache:
        kept = list(cache.view(range(60)))
        assert psutil.Process().num_fds() <= before + objects.MAX_OPEN_FILES
        del kept
    assert psutil.Process().num_fds() <= before


@pytest.mark.parametrize("lost", [1, 30_000, 100_000])
def test_a_file_that_shrinks_under_an_open_view_is_an_error(large, lost):
    file, offset = frames_file(large, records(large)[1])
    with open_cache(large) as cache:
        view = cache.view(range(3))
        assert all(map(np.array_equal, view, CLIPS))
        os.truncate(file, offset + sum(clip.nbytes for clip in CLIPS[:3]) - lost)
        with pytest.raises(DamagedCacheError, match="cut short"):
            view[2]


def test_a_change_under_an_open_view_is_caught(large):
    file, offset = frames_file(large, records(large)[1])
    with open_cache(large) as cache, file.open("r+b", buffering=0) as raw:
        view, copy = cache.view([0]), cache.view([0])[0]
        assert all(np.array_equal(view[0], CLIPS[0]) for _ in range(2))
        raw.seek(offset + 9)
        raw.write(b"changed")
        with pytest.raises(DamagedCacheError, match="checksum"):
            view[0]
    assert np.array_equal(copy, CLIPS[0])


def test_clips_of_over_a_megabyte(path):
    clips = np.random.default_rng(0).random((4, 20_000, 2, 8), np.float32)
    with open_writer(path, PROVENANCE) as writer:
        writer.set_listing(entries("0123"), edition=None)
        writer.commit([Encoded(str(i), "v1", 0, 0, frames) for i, frames in enumerate(clips)])
    with open_cache(path) as cache:
        assert np.array_equal(list(cache.view(range(4))), clips)
