"""Format version 1: the caches that every release must open, and the examples in its manual."""

import hashlib
import json
import re
import shutil

import numpy as np
import pytest
import xxhash
import zarr

from asdpool.common.clips import columns_of
from asdpool.storage import Absent, Encoded, Provenance, convert_cache, open_cache, open_writer
from asdpool.storage.records import Listing
from tests.storage import version1, version2
from tests.storage.support import (
    NAMES,
    PROVENANCE,
    ROOT,
    entries,
    fill,
    frames_file,
    frames_of,
    native_file,
    records,
    root_of,
    snapshot,
    spare_file,
)

FIXTURES_SHA256 = {
    version1.FIXTURES: "deff2ae50d95fc5af8039315d334611725d977110300cb536a197e186563c321",
    version2.FIXTURES: "78044ba8b76d7ef4c4436aaa3a604accabacb797cc635be6d36ce4b8d55fb4f4",
}


@pytest.mark.parametrize("folder", FIXTURES_SHA256, ids=["1", "2"])
def test_the_fixtures_are_byte_for_byte_as_released(folder):
    files = snapshot(folder).items()
    contents = sorted(content for file, (content, _) in files if not file.name.startswith("."))
    assert hashlib.sha256(b"".join(contents)).hexdigest() == FIXTURES_SHA256[folder]


@pytest.mark.parametrize("dtype", version1.CACHES)
def test_a_version_1_cache_opens_and_takes_more_clips(dtype, tmp_path):
    shutil.copytree(version1.FIXTURES, tmp_path / "copy")
    path = tmp_path / "copy" / version1.CACHES[dtype].name
    provenance = Provenance(
        encoder="generated", bands=2, channels=4, dtype=dtype, weights="0" * 64, layer=2,
        sample_rate=16000, frame_rate=6.25, settings={"window": "hann", "hop": 512, "log": True},
    )  # fmt: skip
    with open_cache(path) as cache:
        assert (cache.version, cache.provenance, cache.edition) == (1, provenance, 2023)
        assert list(cache.absent) == [Absent(version1.SKIPPED, "it cannot be decoded")]
        for index, (clip, entry) in enumerate(zip(cache.clips, version1.CLIPS, strict=True)):
            assert all(getattr(clip, name) == getattr(entry, name) for name in entry.__slots__)
            assert (clip.fingerprint, clip.sample_rate, clip.audio_channels) == ("new", 44100, 2)
            assert np.array_equal(cache.frames(index), version1.frames_of(entry))
        assert cache.verify() == []
    with open_writer(path, provenance) as writer:
        writer.commit([Encoded(version1.SKIPPED.path, "new", 0, 0, np.ones((1, 2, 4)))])
    with open_cache(path) as cache:
        assert (len(cache), cache.verify()) == (len(version1.CLIPS) + 1, [])


def python_examples(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)


def run_examples(suffix):
    """Run the manual's examples for one kind of cache, in the current folder."""
    [ours] = [code for code in python_examples("docs/extraction.md") if "open_cache" in code]
    replay, with_zarr, with_h5py, check, _ = python_examples("docs/formats.md")
    plain, library = {}, {}
    exec(replay + (with_zarr if suffix == ".zarr" else with_h5py) + check, plain)
    exec(ours.replace(".zarr", suffix), library)
    assert plain["damaged"] == []
    assert list(plain["clips"]) == list(library["clips"])
    assert all(map(np.array_equal, plain["clips"].values(), library["clips"].values()))
    return plain["table"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("source", version1.CACHES.values(), ids=version1.CACHES)
def test_the_examples_read_the_fixtures(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / f"frames{source.suffix}"
    shutil.copytree(root_of(source), root_of(path))
    if source.is_file():
        shutil.copy(source, path)
        open_writer(path, open_cache(path).provenance).close()  # which renames the links
    table = run_examples(source.suffix)
    assert [row["label"] for row in table] == [entry.label for entry in version1.CLIPS]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("suffix", [".zarr", ".h5"])
def test_the_examples_read_a_new_and_repaired_cache(suffix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fill(path := tmp_path / f"frames{suffix}", per_part=5)
    frames_file(path, records(path)[1])[0].unlink()
    file, offset = frames_file(path, records(path)[2])
    file.write_bytes(file.read_bytes()[: offset + frames_of(NAMES[5]).nbytes])
    fill(path, NAMES[1:], changed=NAMES[-1:])
    assert [row["path"] for row in run_examples(suffix)] == NAMES[1:]


def test_the_examples_leave_out_what_a_shard_found_outdated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fill(path := tmp_path / "frames.zarr")
    with open_writer(path, PROVENANCE) as writer:
        expected = {NAMES[0]: "v2", NAMES[1]: "v1"}
        writer.store_listing(Listing(columns_of(entries(NAMES)), None, None, expected=expected))
    assert [row["path"] for row in run_examples(".zarr")] == NAMES[1:]


@pytest.mark.parametrize(("lengths", "rows"), [([50, 50, 50], 50), ([20_000, 20_001], 13_334)])
def test_plain_zarr_sees_chunks(tmp_path, lengths, rows):
    clips = [np.random.default_rng(n).random((n, 2, 8), np.float32) for n in lengths]
    with open_writer(path := tmp_path / "cache.zarr", PROVENANCE) as writer:
        writer.commit([Encoded(str(i), "v1", 0, 0, clip) for i, clip in enumerate(clips)])
        writer.set_listing(entries("01"), edition=None)
    part = zarr.open_array(path / "parts" / records(path)[0], mode="r")
    assert part.chunks == (rows, 2, 8)
    assert np.array_equal(part[:], np.concatenate(clips))
    assert np.array_equal(part[-3:], clips[-1][-3:])
    convert_cache(path, tmp_path / "other.h5")
    assert open_cache(path).verify() == open_cache(tmp_path / "other.h5").verify() == []


def test_the_bytes_lie_where_the_manual_says(path):
    fill(path, NAMES[:2])
    name = records(path)[1]
    text = spare_file(path, name).read_bytes()
    record = json.loads(text)
    assert re.fullmatch(r"0000000002-x[0-9a-f]{16}", record["body"]["name"])
    assert record["checksum"] == xxhash.xxh3_64_hexdigest(text[38:-1])
    header = json.loads((root_of(path) / "log" / "header.json").read_bytes())
    assert record["body"]["header"] == header["checksum"]
    assert record["checksum"].encode() in native_file(path, name).read_bytes()
    file, offset = frames_file(path, name)
    clips = [frames_of(clip).astype("<f4").tobytes() for clip in NAMES[:2]]
    assert file.read_bytes()[offset:].startswith(b"".join(clips))
    assert record["body"]["clips"]["checksum"] == list(map(xxhash.xxh3_64_hexdigest, clips))
