import json
import shutil

import numpy as np
import pytest

import asdpool
from asdpool.experiment.matching import versions
from asdpool.storage import open_cache
from tests.support import RATE, ok, read_csv, scores_in, write

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")


@pytest.fixture(scope="module")
def valve(shared, tmp_path_factory):
    out = tmp_path_factory.mktemp("valve")
    assert not ok("run", shared / "audio/dcase2023", "--out", out).noted("dominant")
    return out


@pytest.mark.parametrize(("pool", "expected"), [("mean", 52.7), ("max", 93.2), (None, 85.5)])
def test_valve_matches_the_float64_prototype(valve, pool, expected):
    results = asdpool.score_cache(valve / "logmel.zarr", pool=pool)
    assert 100 * results.official_score == pytest.approx(expected, abs=0.1)


def test_both_stores_give_the_same_scores(shared, valve, tmp_path):
    ok("run", shared / "audio/dcase2023", "--out", tmp_path, "--cache", tmp_path / "valve.h5")
    assert scores_in(tmp_path) == scores_in(valve)


def test_a_dead_microphone_is_named_under_paper_and_harmless_otherwise(shared, valve, tmp_path):
    data = tmp_path / "data"
    shutil.copytree(shared / "audio/dcase2023", data, copy_function=shutil.copyfile)
    (data / "valve/train").chmod(0o755)
    write(data / "valve/train/section_00_source_train_normal_0999.wav", np.zeros(10 * RATE))
    exact = ok("run", data, "--out", tmp_path / "out", "--preset", "paper")
    assert "normal_0999.wav" in exact.noted("dominant")
    assert "normal_0999.wav" in ok("run", data, "--out", tmp_path / "out").noted("isolated")
    assert scores_in(tmp_path / "out") == pytest.approx(scores_in(valve), abs=1e-9)
    clean, dirty = (
        asdpool.score_cache(folder / "logmel.zarr", preset="robust").official_score
        for folder in (valve, tmp_path / "out")
    )
    assert clean >= 0.85
    assert dirty > clean - 0.03


def test_another_machines_clip_that_decides_the_scores_is_left_out(shared, valve, tmp_path):
    data = tmp_path / "data"
    shutil.copytree(shared / "audio/dcase2023", data, copy_function=shutil.copyfile)
    (data / "valve/train").chmod(0o755)
    pump = min(shared.glob("audio/mimii/**/pump/**/*.flac"))
    shutil.copyfile(pump, data / "valve/train/section_00_source_train_normal_0999.flac")
    assert "normal_0999.flac" in ok("run", data, "--out", tmp_path / "out").noted("isolated")
    assert scores_in(tmp_path / "out") == pytest.approx(scores_in(valve), abs=1e-9)


def test_mimii_is_cross_validated(shared, tmp_path):
    assert ok("run", shared / "audio/mimii", "--out", tmp_path).noted("data")
    rows = read_csv(tmp_path / "scores.csv")
    assert len(rows) == 120
    sections = json.loads((tmp_path / "metrics.json").read_text())["sections"]
    assert np.mean([one["fold_auc"] for one in sections]) == pytest.approx(0.703, abs=0.001)
    assert len({(row["machine"], row["section"]) for row in rows}) == 8


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dcase2023", "mimii", "propeller"])
def test_auto_is_paper_on_sound_recordings_and_finds_no_leak(shared, tmp_path, name):
    ok("extract", shared / "audio" / name, "--cache", cache := tmp_path / "cache")
    auto, paper = (asdpool.sweep(cache, preset=preset) for preset in ("auto", "paper"))
    assert [row | {"drop_isolated": False} for row in auto] == paper
    with open_cache(cache) as opened:
        assert versions(opened) == []
