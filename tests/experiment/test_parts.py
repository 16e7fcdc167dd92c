"""Scoring some parts, machines and channels of a data set, and saying which."""

import json

import numpy as np
import pytest

import asdpool
from asdpool.extract import extract_frames, import_arrays
from asdpool.storage import open_cache
from tests.support import cli, dcase_names, frames_for, hum, ok, read_csv, scores_in, write

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")


def test_a_manifests_parts_and_labels_reach_score_and_evaluate(tmp_path):
    rows = ["path,machine,split,label,part"]
    for machine, part in (("Mill", "dev"), ("press", "eval"), ("saw", "dev")):
        for n in range(14):
            write(tmp_path / f"{machine}{n}.wav", hum((machine, n), 0.3, faulty=n > 11))
            rows.append(
                f"{machine}{n}.wav,{machine},{'train' if n < 10 else 'test'},{n // 12},{part}"
            )
    (tmp_path / "list.csv").write_text("\n".join(rows))
    whole, out = asdpool.run(tmp_path / "list.csv", tmp_path / "out"), tmp_path / "out"
    assert json.loads(ok("evaluate", out, "--json").out)["parts"] == whole.to_json()["parts"]
    scores = sorted(out.glob("submission/**/anomaly*"))
    assert [path.parent.name for path in scores] == ["submission", "dev", "dev"]
    assert "press" in scores[0].name
    page = (out / "report.html").read_text().partition("Most anomalous")[2]
    assert all(f"{machine}13.wav" in page for machine in ("Mill", "press", "saw"))
    for options, machines in (
        (("--part", "dev"), {"Mill", "saw"}),
        (("--machine", "mill", "--machine", "press"), {"Mill", "press"}),
        (("--machine", "saw", "--machine", "press", "--part", "eval"), {"press"}),
    ):
        ok("score", out / "logmel.zarr", "--out", out, *options)
        assert {row["machine"] for row in read_csv(out / "scores.csv")} == machines
        assert len(list(out.glob("submission/**/anomaly*"))) == len(machines)
    assert "Mill, press" in cli("score", out / "logmel.zarr", "--out", out, "--machine", "x").error
    (out / "scores.csv").write_text((out / "scores.csv").read_text().replace("press13", "other"))
    assert "other.wav" in cli("evaluate", out).error


@pytest.fixture(scope="module")
def stereo(tmp_path_factory):
    """DCASE 2026's layout, with a cache for each choice of channel."""
    folder = tmp_path_factory.mktemp("stereo")
    for name in dcase_names("valveEmu"):
        waves = hum(name, 0.3, faulty="anomaly" in name), hum(f"far {name}", 0.3)
        write(folder / "data" / name, np.stack(waves, axis=1))
    for channel in ("0", "1", "near-far"):
        extract_frames(folder / "data", folder / channel, channel=channel)
    return folder


def test_run_names_the_channel_and_the_missing_machines(stereo, tmp_path):
    outcome = ok("run", stereo / "data", "--out", tmp_path)
    assert all(words in outcome.noted("channel") for words in ("channel 0", "cancel"))
    assert "gearboxEmu" in outcome.noted("data")
    assert not any(machine in outcome.noted("data") for machine in ("valveEmu", "Sander"))


def test_near_less_half_of_far_from_one_cache_or_two(stereo, tmp_path):
    with open_cache(stereo / "0") as near, open_cache(stereo / "1") as far:
        arrays = {c.path: near.frames(n) - far.frames(n) / 2 for n, c in enumerate(near.clips)}
    import_arrays(arrays, tmp_path / "plain")
    ok("score", tmp_path / "plain", "--out", tmp_path, "--pool", "max")
    expected, both = scores_in(tmp_path), (stereo / "1", stereo / "0")
    for given in ([stereo / "near-far"], [*both, "--far-weight", 0.5]):
        ok("score", *given, "--out", tmp_path, "--pool", "max")
        assert scores_in(tmp_path) == pytest.approx(expected)
    official = json.loads((tmp_path / "metrics.json").read_text())["official_score"]
    rows = asdpool.sweep(both, pool="max", far_weight=[0, 0.5], out=tmp_path / "sweep")
    alone = asdpool.score_cache(both[1], pool="max").official_score
    assert [row["score"] for row in rows] == [alone, official]
    chosen = asdpool.score_cache(both, preset=tmp_path / "sweep/best.json")
    assert chosen.official_score == max(alone, official)
    assert "--channel 1" in cli("score", both[1], "--out", tmp_path, "--far-weight", 0.5).error
    with pytest.raises(asdpool.AsdpoolError, match="cancel"):
        asdpool.Detector(channel="near-far")


def test_a_best_json_keeps_to_its_channel(stereo, tmp_path):
    asdpool.sweep(stereo / "1", pool="max", out=tmp_path)
    best = ("--preset", tmp_path / "best.json")
    ok("score", stereo / "1", "--out", tmp_path / "same", *best)
    for number, command in enumerate(
        [
            ("run", stereo / "data"),
            ("score", stereo / "0"),
            ("sweep", stereo / "0", "--pool", "max"),
            ("fit", stereo / "data/valveEmu/train"),
        ]
    ):
        arguments = (*command, "--out", tmp_path / str(number), *best)
        assert "chosen on channel 1" in cli(*arguments).error
        assert not (tmp_path / str(number)).exists()
        ok(*arguments, "--any-channel")
    content = json.loads(best[1].read_text())
    del content["encoders"]["logmel"]["encoders"][0]["channel"]
    (tmp_path / "old.json").write_text(json.dumps(content))
    asdpool.score_cache(stereo / "0", preset=tmp_path / "old.json")


def test_another_layer_of_an_open_cache_is_not_called_missing(stereo, tmp_path):
    extract_frames(stereo / "data", tmp_path / "cache", encoder="spectra", layer=[1, 3])
    with (
        open_cache(tmp_path / "cache", layer=3) as cache,
        pytest.raises(asdpool.AsdpoolError, match="was opened at layer 3"),
    ):
        asdpool.score_cache(cache, layer=1)


def test_a_best_ensemble_is_scored_whole_or_refused(tmp_path):
    for name in "ab":
        import_arrays(frames_for(dcase_names(), name), tmp_path / name, encoder=name)
    members = "encoder=a pool=max; encoder=b pool=mean"
    asdpool.sweep([tmp_path / "a", tmp_path / "b"], members=members, out=tmp_path / "out")
    with pytest.raises(asdpool.AsdpoolError, match="add its cache"):
        asdpool.score_cache(tmp_path / "a", preset=tmp_path / "out/best.json")


@pytest.mark.parametrize("machines", [[""], ["fan/", "Fan/"], ["-6 dB/", "007/", "1.0/", "None/"]])
def test_evaluate_repeats_a_runs_figure_whatever_its_names(tmp_path, machines):
    kinds = ("train", "test/normal", "test/abnormal")
    names = [f"{machine}{kind}/{n}.npy" for machine in machines for kind in kinds for n in range(4)]
    import_arrays(frames_for(names, strength=0.3), tmp_path / "cache")
    results = asdpool.score_cache(tmp_path / "cache", out=tmp_path / "out")
    assert asdpool.evaluate_submission(tmp_path / "out").parts == results.metrics.parts
