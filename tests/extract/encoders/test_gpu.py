"""What only a CUDA device can show. It needs the torch extra, pytest and hypothesis."""

import numpy as np
import pytest
import torch

from asdpool.encoders import check
from asdpool.encoders.networks import network
from asdpool.extract import extract_frames, load_encoder
from asdpool.storage import open_cache
from tests.extract.encoders.tiny import NAMES, noise
from tests.support import hum, ok, write

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
    pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning"),
]


@pytest.fixture
def load(tiny):
    return lambda name, device="cuda", **options: load_encoder(
        name, weights=tiny[name], device=device, **options
    )


@pytest.mark.parametrize("precision", check.LIMITS)
@pytest.mark.parametrize("name", NAMES)
def test_the_check_passes(tiny, name, precision):
    arguments = ("--weights", tiny[name], "--device", "cuda", "--precision", precision)
    assert ok("encoders", "--check", name, *arguments).out.endswith("agrees with the CPU.\n")


@pytest.mark.parametrize(
    ("precision", "tolerance"), [("fp32", 1e-4), ("tf32", 0.01), ("bf16", 0.05), ("fp16", 0.01)]
)
@pytest.mark.parametrize("name", NAMES)
def test_it_agrees_with_the_cpu_in_any_batch(load, name, precision, tolerance):
    waves, encoder = (
        noise(33_333 if name == "openl3" else 171_234, 3),
        load(name, precision=precision),
    )
    expected = load(name, "cpu").encode(waves)
    for frames in (encoder.encode(waves), [encoder.encode(wave[None])[0] for wave in waves]):
        assert np.abs(frames - expected).max() < tolerance * np.abs(expected).max()


@pytest.mark.parametrize("name", NAMES)
def test_tf32_rounds_the_network_alone_and_leaves_fp32_as_it_was(load, name):
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this device has no TF32")
    waves, exact, rounded = noise(48_000, 2), load(name), load(name, precision="tf32")
    before = exact.encode(waves)
    assert not np.array_equal(rounded.encode(waves), before)
    np.testing.assert_array_equal(exact.encode(waves), before)
    waves = exact.runtime.table(waves)
    expected = exact.front_end(waves)
    with network.allow_tf32(True):
        assert torch.equal(rounded.front_end(waves), expected)


@pytest.mark.parametrize("precision", ["fp32", "tf32"])
@pytest.mark.parametrize("name", NAMES)
def test_overlapped_batches_have_the_bits_of_each_alone(
    load, tiny, tmp_path, monkeypatch, name, precision
):
    monkeypatch.setattr(network, "_BATCH_CLIPS", 4)
    encoder = load(name, precision=precision)
    rate = encoder.info.sample_rate
    waves = np.array([hum(number, 2.0, rate=rate) for number in range(40)])
    for number, wave in enumerate(waves):
        write(tmp_path / f"data/normal/{number:02}.wav", wave, rate)
    expected = []
    with network.allow_tf32(precision == "tf32"), torch.inference_mode():
        for batch in torch.from_numpy(waves).split(4):
            expected += list(encoder.forward(batch.cuda()).float().cpu().numpy())

    def slowly(self, inputs, forward):
        """The device lags far behind the host, so that a copy that does not wait is wrong."""
        return submit(self, inputs, lambda x: torch.cuda._sleep(20_000_000) or forward(x))

    submit = network.Streams.submit
    monkeypatch.setattr(network.Streams, "submit", slowly)
    options = {"encoder": name, "weights": tiny[name], "device": "cuda", "precision": precision}
    extract_frames(tmp_path / "data", tmp_path / "cache", **options)
    with open_cache(tmp_path / "cache") as cache:
        assert cache.provenance.settings["precision"] == precision
        np.testing.assert_array_equal([cache.frames(n) for n in range(len(cache))], expected)


@pytest.mark.parametrize("name", NAMES)
def test_starting_a_batch_never_waits_for_the_device(load, name):
    encoder = load(name)
    batch, layers = encoder.stack_batch(list(noise(48_000, 2))), [encoder.info.layer]
    [frames], _ = encoder.start_batch(batch, layers)()
    assert torch.from_numpy(batch).is_pinned()
    assert torch.from_numpy(frames).is_pinned()
    torch.cuda.set_sync_debug_mode("error")
    try:
        wait = encoder.start_batch(batch, layers)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    np.testing.assert_array_equal(wait()[0][0], frames)
