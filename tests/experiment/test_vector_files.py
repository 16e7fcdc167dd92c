"""Pooled vectors and results as pandas frames, Parquet and CSV."""

import sys

import numpy as np
import pandas as pd
import pytest

import asdpool
from asdpool.extract import import_arrays
from tests.support import cli, dcase_names, frames_for, ok, write_sounds

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")

FRAMES = frames_for(dcase_names())
POOLS = ("--pool", "max", "--pool", "rdp-gem:gamma=2,p=3")


@pytest.fixture
def cache(tmp_path):
    import_arrays(FRAMES, tmp_path / "cache")
    return tmp_path / "cache"


def read(path):
    if path.suffix.lower() == ".parquet":
        return pd.read_parquet(path)
    return pd.read_csv(path, dtype={"section": str, "layer": "Int64"})


def values(frame):
    return frame.loc[:, "x0":].to_numpy(np.float32)


def test_a_frame_has_a_row_for_each_spec_and_clip(cache):
    frame = asdpool.pool_cache(cache, ["max", "mean"]).to_frame()
    assert list(frame.pooling) == ["max"] * len(FRAMES) + ["mean"] * len(FRAMES)
    expected = [getattr(FRAMES[row.path], row.pooling)(0).ravel() for row in frame.itertuples()]
    np.testing.assert_allclose(values(frame), expected, rtol=1e-5)
    assert list(frame.label == "anomaly") == ["anomaly" in path for path in frame.path]
    assert (set(frame.machine), set(frame.section), frame.x0.dtype) == ({"fan"}, {"00"}, "float32")


@pytest.mark.parametrize("name", ["v.csv", "v.CSV", "v.parquet"])
def test_a_table_holds_the_frame_exactly_and_may_be_written_again(cache, tmp_path, name):
    ok("pool", cache, "--pool", "mean", "--out", tmp_path / name)
    ok("pool", cache, *POOLS, "--out", tmp_path / name)
    frame, table = asdpool.pool_cache(cache, POOLS[1::2]).to_frame(), read(tmp_path / name)
    assert np.array_equal(values(table), values(frame))
    pd.testing.assert_frame_equal(table.loc[:, :"pooling"], frame.loc[:, :"pooling"])


def test_several_layers_of_different_widths(tmp_path):
    data, cache = write_sounds(tmp_path / "data", dcase_names(train=2, tests=0), 2), tmp_path / "c"
    ok("extract", data, "--cache", cache, "--encoder", "spectra")
    alone = {layer: asdpool.pool_cache(cache, "max", layer=layer)["max"] for layer in (1, 2, 4)}
    assert len({array[0].size for array in alone.values()}) > 1
    for name in ("v.npz", "v.csv", "v.parquet"):
        ok(
            "pool",
            cache,
            "--pool",
            "max",
            "--layer",
            "1..2",
            "--layer",
            4,
            "--out",
            tmp_path / name,
        )
    with np.load(tmp_path / "v.npz") as file:
        assert file.files == ["paths", "layer1/max", "layer2/max", "layer4/max"]
        assert all(np.array_equal(file[f"layer{layer}/max"], alone[layer]) for layer in alone)
    for table in (read(tmp_path / "v.csv"), read(tmp_path / "v.parquet")):
        for layer, array in alone.items():
            rows = table[table.layer == layer].dropna(axis=1, how="all")
            assert np.array_equal(values(rows), array.reshape(2, -1))


@pytest.mark.parametrize("name", ["v", "v.npy", "v.xlsx", "v.csv.gz"])
def test_another_suffix_is_refused_before_the_cache_is_opened(tmp_path, name):
    assert ".npz, .parquet, .csv" in cli("pool", "absent", *POOLS, "--out", tmp_path / name).error


def test_other_tables_are_not_replaced(cache, tmp_path):
    ok("score", cache, "--out", tmp_path)
    ok("pool", cache, *POOLS, "--out", tmp_path / "v.parquet")
    read(tmp_path / "v.parquet").head().to_parquet(tmp_path / "mine.parquet")
    (tmp_path / "empty.parquet").touch()
    for file in (tmp_path / name for name in ("scores.csv", "mine.parquet", "empty.parquet")):
        before = file.read_bytes()
        assert "exists" in cli("pool", cache, *POOLS, "--out", file).error
        assert file.read_bytes() == before


def test_results_become_the_frames_of_their_files(cache, tmp_path):
    data = write_sounds(tmp_path / "data")
    for results, file in (
        (asdpool.score_cache(cache, out=tmp_path / "a"), "a/scores.csv"),
        (asdpool.run(data, tmp_path / "b"), "b/scores.csv"),
        (asdpool.sweep(cache, pool=["max", "mean"], out=tmp_path / "c"), "c/results.csv"),
    ):
        frame, table = results.to_frame(), pd.read_csv(tmp_path / file)
        assert list(frame) == list(table)
        pd.testing.assert_series_equal(frame.score, table.score)


def test_only_frames_and_parquet_need_the_extra(cache, tmp_path, monkeypatch):
    for module in ("pandas", "pyarrow"):
        monkeypatch.setitem(sys.modules, module, None)
    vectors = asdpool.pool_cache(cache, "max", out=tmp_path / "v.csv")
    assert ".[tables]" in cli("pool", "absent", *POOLS, "--out", tmp_path / "v.parquet").error
    with pytest.raises(asdpool.AsdpoolError, match=r"\[tables\]"):
        vectors.to_frame()
