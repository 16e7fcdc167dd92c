"""What is not ours stays untouched, and what a file claims is not believed."""

import json
import os

import h5py
import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st

from asdpool.common.errors import AsdpoolError
from asdpool.storage import cache_exists, open_cache, open_writer
from asdpool.storage.records import _seal, decode_header, decode_record, encode_header
from tests.storage.support import (
    NAMES,
    PROVENANCE,
    assert_holds,
    fill,
    forget,
    native_file,
    records,
    root_of,
    snapshot,
    spare_file,
)


def _folder_with(name):
    def make(path):
        (root_of(path) / name).parent.mkdir(parents=True)
        (root_of(path) / name).write_text("mine")

    return make


def _plain_store(path):
    if path.suffix == ".h5":
        h5py.File(path, "w").close()
    else:
        zarr.create_group(path, attributes={"version": 7})


@pytest.mark.parametrize(
    "make",
    [
        lambda path: path.write_text("mine"),
        lambda path: path.write_text(""),
        _folder_with("notes.txt"),
        _folder_with("log"),
        _folder_with("log/run.txt"),
        _folder_with("log/header.json"),
        _plain_store,
    ],
)
def test_something_else_is_refused_and_left_alone(path, make):
    make(path)
    before = (snapshot(path.parent), sorted(path.parent.rglob("*")))
    assert not cache_exists(path)
    with pytest.raises(AsdpoolError, match="not an asdpool cache"):
        open_writer(path, PROVENANCE)
    with pytest.raises(AsdpoolError, match="not an asdpool cache"):
        open_cache(path)
    assert (snapshot(path.parent), sorted(path.parent.rglob("*"))) == before


def test_an_empty_folder_becomes_a_cache_and_strangers_in_it_stay(path):
    root_of(path).mkdir()
    with pytest.raises(AsdpoolError, match="no cache here"):
        open_cache(path)
    fill(path)
    strangers = [root_of(path) / name for name in ("notes.txt", "log/old.tmp", "log/1.json")]
    for file in strangers:
        file.write_text("mine")
        os.utime(file, (0, 0))
    assert fill(path) == []
    assert_holds(path)
    assert [file.read_text() for file in strangers] == ["mine"] * 3


def test_a_file_in_place_of_the_index_is_not_overwritten(tmp_path):
    path = tmp_path / "cache.h5"
    fill(path)
    path.write_text("mine")
    with pytest.raises(AsdpoolError, match="move it away"):
        fill(path)
    assert path.read_text() == "mine"


@pytest.mark.parametrize("place", ["", "http://127.0.0.1/x", "s3://bucket/x.h5", "s3:/bucket/x"])
def test_impossible_locations_are_refused(place):
    with pytest.raises(AsdpoolError, match=r"URL|not a path"):
        open_cache(place)


@pytest.mark.parametrize("where", ["root", "spare"])
def test_a_newer_version_is_refused(path, where):
    fill(path)
    if where == "spare":
        (root_of(path) / "log/header.json").write_bytes(_seal({"version": 2}))
    elif path.suffix == ".zarr":
        zarr.open_group(path).attrs["version"] = 2
    else:
        with h5py.File(path, "r+") as index:
            index.attrs["version"] = 2
    before = snapshot(path.parent)
    for action in (open_cache, fill):
        with pytest.raises(AsdpoolError, match=r"version 2, which is newer.*upgrade"):
            action(path)
    assert snapshot(path.parent) == before


def test_attributes_that_a_user_adds_to_the_root_stay(tmp_path):
    fill(path := tmp_path / "cache.zarr")
    zarr.open_group(path).attrs["note"] = "mine"
    fill(path, [*NAMES, "new"])
    assert_holds(path, [*NAMES, "new"])
    assert zarr.open_group(path).attrs["note"] == "mine"


@pytest.mark.parametrize("n_frames", [-1, 1.5, 10**7, 10**30])
def test_a_claimed_length_is_not_believed(path, n_frames):
    fill(path)
    spare = spare_file(path, name := records(path)[-1])
    body = json.loads(spare.read_bytes())["body"]
    body["clips"]["n_frames"][-1] = n_frames
    spare.write_bytes(_seal(body))
    native_file(path, name).unlink()
    forget()
    with pytest.raises(AsdpoolError, match="damaged"):
        list(open_cache(path).view(range(len(open_cache(path)))))


def test_links_are_never_followed(tmp_path):
    path, other = tmp_path / "cache.h5", tmp_path / "other.h5"
    fill(path)
    fill(other, changed=NAMES)
    name = records(path)[1]
    with h5py.File(path, "r+") as index:
        del index["parts"][name]
        elsewhere = str(native_file(other, records(other)[1]))
        index["parts"][name] = index["parts"]["..\\other"] = h5py.ExternalLink(elsewhere, "/")
    assert_holds(path)
    with h5py.File(native_file(path, name), "r+") as part:
        part.copy("record", outside := h5py.File(tmp_path / "outside.h5", "w"))
        outside.close()
        del part["record"]
        part["record"] = h5py.ExternalLink(str(tmp_path / "outside.h5"), "/record")
    assert [damage.path for damage in open_cache(path).verify()] == [f"{name}.h5"]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_in_place_of_a_record_does_not_hang(path):
    fill(path)
    for file in (spare_file(path, records(path)[1]), native_file(path, records(path)[0])):
        file.unlink()
        os.mkfifo(file)
    forget()
    assert np.isfinite(open_cache(path).frames(0)).all()


_KEYS = ["path", "reason", "n_frames", "label", "encoder", "bands", "channels", "settings"]
_JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(_KEYS), inner),
    max_leaves=8,
)


@given(st.sampled_from(["commit", "drop", "listing", "other"]), _JSON)
def test_malformed_content_under_a_right_checksum_gives_our_error(kind, content):
    header = encode_header(PROVENANCE)
    body = {"name": "n", "header": header.identity, "kind": kind, "clips": content, "edition": []}
    with pytest.raises(AsdpoolError):
        decode_header(_seal({"format": "asdpool-cache", "version": 1, "provenance": content}), "")
    if kind != "drop":  # whose two columns may come out right by chance
        with pytest.raises(AsdpoolError):
            decode_record(_seal(body), "n", header)
