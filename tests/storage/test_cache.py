"""The interface, on every kind of cache."""

import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from asdpool.common.clips import Entry, entries_of
from asdpool.common.errors import AsdpoolError, ClipError
from asdpool.storage import (
    Absent,
    Clip,
    Encoded,
    Provenance,
    cache_exists,
    check_storable,
    open_cache,
    open_writer,
)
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
    snapshot,
)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_round_trip(location, dtype):
    provenance = replace(PROVENANCE, dtype=dtype, weights="abc", layer=3, frame_rate=6.25)
    labels = {"machine": "fan", "section": "00", "split": "test", "domain": "target"}
    labels |= {"label": "anomaly", "part": "dev"}
    assert not cache_exists(location)
    with open_writer(location, provenance) as writer:
        writer.set_listing([Entry(path="b", **labels), *entries("adc")], edition=2023, shards=2)
        writer.commit(encoded("ba"))
        writer.drop({"c": "too short"})
    assert cache_exists(location)
    with open_cache(location) as cache:
        assert cache.kind == ("hdf5" if str(location).endswith(".h5") else "zarr")
        assert (cache.location, cache.version) == (str(location), 1)
        assert (cache.provenance, cache.edition, cache.shards) == (provenance, 2023, 2)
        source = {"fingerprint": "v1", "sample_rate": 16000, "audio_channels": 1}
        assert cache.clips[1] == Clip(path="b", n_frames=len(frames_of("b")), **labels, **source)
        assert list(cache.absent) == [
            Absent(Entry(path="c"), "too short"),
            Absent(Entry(path="d"), None),
        ]
        stored = [frames_of(name).astype(dtype) for name in "ab"]
        assert (len(cache), cache.stored_bytes) == (2, sum(clip.nbytes for clip in stored))
        copy = cache.frames(-1)
        assert copy.dtype == np.float32
        assert np.array_equal(copy, stored[1])
        copy[:] = 0
        view = cache.view(np.array([1, 0, 1]))
        assert [np.array_equal(view[j], stored[i]) for j, i in enumerate([1, 0, 1])] == [True] * 3
        assert (view[0].dtype, view[0].flags.writeable) == (dtype, False)
        assert np.array_equal(view[1:][0], stored[0])
        with pytest.raises(IndexError):
            view[3]


def test_a_second_run_does_only_what_changed(location):
    assert fill(location) == NAMES
    with open_cache(location) as before:
        assert fill(location, [*NAMES[1:], "new"], changed=[NAMES[5]]) == [NAMES[5], "new"]
        assert_holds(location, [*NAMES[1:], "new"], changed=[NAMES[5]])
        assert np.array_equal(before.frames(5), frames_of(NAMES[5]))
        with open_cache(location) as after:
            assert after.digest([0, 1]) == before.digest([1, 2])
            assert after.digest([4]) != before.digest([5])
            assert after.digest([1, 0]) != after.digest([0, 1])


@pytest.mark.parametrize("shared", [False, True])
def test_an_unchanged_run_writes_nothing(path, shared):
    fill(path)
    before = snapshot(path.parent)
    assert fill(path, shared=shared and path.suffix == ".zarr") == []
    assert snapshot(path.parent) == before


def test_relabelling_keeps_the_frames(path):
    fill(path)
    relabelled = [Entry(path=name, label="normal") for name in NAMES]
    with open_writer(path, PROVENANCE) as writer:
        assert writer.listed_paths == NAMES
        writer.set_listing(relabelled, edition=2021)
        assert (entries_of(writer.listing.columns), writer.edition) == (relabelled, 2021)
    assert {clip.label for clip in open_cache(path).clips} == {"normal"}
    assert_holds(path)


_SOME = st.lists(st.sampled_from("abcd"), unique=True, max_size=3)


@settings(max_examples=20)
@given(st.lists(st.tuples(st.sampled_from(["list", "drop", "commit"]), _SOME), max_size=8))
def test_the_latest_record_decides(tmp_path_factory, steps):
    path = tmp_path_factory.mktemp("log") / "cache.zarr"
    listed, frames, reasons = [], {}, {}
    for number, (action, names) in enumerate([("list", "abc"), *steps]):
        with open_writer(path, PROVENANCE, shared=number % 2 == 1) as writer:
            if action == "list":
                writer.set_listing(entries(listed := names), edition=None)
            elif action == "drop":
                writer.drop(dict.fromkeys(names, str(number)))
                reasons |= dict.fromkeys(names, str(number))
                frames = {name: frames[name] for name in frames.keys() - names}
            else:
                writer.commit(encoded(names, str(number)))
                frames |= dict.fromkeys(names, str(number))
    with open_cache(path) as cache:
        present = [(name, frames[name]) for name in sorted(listed) if name in frames]
        assert [(clip.path, clip.fingerprint) for clip in cache.clips] == present
        absent = {name: reasons.get(name) for name in listed if name not in frames}
        assert {each.entry.path: each.reason for each in cache.absent} == absent
        assert all(np.array_equal(cache.frames(i), frames_of(*c)) for i, c in enumerate(present))


def test_unusual_names_round_trip(location):
    names = ["ポンプ/a [1].wav", "e\u0301", "é", "caf\udce9.wav", 'a"\\\n\0', "../../x", "🔧"]
    fill(location, names)
    assert_holds(location, names)


def test_a_moved_and_renamed_cache_works(path, tmp_path):
    fill(path)
    moved = tmp_path / f"né w [1]%{path.suffix}"
    shutil.move(path, moved)
    if path.suffix == ".h5":
        with pytest.raises(AsdpoolError, match="parts are missing"):
            open_cache(moved)
        shutil.move(root_of(path), root_of(moved))
    assert_holds(moved)
    assert fill(moved, [*NAMES, "new"]) == ["new"]
    assert_holds(moved, [*NAMES, "new"])
    assert list(path.parent.iterdir()) == []


@pytest.mark.skipif(not hasattr(os, "geteuid"), reason="needs POSIX permissions")
def test_a_read_only_cache_reads_and_refuses_writes(path):
    fill(path)
    (root_of(path) / "log" / "lock").unlink(missing_ok=True)
    before = snapshot(path.parent)
    # The superuser ignores permissions, so the child denies itself every write.
    code = """
import errno
from asdpool.common.errors import AsdpoolError
import asdpool.storage.containers.hdf5, filelock
attempts = []
def deny(event, arguments):
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)
    if (writes or event in ("os.rename", "os.remove")) and "cache." in str(arguments[0]):
        attempts.append(arguments[0])
        raise OSError(errno.EROFS, "Read-only file system")
sys.dont_write_bytecode = True
sys.addaudithook(deny)
assert_holds(sys.argv[1])
print(len(attempts), fill(sys.argv[1]))
try:
    fill(sys.argv[1], ["new"])
except AsdpoolError as error:
    print(error)
"""
    first, second = run_python(code, path).splitlines()
    assert first == "0 []"
    assert "Read-only file system" in second
    assert snapshot(path.parent) == before


def test_a_local_read_imports_no_heavy_library(tmp_path):
    fill(tmp_path / "cache.zarr")
    code = "assert_holds(sys.argv[1]); print({'zarr', 'h5py', 'filelock'} & set(sys.modules))"
    assert run_python(code, tmp_path / "cache.zarr") == "set()\n"


def test_other_settings_are_refused_by_name(location):
    fill(location, NAMES[:1])
    other = replace(PROVENANCE, layer=4, settings={"hop": 256})
    with pytest.raises(AsdpoolError, match="layer is None, not 4, hop is 512, not 256"):
        open_writer(location, other)
    assert_holds(location, NAMES[:1])


def test_provenance_is_a_plain_value():
    made = Provenance(encoder="test", bands=np.int64(2), channels=8, settings={"hop": np.int8(5)})
    assert (type(made.bands), type(made.settings["hop"])) == (int, int)
    assert {pickle.loads(pickle.dumps(made))} == {made}


@pytest.mark.parametrize(
    "change",
    [{"bands": 0}, {"channels": 10**9}, {"dtype": "int8"}, {"layer": "3"}]
    + [{"settings": {"a": value}} for value in (float("nan"), [1], None)],
)
def test_impossible_provenance_is_refused(change):
    with pytest.raises(AsdpoolError):
        replace(PROVENANCE, **change)


@pytest.mark.parametrize(
    ("frames", "cause"),
    [
        (np.zeros((3, 16)), "shape"),
        (np.zeros((3, 8, 2)), "shape"),
        (np.zeros((0, 2, 8)), "no frames"),
        (np.zeros((3, 2, 8), complex), "not real"),
        (np.full((3, 2, 8), np.nan), "NaN"),
        (np.full((3, 2, 8), -65520, np.float32), "overflows float16"),
        (np.broadcast_to(np.float32(0), (10**9, 2, 8)), "limit"),
    ],
)
def test_unstorable_frames_fail_the_whole_commit(tmp_path, frames, cause):
    provenance = replace(PROVENANCE, dtype="float16")
    check_storable(np.full((1, 2, 8), 65519, np.float32), provenance)
    with (
        open_writer(tmp_path / "cache.zarr", provenance) as writer,
        pytest.raises(ClipError, match=f"^bad: .*{cause}"),
    ):
        writer.commit([*encoded("a"), Encoded("bad", "v1", 0, 0, frames)])
    assert records(tmp_path / "cache.zarr") == []


def test_frames_in_any_memory_layout_are_stored_alike(path):
    frames = frames_of("a")
    forms = [np.asfortranarray(frames), frames.astype(">f8"), frames[::-1].copy()[::-1]]
    with open_writer(path, PROVENANCE) as writer:
        writer.set_listing(entries("012"), edition=None)
        for number, form in enumerate(forms):
            writer.commit([Encoded(str(number), "v1", 0, 0, form)])
    assert [np.array_equal(clip, frames) for clip in open_cache(path).view(range(3))] == [True] * 3


def test_misuse_of_a_writer_is_refused(path):
    with open_writer(path, PROVENANCE) as writer:
        with pytest.raises(AsdpoolError, match="twice"):
            writer.commit(encoded("aa"))
        with pytest.raises(AsdpoolError, match="label"):
            writer.set_listing([Entry(path="a", label="odd")], edition=None)
    with pytest.raises(AsdpoolError, match="closed"):
        writer.commit(encoded("a"))
    with pytest.raises(AsdpoolError, match="is unfinished"):
        open_cache(path)


def test_threads_share_a_writer_and_a_view(location):
    with open_writer(location, PROVENANCE) as writer, ThreadPoolExecutor(4) as threads:
        writer.set_listing(entries(NAMES), edition=None)
        list(threads.map(writer.commit, [encoded([name]) for name in NAMES]))
        forget()
        view = open_cache(location).view(list(range(12)) * 3)
        read = list(threads.map(view.__getitem__, range(36)))
    assert all(np.array_equal(a, frames_of(b)) for a, b in zip(read, NAMES * 3, strict=True))
