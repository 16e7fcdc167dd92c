import numpy as np
import pytest
import soundfile

from asdpool import Detector
from tests.support import RATE

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")


@pytest.fixture(scope="module")
def valve(shared):
    return shared / "audio/dcase2023/valve"


@pytest.fixture(scope="module")
def detector(valve):
    return Detector(false_alarm_rate=0.1).fit(valve / "train")


def test_most_faults_are_caught_and_no_real_clip_is_a_sensor_fault(valve, detector):
    heard = detector.detect(sorted(valve.glob("test/*_anomaly_*")))
    assert np.mean([one.status == "alarm" for one in heard]) >= 0.6
    assert "sensor-fault" not in {one.status for one in heard}
    assert detector.audit_ == []


def test_the_false_alarm_rate_holds_under_cross_validation(valve):
    normal = np.array(sorted(valve.glob("*/*_normal_*")))
    folds = np.arange(len(normal)) % 5
    alarms = [
        Detector(false_alarm_rate=0.1).fit(normal[folds != fold]).predict(normal[folds == fold])
        for fold in range(5)
    ]
    # The nominal rate, and the standard error of 75 clips.
    assert np.mean(alarms) <= 0.1 + np.sqrt(0.1 * 0.9 / len(normal))


@pytest.mark.parametrize("clip", [0, 7, 25])
@pytest.mark.parametrize(
    ("start", "seconds", "hertz"), [(3.3, 0.02, 5000), (6.0, 2.0, 1500), (1.0, 0.5, 400)]
)
def test_a_click_or_a_tone_is_found_at_its_time_and_band(
    valve, detector, clip, start, seconds, hertz
):
    wave, _ = soundfile.read(sorted(valve.glob("test/*_normal_*"))[clip])
    count, at = round(seconds * RATE), round(start * RATE)
    added = np.sin(2 * np.pi * hertz * np.arange(count) / RATE) * np.hanning(count) ** 0.5
    wave[at : at + count] += (0.5 if seconds < 0.1 else 0.2) * added
    [heard] = detector.detect(wave, RATE)
    reason = heard.events[0].reason
    assert start - 0.1 < reason.start < start + seconds / 2 < reason.end < start + seconds + 0.1
    assert reason.low_hz < hertz < reason.high_hz
    assert reason.nearest_file.parent == valve / "train"
