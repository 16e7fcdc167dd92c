"""Encoders from a plug-in file, through every command that takes one."""

import sys

import numpy as np
import pytest
import soundfile
import torch

from asdpool import AsdpoolError, score_cache
from asdpool.common.plugins import load_plugin
from asdpool.encoders.registry import ENCODERS
from asdpool.extract import extract_frames, load_encoder, register_encoder
from asdpool.storage import cache_layers, open_cache
from tests.extract.encoders.tiny import noise, refusal
from tests.support import cli, dcase_names, ok, write_sounds

MODULE = """
import torch
from asdpool.extract import register_encoder

class Tiny(torch.nn.Module):
    def __init__(self, options):
        super().__init__()
        torch.manual_seed(0)
        self.filters = torch.nn.Conv1d(1, 8, 400, stride=160)
        self.drop = torch.nn.Dropout()

    def forward(self, waves):
        return self.drop(self.filters(waves[:, None]).abs().transpose(1, 2))

register_encoder("tiny", Tiny, sample_rate=16_000, hop=160)
"""
VIEWS = """
import numpy as np
from asdpool.extract import Encoder, EncoderInfo, View, register_encoder

class Levels(Encoder):
    views = (View("slow", ("mean",)), View("quick", ("max", "gem:p=2")))

    def __init__(self, options):
        channels, rate = self.layer_shape(layer := options.layer or 1)
        self.info = EncoderInfo(
            name="x", sample_rate=16_000, bands=1, channels=channels, frame_rate=rate, layer=layer
        )

    def layer_shape(self, layer):
        return (4, 10.0) if layer == 1 else (2, 100.0)

    def encode(self, waves):
        return np.array([frames for [frames] in self.encode_layers(waves, [self.info.layer])])

    def encode_layers(self, waves, layers):
        shapes = {1: (-1, 1, 4, 400), 2: (-1, 1, 2, 80)}
        return [[np.abs(wave.reshape(shapes[n])).mean(3) for n in layers] for wave in waves]

register_encoder("levels", Levels)
"""


@pytest.fixture(autouse=True)
def registry(monkeypatch, tmp_path):
    monkeypatch.setattr(ENCODERS, "added", {})
    monkeypatch.chdir(tmp_path)
    yield
    sys.modules.pop("my_helper", None)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_sounds(tmp_path_factory.mktemp("data"), dcase_names(train=9, tests=2))


def plugin(folder, text=MODULE):
    (folder / "my.py").write_text(text)
    return str(folder / "my.py")


@pytest.mark.slow
def test_a_torch_module_is_run_and_refused_once_its_code_changes(data, tmp_path):
    options = ("--encoder=tiny", "--plugin", plugin(tmp_path))
    extract = ("extract", data, "--cache", "out/tiny.zarr", *options)
    detect = ("detect", "a.asd", next(data.rglob("train/*.wav")), *options[1:])
    ok("run", data, "--out", "out", *options)
    ok("fit", data / "fan/train", "--out", "a.asd", *options)
    assert "tiny" in ok("encoders", *options[1:]).out
    with open_cache("out/tiny.zarr") as cache, torch.no_grad():
        wave = torch.tensor(soundfile.read(data / cache.clips[0].path, dtype="float32")[0])
        expected = ENCODERS["tiny"].code.make(None).eval()(wave[None])[0, :, None]
        np.testing.assert_allclose(cache.frames(0), expected, atol=1e-6)

    plugin(tmp_path, f"# A comment changes nothing.\n{MODULE}")
    assert ok(*extract).out.startswith("0 clips extracted")
    ok(*detect)
    plugin(tmp_path, MODULE.replace("abs()", "relu()"))
    for command in (extract, detect):
        error = cli(*command).error
        assert ("code" in error, "same weights" in error) == (True, False)
    assert "--plugin" in error

    ENCODERS.added.clear()
    assert "--plugin" in cli(*detect[:3]).error
    ok("score", "out/tiny.zarr", "--out", "scores")


def test_declared_views_and_poolings_are_scored_without_the_plugin(data, tmp_path):
    options = ("--encoder=levels", "--plugin", plugin(tmp_path, VIEWS))
    ok("extract", data, "--cache", "a.zarr", *options)
    ok("fit", data / "fan/train", "--out", "a.asd", *options)
    ENCODERS.added.clear()
    assert cache_layers("a.zarr") == [1, 2]
    with open_cache("a.zarr", layer=2) as cache:
        assert (cache.provenance.encoder, cache.frames(0).shape) == ("levels", (50, 1, 2))
    settings = score_cache("a.zarr", preset="robust", false_alarm_rate=None).settings
    assert [[pooling.operator for pooling in view.pool] for view in settings] == [
        ["mean"],
        ["max", "gem"],
    ]


def test_the_users_own_modules_count_as_its_code(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    file, digests = plugin(tmp_path, f"import my_helper\n{VIEWS}"), set()
    for gain in (1, 2):
        (tmp_path / "my_helper.py").write_text(f"GAIN = {gain}")
        if digests:
            assert "has changed" in refusal("levels")
        load_plugin(file)
        digests.add(load_encoder("levels").info.settings["code"])
    assert len(digests) == 2


def test_code_in_another_cell_of_a_notebook_counts():
    def digest(text):
        scope, (first, call, rest) = {"__name__": "__main__"}, text.rpartition("register_encoder")
        exec(first, scope)
        exec(call + rest, scope)
        return load_encoder("levels").info.settings["code"]

    assert digest(VIEWS) == digest(f"\n\n{VIEWS}") != digest(VIEWS.replace("mean(3)", "max(3)"))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (".transpose(1, 2)", "", "(clips, time, dims)"),
        (".transpose(1, 2)", ".mean(2)", "(clips, time, dims)"),
        ("hop=160", "hop=320", "every 320 samples"),
        (", sample_rate=16_000, hop=160", "", "sample_rate and hop"),
        ("torch.manual_seed(0)", "open('absent.pt')", "absent.pt"),
    ],
)
def test_a_module_that_breaks_its_contract_is_refused(tmp_path, old, new, cause):
    load_plugin(plugin(tmp_path, MODULE.replace(old, new)))
    assert cause in refusal("tiny")


def test_other_weights_layers_and_short_clips_of_a_module(tmp_path):
    load_plugin(plugin(tmp_path, MODULE.replace("torch.manual_seed(0)", "pass")))
    assert load_encoder("tiny").info.weights != load_encoder("tiny").info.weights
    assert "no layer" in refusal("tiny", layer=1)
    with pytest.raises(AsdpoolError, match="fails on 200 samples"):
        load_encoder("tiny").embed(noise(200)[0], 16_000)


def test_what_cannot_be_registered():
    for name, make, options in [
        ("logmel", print, {}),
        ("Tiny", print, {}),
        ("tiny", None, {}),
        ("tiny", torch.nn.Identity(), {}),
        ("tiny", print, {"hop": 160}),
    ]:
        with pytest.raises(AsdpoolError, match=name):
            register_encoder(name, make, **options)


@pytest.mark.slow
def test_dask_workers_get_the_code_but_not_the_users_modules(data, tmp_path, monkeypatch):
    from distributed import Client

    local = {"host": "127.0.0.1", "dashboard_address": None, "set_as_default": False}
    with Client(n_workers=1, threads_per_worker=1, **local) as client:
        load_plugin(plugin(tmp_path))
        extract_frames(data, "remote", encoder="tiny", client=client)
        extract_frames(data, "local", encoder="tiny")
        with open_cache("remote") as remote, open_cache("local") as expected:
            assert remote.digest(range(len(remote))) == expected.digest(range(len(expected)))
        (tmp_path / "code").mkdir()
        (tmp_path / "code/my_helper.py").write_text("GAIN = 1")
        monkeypatch.syspath_prepend(tmp_path / "code")
        load_plugin(plugin(tmp_path, f"import my_helper\n{MODULE}"))
        with pytest.raises(AsdpoolError, match="Dask worker"):
            extract_frames(data, "other", encoder="tiny", client=client)
