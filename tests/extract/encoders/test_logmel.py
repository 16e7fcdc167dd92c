import math

import numpy as np
import pytest

from asdpool.common.errors import ClipError
from asdpool.extract import load_encoder
from tests.extract.encoders.tiny import noise, refusal


def by_definition(wave):
    """The definition spelt out, with a DFT matrix and interpolated triangles."""
    top = 2595 * math.log10(1 + 8000 / 700)
    corners = [700 * (10 ** (top * i / 129 / 2595) - 1) for i in range(130)]
    hertz = np.arange(513) * 16_000 / 1024
    filters = np.array([np.interp(hertz, corners[i : i + 3], [0, 1, 0]) for i in range(128)])
    n = np.arange(1024)
    dft = np.exp(-2j * np.pi * np.outer(np.arange(513), n) / 1024)
    window = 0.5 - 0.5 * np.cos(2 * np.pi * n / 1024)
    frames = np.array([wave[i : i + 1024] for i in range(0, len(wave) - 1023, 512)])
    power = np.abs((frames * window) @ dft.T) ** 2
    return (10 * np.log10(power @ filters.T + 1e-10) + 100).reshape(-1, 8, 16)


def test_equals_its_definition():
    wave = noise(160_000)[0] * np.linspace(0, 1, 160_000, dtype=np.float32) ** 4
    frames = load_encoder("logmel").embed(wave, 16_000)
    assert (frames.shape, frames.dtype) == ((311, 8, 16), np.float32)
    np.testing.assert_allclose(frames, by_definition(wave), rtol=0, atol=1e-5)


def test_silence_lies_at_zero():
    assert not load_encoder().embed(np.zeros(4000), 16_000).any()


def test_frames_do_not_depend_on_the_batch():
    encoder, waves = load_encoder(), noise(40_000, clips=3)
    np.testing.assert_array_equal(encoder.encode(waves)[1], encoder.embed(waves[1], 16_000))


@pytest.mark.parametrize("rate", [16_000, 44_100])
def test_a_burst_shows_where_the_spans_say(rate):
    time = np.arange(2 * rate) / rate
    wave = np.sin(2 * np.pi * 3000 * time) * (np.abs(time - 1.3) < 0.01)
    encoder = load_encoder()
    frames = encoder.embed(wave, rate)
    step, band, _ = np.unravel_index(frames.argmax(), frames.shape)
    start, end = encoder.frame_spans(len(frames))[step]
    low, high = encoder.band_spans()[band]
    assert start < 1.3 < end
    assert low < 3000 < high


def test_another_rate_keeps_the_frame_rate_and_reaches_higher():
    encoder = load_encoder(sample_rate=48_000)
    assert encoder.embed(noise(48_000)[0], 48_000).shape == (30, 8, 16)
    assert encoder.band_spans()[-1, 1] == pytest.approx(24_000)


@pytest.mark.parametrize(
    "options", [{"weights": "x"}, {"layer": 1}, {"device": "cuda"}, {"sample_rate": 10}]
)
def test_options_that_do_not_apply_are_refused(options):
    assert refusal("logmel", **options).startswith("logmel")


def test_a_wave_shorter_than_a_window_is_refused():
    with pytest.raises(ClipError, match="too short"):
        load_encoder().embed(np.zeros(1023), 16_000)
