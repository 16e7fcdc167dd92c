import gzip
import os
import re

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from asdpool.encoders.networks import checkpoint
from asdpool.encoders.networks.blocks import BATCH_NORM_PARTS
from asdpool.extract import load_encoder
from tests.extract.encoders.standins import BEATS_CONFIG, Size, standin_tensors, write_standin
from tests.extract.encoders.tiny import NAMES, noise, refusal, tiny_tensors, write_keras, write_tiny

FAMILIES = ("beats", "eat-base", "dasheng", "openl3")


def keras_layers():
    """The tiny OpenL3 in Keras's order and axes, under names that say nothing."""
    tensors = {key: value.numpy() for key, value in tiny_tensors("openl3").items()}
    layers = {}
    for number in range(1, 9):
        conv = f"conv2d_{number}" if number < 8 else "audio_embedding_layer"
        norm = [tensors[f"batch_normalization_{number}.{part}"] for part in BATCH_NORM_PARTS]
        layers[f"z{-number}"] = dict(zip("dcba", norm, strict=True))
        layers[f"activation{number}"] = {}
        layers[f"a{-number}"] = {
            "y:0": tensors[f"{conv}.weight"].transpose(2, 3, 1, 0),
            "x:0": tensors[f"{conv}.bias"],
        }
    return layers


def same_encoder(name, first, second):
    encoders = [load_encoder(name, weights=path, device="cpu") for path in (first, second)]
    frames = [encoder.encode(noise(8000)) for encoder in encoders]
    return encoders[0].info == encoders[1].info and np.array_equal(*frames)


def test_dashengs_two_layouts_are_the_same_encoder(tiny, tmp_path):
    tensors = {f"encoder.{key}": value for key, value in tiny_tensors("dasheng").items()}
    save_file(tensors | {"outputlayer.0.weight": torch.ones(3)}, tmp_path / "model.safetensors")
    assert same_encoder("dasheng", tiny["dasheng"], tmp_path)


def test_eats_two_layouts_are_the_same_encoder(tiny, tmp_path):
    def rename(key):
        key = key.removeprefix("model.").replace("pre_norm", "context_encoder.norm")
        return key if key.startswith("blocks") else f"modality_encoders.IMAGE.{key}"

    model = {rename(key): value.double() for key, value in tiny_tensors("eat-base").items()}
    torch.save({"model": model | {"_ema": {}}, "cfg": {"model": {}}}, tmp_path / "eat.pt")
    assert same_encoder("eat-base", tiny["eat-base"], tmp_path)


def test_torchs_older_container_is_read(tiny, tmp_path):
    path = tmp_path / "old.pth.tar"
    torch.save(tiny_tensors("openl3"), path, _use_new_zipfile_serialization=False)
    assert same_encoder("openl3", tiny["openl3"], path)


def test_keras_files_are_read_by_position_and_have_their_own_front_end(tiny, tmp_path):
    packed, plain = (write_keras(tmp_path / name, keras_layers()) for name in ("w.h5.gz", "w.h5"))
    assert same_encoder("openl3", packed, plain)
    keras, port = (load_encoder("openl3", weights=path) for path in (packed, tiny["openl3"]))
    assert keras.info.settings["front_end"] == "openl3-0.4"
    assert port.info.settings["front_end"] == "torchopenl3"
    keras.front_end = port.front_end
    np.testing.assert_array_equal(keras.encode(noise(8000)), port.encode(noise(8000)))


@pytest.mark.parametrize("name", FAMILIES)
def test_the_hash_follows_the_content_and_not_the_place(tiny, tmp_path, name):
    paths = tiny[name], write_tiny(name, tmp_path / "a"), write_tiny(name, tmp_path / "b", seed=1)
    first, copy, other = (load_encoder(name, weights=path).info.weights for path in paths)
    assert first == copy != other
    assert re.fullmatch("sha256:[0-9a-f]{64}", first)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (None, "is missing"),
        (lambda tensor: tensor[1:], "has shape"),
        (lambda tensor: tensor * torch.inf, "contains NaN"),
        (lambda tensor: tensor.long(), "is not a plain array of floats"),
    ],
)
def test_a_bad_tensor_is_named(tmp_path, name, change, message):
    tensors = tiny_tensors(name)
    key, tensor = tensors.popitem()
    path = write_standin(name, tmp_path, tensors | ({key: change(tensor)} if change else {}))
    assert refusal(name, weights=path).startswith(f"{path}: tensor {key} {message}")


@pytest.mark.parametrize("name", FAMILIES)
def test_another_encoders_file_is_refused(tiny, name):
    for other in {*FAMILIES} - {name}:
        assert f"is missing; {name} needs" in refusal(name, weights=tiny[other])


def test_a_keras_file_is_only_for_openl3(tmp_path):
    assert "is missing" in refusal("beats", weights=write_keras(tmp_path / "w", keras_layers()))


@pytest.mark.parametrize(("name", "width"), [("eat-large", 768), ("eat-base", 1024)])
def test_a_model_of_another_published_size_is_refused(tmp_path, name, width):
    tensors = standin_tensors(name, Size(width, 0)) | {"model.blocks.11.norm1.bias": torch.ones(1)}
    message = refusal(name, weights=write_standin(name, tmp_path, tensors))
    assert f"width {width} and 12 blocks; {name} needs" in message


@pytest.mark.parametrize("name", [*NAMES[2:], "keras"])
@pytest.mark.parametrize("share", [0.01, 0.999])
def test_a_truncated_file(tiny, tmp_path, name, share):
    whole = tiny.get(name) or write_keras(tmp_path / "w.h5.gz", keras_layers())
    content = whole.read_bytes()
    (tmp_path / "cut").write_bytes(content[: int(share * len(content))])
    assert "truncated" in refusal(name if name in tiny else "openl3", weights=tmp_path / "cut")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no file of tensors"),
        (b"<!DOCTYPE html><title>Sign in</title>", "no file of tensors"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (gzip.compress(b"notes", mtime=0), "damaged"),
        (b"\x80\x02garbage", "damaged"),
    ],
    ids=["empty", "web page", "pointer", "gzip", "pickle"],
)
def test_a_foreign_file(tmp_path, content, message):
    (tmp_path / "w.pt").write_bytes(content)
    assert message in refusal("beats", weights=tmp_path / "w.pt")


def test_a_checkpoint_runs_no_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"model": tiny_tensors("beats"), "cfg": MakesAFolder()}, tmp_path / "w.pt")
    message = refusal("beats", weights=tmp_path / "w.pt")
    assert "could run code" in message
    assert "weights_only" not in message
    assert not (tmp_path / "made").exists()


def test_sizes_that_a_file_claims_are_limited(tmp_path, monkeypatch):
    tensors = {"patch_embedding.weight": torch.zeros(1).expand(2**30, 1, 16, 16)}
    assert "has shape" in refusal("beats", weights=write_standin("beats", tmp_path, tensors))
    monkeypatch.setattr(checkpoint, "MAX_KERAS_BYTES", 2000)
    path = write_keras(tmp_path / "w.h5.gz", keras_layers())
    assert "too large" in refusal("openl3", weights=path)


@pytest.mark.parametrize(
    ("config", "extra", "message"),
    [
        ({}, {}, "no cfg with max_distance"),
        (BEATS_CONFIG | {"layer_norm_first": True}, {}, "layer_norm_first"),
        (BEATS_CONFIG | {"max_distance": 80}, {}, "does not suit"),
        (BEATS_CONFIG, {"quantize_layer.0.bias": torch.ones(1)}, "tokenizer"),
    ],
)
def test_beats_variants_that_would_be_computed_wrongly(tmp_path, config, extra, message):
    torch.save({"cfg": config, "model": tiny_tensors("beats") | extra}, tmp_path / "w.pt")
    assert message in refusal("beats", weights=tmp_path)


@pytest.mark.parametrize("change", [{"max_distance": 1280}, {"deep_norm": False}])
def test_beats_follows_and_records_its_cfg(tiny, tmp_path, change):
    torch.save({"cfg": BEATS_CONFIG | change, "model": tiny_tensors("beats")}, tmp_path / "w.pt")
    usual, changed = (load_encoder("beats", weights=path) for path in (tiny["beats"], tmp_path))
    assert changed.info.settings == {**usual.info.settings, **change}
    assert not np.array_equal(usual.encode(noise(40_000)), changed.encode(noise(40_000)))
