"""What a detector says that it can hear must raise alarms in sound that it has never met."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

from asdpool import Detector, Watcher
from asdpool.detector.report.description import hearing
from asdpool.detector.signal.plain_sounds import SOUNDS, with_sound
from tests.support import RATE, hum, ok, write

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")

NORMAL = [hum(n, 0.6) for n in range(20)]


def share_caught(detector, waves, kind, db):
    added = [with_sound(wave, RATE, kind, db, seed) for seed, wave in enumerate(waves, 100)]
    return detector.predict(added, RATE).mean()


@pytest.fixture(scope="module")
def fitted():
    return Detector().fit(NORMAL, RATE)


@pytest.fixture
def saved(tmp_path):
    for number, wave in enumerate(NORMAL):
        write(tmp_path / f"normal/{number}.wav", wave, subtype="FLOAT")
    Detector().fit([tmp_path / f"normal/{n}.wav" for n in range(20)]).save(tmp_path / "pump")
    return tmp_path / "pump"


@pytest.mark.parametrize("kind", SOUNDS)
def test_a_sound_is_added_at_its_level(kind):
    wave = NORMAL[0][:1600] + 9.81  # an offset is no sound
    added = with_sound(wave, RATE, kind, -6, 1) - wave
    assert added.std() / wave.std() == pytest.approx(10 ** (-6 / 20), rel=1e-3)


@pytest.mark.parametrize("kind", SOUNDS)
def test_the_stated_level_raises_alarms_and_a_far_lower_one_does_not(fitted, kind):
    unseen, db = [hum(f"new {n}", 0.6) for n in range(20)], fitted.sensitivity_[kind]
    assert share_caught(fitted, unseen, kind, db) >= 0.8
    assert share_caught(fitted, unseen, kind, db - 18) <= 0.5


def test_it_is_stored_and_shown_without_the_recordings(fitted, saved, tmp_path):
    shutil.rmtree(tmp_path / "normal")
    loaded, text = Detector.load(saved), hearing(fitted.fitted_)
    assert (loaded.sensitivity_, text.kind) == (fitted.sensitivity_, "hearing")
    assert text in ok("info", saved).out
    loaded.write_report(loaded.detect(NORMAL[0], RATE), tmp_path / "page.html")
    assert text.rpartition(": ")[2] in (tmp_path / "page.html").read_text()
    assert Detector.load(saved, threshold=500).sensitivity_ is None
    assert hearing(loaded.update(hum("new", 0.6), RATE).fitted_).kind == "unmeasured"


@pytest.mark.slow
def test_it_follows_the_threshold_and_the_references(fitted, saved, tmp_path):
    usual = fitted.sensitivity_
    assert (
        Detector.load(saved, threshold=10 * fitted.threshold_).sensitivity_["hiss"] > usual["hiss"]
    )
    budgeted = Detector.load(saved, false_alarms="1/day")
    [measured] = budgeted.fitted_.sensitivities
    assert measured.threshold == budgeted.threshold_ != fitted.threshold_
    for n in range(12):
        hissing = with_sound(hum(f"hissing {n}", 0.6), RATE, "hiss", -12 + 1.5 * n, n)
        write(tmp_path / f"hissing/{n}.wav", hissing)
    ok("fit", tmp_path / "hissing", "--out", saved, "--update", "--force")
    assert (Detector.load(saved).sensitivity_["hiss"] or 99) > usual["hiss"]
    ok("fit", tmp_path / "hissing", "--out", saved, "--remove")
    assert Detector.load(saved).sensitivity_ == usual


def test_a_watch_hears_what_is_stated_for_it_without_the_recordings(fitted, saved, tmp_path):
    shutil.rmtree(tmp_path / "normal")
    watching = Detector.load(saved, false_alarms="1/day")
    assert watching.fitted_.sensitivities == fitted.fitted_.sensitivities[1:] != []
    assert "1/day" in hearing(fitted.fitted_)


def test_it_is_deaf_if_only_a_watch_is(fitted):
    single, watch = fitted.fitted_.sensitivities
    deaf = replace(watch, levels=dict.fromkeys(SOUNDS, 0))
    assert hearing(replace(fitted.fitted_, measured=[single, deaf])).kind == "deaf"


def test_a_deaf_detector_says_so_first(saved, tmp_path):
    out = ok("fit", tmp_path / "normal", "--out", tmp_path / "deaf", "--threshold", 1e9).out
    deaf = Detector.load(tmp_path / "deaf")
    assert (deaf.sensitivity_, hearing(deaf.fitted_).kind) == (dict.fromkeys(SOUNDS), "deaf")
    said = [line.partition(": ")[2] for line in out.splitlines()]
    assert "; ".join(said[:-1]) == hearing(deaf.fitted_)


def test_an_empty_second_channel_does_not_make_it_deaf():
    detector = Detector().fit([np.column_stack([wave, 0 * wave]) for wave in NORMAL[:10]], RATE)
    assert max(detector.sensitivity_.values()) < 0


def test_an_older_detector_without_its_files_is_not_measured():
    assert Detector.load(Path(__file__).parent / "version1.asd").sensitivity_ is None


def test_a_trial_is_scored_without_its_whole_group():
    groups = np.arange(20) // 4
    calibration = Detector().fit(NORMAL, RATE, groups=groups).fitted_.calibration
    folds = [[kept.tolist(), held.tolist()] for kept, held in calibration.folds()]
    assert folds == [[(groups != n).tolist(), (groups == n).tolist()] for n in range(5)]


def test_few_windows_of_arrays_are_kept_and_none_is_saved(tmp_path):
    detector = Detector().fit((hum(n, 0.2) for n in range(60)), RATE)
    assert len(detector.fitted_.excerpts) == 20
    detector.save(tmp_path / "d")
    assert Detector.load(tmp_path / "d").sensitivity_ == detector.sensitivity_ is not None
    stored = (tmp_path / "d").read_bytes()
    assert all(
        cut.samples[:50].tobytes() not in stored for cut in detector.fitted_.excerpts.values()
    )


@pytest.mark.slow
def test_the_stated_levels_hold_on_a_real_valve(shared):
    folder = shared / "audio/dcase2023/valve"
    detector = Detector(false_alarm_rate=0.1).fit(folder / "train")
    unseen = [soundfile.read(file)[0] for file in sorted(folder.glob("test/*_normal_*"))[::2]]
    shares = [share_caught(detector, unseen, *level) for level in detector.sensitivity_.items()]
    assert min(shares) >= 0.75, shares


@pytest.mark.slow
def test_a_watch_fitted_on_a_minute_of_a_real_fan_hears_what_fit_states(shared):
    files = sorted(shared.glob("audio/mimii/fan/id_00/normal/*"))
    detector = Detector().fit(files[:6])
    unseen = np.concatenate([soundfile.read(file)[0] for file in files[6:]])
    single, watch = detector.fitted_.sensitivities
    assert watch.levels != single.levels
    for kind, db in watch.levels.items():
        wave = with_sound(unseen, RATE, kind, db or 0, 100)
        events = Watcher(detector, RATE).feed(wave)
        assert db is None or "raised" in [event.to_json()["type"] for event in events]
