"""`--plugin`: a plain file's operators, transforms and scorers, under every command."""

import json
import zipfile

import numpy as np
import pytest
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from asdpool import AsdpoolError
from asdpool.extract import import_arrays
from asdpool.pool import pool_frames, pool_many, register_operator
from asdpool.pool.operators import OPERATORS
from asdpool.score import KnnScorer, ReferenceModel, Scoring, register_scorer
from asdpool.score.settings import SCORERS, TRANSFORMS
from tests.support import cli, dcase_names, frames_for, hum, ok, read_csv, scores_in, write

PLUGIN = """
import numpy as np
from sklearn.neighbors import LocalOutlierFactor
from sklearn.preprocessing import MinMaxScaler

from asdpool.pool import register_operator
from asdpool.score import register_scorer, register_transform

register_operator("mean-std", lambda frames: np.concatenate([frames.mean(0), frames.std(0)]))
register_transform("range", MinMaxScaler)
register_scorer("theirs", LocalOutlierFactor, n_neighbors=3)
"""
OWN = ("--pool", "mean-std", "--transform", "range", "--scorer", "theirs")
X, Y = np.split(np.random.default_rng(0).normal(size=(50, 4)), [40])


@pytest.fixture(autouse=True)
def forget(monkeypatch):
    for registry in (OPERATORS, SCORERS, TRANSFORMS):
        monkeypatch.setattr(registry, "added", {})
    return lambda: [registry.added.clear() for registry in (OPERATORS, SCORERS, TRANSFORMS)]


@pytest.fixture
def plugin(tmp_path):
    (tmp_path / "my.py").write_text(PLUGIN)
    return "--plugin", tmp_path / "my.py"


def test_in_score_sweep_and_pool(plugin, tmp_path, forget):
    frames, cache = frames_for(dcase_names()), tmp_path / "cache"
    import_arrays(frames, cache)
    assert "--plugin" in cli("score", cache, "--out", tmp_path / "a", *OWN).error
    ok("score", cache, "--out", tmp_path / "a", *OWN, *plugin)
    rows = {name: np.r_[clip.mean(0), clip.std(0)].ravel() for name, clip in frames.items()}
    scores = scores_in(tmp_path / "a")
    theirs = make_pipeline(MinMaxScaler(), LocalOutlierFactor(3, novelty=True))
    theirs.fit([row for name, row in rows.items() if name not in scores])
    assert list(scores.values()) == pytest.approx(
        -theirs.score_samples([rows[n] for n in scores]), 1e-5
    )
    forget()
    ok(
        "sweep",
        cache,
        "--out",
        tmp_path / "b",
        *plugin,
        *OWN,
        "--pool",
        "max",
        "--scorer",
        "theirs:n_neighbors=4",
    )
    summary = json.loads((tmp_path / "a/metrics.json").read_text())
    assert float(read_csv(tmp_path / "b/results.csv")[0]["score"]) == summary["official_score"]
    forget()
    ok("pool", cache, "--pool", "max", "--pool", "mean-std", "--out", tmp_path / "v.npz", *plugin)
    with np.load(tmp_path / "v.npz") as arrays:
        assert [arrays[name].shape for name in ("max", "mean-std")] == [(24, 2, 6), (24, 2, 12)]


@pytest.mark.parametrize("command", ["score", "sweep", "pool"])
def test_band_weights_are_refused(plugin, tmp_path, command):
    import_arrays(frames_for(dcase_names()), tmp_path / "cache")
    arguments = "--out", tmp_path / "out.npz", "--pool=mean-std", "--band-weights=yes", *plugin
    assert "--band-weights no" in cli(command, tmp_path / "cache", *arguments).error


def test_in_a_detector_that_holds_no_code(plugin, tmp_path, forget):
    for number in range(20):
        write(tmp_path / f"normal/{number}.wav", hum(number))
    saved, faulty = tmp_path / "pump", write(tmp_path / "bad.wav", hum("bad", faulty=True))
    ok("fit", tmp_path / "normal", "--out", saved, "--encoder=logmel", *OWN, *plugin)
    with zipfile.ZipFile(saved) as file:
        assert {name.rpartition(".")[2] for name in file.namelist()} == {"json", "npy"}
    forget()
    error = cli("detect", saved, faulty).error
    assert "--plugin" in error
    assert "damaged" not in error
    outcome = cli("detect", saved, faulty, "--json", *plugin)
    [event] = json.loads(outcome.out)["events"]
    assert event["reason"]["low_hz"] < 3000 < event["reason"]["high_hz"]
    assert (outcome.status, outcome.err) == (1, "")
    plugin[1].write_text(PLUGIN.replace("MinMaxScaler", "Normalizer"))
    assert "no longer gives" in cli("detect", saved, faulty, *plugin).error


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (None, "no such file"),
        ("\n1 / 0", "my.py, line 2: ZeroDivisionError"),
        ("def", "SyntaxError"),
    ],
)
def test_a_broken_plugin_is_one_line(tmp_path, source, cause):
    if source:
        (tmp_path / "my.py").write_text(source)
    assert cause in cli("score", "c", "--out", tmp_path, "--plugin", tmp_path / "my.py").error


def scored(scorer, tests=Y):
    register_scorer("theirs", scorer)
    return ReferenceModel([X], Scoring(scorer="theirs")).score([tests])


def test_other_libraries_detectors_are_seeded_and_higher_is_more_anomalous():
    forest = IsolationForest(n_estimators=5)
    assert scored(forest) == pytest.approx(
        -IsolationForest(n_estimators=5, random_state=0).fit(X).score_samples(Y)
    )
    assert forest.random_state is None
    ours = make_pipeline(MinMaxScaler(), KnnScorer(alpha=1))
    assert scored(ours) == pytest.approx(ours.fit(X).decision_function(Y))


def test_pyod_and_a_detector_whose_scores_depend_on_the_batch():
    from pyod.models.ecod import ECOD
    from pyod.models.knn import KNN

    assert scored(KNN) == pytest.approx(KNN().fit(X).decision_function(Y))
    alone = [ECOD().fit(X).decision_function(row[None])[0] for row in Y]
    assert scored(ECOD) == pytest.approx(alone)
    assert ECOD().fit(X).decision_function(Y) != pytest.approx(alone)


@pytest.mark.parametrize(
    ("scorer", "cause"),
    [
        (MinMaxScaler, "sign of its scores"),
        (lambda: 1 / 0, "scorer theirs failed: ZeroDiv"),
        (3, "needs a class"),
    ],
)
def test_what_is_no_detector_is_refused(scorer, cause):
    with pytest.raises(AsdpoolError, match=cause):
        scored(scorer)


def test_an_operator_may_change_the_width():
    clips = np.random.default_rng(0).normal(size=(3, 5, 2, 4)).astype("f4")
    register_operator("both", lambda frames: np.r_[frames.min(0), frames.max(0)])
    register_operator("three", lambda frames: frames[0, :3])
    register_operator("all", np.ravel)
    assert np.array_equal(
        pool_frames(clips, "both"), np.concatenate([clips.min(1), clips.max(1)], 2)
    )
    assert np.array_equal(pool_frames(clips, "three"), clips[:, 0, :1, :3])
    assert pool_frames(clips[:, :, 0], "both").shape == (3, 8)
    with pytest.raises(AsdpoolError, match="different widths"):
        pool_many(clips, ["both", "max"])
    with pytest.raises(AsdpoolError, match=r"clip 1: .* same number"):
        pool_frames([clips[0], clips[1, :2]], "all")
