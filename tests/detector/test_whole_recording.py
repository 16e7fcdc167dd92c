"""The whole band and every channel are heard, and what cannot be compared is refused."""

import numpy as np
import pytest

from asdpool import AsdpoolError, Detector, Watcher
from tests.support import RATE, cli, hum, ok, write

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")


def whistle(hz, rate, seconds=0.5):
    return 0.1 * np.sin(2 * np.pi * hz * np.arange(round(seconds * rate)) / rate)


def stereo(name, second=0.0):
    return np.column_stack([hum(name, 0.5), hum(f"{name} right", 0.5) + second])


@pytest.fixture(scope="module")
def mono():
    return Detector().fit([hum(n, 2) for n in range(19)], RATE)


@pytest.mark.parametrize(("rate", "hz"), [(44_100, 12_000), (96_000, 30_000), (2000, 700)])
def test_the_encoder_follows_the_references_rate(rate, hz, tmp_path):
    normal = [hum(n, 0.5, rate=rate) for n in range(9)]
    Detector().fit(normal, rate).save(tmp_path / "a.asd")
    detector = Detector.load(tmp_path / "a.asd")
    [heard] = detector.detect(hum("new", 0.5, rate=rate) + whistle(hz, rate), rate)
    assert (detector.encoder.info.sample_rate, heard.status) == (rate, "alarm")
    assert heard.events[0].reason.hz == pytest.approx(hz, rel=0.02)


def test_sound_above_all_that_the_references_hold_is_refused_unless_the_rate_was_chosen(mono):
    calm = np.fft.irfft(np.fft.rfft(hum("new", 2)), 96_000) * 3
    with pytest.raises(AsdpoolError, match="--sample-rate 16000"):
        mono.detect(calm + whistle(12_000, 48_000, 2), 48_000)
    chosen = Detector(sample_rate=RATE).fit([hum(n, 2) for n in range(9)], RATE)
    scores = chosen.anomaly_score([calm, calm + whistle(12_000, 48_000, 2)], 48_000)
    assert scores[1] == pytest.approx(scores[0], abs=0.5)


def test_a_fault_on_the_second_channel_is_heard_by_every_command(tmp_path):
    for number in range(9):
        write(tmp_path / f"normal/{number}.wav", stereo(number))
    ok("fit", tmp_path / "normal", "--out", path := tmp_path / "a.asd")
    faulty = stereo("new", whistle(3000, RATE))
    assert cli("detect", path, write(tmp_path / "bad.wav", faulty)).status == 1
    sound = np.concatenate([stereo("calm"), faulty])
    calm, loud = Watcher(path, RATE).feed(sound)
    assert calm["score"] < Detector.load(path).threshold_ * 2 < loud["score"]
    with pytest.raises(AsdpoolError, match="--channel 0"):
        Detector.load(path).detect(faulty[:, 0], RATE)


@pytest.mark.parametrize("gain", [0, -1])
def test_an_unused_or_inverted_channel_does_no_harm(gain):
    def wired(name, **options):
        return np.outer(hum(name, 0.5, **options), [gain, 1]).astype(np.float32)

    detector = Detector().fit([wired(n) for n in range(19)], RATE)
    heard = detector.detect([wired(0), wired("new", faulty=True)], RATE)
    assert (detector.audit_, [found.status for found in heard]) == ([], ["normal", "alarm"])


def test_a_mono_detector_takes_copies_of_one_channel_but_no_second_microphone(mono):
    left, right = hum("left", 2), hum("right", 2)
    scores = mono.anomaly_score([left, np.column_stack([left, left])], RATE)
    assert scores[0] == scores[1]
    with pytest.raises(AsdpoolError, match="--channel 0"):
        mono.detect(np.column_stack([left, right]), RATE)
    assert Detector(channel=0).fit([hum(n, 0.5) for n in range(5)], RATE).detect(stereo(1), RATE)


@pytest.mark.parametrize("seconds", [1.7, 1.3, 1.05])
def test_a_shorter_recording_is_not_abnormal_for_being_noisier(mono, seconds):
    assert mono.predict([hum(f"new {n}", seconds) for n in range(8)], RATE).sum() <= 2
    assert mono.predict([hum("bad", seconds, faulty=True)], RATE).all()


def test_a_far_shorter_recording_that_sounds_abnormal_is_refused(mono):
    short, whole = mono.detect([hum(0, s, faulty=True) for s in (0.5, 2)], RATE, skip_bad=True)
    assert (short.status, "--window 0.5" in short.error, whole.status) == ("error", True, "alarm")
