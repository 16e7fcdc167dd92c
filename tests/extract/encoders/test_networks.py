"""Behaviour that all built-in neural encoders share, at a small size."""

import dataclasses

import numpy as np
import pytest
import torch

from asdpool.bench.extraction import clip_flops, standin_encoder
from asdpool.common.errors import ClipError
from asdpool.common.threads import thread_map, use_threads
from asdpool.encoders.catalog import BUILT_IN
from asdpool.encoders.networks import blocks, runtime
from asdpool.extract import EncoderOptions, load_encoder
from asdpool.storage import open_cache
from tests.extract.encoders import standins
from tests.extract.encoders.tiny import (
    DEPTH,
    NAMES,
    TRANSFORMERS,
    WIDTH,
    noise,
    refusal,
    tiny_tensors,
)
from tests.support import cli, hum, ok, write


@pytest.fixture
def load(tiny):
    return lambda name, device="cpu", **options: load_encoder(
        name, weights=tiny[name], device=device, **options
    )


def long_waves(name, clips):
    """Long enough to be cut into several pieces of work."""
    return noise(33_333 if name == "openl3" else 171_234, clips)


@pytest.mark.parametrize(
    ("name", "seconds", "steps"),
    [
        ("beats", 10, 62),
        ("eat-large", 10, 63),
        ("eat-base", 10, 63),
        ("dasheng", 10, 250),
        ("dasheng", 18, 450),
        ("openl3", 1.01, 7),
    ],
)
def test_shapes_and_spans(load, name, seconds, steps):
    encoder, listed = load(name), BUILT_IN[name]
    info = encoder.info
    frames = encoder.embed(noise(round(seconds * 22_050))[0], 22_050)
    assert (frames.shape, frames.dtype) == ((steps, listed.bands, info.channels), np.float32)
    assert frames.flags.c_contiguous
    assert (info.name, info.bands, info.frame_rate) == (name, listed.bands, listed.frame_rate)
    spans, bands = encoder.frame_spans(steps), encoder.band_spans()
    assert spans[0, 0] == 0
    assert spans[-1, 0] < seconds < spans[-1, 1] + 1 / info.frame_rate
    assert bands.shape == (info.bands, 2)
    assert bands[-1, 1] == pytest.approx(info.sample_rate / 2)


@pytest.mark.parametrize("name", ["eat-base", "dasheng"])
def test_a_click_changes_just_the_steps_whose_span_holds_it(load, name):
    encoder, wave = load(name, layer=0), noise(32_000)[0]
    clicked = wave.copy()
    clicked[19_000:19_002] += 0.5, -0.5
    change = np.abs(encoder.embed(clicked, 16_000) - encoder.embed(wave, 16_000)).max((1, 2))
    starts, ends = encoder.frame_spans(len(change)).T * 16_000
    np.testing.assert_array_equal(change > 1e-4, (starts < 19_000) & (ends > 19_000))


@pytest.mark.parametrize("name", NAMES)
def test_frames_have_the_same_bits_in_any_batch_on_any_threads(load, name):
    waves, before = long_waves(name, 3), torch.get_num_threads()
    with use_threads(1):
        serial = load(name)
    with use_threads(3):
        parallel = load(name)
    assert (serial.runtime.threads, parallel.runtime.threads) == (1, 3)
    assert (serial.parallel_calls, parallel.parallel_calls) == (True, False)
    with use_threads(2):
        alone = np.concatenate(thread_map(serial.encode, waves[:, None]))
    np.testing.assert_array_equal(parallel.encode(waves), alone)
    np.testing.assert_array_equal(parallel.encode(waves[2:]), alone[2:])
    assert torch.get_num_threads() == before


@pytest.mark.parametrize("name", NAMES)
def test_the_batched_path_of_gpus_gives_the_same_frames(load, name, monkeypatch):
    waves = long_waves(name, 2)
    expected = load(name).encode(waves)
    monkeypatch.setattr(runtime.Runtime, "on_cpu", False)
    np.testing.assert_allclose(load(name).encode(waves), expected, rtol=0, atol=2e-5)


@pytest.mark.parametrize("name", NAMES)
def test_length_limits(load, name):
    encoder = load(name)
    rate, shortest = encoder.info.sample_rate, encoder.min_samples
    assert len(encoder.embed(np.zeros(shortest), rate)) == 1
    with pytest.raises(ClipError, match="too short"):
        encoder.embed(np.zeros(shortest - 1), rate)
    with pytest.raises(ClipError, match="is longer than"):
        encoder.embed(np.zeros(int(encoder.max_seconds * 100) + 2), 100)


def test_eat_takes_what_its_position_table_covers(load, tmp_path):
    assert load("eat-base").max_seconds == 122.88
    tensors, key = tiny_tensors("eat-base"), "model.fixed_positional_encoder.positions"
    tensors[key] = tensors[key][:, :80]
    encoder = load_encoder("eat-base", weights=standins.write_standin("eat", tmp_path, tensors))
    assert len(encoder.embed(noise(25_600)[0], 16_000)) == 10
    with pytest.raises(ClipError, match=r"longer than the 1\.6 s"):
        encoder.embed(noise(25_601)[0], 16_000)


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_layers(load, name):
    wave, default = noise(8000)[0], load(name)
    encoders = [load(name, layer=layer) for layer in range(DEPTH + 1)]
    frames = [encoder.embed(wave, 16_000) for encoder in encoders]
    assert encoders[-1].info == default.info
    assert encoders[1].info == dataclasses.replace(default.info, layer=1)
    np.testing.assert_array_equal(frames[-1], default.embed(wave, 16_000))
    assert len({array.tobytes() for array in frames}) == DEPTH + 1


def test_a_layer_is_the_output_of_so_many_blocks(load, tmp_path):
    first = {key: value for key, value in tiny_tensors("eat-base").items() if ".1." not in key}
    shallow = load_encoder("eat-base", weights=standins.write_standin("eat", tmp_path, first))
    waves = noise(8000)
    np.testing.assert_allclose(
        load("eat-base", layer=1).encode(waves), shallow.encode(waves), rtol=0, atol=1e-5
    )


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("beats", {"layer": 3}, "no layer 3; choose 0 to 2"),
        ("dasheng", {"layer": -1}, "no layer -1"),
        ("openl3", {"layer": 1}, "no layer to choose"),
        ("beats", {"sample_rate": 8000}, "16000 Hz only"),
        ("beats", {"precision": "int8"}, "choose fp32, tf32, bf16 or fp16"),
        ("beats", {"device": "gpu"}, "unknown device"),
        ("beats", {"device": "cuda:99"}, "not available"),
    ],
)
def test_bad_options(tiny, name, options, message):
    assert message in refusal(name, weights=tiny[name], **options)


@pytest.mark.parametrize(
    ("gpus", "mps", "text", "expected"),
    [
        (0, False, "auto", "cpu"),
        (0, True, "auto", "mps"),
        (2, True, "auto", "cuda:0"),
        (2, False, "cuda:1", "cuda:1"),
    ],
)
def test_device_choice(monkeypatch, gpus, mps, text, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert str(runtime.choose_device(text)) == expected


@pytest.mark.parametrize(("allowed", "value"), [(False, "ieee"), (True, "tf32")])
def test_tf32_is_chosen_inside_and_restored_after(allowed, value):
    if not hasattr(torch.backends.cudnn, "conv"):
        pytest.skip("this torch has only the older switches")
    switches = torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn
    before = [switch.fp32_precision for switch in switches]
    with runtime.allow_tf32(allowed):
        assert [switch.fp32_precision for switch in switches] == [value] * 3
    assert [switch.fp32_precision for switch in switches] == before


@pytest.mark.parametrize(
    ("device", "precision"), [("cuda", "fp32"), ("cuda", "tf32"), ("mps", "tf32")]
)
def test_only_cuda_rounds_to_tf32_and_only_when_asked(monkeypatch, device, precision):
    monkeypatch.setattr(runtime, "choose_device", torch.device)
    chosen = runtime.Runtime.choose(EncoderOptions(device=device, precision=precision))
    assert (chosen.dtype, chosen.tf32) == (torch.float32, (device, precision) == ("cuda", "tf32"))


def test_a_cache_records_tf32_which_a_cpu_computes_in_full(tiny, tmp_path):
    write(tmp_path / "data/normal/a.wav", wave := hum("a"))
    extract = ("extract", tmp_path / "data", "--cache", tmp_path / "cache", "--device", "cpu")
    extract += ("--encoder", "dasheng", "--weights", tiny["dasheng"])
    ok(*extract, "--precision", "tf32")
    assert "precision is 'tf32', not 'fp32'" in cli(*extract).error
    exact = load_encoder("dasheng", weights=tiny["dasheng"], device="cpu").embed(wave, 16_000)
    np.testing.assert_array_equal(open_cache(tmp_path / "cache").frames(0), exact)


@pytest.mark.parametrize(("precision", "tolerance"), [("bf16", 0.05), ("fp16", 0.01)])
@pytest.mark.parametrize("name", ["beats", "eat-base", "dasheng", "openl3"])
def test_reduced_precision_is_close_and_recorded(load, name, precision, tolerance):
    waves, reduced = noise(8000), load(name, precision=precision)
    frames, exact = reduced.encode(waves), load(name).encode(waves)
    assert (frames.dtype, reduced.info.settings["precision"]) == (np.float32, precision)
    assert 0 < np.abs(frames - exact).max() < tolerance * np.abs(exact).max()


def test_overflow_is_an_error(load):
    with pytest.raises(ClipError, match="overflowed"):
        load("beats").embed(noise(8000)[0] * 1e30, 16_000)


NO_MEMORY = [
    torch.OutOfMemoryError(),
    RuntimeError("MPS out of memory"),
    RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
    RuntimeError("cuDNN error: CUDNN_STATUS_ALLOC_FAILED"),
    RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"),
    RuntimeError("cuFFT error: CUFFT_ALLOC_FAILED"),
]


@pytest.mark.parametrize("error", NO_MEMORY)
def test_a_batch_halves_when_memory_runs_out_and_stays_halved(load, monkeypatch, error):
    with use_threads(1):
        encoder, waves, sizes, room = load("dasheng"), noise(4000, clips=8), [], 3
    expected, run = encoder.encode(waves), encoder._run

    def limited(batch, forward):
        sizes.append(len(batch))
        if len(batch) > room:
            raise error
        return run(batch, forward)

    monkeypatch.setattr(encoder, "_run", limited)
    np.testing.assert_array_equal(encoder.encode(waves), expected)
    assert sizes == [8, 4, 2, 2, 2, 2]
    assert encoder.batch_size(4000) == 2
    room = 0
    with pytest.raises(ClipError, match="out of memory on cpu for one clip"):
        encoder.encode(waves)


@pytest.mark.parametrize("name", NAMES)
def test_weights_that_do_not_fit_on_the_device_give_one_line(tiny, monkeypatch, name):
    def move(*_):
        raise error

    monkeypatch.setattr(torch.Tensor, "to", move)
    for error in NO_MEMORY:  # noqa: B007
        assert refusal(name, weights=tiny[name]).startswith(f"{name} ran out of memory while")
    error = RuntimeError("a bug")
    with pytest.raises(RuntimeError, match="a bug"):
        load_encoder(name, weights=tiny[name])


@pytest.mark.parametrize("seconds", [3, 21])
def test_the_mask_of_beats_suits_fused_attention(load, monkeypatch, seconds):
    attend, strides = torch.nn.functional.scaled_dot_product_attention, set()

    def watched(*tensors):
        strides.update(tensor.stride(-1) for tensor in tensors)
        return attend(*tensors)

    monkeypatch.setattr(blocks, "_CPU_ROWS", blocks._GPU_ROWS)
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watched)
    load("beats").encode(noise(seconds * 16_000))
    assert strides == {1}


def test_the_cpu_allocator_running_out_is_recognised():
    with pytest.raises(RuntimeError) as caught:
        torch.empty(2**58)
    assert runtime.is_out_of_memory(caught.value)
    assert not runtime.is_out_of_memory(RuntimeError("shapes do not match"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["beats", "eat-base", "dasheng", "openl3"])
def test_the_counted_flops_are_the_official_models(load, name, monkeypatch):
    size = standins.Size(16, 8) if name == "openl3" else standins.Size(WIDTH, DEPTH)
    monkeypatch.setattr(standins.Size, "official", lambda name: size)
    [wave] = long_waves(name, 1)
    expected = standins.clip_flops(name, len(wave))
    assert clip_flops(load(name), wave) == pytest.approx(expected, rel=0.003)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_standins_have_the_official_size(name):
    encoder, listed = standin_encoder(name), BUILT_IN[name]
    [wave] = noise(listed.sample_rate // 2)[:1]
    expected = standins.clip_flops(name, len(wave))
    assert clip_flops(encoder, wave) == pytest.approx(expected, rel=0.003)
    assert encoder.info.layer == listed.layers
    assert encoder.embed(noise(8000)[0], 16_000).shape[1:] == (listed.bands, listed.channels)


def test_linear_layers_agree_with_and_without_packed_weights(load, monkeypatch):
    waves = noise(8000)
    usual = load("dasheng").encode(waves)
    monkeypatch.setattr(blocks, "_can_pack", lambda: False)
    np.testing.assert_allclose(load("dasheng").encode(waves), usual, rtol=0, atol=2e-5)


@pytest.mark.parametrize("name", ["beats", "eat-base", "dasheng"])
def test_several_layers_equal_each_alone_and_no_block_runs_twice(load, name, monkeypatch):
    waves, encoder = long_waves(name, 2), load(name)
    together = encoder.encode_layers(waves, [0, 1, DEPTH])
    for layer in range(DEPTH + 1):
        np.testing.assert_array_equal(together[:, layer], load(name, layer=layer).encode(waves))
    ran, call = [], blocks.Block.__call__
    monkeypatch.setattr(blocks.Block, "__call__", lambda *a, **k: ran.append(1) or call(*a, **k))
    for chosen in ([0, 1, DEPTH], [1]):
        encoder.encode_layers(noise(8000), chosen)
    assert len(ran) == DEPTH + 1
