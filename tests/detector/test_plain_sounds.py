"""Tones, hiss and knocks are caught, even where the references differ widely."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.signal
import soundfile

from asdpool import Detector
from asdpool.detector.signal.plain_sounds import SOUNDS, with_sound
from asdpool.detector.signal.windows import Cut
from asdpool.score.fusion import DeviationFusion
from tests.support import RATE, hum, seeded

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")


def hall(name):
    """Rumble whose level and colour change from clip to clip."""
    random = seeded(name)
    wave = scipy.signal.lfilter([1], [1, -random.uniform(0.9, 0.98)], random.normal(size=RATE))
    wave = wave / wave.std() + random.uniform(0, 0.3) * np.diff(random.normal(size=RATE + 1)) / 2
    return (wave * 10 ** random.uniform(-2.2, -1.8)).astype(np.float32)


@pytest.fixture(scope="module")
def pair():
    """The default, and the same without the tests."""
    default, bare = Detector(false_alarm_rate=0.1), Detector(false_alarm_rate=0.1)
    bare._front_end = replace(bare._front_end, model_only=True)
    return [detector.fit(list(map(hall, range(19))), RATE) for detector in (default, bare)]


@pytest.mark.parametrize("kind", SOUNDS)
def test_a_sound_as_loud_as_the_machine_is_caught(pair, kind):
    clips = [with_sound(hall(f"new {n}"), RATE, kind, 0, n) for n in range(8)]
    assert (pair[0].anomaly_score(clips, RATE) > pair[0].threshold_).all()


def test_hiss_is_caught_on_a_machine_whose_references_are_far_louder_at_times():
    gains = 10 ** np.linspace(-0.5, 0.5, 19)[seeded("gains").permutation(19)]
    detector = Detector().fit([gain * hall(n) for n, gain in enumerate(gains)], RATE)
    plain, front_end = detector.fitted_.calibration.plain, detector.fitted_.front_end
    clip = with_sound(hall("new") / 3, RATE, "hiss", 0, 0)
    assert plain.score(front_end.analyse(Cut(0, clip[:, None], RATE, True)).vectors) > -np.inf


def test_the_tests_change_neither_normal_scores_nor_the_threshold(pair):
    normal = [hall(f"new {n}") for n in range(12)]
    scores = [[found.threshold_, *found.anomaly_score(normal, RATE)] for found in pair]
    np.testing.assert_allclose(*scores, atol=1e-3)


def test_a_stored_detector_keeps_its_tests_or_its_lack_of_them(pair, tmp_path):
    tone = [with_sound(hall("new"), RATE, "tone", 10, 0)]
    scores = [detector.anomaly_score(tone, RATE)[0] for detector in pair]
    assert scores[0] > scores[1] + 1
    for detector, score in zip(pair, scores, strict=True):
        detector.save(path := tmp_path / f"{score}.asd")
        assert Detector.load(path).anomaly_score(tone, RATE)[0] == pytest.approx(score)


def test_a_tone_of_the_references_may_move_and_a_false_alarm_can_be_learnt():
    def whistling(name, hz):
        return hall(name) + 0.02 * np.sin(2 * np.pi * hz * np.arange(RATE) / RATE)

    detector = Detector().fit([whistling(n, 3000) for n in range(19)], RATE)
    plain, front_end = detector.fitted_.calibration.plain, detector.fitted_.front_end
    clips = [whistling("new", hz) for hz in (3030, 5000)]
    windows = [front_end.analyse(Cut(0, np.float32(clip[:, None]), RATE, True)) for clip in clips]
    assert plain.score(windows[0].vectors) == -np.inf
    detector.update([whistling("learnt", 5000)], RATE, force=True)
    assert detector.fitted_.calibration.plain.score(windows[1].vectors) == -np.inf


@pytest.mark.parametrize(
    ("seconds", "options", "fusion"),
    [(0.22, {}, "sd-mean"), (1, {}, "rms"), (0.22, {"fusion": "rms"}, "rms")],
)
def test_the_members_of_short_clips_are_averaged(seconds, options, fusion):
    detector = Detector(**options).fit([hum(n, seconds) for n in range(9)], RATE)
    assert detector.info()["settings"][0]["fusion"] == fusion
    assert detector.predict([hum("new", seconds, faulty=True)], RATE).all()


def test_deviations_are_taken_without_the_held_out_recording():
    own, owners = seeded("own").normal(3, 2, (2, 8)), np.arange(8) // 2
    found = DeviationFusion(list(own)).standardise_without(own, owners, owners)
    for column, owner in enumerate(owners):
        rest = DeviationFusion(list(own[:, owners != owner]))
        np.testing.assert_allclose(found[:, column], rest.standardise(own)[:, column])


@pytest.mark.slow
def test_on_a_real_valve(shared):
    valve = shared / "audio/dcase2023/valve"
    detector = Detector(false_alarm_rate=0.1).fit(valve / "train")
    normal = [soundfile.read(path)[0] for path in sorted(valve.glob("test/*normal*"))[::5]]
    for kind in SOUNDS:
        clips = [with_sound(wave, RATE, kind, 3, n) for n, wave in enumerate(normal)]
        assert np.mean(detector.anomaly_score(clips, RATE) > detector.threshold_) >= 0.85
