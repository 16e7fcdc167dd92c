import json

import numpy as np
import pytest

from asdpool import AsdpoolWarning, pool_cache, score_cache
from asdpool.extract import import_arrays
from tests.support import dcase_names, frames_for, ok

REMEDY = "--pool mean"  # the text of the note of kind "clamp" names it


def cache_of(folder, shift=-0.5, **options):
    arrays = {name: frames + shift for name, frames in frames_for(dcase_names()).items()}
    import_arrays(arrays, folder / "cache", **options)
    return folder / "cache"


def test_every_command_that_clamps_centred_frames_says_so(tmp_path):
    cache = cache_of(tmp_path)
    assert REMEDY in ok("pool", cache, "--pool", "gem", "--out", tmp_path / "vectors.npz").err
    for command in ("score", "sweep"):
        assert REMEDY in ok(command, cache, "--pool", "rdp-gem", "--out", tmp_path / command).err
        assert REMEDY in (tmp_path / command / "report.html").read_text("utf-8")
    assert REMEDY in str(json.loads((tmp_path / "score/metrics.json").read_text())["notes"])


@pytest.mark.parametrize(
    ("made", "options"),
    [
        ({"shift": 0}, ["--pool", "gem"]),
        ({"encoder": "BEATs_iter3"}, ["--pool", "gem"]),
        ({}, ["--pool", "rdp"]),
        ({}, ["--pool", "gem", "--preprocessing", "clamp"]),
    ],
)
def test_no_note_where_the_clamp_is_harmless_or_meant(tmp_path, made, options):
    assert ok("pool", cache_of(tmp_path, **made), *options, "--out", tmp_path / "out.npz").err == ""


def test_auto_does_not_clamp_signed_frames_of_unknown_origin(tmp_path):
    arrays = frames_for(dcase_names(), strength=0)
    for name, frames in arrays.items():
        frames[:, 0, 0] += -9 + 3 * ("anomaly" in name)
    for encoder in ("mine", "BEATs"):
        import_arrays(arrays, tmp_path / encoder, encoder=encoder)
    assert ok("score", tmp_path / "mine", "--out", tmp_path / "out").noted("clamp")
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert (metrics["official_score"], metrics["settings"]["pool"]) == (1, "rdp:gamma=9")
    assert "rdp:gamma=9" in metrics["notes"][0]
    with pytest.warns(AsdpoolWarning):
        assert score_cache(tmp_path / "mine", preset="paper").official_score < 0.9
    auto, paper = (score_cache(tmp_path / "BEATs", preset=name) for name in ("auto", "paper"))
    assert auto.rows() == paper.rows()


def test_a_cache_whose_time_became_its_bands_gets_a_note(tmp_path):
    arrays = {name: np.ones((1, 100, 4)) for name in dcase_names()}
    import_arrays(arrays, tmp_path / "cache", axes="time,bands,dims")
    with pytest.warns(AsdpoolWarning) as caught:
        pool_cache(tmp_path / "cache", pool="mean")
    assert [warning.message.kind for warning in caught] == ["axes"]
