"""Damage is never read as data, is named exactly, and is repaired by redoing what was lost."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from asdpool.common.errors import AsdpoolError
from asdpool.storage import DamagedCacheError, open_cache, open_writer
from tests.storage.support import (
    NAMES,
    PROVENANCE,
    assert_holds,
    encoded,
    fill,
    flip,
    forget,
    frames_file,
    frames_of,
    native_file,
    records,
    root_of,
    snapshot,
    spare_file,
)

HARM = {
    "missing": lambda file: file.unlink(),
    "empty": lambda file: file.write_bytes(b""),
    "halved": lambda file: file.write_bytes(file.read_bytes()[: file.stat().st_size // 2]),
    "zeroed": lambda file: file.write_bytes(bytes(file.stat().st_size)),
    "first bit": lambda file: flip(file, 0),
    "middle bit": lambda file: flip(file, file.stat().st_size // 2, 4),
}
LISTED, CHANGED = NAMES[:5], [NAMES[1]]


def survey(path, changed=()):
    """The paths of all listed clips with frames, those that are refused, and what verify says."""
    forget()
    refused = []
    with open_cache(path) as cache:
        for index, clip in enumerate(cache.clips):
            try:
                frames = cache.frames(index)
            except DamagedCacheError:
                refused.append(clip.path)
            else:
                right = frames_of(clip.path, "v2" if clip.path in changed else "v1")
                assert np.array_equal(frames, right)
        damage = cache.verify()
        assert [each.path for each in damage if each.is_clip] == refused
        return [clip.path for clip in cache.clips], refused, damage


def restore(folder, files):
    shutil.rmtree(folder)
    for file, (content, _) in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)


@pytest.mark.parametrize(
    "harm",
    ["missing", "halved", "middle bit"]
    + [pytest.param(harm, marks=pytest.mark.slow) for harm in ("empty", "zeroed", "first bit")],
)
def test_harm_to_any_one_file(path, harm):
    fill(path, NAMES[:6])
    fill(path, LISTED, changed=CHANGED)  # so that there is something to bring back from the dead
    files = snapshot(path.parent)
    holders = {frames_file(path, name)[0] for name in records(path)}
    for file in files:
        restore(path.parent, files)
        HARM[harm](file)
        if file == path and harm == "missing":
            with pytest.raises(AsdpoolError, match="is missing"):
                open_cache(path)
            refused = []
        else:
            present, refused, damage = survey(path, CHANGED)
            assert present == LISTED
            assert file in holders or not refused
            # What goes unreported is as after a kill, or lies in bytes that nothing uses.
            unused = harm == "middle bit" and file.suffix == ".h5"
            gone = harm == "missing" and file.parent.name == "log"
            assert damage or gone or unused or file in holders, file
        assert fill(path, LISTED, changed=CHANGED) == refused
        assert_holds(path, LISTED, changed=CHANGED)


def test_a_flipped_bit_costs_one_clip(path):
    fill(path)
    file, offset = frames_file(path, records(path)[2])
    flip(file, offset + frames_of(NAMES[4]).nbytes)
    _, refused, damage = survey(path)
    assert refused == [NAMES[5]]
    assert [each.reason.endswith("fails its checksum") for each in damage] == [True]
    with pytest.raises(DamagedCacheError, match=f"{NAMES[5]}.*extract"):
        open_cache(path).view([5])[0]
    with open_writer(path, PROVENANCE) as writer:
        assert writer.damaged([*NAMES, "unknown"]) == {NAMES[5]}
        writer.commit(encoded([NAMES[5]]))
        assert writer.damaged(NAMES) == set()
    assert_holds(path)


def test_a_shortened_part_costs_its_last_clips(path):
    fill(path)
    file, offset = frames_file(path, records(path)[1])
    kept = frames_of(NAMES[0]).nbytes + frames_of(NAMES[1]).nbytes
    file.write_bytes(file.read_bytes()[: offset + kept + 3])
    assert survey(path)[1] == NAMES[2:4]
    assert fill(path) == NAMES[2:4]
    assert_holds(path)


@pytest.mark.parametrize(
    ("file_of", "lost"),
    [(lambda *where: frames_file(*where)[0], NAMES[:8]), (spare_file, [])],
)
def test_swapped_files(path, file_of, lost):
    fill(path)
    first, second = (file_of(path, name) for name in records(path)[1:3])
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0])
    first.write_bytes(contents[1])
    present, refused, damage = survey(path)
    assert (present, refused, bool(damage)) == (NAMES, lost, True)
    assert fill(path) == lost
    assert_holds(path)


def test_every_byte_of_a_record_is_guarded(tmp_path):
    fill(path := tmp_path / "cache.zarr", NAMES[:1])
    spare = spare_file(path, records(path)[1])
    for position in range(spare.stat().st_size):
        flip(spare, position)
        forget()
        with open_cache(path) as cache:
            assert cache._state.texts[spare.stem] != spare.read_bytes()
        flip(spare, position)


def test_flips_in_hdf5_metadata_never_crash_or_mislead(tmp_path):
    fill(path := tmp_path / "cache.h5", NAMES[:1])
    for file in (path, native_file(path, records(path)[1])):
        for position in range(0, 700, 13):
            flip(file, position, 0x80)
            assert survey(path)[:2] == (NAMES[:1], [])
            flip(file, position, 0x80)


def test_the_spare_copies_can_all_go(path):
    fill(path)
    shutil.rmtree(root_of(path) / "log")
    assert survey(path)[:2] == (NAMES, [])
    assert fill(path) == []
    assert_holds(path)
    assert len(records(path)) == 4


def test_shared_writers_repair_too(tmp_path):
    fill(path := tmp_path / "cache.zarr")
    for name in records(path):
        flip(native_file(path, name), 5)
    flip(frames_file(path, records(path)[1])[0], 0)
    assert fill(path, shared=True) == NAMES[:1]
    assert_holds(path)


@pytest.mark.parametrize("harm", ["missing", "zeroed"])
def test_a_wholly_lost_record_brings_nothing_back(path, harm):
    fill(path, NAMES[:4])
    fill(path, NAMES[:4], changed=CHANGED)
    lost = records(path)[-1]
    fill(path, NAMES[:5], changed=CHANGED)
    for file in (spare_file(path, lost), native_file(path, lost)):
        HARM[harm](file)
    assert survey(path, CHANGED)[:2] == (NAMES[:5], NAMES[:4])
    with open_writer(path, PROVENANCE) as writer:
        assert list(writer.stored) == [NAMES[4]]
    assert survey(path, CHANGED)[1] == NAMES[:4]  # a writer's visit alone proves nothing
    assert fill(path, NAMES[:5], changed=CHANGED) == NAMES[:4]
    assert_holds(path, NAMES[:5], changed=CHANGED)


def test_a_wholly_lost_listing_puts_every_clip_in_doubt(path):
    fill(path, NAMES[:4])
    fill(path, NAMES[:3])
    for name, listed in zip(records(path)[::-2], (NAMES[:4], None), strict=True):
        for file in (spare_file(path, name), native_file(path, name)):
            HARM["empty"](file)
        if listed:
            assert survey(path)[1] == listed
    with pytest.raises(DamagedCacheError, match="list of clips"):
        survey(path)
    fill(path, NAMES[:3])
    assert_holds(path, NAMES[:3])


def test_the_hdf5_index_misses_a_last_part(tmp_path):
    fill(path := tmp_path / "cache.h5", NAMES[:4])
    fill(path, NAMES[:4], changed=CHANGED)
    name = records(path)[-1]
    spare_file(path, name).unlink()
    native_file(path, name).unlink()
    assert survey(path)[1] == NAMES[:4]


def test_files_of_another_cache_are_not_taken_for_ours(tmp_path):
    fill(path := tmp_path / "cache.zarr")
    open_writer(other := tmp_path / "other.zarr", replace(PROVENANCE, layer=1)).close()
    shutil.copy(other / "zarr.json", path)
    with pytest.raises(DamagedCacheError, match="other settings"):
        open_cache(path)
    shutil.copy(other / "log/header.json", path / "log")
    with pytest.raises(DamagedCacheError):
        open_cache(path)


def test_a_cache_without_any_header_says_so(path):
    fill(path)
    for file in (path / "zarr.json" if path.is_dir() else path, root_of(path) / "log/header.json"):
        HARM["zeroed"](file)
    for action in (open_cache, fill):
        with pytest.raises(DamagedCacheError, match="header"):
            action(path)
