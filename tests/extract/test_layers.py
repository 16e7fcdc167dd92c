"""Several layers in one cache, from an encoder that needs no torch."""

import json
import os
import shutil
import threading
from dataclasses import replace

import numpy as np
import pytest

from asdpool import AsdpoolError
from asdpool.common.layers import parse_layers
from asdpool.extract import extract_frames, tasks
from asdpool.storage import cache_layers, convert_cache, open_cache
from asdpool.storage.checks import check_complete
from asdpool.storage.reader import reopen
from tests.layered import Stack, stack  # noqa: F401
from tests.s3 import s3, s3_server  # noqa: F401
from tests.storage.support import forget, root_of, snapshot
from tests.support import cli, dcase_names, hum, ok, write, write_sounds

pytestmark = [
    pytest.mark.usefixtures("stack"),
    pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning"),
]
NAMES = sorted(dcase_names(train=4, tests=1))


@pytest.fixture
def data(tmp_path):
    return write_sounds(tmp_path / "data", NAMES, seconds=0.1)


@pytest.fixture(params=["zarr", "h5"])
def cache(request, tmp_path):
    return tmp_path / "home" / f"frames.{request.param}"


def layer_path(cache, layer):
    return root_of(cache) / "layers" / (f"{layer}.h5" if cache.suffix == ".h5" else str(layer))


def content(cache, layer=None):
    with open_cache(cache, layer=layer) as opened:
        check_complete(opened)
        everything = range(len(opened))
        frames = [clip.tobytes() for clip in opened.view(everything)]
        return opened.provenance, opened.clips, opened.digest(everything), frames


def alone(data, layer):
    shutil.rmtree(path := data.with_name(f"alone{layer}"), ignore_errors=True)
    extract_frames(data, path, layer=layer)
    return content(path)


def assert_whole(cache, data, layers):
    assert cache_layers(cache) == layers
    assert [content(cache, layer) for layer in layers] == [alone(data, layer) for layer in layers]
    ok("info", cache, "--verify")


@pytest.mark.parametrize(
    ("choice", "layers"),
    [
        (np.int64(3), (3,)),
        (["4", " 2 ", 2], (2, 4)),
        ("1..3,7", (1, 2, 3, 7)),
        ("0..12:6", (0, 6, 12)),
        (range(2), (0, 1)),
        (["ALL"], "all"),
        (None, ()),
    ],
)
def test_a_choice_of_layers(choice, layers):
    assert parse_layers(choice) == layers


@pytest.mark.parametrize("choice", [-1, 1.5, True, "", "last", "4..1", "1..9999999", ["all", 0]])
def test_a_bad_choice_of_layers(choice):
    with pytest.raises(AsdpoolError, match="layer"):
        parse_layers(choice)


def test_layers_take_one_pass_and_equal_caches_of_their_own(data, cache):
    ok("extract", data, "--cache", cache, "--layer", "1..2", "--layer", 4)
    assert Stack.passes == [[1, 2, 4]] * len(NAMES)
    assert_whole(cache, data, [1, 2, 4])
    assert "format version 2" in ok("info", cache).out
    assert reopen(open_cache(cache, layer=2).address).provenance.layer == 2
    with pytest.raises(AsdpoolError, match="holds layers 1, 2, 4; choose with --layer"):
        open_cache(cache)
    with pytest.raises(AsdpoolError, match="not 3; add it with extract --layer 3"):
        open_cache(cache, layer=3)


def test_adding_layers_computes_only_what_is_missing(data, cache):
    extract_frames(data, cache, layer=3)
    assert open_cache(cache).version == 1
    assert "layer is 3, not 4" in cli("extract", data, "--cache", cache).error
    kept = {file: state for file, state in snapshot(cache.parent).items() if file.name[0].isdigit()}
    Stack.passes.clear()
    assert extract_frames(data, cache, layer="all").extracted == len(NAMES)
    assert Stack.passes == [[1, 2, 4]] * len(NAMES)
    assert kept.items() <= snapshot(cache.parent).items()
    before = snapshot(cache.parent)
    assert extract_frames(data, cache).unchanged == len(NAMES)
    assert snapshot(cache.parent) == before
    assert_whole(cache, data, [1, 2, 3, 4])


def test_a_refused_layer_changes_nothing(data, cache, monkeypatch):
    extract_frames(data, cache, layer=2)
    before = snapshot(cache.parent)
    arguments = ("extract", data, "--cache", cache, "--layer", "3..4")
    assert "its dtype is" in cli(*arguments, "--dtype", "float16").error
    usage = shutil.disk_usage(data)._replace(free=1.5 * open_cache(cache).stored_bytes)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "choose fewer layers" in cli(*arguments).error
    write_sounds(data, NAMES, seconds=0.2)
    assert "shares no clip" in cli(*arguments).error
    assert snapshot(cache.parent) == before


@pytest.mark.parametrize("shards", [[None], ["0/2", "1/2"]])
@pytest.mark.parametrize(("updated", "left"), [(1, 2), (2, 1)])
def test_a_layer_that_is_left_out_does_not_keep_old_frames(data, tmp_path, shards, updated, left):
    extract_frames(data, cache := tmp_path / "frames", layer="1..2")
    write(data / NAMES[1], hum("changed", 0.1))
    for shard in shards:
        extract_frames(data, cache, layer=updated, shard=shard)
    assert content(cache, updated) == alone(data, updated)
    assert f"(layer {left}) lacks 1 clips" in cli("info", cache, "--verify").error
    Stack.passes.clear()
    assert extract_frames(data, cache).extracted == 1
    assert Stack.passes == [[left]]
    assert_whole(cache, data, [1, 2])


def test_a_clip_that_overflows_in_one_layer_stays_in_the_others(data, cache, monkeypatch):
    write(data / NAMES[0], np.random.default_rng(0).normal(0, 0.1, 1600))
    monkeypatch.setattr(Stack, "gain", 500_000)
    done = extract_frames(data, cache, layer=[1, 4], dtype="float16", skip_bad=True)
    assert list(done.skipped) == NAMES[:1]
    assert [len(open_cache(cache, layer=n)) for n in (1, 4)] == [len(NAMES), len(NAMES) - 1]


def test_damage_in_one_layer_is_named_and_repaired_and_leaves_the_others(data, cache):
    extract_frames(data, cache, layer="1..3")
    part = max(root_of(cache).glob("layers/3*/**/*"), key=lambda file: file.stat().st_size)
    part.unlink()
    shutil.rmtree(root_of(layer_path(cache, 2).with_suffix(cache.suffix)), ignore_errors=True)
    shutil.rmtree(layer_path(cache, 2), ignore_errors=True)
    layer_path(cache, 2).unlink(missing_ok=True)
    forget()
    said = cli("info", cache, "--verify")
    assert "(layer 2) is missing" in said.error
    assert f"damaged: layer 3: {NAMES[0]}" in said.out
    assert content(cache, 1) == alone(data, 1)
    Stack.passes.clear()
    extract_frames(data, cache)
    assert Stack.passes == [[2, 3]] * len(NAMES)
    assert_whole(cache, data, [1, 2, 3])


def test_a_damaged_root_loses_no_layer(data, cache):
    extract_frames(data, cache, layer="1..2")
    (cache if cache.is_file() else cache / "zarr.json").write_bytes(b"")
    assert content(cache, 2) == alone(data, 2)
    assert "no clips are lost" in cli("info", cache, "--verify").error
    assert extract_frames(data, cache).extracted == 0
    assert_whole(cache, data, [1, 2])


def test_another_caches_layer_does_not_pass(data, tmp_path):
    ours, theirs = tmp_path / "ours.zarr", tmp_path / "theirs.zarr"
    extract_frames(data, ours, layer="1..2")
    extract_frames(data, theirs, layer="1..2", channel="mix")
    shutil.rmtree(layer_path(ours, 2))
    layer_path(theirs, 2).rename(layer_path(ours, 2))
    with pytest.raises(AsdpoolError, match="belongs to another cache: its channel"):
        open_cache(ours, layer=2)


@pytest.mark.slow
@pytest.mark.parametrize("job", ["fill", "add", "convert"])
def test_a_kill_at_any_moment_leaves_no_wrong_layer(data, cache, tmp_path, monkeypatch, job):
    """What the cache holds before each rename is what a kill would leave."""
    expected, source, moments = {n: alone(data, n) for n in (1, 2)}, tmp_path / "source", []
    extract_frames(data, source, layer="1..2")
    if job == "add":
        extract_frames(data, cache, layer=2)

    def work(target):
        convert_cache(source, target) if job == "convert" else extract_frames(
            data, target, layer="1..2"
        )

    renaming = threading.Lock()  # parts are written on several threads

    def watched(*paths, rename=os.replace):
        with renaming:
            moments.append(shutil.copytree(cache.parent, tmp_path / str(len(moments))) / cache.name)
            rename(*paths)

    monkeypatch.setattr(os, "fsync", lambda _: None)
    with monkeypatch.context() as patch:
        patch.setattr(tasks, "PART_BYTES", 1 + sum(map(len, expected[1][3])) // 2)
        patch.setattr(os, "replace", watched)
        work(cache)
    assert len(moments) > 8
    for left in moments:
        for layer in expected:
            try:
                assert content(left, layer) == expected[layer]
            except AsdpoolError:
                assert (job, layer) != ("add", 2)
                # Until a layer is begun, the cache is what it was before.
                assert cli("info", left, "--verify").status or (job, cache_layers(left)) == (
                    "add",
                    [2],
                )
        work(left)
        assert {layer: content(left, layer) for layer in expected} == expected
        assert [open_cache(left, layer=layer).verify() for layer in expected] == [[], []]


def test_shards_fill_all_layers_in_a_bucket(data, s3):  # noqa: F811
    cache = f"{s3.url}/frames"
    extract_frames(data, cache, layer=[2, 4], shard="0/2")
    assert "of shard 1/2" in cli("info", cache, "--verify").error
    extract_frames(data, cache, layer=[2, 4], shard="1/2")
    assert_whole(cache, data, [2, 4])
    assert json.loads(s3.read("frames/zarr.json"))["attributes"]["version"] == 2
    s3.server.requests.clear()
    content(cache, 4)
    frames = [path for _, path in s3.server.requests if path.endswith("c.0.0.0")]
    assert frames
    assert all("/layers/4/" in path for path in frames)


def test_convert_copies_all_layers_or_some(data, cache, tmp_path):
    extract_frames(data, source := tmp_path / "source", layer="1..3")
    for _ in range(2):
        ok("convert", source, cache)
    assert_whole(cache, data, [1, 2, 3])
    ok("convert", cache, single := tmp_path / "single", "--layer", 3)
    assert (open_cache(single).version, content(single)) == (1, alone(data, 3))
    assert "is another cache" in cli("convert", cache, single, "--layer", "1..2").error
    convert_cache(cache, half := tmp_path / "half", layer="2..3", dtype="float16")
    assert open_cache(half, layer=3).provenance == replace(content(single)[0], dtype="float16")


def test_an_encoder_without_layers_refuses_them(data, cache, monkeypatch):
    monkeypatch.undo()
    for choice in ("all", "1..2"):
        assert "layers" in cli("extract", data, "--cache", cache, "--layer", choice).error
    assert not cache.parent.exists()
