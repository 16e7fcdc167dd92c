"""No default lets a bad reference, a leak or too few references spoil a result."""

import json

import numpy as np
import pytest
import soxr

import asdpool
from asdpool.experiment.matching import versions
from asdpool.extract import extract_frames, import_arrays
from asdpool.storage import open_cache
from tests.support import RATE, cli, dcase_names, frames_for, hum, ok, scores_in, seeded, write

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")


def cache_of(path, arrays, **options):
    import_arrays(arrays, path, **options)
    return path


@pytest.mark.parametrize(
    ("train", "levels"), [(6, [0]), (30, [0]), (30, [0, 9]), (30, [1.2]), (300, [1.2])]
)
def test_auto_scores_as_if_dead_and_foreign_references_were_not_there(tmp_path, train, levels):
    arrays = {name: frames + 3 for name, frames in frames_for(dcase_names(train=train)).items()}
    odd = {
        f"fan/train/section_00_source_train_normal_9{n:03d}_a.wav": np.full((9, 2, 6), 3.5 * level)
        for n, level in enumerate(levels)
    }
    clean, dirty = cache_of(tmp_path / "a", arrays), cache_of(tmp_path / "b", arrays | odd)
    expected = asdpool.score_cache(clean, preset="paper")
    assert asdpool.score_cache(clean).rows() == expected.rows()
    assert ok("score", dirty, "--out", tmp_path).noted("isolated")
    assert list(scores_in(tmp_path).values()) == pytest.approx(expected.sections[0].scored.scores)
    [section] = json.loads((tmp_path / "metrics.json").read_text())["sections"]
    assert section["left_out"] == sorted(odd)
    with asdpool.Study(dirty) as study:
        assert study.score().official_score == expected.official_score
    assert asdpool.sweep(dirty, pool="rdp-gem")[0]["score"] == expected.official_score
    assert not asdpool.score_cache(dirty, preset="paper").sections[0].left_out


def write_versions(folder, wave):
    """The same recording, as a copy and with another gain, format and rate."""
    write(folder / "copy.wav", wave)
    write(folder / "gain.wav", wave / 4)
    write(folder / "format.ogg", wave)
    write(folder / "rate.flac", soxr.resample(wave, RATE, 44100), 44100)
    write(folder / "slow.wav", soxr.resample(wave, RATE, 8000), 8000)


def test_versions_of_a_reference_count_in_no_figure(tmp_path):
    for n in range(8):
        for kind in ("train", "test/normal", "test/abnormal"):
            write(tmp_path / f"data/pump/{kind}/{n}.wav", hum((kind, n)))
    clean = asdpool.run(tmp_path / "data", tmp_path / "out")
    write_versions(tmp_path / "data/pump/test/normal", hum(("train", 3)))
    assert "5 test clips" in ok("run", tmp_path / "data", "--out", tmp_path / "out").noted("leak")
    assert len(scores_in(tmp_path / "out")) == 21
    cache = tmp_path / "out/logmel.zarr"
    with asdpool.Study(cache) as study:
        figures = [study.score().official_score, asdpool.sweep(cache, pool="rdp-gem")[0]["score"]]
    figures.append(json.loads(ok("evaluate", tmp_path / "out", "--json").out)["official_score"])
    assert figures == [clean.official_score] * 3


def test_versions_share_a_fold(tmp_path):
    for n in range(6):
        write(tmp_path / f"data/abnormal/{n}.wav", hum(("abnormal", n)))
        write_versions(tmp_path / f"data/normal/{n}", hum(n))
    results = asdpool.run(tmp_path / "data", tmp_path / "out")
    assert results.sections[0].folds == 6


def test_a_sweeps_encoders_cover_the_same_clips(tmp_path):
    names = dcase_names(tests=6)
    arrays = frames_for(names, shape=(40, 2, 16))
    arrays[names[12]] = 3 * arrays[names[0]] + 1
    detailed = cache_of(tmp_path / "a", arrays, encoder="a")
    coarse = cache_of(tmp_path / "b", frames_for(names), encoder="b")
    assert not [note for note in asdpool.sweep(coarse, pool="max").notes if note.kind == "leak"]
    swept = asdpool.sweep([coarse, detailed], pool="max", out=tmp_path / "out")
    assert len([note for note in swept.notes if note.kind == "leak"]) == 1
    assert asdpool.score_cache([coarse, detailed]).metrics.sections[0].normal == 11


@pytest.mark.parametrize("noise", [1e-2, 1e-5])
def test_very_steady_machines_are_no_versions(tmp_path, noise):
    time = np.arange(RATE) / RATE
    for n in range(24):  # two speeds, with the same phase and test cycle in every clip
        tones = sum(np.sin(2 * np.pi * (97 + 30 * (n % 2)) * h * time) for h in range(1, 60))
        wave = tones * (1.5 + np.sin(20 * time)) / 200 + seeded(n).normal(0, noise, RATE)
        write(tmp_path / f"data/normal/{n}.wav", wave)
    extract_frames(tmp_path / "data", tmp_path / "cache")
    with open_cache(tmp_path / "cache") as cache:
        assert versions(cache) == []


def test_frames_of_few_directions_are_no_versions(tmp_path):
    directions = seeded("directions").normal(size=(3, 600))
    names = dcase_names(train=200, tests=20)
    arrays = {name: seeded(name).normal(size=(3, 3)) @ directions for name in names}
    with open_cache(cache_of(tmp_path / "cache", arrays, axes="time,dims")) as cache:
        assert versions(cache) == []


def test_a_sample_rate_that_tells_the_label_is_refused(tmp_path):
    for n in range(4):
        write(tmp_path / f"data/normal/{n}.wav", hum(n))
        write(tmp_path / f"data/abnormal/{n}.wav", hum(n + 9, rate=8000), 8000)
    assert "--sample-rate 7000" in cli("run", tmp_path / "data", "--out", tmp_path / "a").error
    ok("run", tmp_path / "data", "--out", tmp_path / "b", "--sample-rate=7000", "--encoder=spectra")


def test_a_rate_that_was_asked_for_is_kept_or_refused(tmp_path):
    cache = cache_of(tmp_path / "cache", frames_for(dcase_names(train=6)))
    assert ok("score", cache, "--out", tmp_path).noted("rate")
    assert "needs 9" in cli("score", cache, "--out", tmp_path, "--false-alarm-rate", 0.1).error
    assert not ok("score", cache, "--out", tmp_path, "--false-alarm-rate", 0.2).noted("rate")
