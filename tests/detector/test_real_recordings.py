import numpy as np
import pytest
import soundfile

from asdpool import Detector
from asdpool.audio.waves import resample
from asdpool.detector.signal.sketch import alike, packed, sketch
from tests.support import RATE, write

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")


@pytest.fixture(scope="module")
def valve(shared):
    return shared / "audio/dcase2023/valve"


@pytest.fixture(scope="module")
def detector(valve):
    return Detector(false_alarm_rate=0.1).fit(valve / "train")


def test_most_faults_are_caught_and_no_real_clip_is_a_sensor_fault(valve, detector):
    heard = detector.detect(sorted(valve.glob("test/*_anomaly_*")))
    assert np.mean([verdict.status == "alarm" for verdict in heard]) >= 0.6
    assert "sensor-fault" not in {verdict.status for verdict in heard}
    assert [finding.issue for finding in detector.audit_] in ([], ["outlier"])


@pytest.mark.slow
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


@pytest.fixture(scope="module")
def clean_threshold(valve):
    return Detector("logmel").fit(valve / "train").threshold_


@pytest.mark.parametrize("machine", ["fan", "pump", "slider", "valve"])
def test_another_machines_clip_does_not_set_the_threshold(shared, valve, clean_threshold, machine):
    foreign = shared / f"audio/mimii/{machine}/id_00/normal/00000000.flac"
    dirty = Detector("logmel").fit([valve / "train", foreign], force=True)
    assert [(finding.recording, finding.issue) for finding in dirty.audit_] == [
        (str(foreign), "outlier")
    ]
    assert dirty.threshold_ == pytest.approx(clean_threshold)


def test_the_default_leaves_out_another_machines_clip_too(shared, valve):
    """Under it one of the valve's own clips lies at the fence, so the threshold moves a little."""
    foreign = shared / "audio/mimii/fan/id_00/normal/00000000.flac"
    dirty = Detector().fit([valve / "train", foreign], force=True)
    assert (str(foreign), "left out") in [(f.recording, f.action) for f in dirty.audit_]
    assert dirty.threshold_ == pytest.approx(Detector().fit(valve / "train").threshold_, rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.mp3", "a.ogg", "quieter.flac", "44100.wav"])
def test_copies_in_another_form_count_once(valve, tmp_path, name):
    originals = sorted(valve.glob("train/*"))[::3]
    for number, file in enumerate(originals):
        wave, rate = soundfile.read(file, dtype="float32")[0], 44_100 if "44" in name else RATE
        write(tmp_path / f"{number:02d} {name}", 0.9 * resample(wave, RATE, rate), rate)
    audit = Detector().fit([*originals, tmp_path]).audit_
    details = [finding.detail for finding in audit if finding.issue == "duplicate"]
    assert details == [f"same sound as {file}" for file in originals]


def test_no_two_real_recordings_pass_as_copies(shared):
    files = [*shared.glob("audio/dcase2023/*/*/*.wav"), *shared.glob("audio/mimii/*/*/*/*.flac")]
    earlier = b""
    for file in files:
        signs = sketch(*soundfile.read(file, 2 * RATE, dtype="float32"))
        assert not alike(earlier, signs), file
        earlier += packed(signs)
