"""The layers of one cache as sources to score, and as an axis of the sweep."""

import json
import shutil
from unittest import mock

import numpy as np
import pytest

from asdpool import Detector, pool_cache, score_cache, sweep
from asdpool.data.dataset import dataset_entries
from asdpool.extract import extract_frames
from asdpool.storage import Encoded, Provenance, cache_layers
from asdpool.storage.location import Address
from asdpool.storage.writer import LayerWriters
from tests.layered import Stack, stack  # noqa: F401
from tests.support import cli, dcase_names, frames_for, ok, read_csv, scores_in, write_sounds

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")
POOLS = ["mean", "max"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A cache of all four layers, and one of each alone. Only layer 2 hears the fault."""
    folder = tmp_path_factory.mktemp("layers")
    data = write_sounds(folder / "data", dcase_names(tests=10), seconds=0.1)
    with mock.patch("asdpool.extract.jobs.load_encoder", Stack):
        for layer in ("all", 1, 2, 3, 4):
            extract_frames(data, folder / str(layer), layer=layer)
    extract_frames(data, folder / "logmel")
    return folder


@pytest.fixture(scope="module")
def study(home):
    ok("sweep", home / "all", "--out", home / "study", "--pool", "mean", "--pool", "max")
    return home / "study"


def scores(*caches, **options):
    return [row["score"] for row in score_cache(caches, **options).rows()]


@pytest.mark.parametrize("layer", [1, 3])
def test_one_layer_is_scored_and_pooled_without_the_others_frames(home, tmp_path, layer):
    cache = shutil.copytree(home / "all", tmp_path / "cache")
    own = cache / ("parts" if layer == 1 else f"layers/{layer}")
    for file in cache.rglob("c.0.0.0"):
        if not file.is_relative_to(own):
            file.unlink()
    ok("score", cache, "--layer", layer, "--out", tmp_path / "out")
    assert list(scores_in(tmp_path / "out").values()) == scores(home / str(layer))
    ok("pool", cache, "--layer", layer, "--pool", "max", "--out", tmp_path / "max.npz")
    with np.load(tmp_path / "max.npz") as pooled:
        assert np.array_equal(pooled["max"], pool_cache(home / str(layer), "max")["max"])


def test_layers_fuse_as_caches_do(home):
    fused = scores(home / "2", home / "4")
    assert scores(home / "all", layer=[2, 4]) == fused != scores(home / "2")
    assert scores(home / "all", members="layer=2; layer=4") == fused
    assert scores(home / "all", home / "logmel", layer=2) == scores(home / "2", home / "logmel")


@pytest.mark.parametrize(
    ("caches", "layer", "cause"),
    [
        (["all"], [], "holds layers 1, 2, 3, 4; choose with --layer"),
        (["all"], [2, 7], "not 7; add it with extract --layer 7"),
        (["2"], [3], "holds layer 2, not 3"),
        (["all", "4"], [2], "holds layer 4, not 2"),
        (["logmel"], [2], "leave --layer out"),
    ],
)
def test_no_layer_is_guessed(home, tmp_path, caches, layer, cause):
    options = [f"--layer={one}" for one in layer]
    assert cause in cli("score", *(home / one for one in caches), *options, "--out", tmp_path).error


def test_the_sweep_has_every_layer_and_chooses_one(home, study):
    rows, best = read_csv(study / "results.csv"), json.loads((study / "best.json").read_text())
    assert list(rows[0]).index("layer") == list(rows[0]).index("seed") + 1
    assert {(int(row["layer"]), row["pooling"]): float(row["score"]) for row in rows} == {
        (layer, pool): score_cache(home / str(layer), pool=pool).official_score
        for layer in range(1, 5)
        for pool in POOLS
    }
    assert (best["version"], best["layers"], len(best["encoders"])) == (3, {"stack": 2}, 4)
    assert best["selection_score"] == max(float(row["score"]) for row in rows)
    curve = read_csv(study / "layers.csv")
    assert [row["chosen"] for row in curve] == ["False", "True", "False", "False"]
    for point in curve:
        own = [float(row["score"]) for row in rows if row["layer"] == point["layer"]]
        assert float(point["score"]) == max(own)
    assert "Score by layer" in (study / "report.html").read_text()


def test_the_axis_comes_from_an_option_or_a_file(home, tmp_path):
    (grid := tmp_path / "grid.toml").write_text('Layer = [1, "3..4"]\npool = "max"\n')
    assert [row["layer"] for row in sweep(home / "all", grid=grid)] == [1, 3, 4]
    rows = sweep(home / "all", grid=grid, layer="2..3", fuse=True)
    assert [row["layer"] for row in rows] == [2, 3, "2 + 3"]


def test_ensembles_across_layers_are_an_axis(home, tmp_path):
    ensembles = ["layer=1 pool=max; layer=3 pool=mean", "layer=1 pool=max; layer=2 pool=mean"]
    rows = sweep(home / "all", members=ensembles)
    assert [row["score"] for row in rows if row["layer"] == "1 + 2 + 3"] == [
        score_cache(home / "all", members=one).official_score for one in ensembles
    ]
    assert [row["score"] is None for row in rows if row["layer"] == 3] == [False, True]
    assert rows.selection().rows[-1][1] == f"members=({ensembles[1]})"
    (best := tmp_path / "best.json").write_text(json.dumps(rows.best))
    assert scores(home / "all", preset=best, layer="1..3") == scores(
        home / "all", members=ensembles[1]
    )
    outcome = cli("score", home / "all", "--preset", best, "--out", tmp_path / "out")
    assert "layer=1 pool=max" in outcome.error


def test_caches_of_one_layer_stay_encoders_of_their_own(home):
    caches = [home / "1", home / "2"]
    best = sweep(caches, pool=POOLS).best
    assert "layers" not in best
    assert list(best["encoders"]) == ["stack (layer 1)", "stack (layer 2)"]
    assert sweep(caches, pool=POOLS, layer="all").best["layers"] == {"stack": 2}


@pytest.mark.usefixtures("stack")
def test_score_run_and_fit_take_the_chosen_layer(home, study, tmp_path):
    preset = ("--preset", study / "best.json")
    expected = scores(home / "2", preset=preset[1])
    ok("score", home / "all", "--out", tmp_path / "score", *preset)
    ok("run", home / "data", "--encoder", "stack", "--out", out := tmp_path / "run", *preset)
    assert list(scores_in(tmp_path / "score").values()) == list(scores_in(out).values()) == expected
    assert cache_layers(out / "stack.zarr") == [2]
    fit = ("fit", home / "data/fan/train", "--encoder", "stack", "--out", tmp_path / "d", *preset)
    for options, layer in (((), 2), (("--layer", 3), 3)):
        ok(*fit, *options)
        assert Detector.load(tmp_path / "d").encoder.info.layer == layer
    assert "layer 2" in ok("score", home / "4", "--out", out, *preset).noted("settings")


@pytest.mark.usefixtures("stack")
def test_run_adds_and_fuses_layers(home, tmp_path):
    run = ("run", home / "data", "--encoder", "stack", "--out", tmp_path)
    ok(*run)
    ok(*run, "--layer", 2, "--layer", 4)
    assert list(scores_in(tmp_path).values()) == scores(home / "2", home / "4")
    assert "choose with --layer" in cli(*run).error


def test_the_cross_validated_score_allows_for_choosing_the_layer(tmp_path, monkeypatch):
    """On noise, the best of eight layers is no better than any other."""
    monkeypatch.setattr("os.fsync", lambda _: None)
    names, gains = dcase_names(tests=20), []
    entries, made = dataset_entries(names)[0], Provenance(encoder="a", bands=2, channels=6, layer=0)
    for seed in range(12):
        address = Address.of(tmp_path / str(seed), None)
        with LayerWriters(address, made, shared=False, any_layer=True) as writers:
            for layer in range(8):
                noise = frames_for(names, f"{seed} {layer}", strength=0).items()
                writers[layer].set_listing(entries, edition=None)
                writers[layer].commit([Encoded(name, "", 0, 0, frames) for name, frames in noise])
        rows = sweep(address.location, pool="mean", alpha=0)
        table, chance = rows.selection(), np.mean([row["score"] for row in rows])
        figures = dict(zip(table.columns, table.rows[0], strict=True))
        gains.append([figures["score there"] - chance, figures["cross-validated"] - chance])
    optimistic, crossed = np.mean(gains, axis=0)
    assert optimistic > 0.05
    assert abs(crossed) < 0.025
