"""Another rate, codec or gain, and a machine that stops, must not look like faults."""

import json
import warnings
from pathlib import Path

import numpy as np
import pytest
import scipy.signal
import soxr

from asdpool import AsdpoolError, AsdpoolWarning, Detector
from tests.detector.notes import noted
from tests.support import RATE, cli, hum, ok, seeded, write

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")
STORED = Path(__file__).with_name("version1.asd")
RESAMPLERS = {
    "ideal": lambda wave, rate: scipy.signal.resample(wave, len(wave) * rate // RATE),
    "soxr": lambda wave, rate: soxr.resample(wave, RATE, rate),
    "polyphase": lambda wave, rate: scipy.signal.resample_poly(wave, rate, RATE),
}


def hums(name, count, seconds=2.0, **options):
    return [hum(f"{name}{n}", seconds, **options) for n in range(count)]


def at(rate, waves, resampler="soxr"):
    return [(wave if rate == RATE else RESAMPLERS[resampler](wave, rate), rate) for wave in waves]


def fitted(references=None, off=None, force=False, **options):
    references = references or at(RATE, hums("normal", 19))
    return Detector(false_alarm_rate=0.1, **options).fit(references, RATE, off=off, force=force)


def room(name, seconds=2.0, level=0.001):
    return seeded(name).normal(0, level, round(seconds * RATE)).astype(np.float32)


def kinds(detection):
    return [note.kind for note in detection.notes]


@pytest.fixture(scope="module")
def detector():
    return fitted()


@pytest.mark.parametrize("resampler", RESAMPLERS)
@pytest.mark.parametrize(
    ("known", "new"),
    [([16_000], 48_000), ([16_000], 44_100), ([48_000], 16_000), ([44_100], 48_000)]
    + [([16_000] * 9 + [48_000], rate) for rate in (16_000, 44_100)],
)
def test_another_rate_raises_no_more_alarms_and_hides_no_fault(known, new, resampler):
    normal = hums("normal", 19, 1.0)
    references = [at(known[n % len(known)], [clip], resampler)[0] for n, clip in enumerate(normal)]
    with warnings.catch_warnings():
        warnings.simplefilter("error", AsdpoolWarning)
        warnings.filterwarnings("ignore", ".*heard only below" if new < known[0] else "$")
        detector = fitted(references)
        heard = detector.detect(at(new, hums("new", 12, 1.0), resampler))
    assert sum(verdict.alarm for verdict in heard) <= 3
    for verdict in heard:
        assert verdict.threshold == detector.threshold_
        assert verdict.alarm == (verdict.score > verdict.threshold) == (verdict.p_value <= 0.1)
    assert detector.predict(at(new, hums("bad", 2, 1.0, faulty=True), resampler)).all()


def test_spectra_does_not_mind_another_rate_either():
    detector = fitted(encoder="spectra")
    assert detector.predict(at(48_000, hums("new", 10))).sum() <= 2
    assert detector.predict(at(48_000, hums("bad", 2, faulty=True))).all()


def test_the_highest_frequencies_are_heard_at_the_references_own_rate(detector):
    whistle = hum("a", 2) + 0.02 * np.sin(2 * np.pi * 7700 / RATE * np.arange(2 * RATE))
    assert detector.predict([whistle], RATE).all()


def test_a_slower_recording_is_compared_on_what_it_holds_and_says_so(detector):
    heard = detector.detect(at(8000, hums("new", 10)))
    assert sum(verdict.alarm for verdict in heard) <= 2
    assert (kinds(heard[0]), "3400 Hz" in heard[0].notes[0]) == (["mismatch"], True)
    mixed = at(RATE, hums("normal", 18)) + at(8000, hums("slow", 1))
    with pytest.raises(AsdpoolError, match=r"array 18: at 8000 Hz .* 3400 Hz.*--force"):
        fitted(mixed)
    with noted("mismatch", "array 18"):
        fitted(mixed, force=True)


def test_another_rate_is_refused_where_it_cannot_be_allowed_for(monkeypatch):
    detector = fitted(encoder="logmel")
    monkeypatch.setattr(detector.encoder, "value_spans", lambda layer: None)  # as a network's
    with pytest.raises(AsdpoolError, match="48000 Hz"):
        detector.detect(at(48_000, hums("bad", 1, faulty=True)))


def test_a_stored_detector_refuses_another_rate_length_or_codec_and_knows_no_off(tmp_path):
    stored, [faulty] = Detector.load(STORED), hums("new", 1, 1, faulty=True)
    others = [*at(48_000, [faulty]), np.tile(faulty, 3), write(tmp_path / "a.mp3", faulty)]
    heard = stored.detect([*others, faulty, room("a", 1)], RATE, skip_bad=True)
    assert [found.status for found in heard] == ["error"] * 3 + ["alarm"] * 2
    for found, remedy in zip(heard, ["48000 Hz", "--window 1", "--update"], strict=False):
        assert remedy in found.error
    with pytest.raises(AsdpoolError, match="fit anew"):
        stored.update(hums("new", 1), RATE, force=True, off=[room("a")])


@pytest.mark.parametrize("suffix", ["mp3", "ogg", "flac"])
def test_lossy_and_lossless_files_are_told_apart_both_ways(tmp_path, suffix):
    for known, new in [("wav", suffix), (suffix, "wav")]:
        files = [write(tmp_path / f"{n}.{known}", hum(n)) for n in range(6)]
        Detector().fit(files).save(tmp_path / "a.asd")
        tests = [write(tmp_path / f"new.{kind}", hum("new", faulty=True)) for kind in (new, known)]
        heard = Detector.load(tmp_path / "a.asd").detect(tests, skip_bad=True)
        assert [found.status for found in heard] == [
            "alarm" if suffix == "flac" else "error",
            "alarm",
        ]


@pytest.mark.parametrize("encoder", ["logmel", "spectra"])
def test_ignoring_the_gain_keeps_the_score_and_reports_the_level(encoder, tmp_path):
    fitted(encoder=encoder, ignore_gain=True).save(tmp_path / "a.asd")
    detector, gains = Detector.load(tmp_path / "a.asd"), [0, 3, -6, -30]
    for faulty in (False, True):
        heard = detector.detect([hum("a", 2, faulty=faulty) * 10 ** (g / 20) for g in gains], RATE)
        np.testing.assert_allclose([verdict.score for verdict in heard], heard[0].score, atol=1e-3)
        np.testing.assert_allclose(
            [verdict.level_db for verdict in heard], np.add(gains, faulty), atol=0.3
        )
        assert {verdict.status for verdict in heard} == {"alarm" if faulty else "normal"}
    stopped, dead = detector.detect([room("a"), np.zeros(2 * RATE)], RATE)
    assert (stopped.status, dead.status) == ("quiet", "sensor-fault")


def test_in_a_noisy_hall_off_needs_recordings_and_covers_no_fault(detector):
    hall = room("new", level=0.02)  # the hum's own background, 11 dB below it
    whistle = hall + 0.02 * np.sin(np.arange(len(hall)))
    assert detector.detect([hall], RATE)[0].status == "alarm"
    heard = fitted(off=[room("off", 6, 0.02)]).detect([hall, whistle, hum("a", 2)], RATE)
    assert [verdict.status for verdict in heard] == ["off", "alarm", "normal"]


def shift(name, faulty=False, stop=7.0, start=13.0, seconds=24.0):
    """A machine that runs down within a second until `stop`, and up again from `start`."""
    time = np.arange(round(seconds * RATE)) / RATE
    running = np.clip(np.maximum(stop - time, time - start), 0, 1)
    return hum(name, seconds, faulty=faulty) * running + room("hall", seconds)


@pytest.fixture(scope="module")
def strict():
    return Detector(window=2, false_alarm_rate=0.02).fit(
        hums("normal", 49), RATE, off=room("off", 6)
    )


@pytest.mark.parametrize("stop", [6.2, 6.6, 7.0, 7.5, 7.9, 8.3])
def test_starts_and_stops_raise_no_alarm_but_faults_between_them_do(strict, stop):
    good, bad = strict.detect(
        [shift("b", faulty, stop, stop + 6) for faulty in (False, True)], RATE
    )
    assert not [event for event in good.events if event.kind == "alarm" and 4 < event.start < 16]
    assert {event.kind for event in good.events} - {"alarm"} == {"off", "start-stop"}
    assert [event.kind for event in bad.events][:: len(bad.events) - 1] == ["alarm", "alarm"]


def test_a_stop_as_the_recording_ends_is_no_alarm_but_a_missed_stroke_or_a_faded_fault_is():
    detector = fitted(at(RATE, hums("normal", 19, 6)), off=room("off", 12), encoder="logmel")
    stopping, faded = shift("a", stop=5.8, seconds=6), shift("a", True, -1, 0, seconds=6)
    gap = hum("a", 6)
    gap[40_000:60_000] /= 100
    faded[2000:RATE] = hum("a", 6, faulty=True)[2000:RATE]
    heard = detector.detect([stopping, stopping[::-1], gap, faded], RATE)
    assert [verdict.status for verdict in heard] == ["off", "off", "alarm", "alarm"]


def test_a_machine_that_stops_with_a_bang_raises_an_alarm():
    wave = shift("a", stop=1.0, seconds=2.0) / 10
    wave[8000:12_000] += room("bang", 0.25, 0.15)
    detector = fitted(at(RATE, [clip / 10 for clip in hums("normal", 19)]))
    assert detector.detect([wave], RATE)[0].status == "alarm"


def test_from_the_command_line(tmp_path):
    for number, wave in enumerate(hums("normal", 19)):
        write(tmp_path / f"normal/{number}.wav", wave)
    off, out = write(tmp_path / "normal/idle.wav", room("off", 4, 0.02)), tmp_path / "a.asd"
    done = ok("fit", tmp_path / "normal", "--out", out, "--off", off, "--ignore-gain")
    assert "of 19 recordings" in done.out
    ok("fit", write(tmp_path / "more.wav", hum("more", 2)), "--out", out, "--update")
    files = [
        write(tmp_path / "a.wav", room("a", 2, 0.02)),
        write(tmp_path / "b.wav", 2 * hum("a", 2)),
    ]
    stopped, louder = map(json.loads, ok("detect", out, *files, "--json").out.splitlines())
    assert (stopped["status"], stopped["alarm"], louder["status"]) == ("off", False, "normal")
    assert louder["level_db"] == pytest.approx(6, abs=0.2)
    table = ok("detect", out, *files, "--report", tmp_path / "a.html").out
    assert "+6.0 dB" in table
    assert "not running" in table
    assert "--ignore-gain" in cli("fit", off, "--out", out, "--update", "--ignore-gain").error
    loud = cli("fit", tmp_path / "normal", "--out", out, "--off", tmp_path / "more.wav")
    assert "more.wav: it is about as loud" in loud.error
