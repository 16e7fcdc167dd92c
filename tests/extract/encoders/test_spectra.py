"""The four views, against plain versions and known signals, and through every command."""

import json

import numpy as np
import pytest
import scipy.signal

from asdpool import AsdpoolError, Detector, score_cache
from asdpool.encoders.catalog import BUILT_IN
from asdpool.extract import load_encoder
from asdpool.storage import cache_layers, open_cache
from tests.support import cli, dcase_names, hum, ok, read_csv, scores_in, seeded, write_sounds

LAYERS = [1, 2, 3, 4]


def view(layer, wave, rate=16_000):
    return load_encoder("spectra", layer=layer, sample_rate=rate).embed(wave, rate)


def test_the_views_have_the_listed_shapes_and_the_first_is_logmel():
    wave = hum("a", 10)
    views = [view(layer, wave) for layer in LAYERS]
    assert [frames.shape for frames in views] == [
        (311, 8, 16),
        (1, 8, 256),
        (2497, 8, 4),
        (1, 8, 14),
    ]
    np.testing.assert_array_equal(views[0], load_encoder("logmel").embed(wave, 16_000))
    listed = BUILT_IN["spectra"].bytes_per_hour / 360
    assert sum(frames.nbytes for frames in views) == pytest.approx(listed, rel=0.01)
    assert len(view(2, hum("b", 31))) == len(view(4, hum("b", 31))) == 3


def test_the_fine_view_is_welchs_mean_power():
    wave = hum("a", 3)
    options = {"nperseg": 4096, "detrend": False, "scaling": "spectrum", "return_onesided": False}
    power = scipy.signal.welch(wave.astype(float), **options)[1][1:2049] * 2048**2
    np.testing.assert_allclose(view(2, wave).ravel(), 10 * np.log10(power) + 100, atol=1e-3)


def test_the_modulation_view_shows_a_rhythm_and_not_the_gain():
    noise, time = seeded("a").normal(0, 0.05, 64_000), np.arange(64_000) / 16_000
    beating = noise * (1 + 0.5 * np.sin(2 * np.pi * 24 * time))
    rise = (view(4, beating) - view(4, noise))[0]
    assert set(rise.argmax(axis=1)) == {8}  # bins 21 to 27, of 0.98 Hz each
    np.testing.assert_allclose(view(4, beating / 10), view(4, beating), atol=0.01)


@pytest.mark.parametrize("rate", [100, 400, 1000, 3200, 11_025, 16_000, 44_100, 192_000])
def test_at_any_rate_and_length_every_value_hears_noise_and_tones_lie_where_stated(rate):
    encoder = load_encoder("spectra", sample_rate=rate)
    for samples in (encoder.min_samples, 3 * encoder.min_samples + 1, 20 * encoder.min_samples):
        noise = seeded(rate).normal(0, 0.01, samples).astype(np.float32)
        for layer, frames in zip(LAYERS, encoder.frames_of(noise, LAYERS), strict=True):
            assert frames.shape[1:] == encoder.value_spans(layer).shape[:2]
            assert frames.max(axis=0).min() > 10  # no filter is empty
    tone = (noise + 0.3 * np.sin(2 * np.pi * 0.3 * np.arange(samples))).astype(np.float32)
    for layer, frames in zip(LAYERS[:3], encoder.frames_of(tone, LAYERS[:3]), strict=True):
        low, high = encoder.value_spans(layer).reshape(-1, 2)[frames.mean(axis=0).argmax()]
        assert low < 0.3 * rate < high
    with pytest.raises(AsdpoolError, match="too short"):
        encoder.embed(noise[: encoder.min_samples - 1], rate)


def test_a_slow_accelerometers_shifted_tone_is_caught():
    def vibration(name, hertz):
        random, time = seeded(name), np.arange(2000) / 400
        return random.normal(0, 0.01, 2000) + 0.02 * np.sin(2 * np.pi * hertz * time + 1)

    detector = Detector("spectra", false_alarm_rate=0.1, sample_rate=400)
    detector.fit([vibration(n, 49.0) for n in range(9)], 400)
    assert detector.predict([vibration(f"bad{n}", 50.5) for n in range(5)], 400).all()
    assert detector.predict([vibration(f"new{n}", 49.0) for n in range(10)], 400).sum() <= 3


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("spectra")
    write_sounds(root / "data", dcase_names(train=9, tests=2))
    done = ok("run", root / "data", "--out", root / "out", "--encoder=spectra", "--preset=robust")
    assert "warning" not in done.err
    return root


def test_preset_robust_is_five_members_and_the_detector_scores_alike(root, tmp_path):
    cache, scores = root / "out/spectra.zarr", scores_in(root / "out")
    assert json.loads((root / "out/metrics.json").read_text())["official_score"] == 1
    members = "layer=1 pool=mean+max; layer=2 pool=mean; layer=3 pool=max; layer=4 pool=mean"
    scoring = {"alpha": 0.5, "bands": "each", "density_cap": 0.9, "drop_isolated": True}
    score_cache(
        cache, out=tmp_path, members=members, transform="standardise", fusion="rms", **scoring
    )
    assert scores_in(tmp_path) == scores
    Detector("spectra", false_alarm_rate=0.1).fit(root / "data/fan/train").save(tmp_path / "a.asd")
    found = Detector.load(tmp_path / "a.asd").anomaly_score(
        [root / "data" / name for name in scores]
    )
    np.testing.assert_allclose(found, list(scores.values()), rtol=1e-5)


def test_views_are_added_copied_listed_and_swept_as_layers(root, tmp_path):
    cache, extract = tmp_path / "a.h5", ["extract", root / "data", "--encoder=spectra", "--cache"]
    ok(*extract, cache, "--layer=2")
    ok(*extract, cache)
    ok("convert", cache, tmp_path / "b.zarr", "--layer=3..4")
    assert (cache_layers(cache), cache_layers(tmp_path / "b.zarr")) == (LAYERS, [3, 4])
    with open_cache(tmp_path / "b.zarr", layer=4) as copy:
        wave = hum(copy.clips[-1].path, 0.5)
        np.testing.assert_array_equal(copy.frames(len(copy) - 1), view(4, wave))
    assert "(1, 8, 256), (122, 8, 4)" in ok("info", cache, "--verify").out
    ok("sweep", cache, "--out", tmp_path / "study", "--pool=mean")
    rows = read_csv(tmp_path / "study/results.csv")
    assert [row["layer"] for row in rows] == ["1", "2", "3", "4", "1 + 2 + 3 + 4"]
    assert rows[1]["encoder"] == "spectra (layer 2)"
    best = tmp_path / "study/best.json"  # of equally good systems, it keeps all the views
    assert len(score_cache(cache, preset=best, false_alarm_rate=None).settings) == 4
    assert len(score_cache(tmp_path / "b.zarr", false_alarm_rate=None).settings) == 2
    for layers in (["--layer=5"], ["--layer=1", "--layer=5"], ["--layer=0"]):
        assert "has no layer" in cli(*extract, tmp_path / "c.zarr", *layers).error
    assert not (tmp_path / "c.zarr").exists()
