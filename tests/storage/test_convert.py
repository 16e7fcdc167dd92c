from dataclasses import replace

import numpy as np
import pytest

from asdpool.common.clips import Entry
from asdpool.common.errors import AsdpoolError
from asdpool.storage import DamagedCacheError, Encoded, convert_cache, open_cache, open_writer
from tests.storage.support import (
    NAMES,
    PROVENANCE,
    assert_holds,
    entries,
    fill,
    flip,
    frames_file,
    frames_of,
    records,
    snapshot,
)


def test_everything_that_counts_is_copied_and_nothing_else(location, tmp_path):
    fill(source := tmp_path / "source.h5")
    fill(source, changed=NAMES[:2])
    with open_writer(source, PROVENANCE) as writer:
        listed = [Entry(path=name, label="normal") for name in [*NAMES[1:], "later"]]
        writer.set_listing(listed, edition=2022, shards=3)
        writer.drop({NAMES[3]: "too short"})
    convert_cache(source, location)
    convert_cache(location, back := tmp_path / "back.zarr")
    old, everything = open_cache(source), range(10)
    for new in (open_cache(location), open_cache(back)):
        assert (new.clips, new.absent, new.edition, new.shards) == (old.clips, old.absent, 2022, 3)
        assert new.digest(everything) == old.digest(everything)
        assert new.stored_bytes == sum(frames.nbytes for frames in new.view(everything))
        assert new.stored_bytes < old.stored_bytes


def test_float16(path, tmp_path):
    fill(source := tmp_path / "source.zarr")
    convert_cache(source, path, dtype="float16")
    with open_cache(path) as cache:
        assert cache.provenance == replace(PROVENANCE, dtype="float16")
        assert np.array_equal(cache.frames(2), frames_of(NAMES[2]).astype(np.float16))


def test_an_overflow_names_the_clip_and_leaves_no_usable_target(path, tmp_path):
    with open_writer(source := tmp_path / "source.zarr", PROVENANCE) as writer:
        writer.set_listing(entries(["loud"]), edition=None)
        writer.commit([Encoded("loud", "v1", 0, 0, np.full((1, 2, 8), 1e6))])
    with pytest.raises(AsdpoolError, match=r"loud.*overflows"):
        convert_cache(source, path, dtype="float16")
    with pytest.raises(AsdpoolError, match="unfinished"):
        open_cache(path)


def test_damage_is_not_copied(path, tmp_path):
    fill(source := tmp_path / "source.zarr")
    flip(frames_file(source, records(source)[2])[0], 0)
    with pytest.raises(DamagedCacheError, match=NAMES[4]):
        convert_cache(source, path)
    fill(source)
    convert_cache(source, path)
    assert_holds(path)


def test_converting_again_changes_nothing_but_damage(path, tmp_path):
    fill(source := tmp_path / "source.zarr")
    convert_cache(source, path)
    before = snapshot(path.parent)
    convert_cache(source, path)
    assert snapshot(path.parent) == before
    flip(*frames_file(path, records(path)[1]))
    convert_cache(source, path)
    assert_holds(path)
    redone = open_cache(path).stored_bytes - open_cache(source).stored_bytes
    assert redone == frames_of(NAMES[0]).nbytes


@pytest.mark.parametrize("content", [{"names": NAMES[:3]}, {"changed": NAMES[:1]}])
def test_another_cache_is_not_overwritten(path, tmp_path, content):
    fill(source := tmp_path / "source.zarr")
    fill(path, **content)
    before = snapshot(path.parent)
    with pytest.raises(AsdpoolError, match="another cache"):
        convert_cache(source, path)
    with pytest.raises(AsdpoolError, match="into itself"):
        convert_cache(path, f"{path.parent}/./{path.name}")
    assert snapshot(path.parent) == before
