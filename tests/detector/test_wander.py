"""A steady machine's wander in speed and level is normal, and its faults are not."""

import numpy as np
import pytest

from asdpool import Detector
from asdpool.detector.signal.plain_sounds import SOUNDS, with_sound
from tests.detector import hums
from tests.support import RATE, hum, seeded

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "memory"), [("Motor", 30), ("Fan", 10_800)])
def test_a_wandering_hum_keeps_the_budget_and_its_faults_are_heard(kind, memory):
    random = seeded(kind)
    detector, states = hums.fitted(kind, random, memory), hums.grid(random, 4.5, 6)
    windows = hums.heard(detector, (hums.window_at(kind, random, memory, at) for at in states))
    calibration = detector.fitted_.calibration
    assert np.mean(hums.daily_alarms(calibration, states, windows, random, memory, 3)) <= 3
    assert np.mean([calibration.score(window) > calibration.threshold for window in windows]) < 0.1
    faults = [hums.window_at(kind, random, memory, at) for at in ((15, 0), (-15, 0), (0, 16))]
    faults += [with_sound(hums.window_at(kind, random, memory, 0), RATE, s, -10, 0) for s in SOUNDS]
    assert detector.anomaly_score(faults, RATE).min() > detector.threshold_


@pytest.mark.slow
def test_dense_harmonics_hide_no_change_of_speed():
    random = seeded("dense")
    detector = hums.fitted("Pump", random, 600)
    waves = [hums.window_at("Pump", random, 600, (at, 0)) for at in (-15, 15, -4, 4)]
    scores = detector.anomaly_score(waves, RATE) / detector.threshold_
    assert scores[:2].min() > 3
    assert scores[2:].max() < 1


def test_a_decibel_is_normal_and_four_are_not(tmp_path):
    detector = Detector(false_alarms="1/day").fit([hum(n) for n in range(20)], RATE)
    louder = [hum("new") * 10 ** (db / 20) for db in (0, -1, 1, -4, 4)]
    scores = detector.anomaly_score(louder, RATE)
    assert np.ptp(scores[:3]) < 0.5
    assert scores[3:].min() > 3 * detector.threshold_
    detector.save(tmp_path / "d")
    assert list(Detector.load(tmp_path / "d").anomaly_score(louder, RATE)) == list(scores)


def test_references_that_vary_more_than_wander_does_are_compared_as_they_are():
    normal = [np.convolve(hum(n), [1, *seeded(n).normal(0, 0.2, 8)], "same") for n in range(20)]
    assert Detector().fit(normal, RATE).fitted_.calibration.windows.wander is None


@pytest.mark.parametrize("rate", [2000, 8000])
def test_the_rate_holds_where_a_band_has_few_values(rate):
    clips = [hum(n, 8000 / rate, rate=rate) for n in range(60)]
    detector = Detector(false_alarm_rate=0.1).fit(clips[:30], rate)
    assert detector.fitted_.calibration.windows.wander
    assert detector.predict(clips[30:], rate).mean() <= 0.3


def test_a_noisy_machine_that_is_a_little_louder_does_not_hiss():
    clips = seeded(0).normal(0, 0.05, (21, 2 * RATE))
    detector = Detector(false_alarms="1/day").fit(clips[1:], RATE)
    scores = detector.anomaly_score([clips[0] * 10 ** (db / 20) for db in (1.8, 3.5)], RATE)
    assert scores[0] < detector.threshold_ < scores[1]
