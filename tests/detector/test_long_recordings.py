"""A long recording has many chances of a false alarm, and its threshold allows for them."""

from dataclasses import replace

import numpy as np
import pytest

from asdpool import Detector
from asdpool.detector.alarms.rule import AlarmRule
from asdpool.detector.calibration.target import AlarmTarget
from asdpool.detector.signal.plain_sounds import with_sound
from tests.detector.simulation import daily
from tests.support import RATE, hum, seeded

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")


def recording(name, count, faulty=()):
    return np.concatenate([hum((name, n), 0.3, faulty=n in faulty) for n in range(count)])


@pytest.fixture(scope="module")
def detector():
    return Detector("logmel", false_alarm_rate=0.2).fit([hum(n, 0.3) for n in range(12)], RATE)


def test_normal_windows_above_the_threshold_make_no_alarm_of_a_long_recording(detector):
    heard = detector.detect([recording(n, 30) for n in range(8)], RATE)
    assert sum(found.score > detector.threshold_ for found in heard) >= 4
    assert sum(found.alarm for found in heard) <= 2
    for found in heard:
        assert found.alarm == (found.score > found.threshold) == (found.p_value <= 0.2)


def test_a_brief_fault_needs_a_higher_threshold_and_a_lasting_one_does_not(detector):
    brief, lasting = detector.detect([recording("a", 9, at) for at in ([4], range(5))], RATE)
    assert brief.status == lasting.status == "alarm"
    assert [(event.start, event.end) for event in brief.events] == [pytest.approx((1.2, 1.5))]
    assert brief.threshold > lasting.threshold == detector.threshold_
    assert (brief.persistence, lasting.persistence) == (
        "for its length",
        "for a recording of 0.3 s",
    )


def test_a_stretch_too_long_for_chance_needs_only_the_usual_threshold(detector):
    [found] = detector.detect([recording("a", 70, range(5, 35))], RATE)
    assert (found.status, found.threshold) == ("alarm", detector.threshold_)


def test_a_brief_tone_as_loud_as_the_machine_needs_only_the_usual_threshold():
    default = Detector(false_alarm_rate=0.2).fit([hum(n, 0.3) for n in range(12)], RATE)
    pieces = np.split(recording("a", 40), 40)
    pieces[7] = with_sound(pieces[7], RATE, "tone", 0, 0)
    healthy, found = default.detect([recording("a", 40), np.concatenate(pieces)], RATE)
    assert found.status == "alarm"
    assert healthy.threshold > found.threshold == default.threshold_


@pytest.mark.slow
@pytest.mark.parametrize("windows", [3, 360])
def test_the_rate_holds_over_many_fits(windows):
    shares = []
    for random in map(seeded, range(25)):
        known = daily(random.normal(size=(19, 1, 2, 12)))
        fitted = replace(known, target=AlarmTarget(), rule=AlarmRule(1, 1), needed=-np.inf)
        scores = fitted.model.score([random.normal(size=(20 * windows, 2, 12))])
        bar = fitted.threshold_for(windows, windows)
        shares.append(np.mean(scores.reshape(20, -1).max(axis=1) > bar))
    assert np.mean(shares) <= 0.05
