"""Each family at a tiny random size, against Transformers' own feature extractor and outputs."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from asdpool.common.threads import use_threads
from asdpool.extract import load_encoder
from tests.extract.encoders.tiny import noise, refusal

# Importing the models of Transformers takes longer than all of these tests.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:At least one mel filter")]

BLOCKS = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
WAVE = BLOCKS | {"conv_dim": [8] * 7, "num_conv_pos_embedding_groups": 2, "intermediate_size": 32}
STABLE = WAVE | {"do_stable_layer_norm": True, "feat_extract_norm": "layer"}
WHISPER = {"d_model": 16, "max_source_positions": 100, "encoder_layers": 2, "decoder_layers": 1} | {
    f"{half}_{key}": 2 for half in ("encoder", "decoder") for key in ("attention_heads", "ffn_dim")
}
# The model class, its configuration, and the feature extractor's class and settings.
MODELS = {
    "wav2vec2": ("Wav2Vec2ForCTC", WAVE, "Wav2Vec2", {}),
    "wav2vec2-stable": ("Wav2Vec2Model", STABLE, "Wav2Vec2", {}),
    "wavlm": ("WavLMModel", WAVE, "Wav2Vec2", {"do_normalize": False}),
    "hubert": ("HubertModel", STABLE, "Wav2Vec2", {}),
    "data2vec": ("Data2VecAudioModel", WAVE | {"num_conv_pos_embeddings": 2}, "Wav2Vec2", {}),
    "ast": (
        "ASTForAudioClassification",
        BLOCKS | {"max_length": 204, "intermediate_size": 32},
        "AST",
        {"max_length": 204, "mean": -3.0, "std": 5.0},
    ),
    "whisper": ("WhisperForConditionalGeneration", WHISPER, "Whisper", {"chunk_length": 2}),
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """By family: the folder, the encoder as Transformers runs it, and its feature extractor."""
    result = {}
    for family, (model_name, config, extractor_name, settings) in MODELS.items():
        torch.manual_seed(0)
        kind, folder = getattr(transformers, model_name), tmp_path_factory.mktemp(family)
        model = kind(kind.config_class(**config, initializer_range=0.2)).eval()
        extractor = getattr(transformers, f"{extractor_name}FeatureExtractor")(**settings)
        model.save_pretrained(folder)
        extractor.save_pretrained(folder)
        base = model.base_model
        result[family] = folder, base.encoder if family == "whisper" else base, extractor
    return result


@pytest.fixture
def folder(saved, tmp_path):
    """A wav2vec2 folder that the test may change."""
    return shutil.copytree(saved["wav2vec2"][0], tmp_path / "model")


def reference(model, extractor, wave, layer=None):
    """All of the model's steps, padding included, as (time, bands, channels)."""
    inputs = extractor(wave, sampling_rate=16_000, return_tensors="pt")
    with torch.inference_mode():
        output = model(inputs[extractor.model_input_names[0]], output_hidden_states=True)
    tokens = (output.last_hidden_state if layer is None else output.hidden_states[layer])[0].numpy()
    if isinstance(extractor, transformers.ASTFeatureExtractor):
        return tokens[2:].reshape(12, -1, tokens.shape[1]).swapaxes(0, 1)
    return tokens[:, None]


@pytest.mark.parametrize("layer", [None, 0, 1])
@pytest.mark.parametrize("family", MODELS)
def test_equals_transformers_trimmed_to_the_real_length(saved, family, layer):
    folder, model, extractor = saved[family]
    encoder, wave = load_encoder(f"hf:{folder}", layer=layer), noise(16_100)[0]
    frames, info = encoder.embed(wave, 16_000), encoder.info
    steps, rate = {"ast": (9, 10), "whisper": (51, 50)}.get(family, (50, 50))
    assert frames.shape == (steps, info.bands, info.channels)
    assert (info.layer, info.frame_rate) == (2 if layer is None else layer, rate)
    assert len(encoder.band_spans()) == info.bands
    expected = reference(model, extractor, wave, layer)[:steps]
    np.testing.assert_allclose(frames, expected, rtol=0, atol=2e-4)
    assert len(encoder.embed(wave[: encoder.min_samples], 16_000)) == 1


@pytest.mark.parametrize(
    ("family", "samples", "chunks"),
    [  # first sample, end, steps
        ("wav2vec2", 480_400, [(0, 240_080, 750), (240_000, None, 751)]),
        ("whisper", 32_001, [(0, 16_000, 50), (16_000, None, 51)]),
        ("ast", 63_599, [(0, 31_600, 19), (30_400, None, 19)]),
    ],
)
def test_a_long_clip_is_chunked_evenly_on_one_time_grid(saved, family, samples, chunks):
    folder, model, extractor = saved[family]
    wave = noise(samples)[0]
    parts = [reference(model, extractor, wave[start:end])[:steps] for start, end, steps in chunks]
    frames = load_encoder(f"hf:{folder}").embed(wave, 16_000)
    np.testing.assert_allclose(frames, np.concatenate(parts), rtol=0, atol=2e-4)


@pytest.mark.parametrize("family", ["wavlm", "ast", "whisper"])
def test_frames_do_not_depend_on_batch_or_threads(saved, family):
    name, waves = f"hf:{saved[family][0]}", noise(40_000, clips=3)
    with use_threads(1):
        serial = load_encoder(name, device="cpu")
    with use_threads(3):
        parallel = load_encoder(name, device="cpu", layer=2)
    assert serial.info == parallel.info
    np.testing.assert_array_equal(parallel.encode(waves)[2:], serial.encode(waves[2:]))


def test_reduced_precision(folder):
    waves = noise(8000)
    exact, reduced = (load_encoder(f"hf:{folder}", precision=p) for p in ("fp32", "bf16"))
    assert 0 < np.abs(reduced.encode(waves) - exact.encode(waves)).mean() < 0.05


@pytest.mark.parametrize("fault", ["missing", "of the wrong shape"])
def test_a_bad_tensor_is_never_replaced_by_noise(folder, fault):
    tensors, key = load_file(folder / "model.safetensors"), "wav2vec2.encoder.layer_norm.bias"
    tensors = {name: tensor.clone() for name, tensor in tensors.items() if name != key}
    save_file(tensors | ({} if fault == "missing" else {key: torch.ones(3)}), folder / "new")
    (folder / "new").replace(folder / "model.safetensors")
    assert "config.json: encoder.layer_norm.bias" in refusal(f"hf:{folder}")


def test_folders_that_hold_no_usable_model(folder, no_weights):
    assert "needs a model id" in refusal("hf:")
    assert "save_pretrained" in refusal(f"hf:{folder / 'none'}")
    (folder / "model.safetensors").write_bytes(b"cut")
    assert "cannot be loaded" in refusal(f"hf:{folder}")
    (folder / "config.json").write_text(json.dumps({"model_type": "bert"}))
    assert "'bert' is not supported" in refusal(f"hf:{folder}")


def test_a_models_own_code_is_never_run(folder):
    (folder / "own.py").write_text("raise SystemExit('the code ran')")
    config = json.loads((folder / "config.json").read_text())
    config["auto_map"] = {"AutoModel": "own.Model", "AutoConfig": "own.Config"}
    (folder / "config.json").write_text(json.dumps(config))
    assert load_encoder(f"hf:{folder}").info.channels == 16


def test_without_a_preprocessor_file_no_scaling_is_assumed(server, folder):
    (folder / "preprocessor_config.json").unlink()
    for file in folder.iterdir():
        server.files[f"/lab/tiny/resolve/main/{file.name}"] = file.read_bytes()
    for name in (folder, "lab/tiny"):
        assert "no preprocessor_config.json" in refusal(f"hf:{name}")


@pytest.mark.parametrize("shard_size", ["1GB", "20KB"])
def test_a_model_id_is_downloaded_once(server, saved, tmp_path, shard_size):
    _, model, extractor = saved["hubert"]
    model.save_pretrained(tmp_path / "model", max_shard_size=shard_size)
    extractor.save_pretrained(tmp_path / "model")
    assert "cannot be downloaded" in refusal("hf:lab/other")
    for file in (tmp_path / "model").iterdir():
        server.files[f"/lab/tiny/resolve/main/{file.name}"] = file.read_bytes()
    info = load_encoder("hf:lab/tiny").info
    server.requests.clear()
    assert info == load_encoder("hf:lab/tiny").info
    assert info == load_encoder("hf:lab/tiny", weights=tmp_path / "model").info
    assert not server.requests


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("family", MODELS)
def test_a_gpu_agrees_with_the_cpu(saved, family):
    name, waves = f"hf:{saved[family][0]}", noise(40_000, clips=3)
    on_gpu, on_cpu = (load_encoder(name, device=device).encode(waves) for device in ("cuda", "cpu"))
    np.testing.assert_allclose(on_gpu, on_cpu, rtol=0, atol=2e-4)


@pytest.mark.download
@pytest.mark.parametrize(
    ("repo", "shape"),
    [("openai/whisper-tiny", (150, 1, 384)), ("facebook/wav2vec2-base-960h", (149, 1, 768))],
)
def test_published_models(repo, shape):
    wave = noise(48_000)[0] * np.sin(np.arange(48_000, dtype=np.float32) / 2000)
    frames = load_encoder(f"hf:{repo}").embed(wave, 16_000)
    assert frames.shape == shape
    model = transformers.AutoModel.from_pretrained(repo)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(repo)
    expected = reference(model.encoder if "whisper" in repo else model, extractor, wave)
    np.testing.assert_allclose(frames, expected[: shape[0]], rtol=0, atol=2e-3)


@pytest.mark.parametrize("family", MODELS)
def test_several_layers_equal_each_alone(saved, family):
    name, waves = f"hf:{saved[family][0]}", noise(40_000, clips=3)
    with use_threads(2):
        encoder = load_encoder(name)
        alone = np.stack([load_encoder(name, layer=n).encode(waves) for n in range(3)], 1)
        np.testing.assert_array_equal(encoder.encode_layers(waves, [0, 1, 2]), alone)
        np.testing.assert_array_equal(encoder.encode_layers(waves, [1]), alone[:, 1:2])
