"""Full-size models on seeded weights, against the outputs of the makers' code."""

import importlib.util
import json

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from asdpool.extract import load_encoder
from tests.extract.encoders.tiny import write_keras

WAVES = ("s2", "s10", "s12", "s18")
# Caches and detectors record these, so a release that hashed differently would refuse them.
HASHES = {
    ("beats", "pt"): "sha256:d3cb59aac7e5",
    ("eat-base", "hf"): "sha256:8c86fcad88b3",
    ("dasheng", "hf"): "sha256:62c75133da2f",
    ("openl3", "h5"): "sha256:93cbbf5dce4b",
    ("openl3", "torchopenl3"): "sha256:6ef88086273f",
}


class Fixtures:
    def __init__(self, shared):
        self.folder = shared / "encoders"
        spec = importlib.util.spec_from_file_location("seeded", self.folder / "seeded.py")
        self.seeded = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.seeded)
        with np.load(self.folder / "waves.npz") as waves:
            self.waves = {key: waves[key].astype(np.float32) / 32768 for key in waves}
        self.waves["s18"] = np.concatenate([self.waves["s12"], self.waves["s10"][:96_000]])

    def golden(self, name):
        with np.load(self.folder / f"{name.replace('-', '_')}.npz") as arrays:
            return dict(arrays)

    def load(self, name, layout_name, folder, device="cpu"):
        """The encoder, from a file in the official container."""
        manifest = json.loads((self.folder / f"{name.replace('-', '_')}.json").read_text())
        layout = manifest["layouts"][layout_name]
        arrays = self.seeded.seeded_state_dict(layout, self.golden(name))
        state = {key: torch.from_numpy(array) for key, array in arrays.items()}
        path = folder / {"hf": "model.safetensors", "h5": "weights.h5.gz"}.get(layout_name, "w.pt")
        if layout_name == "hf":
            save_file(state, path)
        elif layout_name == "h5":
            layers = {"input_1": {}} | {layer: {} for layer in layout["layer_names"]}
            for key, array in arrays.items():
                layer, _, weight = key.partition("/")
                layers[layer][weight] = array
            write_keras(path, layers)
        elif layout_name == "fairseq":
            model = state | {"_ema": {"blocks.0.norm1.bias": torch.zeros(3)}}
            torch.save({"cfg": {"model": layout["cfg"]}, "model": model}, path)
        elif layout_name == "pt":
            torch.save(
                {"cfg" if name == "beats" else "config": layout["cfg"], "model": state}, path
            )
        else:
            torch.save(state, path)
        try:
            return load_encoder(name, weights=folder, device=device)
        finally:
            path.unlink()  # up to 1.3 GB


@pytest.fixture(scope="module")
def fixtures(shared):
    return Fixtures(shared)


def close(actual, expected, tolerance):
    assert tuple(actual.shape) == expected.shape
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=0, atol=tolerance)


def last_tokens(eat, image):
    return eat.tokens(image, [eat.last_layer])[0][0]


def check_wave(encoder, golden, key, wave):
    tokens = encoder.embed(wave, 16_000).reshape(-1, encoder.info.channels)
    if encoder.info.name.startswith("eat"):
        close(tokens[:, ::17], golden[f"{key}_out"][1:], 2e-4)
        tokens = last_tokens(encoder, encoder.front_end(torch.from_numpy(wave)[None])).numpy()
    close(tokens[:, ::17], golden[f"{key}_out"], 2e-4)
    close(tokens.mean(0), golden[f"{key}_mean"], 2e-4)


@pytest.mark.parametrize("key", WAVES)
@pytest.mark.parametrize("name", ["beats", "eat-base", "dasheng"])
def test_front_ends(fixtures, tiny, name, key):
    encoder = load_encoder(name, weights=tiny[name], device="cpu")
    image = encoder.front_end(torch.from_numpy(fixtures.waves[key])[None])[0]
    expected = fixtures.golden(name)[f"{key}_front"]
    close(image if key == "s2" else image[::16], expected, 0.02 if name == "dasheng" else 2e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("beats", "pt"),
        ("eat-base", "hf"),
        ("eat-base", "fairseq"),
        ("eat-large", "hf"),
        ("eat-large", "fairseq"),
        ("dasheng", "pt"),
        ("dasheng", "hf"),
    ],
)
def test_all_waves(fixtures, tmp_path, name, layout):
    encoder, golden = fixtures.load(name, layout, tmp_path), fixtures.golden(name)
    if (name, layout) in HASHES:
        assert encoder.info.weights.startswith(HASHES[name, layout])
    for key in WAVES:
        check_wave(encoder, golden, key, fixtures.waves[key])
    if name.startswith("eat"):
        image = encoder.front_end(torch.from_numpy(fixtures.waves["s10"])[None], multiple=1024)
        close(last_tokens(encoder, image)[:, ::17], golden["s10_1024_out"], 2e-4)


@pytest.mark.parametrize(
    ("layout", "key"), [("h5", "s2_48k"), ("torchopenl3", "s2_48k_torchopenl3")]
)
@pytest.mark.parametrize("whole", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_openl3(fixtures, tmp_path, layout, key, whole):
    encoder, golden = fixtures.load("openl3", layout, tmp_path), fixtures.golden("openl3")
    assert encoder.info.weights.startswith(HASHES["openl3", layout])
    wave = fixtures.waves["s2_48k"]
    windows = encoder.windows(torch.from_numpy(wave)[None])[0]
    assert len(windows) == 20
    close(encoder.front_end(windows[[0, 10, 19]]), golden[f"{key}_front"], 0.02)
    # Windows are embedded alone, so the first 0.6 s gives the first two.
    frames = encoder.embed(wave if whole else wave[:28_800], 48_000)[:, 0]
    close(frames, golden[f"{key}_out"][: 20 if whole else 2], 5e-4)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize(("name", "layout"), [*HASHES, ("eat-large", "hf")])
def test_a_gpu_gives_the_makers_frames(fixtures, tmp_path, name, layout):
    encoder, golden = fixtures.load(name, layout, tmp_path, "cuda"), fixtures.golden(name)
    if name == "openl3":
        key = "s2_48k" if layout == "h5" else "s2_48k_torchopenl3"
        close(encoder.embed(fixtures.waves["s2_48k"], 48_000)[:, 0], golden[f"{key}_out"], 5e-4)
        return
    for key in WAVES:
        tokens = encoder.embed(fixtures.waves[key], 16_000).reshape(-1, encoder.info.channels)
        class_tokens = int(name.startswith("eat"))
        close(tokens[:, ::17], golden[f"{key}_out"][class_tokens:], 2e-4)
