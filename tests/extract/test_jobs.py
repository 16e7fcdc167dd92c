import os
import shutil
from collections import namedtuple

import numpy as np
import pytest

from asdpool import AsdpoolError
from asdpool.encoders.logmel import LogMel
from asdpool.extract import extract_frames, import_arrays, load_encoder, recordings
from asdpool.storage import cache_exists, open_cache
from asdpool.storage.location import Shard
from tests.support import RATE, cli, dcase_names, frames_for, hum, ok, write, write_sounds

NAMES = sorted(dcase_names())


@pytest.fixture(params=["frames.zarr", "frames.h5"])
def cache(request, tmp_path):
    return tmp_path / "caches" / request.param


@pytest.fixture
def data(tmp_path):
    return write_sounds(tmp_path / "data")


def content(path):
    with open_cache(path) as cache:
        return {clip.path: cache.frames(n).tobytes() for n, clip in enumerate(cache.clips)}


def test_the_cache_holds_what_embed_gives_at_any_rate_and_length(data, cache):
    waves = {NAMES[0]: (hum(0, 1.3, rate=44_100), 44_100), NAMES[1]: (hum(1, 0.7), RATE)}
    for name, (wave, rate) in waves.items():
        write(data / name, wave, rate)
    extract_frames(data, cache)
    stored = content(cache)
    assert list(stored) == NAMES
    for name, (wave, rate) in waves.items():
        assert stored[name] == load_encoder().embed(wave, rate).tobytes()


def test_a_second_run_does_only_new_and_changed_clips(data, cache, tmp_path):
    extract_frames(data, cache)
    before = os.stat(data / NAMES[0])
    write(data / NAMES[0], hum("other", 0.5))
    os.utime(data / NAMES[0], ns=(before.st_atime_ns, before.st_mtime_ns))
    write(data / "fan/train/section_00_source_train_normal_0099.wav", hum("new", 0.5))
    (data / NAMES[1]).unlink()
    done = extract_frames(data, cache)
    assert (done.extracted, done.unchanged, done.removed) == (2, len(NAMES) - 2, 1)
    extract_frames(data, tmp_path / "clean")
    assert content(cache) == content(tmp_path / "clean")


def test_moving_the_data_or_the_cache_decodes_nothing(data, cache, tmp_path, monkeypatch):
    extract_frames(data, cache, edition=2024)
    shutil.copytree(data, tmp_path / "elsewhere", copy_function=shutil.copyfile)
    moved = cache.parent.rename(tmp_path / "moved") / cache.name
    monkeypatch.delattr(recordings, "open_recording")
    assert extract_frames(tmp_path / "elsewhere", moved).unchanged == len(NAMES)
    assert open_cache(moved).edition == 2024


@pytest.mark.parametrize(
    "other", [{"channel": "mix"}, {"dtype": "float16"}, {"sample_rate": 32_000}]
)
def test_settings_are_never_mixed(data, cache, other):
    extract_frames(data, cache)
    with pytest.raises(AsdpoolError, match=f"other settings: its {next(iter(other))}"):
        extract_frames(data, cache, **other)


def test_other_data_under_the_same_names_is_refused(data, cache):
    extract_frames(data, cache)
    before = content(cache)
    with pytest.raises(AsdpoolError, match="shares no clip"):
        extract_frames(write_sounds(data, seconds=0.6), cache)
    assert content(cache) == before


def test_bad_clips_do_not_end_the_run(data, cache, tmp_path):
    extract_frames(data, cache)
    (data / NAMES[0]).write_text("not audio at all")
    write(data / NAMES[1], hum(1, 0.01))
    write(data / NAMES[2], np.append(hum(2), np.nan), subtype="FLOAT")
    write(data / NAMES[3], hum(3))
    outcome = cli("extract", data, "--cache", cache)
    assert "3 clips are bad" in outcome.error
    for name, cause in zip(
        NAMES, ["it cannot be decoded", "too short", "the samples"], strict=False
    ):
        assert f"skipped {name}: {cause}" in outcome.err
    assert list(content(cache)) == NAMES[3:]
    assert "3 skipped" in ok("extract", data, "--cache", cache, "--skip-bad").out
    assert "leave out 3 of the data set's 24" in ok("score", cache, "--out", tmp_path / "out").err
    assert "leave out 3" in (tmp_path / "out/metrics.json").read_text()
    assert extract_frames(write_sounds(data), cache).extracted == 4


def test_a_refused_first_run_leaves_no_cache(data, cache, monkeypatch):
    assert "no channel 3" in cli("extract", data, "--cache", cache, "--channel", 3).error
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(1000))
    assert "only 1.0 kB are free" in cli("extract", data, "--cache", cache).error
    assert not cache_exists(cache)


def test_only_clips_of_one_length_share_a_batch(data, cache, tmp_path, monkeypatch):
    for number, name in enumerate(NAMES):
        write(data / name, hum(name, 0.3 + 0.1 * (number % 3)))
    extract_frames(data, tmp_path / "singly")
    sizes, encode = [], LogMel.encode
    monkeypatch.setattr(LogMel, "parallel_calls", False)
    monkeypatch.setattr(LogMel, "batch_size", lambda self, samples: 5)
    monkeypatch.setattr(LogMel, "encode", lambda self, w: sizes.append(len(w)) or encode(self, w))
    extract_frames(data, cache)
    assert sorted(sizes) == [3, 3, 3, 5, 5, 5]
    assert content(cache) == content(tmp_path / "singly")


def test_channel_0_of_a_real_multichannel_file(shared, tmp_path):
    import soundfile

    [file] = (shared / "audio/multichannel").iterdir()
    (tmp_path / "data/normal").mkdir(parents=True)
    shutil.copyfile(file, tmp_path / "data/normal/all.wav")
    write(tmp_path / "data/normal/first.flac", soundfile.read(file)[0][:, 0])
    extract_frames(tmp_path / "data", tmp_path / "cache")
    first, second = content(tmp_path / "cache").values()
    assert first == second


@pytest.mark.parametrize("first", [0, 1])
def test_shards_count_from_0_or_1_and_a_lacking_one_is_named(data, tmp_path, first):
    cache = tmp_path / "sharded"
    for index in (first, 2 + first):
        extract_frames(data, cache, shard=f"{index}/3")
    assert f"shard {first + 1}/3" in cli("score", cache, "--out", tmp_path / "out").error
    assert f"shard {first + 1}/3" in cli("info", cache, "--verify").error
    extract_frames(data, cache, shard=f"{first + 1}/3")
    extract_frames(data, tmp_path / "whole")
    assert content(cache) == content(tmp_path / "whole")


def test_bad_shards(data, tmp_path):
    assert (
        "one writer" in cli("extract", data, "--cache", tmp_path / "a.h5", "--shard", "0/2").error
    )
    for text in ("3/2", "1/0", "1", "-1/2", "1/999999999"):
        with pytest.raises(AsdpoolError, match="I/N"):
            Shard.parse(text)


def save_arrays(folder, arrays):
    for name, array in arrays.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        np.save((folder / name).with_suffix(".npy"), array)
    return folder


def test_import_from_files_and_from_memory(cache, tmp_path):
    arrays = frames_for(NAMES)
    ok("import", save_arrays(tmp_path / "npy", arrays), "--cache", cache, "--encoder", "beats")
    import_arrays(arrays, tmp_path / "memory")
    expected = [array.tobytes() for array in arrays.values()]
    assert list(content(cache).values()) == list(content(tmp_path / "memory").values()) == expected
    assert open_cache(cache).provenance.encoder == "beats"
    arrays[NAMES[0]] = arrays[NAMES[0]] + 1
    assert import_arrays(arrays, tmp_path / "memory").extracted == 1


def test_arrays_without_bands_get_one(cache):
    import_arrays({name: np.ones((n + 1, 5), order="F") for n, name in enumerate(NAMES)}, cache)
    assert open_cache(cache).frames(3).shape == (4, 1, 5)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([{"code": 1}], object), "not a whole array"),
        (np.zeros(4), "its shape"),
        (np.zeros((9, 2, 7)), "but the cache holds"),
        (np.full((9, 2, 6), np.nan), "NaN"),
        (np.zeros((9, 2, 6), complex), "not real"),
    ],
)
def test_one_bad_array_is_named(tmp_path, array, cause):
    folder = save_arrays(tmp_path / "npy", frames_for(NAMES) | {NAMES[0]: array})
    error = cli("import", folder, "--cache", tmp_path / "cache").error
    assert NAMES[0].removesuffix(".wav") in error
    assert cause in error
    assert len(content(tmp_path / "cache")) == len(NAMES) - 1


def test_an_array_that_claims_a_huge_shape_is_refused(tmp_path):
    folder = save_arrays(tmp_path / "npy", frames_for(NAMES))
    with (folder / NAMES[0]).with_suffix(".npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (10**12, 2, 6)}
        np.lib.format.write_array_header_1_0(file, header)
    assert "not a whole array" in cli("import", folder, "--cache", tmp_path / "cache").error


def test_a_file_that_is_away_for_a_while_keeps_its_frames(data, cache, tmp_path):
    extract_frames(data, cache)
    (data / NAMES[0]).rename(tmp_path / "away")
    (data / NAMES[0]).symlink_to(tmp_path / "unmounted")
    assert "frames are kept" in cli("extract", data, "--cache", cache).error
    (tmp_path / "away").replace(data / NAMES[0])
    assert extract_frames(data, cache).unchanged == len(NAMES)


@pytest.mark.parametrize(
    ("channels", "options", "said"),
    [
        (1, (), ""),
        (2, (), "0 of 2"),
        (2, ("--channel", "cancel"), "cancel of 2"),
        (3, ("--channel", 2), "2 of 3"),
    ],
)
def test_the_channel_that_was_heard_is_said(tmp_path, channels, options, said):
    for name in NAMES[:3]:
        write(tmp_path / "data" / name, np.stack([hum((name, n), 0.2) for n in range(channels)], 1))
    extract = ("extract", tmp_path / "data", "--cache", tmp_path / "cache", *options)
    for out in (ok(*extract).out, ok(*extract).out, ok("info", tmp_path / "cache").out):
        assert said in out
        assert ("--channel cancel" in out) == (said == "0 of 2")
    made = open_cache(tmp_path / "cache").provenance
    assert (made.channel, made.imported) == (said.partition(" ")[0] or "0", False)


def test_imported_frames_have_no_channel_and_no_known_origin(cache):
    assert import_arrays(frames_for(NAMES), cache).channel == ""
    made = open_cache(cache).provenance
    assert (made.channel, made.imported, made.encoder) == ("", True, "imported")


@pytest.mark.parametrize(
    ("normal", "abnormal", "options", "leaks"),
    [
        ((16_000, 1), (44_100, 1), {}, True),
        ((16_000, 1), (44_100, 1), {"sample_rate": 14_000}, False),
        ((16_000, 1), (8000, 1), {}, True),
        ((48_000, 1), (44_100, 1), {}, False),
        ((8000, 1), (8010, 1), {}, False),
        ((16_000, 1), (16_000, 2), {}, False),
        ((16_000, 1), (16_000, 2), {"channel": "mix"}, True),
    ],
)
def test_a_format_that_gives_the_label_away_is_not_scored(
    tmp_path, normal, abnormal, options, leaks
):
    for name in dcase_names("fan", train=4, tests=1):
        rate, channels = abnormal if "anomaly" in name else normal
        wave = np.stack([hum((name, n), 0.2, rate=rate) for n in range(channels)], 1)
        write(tmp_path / "data" / name, wave, rate)
    extract_frames(tmp_path / "data", tmp_path / "cache", **options)
    outcome = cli("score", tmp_path / "cache", "--out", tmp_path / "out")
    assert (outcome.status, "gives its label away" in outcome.err) == (2 * leaks, leaks)
