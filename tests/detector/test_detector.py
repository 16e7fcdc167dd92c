import csv
import io
import itertools
import json
import shutil

import numpy as np
import pytest

from asdpool import AsdpoolError, Detector
from asdpool.audio.recording import Recording
from asdpool.detector.alarms.rule import AlarmRule, Levels, ScoredWindow
from asdpool.detector.calibration.blocks import held_out_groups
from asdpool.detector.engine import AlarmEngine
from asdpool.detector.signal.inputs import ArrayRecording, Input
from asdpool.detector.signal.sensor import NO_SIGNS, Signs
from asdpool.detector.signal.windows import Windowing, cut_windows
from tests.detector.notes import noted
from tests.support import RATE, cli, hum, ok, seeded, write

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")

NORMAL = [hum(n) for n in range(20)]
FAULTY = hum("faulty", faulty=True)


@pytest.fixture(scope="module")
def detector():
    return Detector(window=1).fit(NORMAL, RATE)


@pytest.fixture
def folder(tmp_path):
    for number, wave in enumerate(NORMAL):
        write(tmp_path / f"normal/{number:02d}.wav", wave)
    return tmp_path / "normal"


def usual():
    """A new recording that is surely normal: a reference, a shade quieter."""
    return NORMAL[0] * np.float32(0.999)


def test_paths_and_arrays_give_the_same_scores(detector, folder, tmp_path):
    expected = detector.anomaly_score([FAULTY, usual()], RATE)
    files = [
        write(tmp_path / "a.flac", FAULTY),
        write(tmp_path / "b.wav", usual(), subtype="FLOAT"),
    ]
    from_files = Detector(window=1).fit(folder)
    np.testing.assert_array_equal(from_files.anomaly_score(files), expected)
    np.testing.assert_array_equal(
        detector.anomaly_score(np.stack([FAULTY, usual()]), RATE), expected
    )
    assert detector.anomaly_score((FAULTY, RATE)) == detector.anomaly_score(files[0]) == expected[0]
    assert list(from_files.predict(files)) == [1, 0]
    with pytest.raises(AsdpoolError, match="pass sample_rate"):
        detector.predict([FAULTY])


def test_the_audit_names_each_bad_reference_and_none_matters(detector):
    hiss = seeded("hiss").normal(0, 0.2, RATE)
    bad = [np.full(RATE, 0.25), np.clip(20 * NORMAL[1], -1, 1), NORMAL[2], hiss]
    dirty = Detector(window=1).fit([*NORMAL, *bad], RATE)
    assert [(finding.recording, finding.issue, finding.action) for finding in dirty.audit_] == [
        ("array 20", "silent", "left out"),
        ("array 21", "clipped", "left out"),
        ("array 22", "duplicate", "counted once"),
        ("array 23", "outlier", "left out"),
    ]
    assert dirty.anomaly_score(FAULTY, RATE) == pytest.approx(detector.anomaly_score(FAULTY, RATE))
    [finding] = Detector("logmel", "paper").fit([*NORMAL, hiss], RATE).audit_
    assert finding.action.startswith("kept")


def test_a_second_operating_mode_is_normal():
    mode = [hum(f"mode {n}", faulty=True) for n in range(4)]
    fitted = Detector().fit([*NORMAL, *mode[:3]], RATE)
    assert fitted.audit_ == []
    assert (
        fitted.anomaly_score(mode[3], RATE)
        < Detector().fit(NORMAL, RATE).anomaly_score(mode[3], RATE) / 5
    )


def test_too_few_recordings_for_the_rate():
    with pytest.raises(AsdpoolError, match=r"18 recordings .* below 0\.0527, and 0\.01 needs 99"):
        Detector(false_alarm_rate=0.01).fit(NORMAL[:18], RATE)
    assert Detector(false_alarm_rate=0.0527).fit(NORMAL[:18], RATE).false_alarm_rate_ == 0.0527
    with noted("rate", "9 recordings", "0.1", "19"):
        fitted = Detector().fit(NORMAL[:9], RATE)
    assert fitted.false_alarm_rate_ == 0.1
    assert fitted.predict(FAULTY, RATE) == 1
    pair = Detector().fit(NORMAL[:2], RATE)
    assert pair.anomaly_score(FAULTY, RATE) > pair.anomaly_score(usual(), RATE)
    with pytest.raises(AsdpoolError, match="no alarms"):
        pair.predict(FAULTY, RATE)
    with pytest.raises(AsdpoolError, match="at least two distinct"):
        Detector().fit([NORMAL[0]] * 3, RATE)


@pytest.mark.slow
def test_the_rate_holds_for_recordings_of_correlated_windows():
    def recording(name):
        """Its 10 windows share a level and a colour that other recordings lack."""
        random = seeded(name)
        return np.convolve(hum(name, 2, rate=8000), random.normal([1, 0, 0], 0.15), "same")

    alarms = []
    for trial in range(12):
        fitted = Detector(false_alarm_rate=0.1, window=0.2, sample_rate=8000)
        fitted.fit([recording(f"{trial} {n}") for n in range(19)], 8000)
        alarms += list(fitted.predict([recording(f"{trial} new {n}") for n in range(10)], 8000))
    assert 0 < np.mean(alarms) <= 0.15


def test_one_long_recording_is_calibrated_on_blocks_and_alarms_have_times():
    with noted("stretches", "19 blocks"):
        fitted = Detector(window=1).fit(hum("long", 57), RATE)
    pieces = [
        FAULTY if n in (2, 6, 7, 9) else np.roll(hum("long", 57), 1)[n * RATE :][:RATE]
        for n in range(14)
    ]
    pieces[12] = np.zeros(RATE)

    def events():
        [heard] = fitted.detect(np.concatenate(pieces), RATE)
        return [(event.kind, event.start, event.end) for event in heard.events]

    assert events() == [("alarm", 2, 3), ("alarm", 6, 8), ("alarm", 9, 10), ("silent", 12, 13)]
    fitted.rule = "2/3"
    assert events() == [("alarm", 6, 10), ("silent", 12, 13)]


def levels(rule, windows):
    applied = Levels(rule)
    for window in windows:
        applied.add(window)
    applied.finish()
    assert applied.highest == max(window.level for window in windows)
    return np.array([window.level for window in windows])


@pytest.mark.parametrize(("m", "n"), [(1, 1), (2, 3), (3, 5), (4, 4)])
def test_the_rule_against_a_plain_count(m, n):
    scores = np.random.default_rng(m).random(60)
    high = scores > 0.5
    expected = [
        high[at]
        and any(high[s : s + n].sum() >= m for s in range(max(0, at - n + 1), min(at, 60 - n) + 1))
        for at in range(60)
    ]
    windows = [ScoredWindow(at, at + 1, score, None, None) for at, score in enumerate(scores)]
    assert list(levels(AlarmRule(m, n), windows) > 0.5) == expected


@pytest.mark.parametrize("hop", [1, 0.5, 0.25])
def test_one_click_in_overlapping_windows_does_not_satisfy_a_rule(hop):
    starts = [*np.arange(0, 2.1, hop), 2.1]
    for click in (0.6, 1.7, 2.5):
        windows = [
            ScoredWindow(at, at + 1, float(at < click < at + 1), None, None) for at in starts
        ]
        assert levels(AlarmRule(2, 3), windows).max() == 0
        assert levels(AlarmRule(1, 1), windows).max() == 1


def test_blocks_share_no_sound_and_outlive_short_additions():
    def spans(seconds, hop=1.0):
        return np.arange(0, seconds - 0.99, hop)[:, None] + [0, 1]

    overlapping = spans(40, 0.25)
    groups = held_out_groups([overlapping], 0.05, None)
    for number in range(18):
        assert overlapping[groups == number].max() <= overlapping[groups == number + 1].min()
    for added in (2, 40):
        assert held_out_groups([spans(57), *[spans(1)] * added], 0.05, None)[56] >= 18
    assert held_out_groups([spans(20), spans(21), spans(19)], 0.05, None).max() == 2


@pytest.mark.parametrize(
    ("length", "hop", "starts"),
    [(50, 1, [0]), (100, 1, [0]), (250, 1, [0, 100, 150]), (170, 0.5, [0, 50, 70])],
)
def test_windows_cover_everything_without_padding(length, hop, starts):
    wave = np.arange(length, dtype=np.float32)
    cuts = list(cut_windows(ArrayRecording(wave, 100), Windowing(1, hop, "0")))
    assert [cut.start for cut in cuts] == starts
    for cut in cuts:
        np.testing.assert_array_equal(cut.samples[:, 0], wave[cut.start : cut.start + 100])


def test_a_long_file_is_read_a_window_at_a_time(detector, tmp_path, monkeypatch):
    sizes, read = [], Recording.read
    monkeypatch.setattr(Recording, "read", lambda self, n: sizes.append(n) or read(self, n))
    assert detector.detect(write(tmp_path / "a.wav", hum("a", 30)))[0].seconds == 30
    assert set(sizes) == {RATE}


@pytest.mark.parametrize(
    ("wave", "fault"),
    [
        (NORMAL[0], None),
        (NORMAL[0] / 100, None),
        (NORMAL[0] * 50, None),  # floats beyond 1 have lost nothing
        (np.zeros(RATE), "silent"),
        (0.3 + seeded(0).integers(-1, 2, RATE) / 32768, "silent"),
        (np.where(np.arange(RATE) < 7000, NORMAL[0], 0), "silent"),
        (np.clip(NORMAL[0] * 10, -1, 1), "clipped"),
        (np.clip(NORMAL[0] * 10, -1, 1) / 4, "clipped"),
        (np.clip(NORMAL[0] * 20, -1, 1) + seeded(0).normal(0, 0.03, RATE), "clipped"),
    ],
)
def test_sensor_faults_are_never_normal(detector, wave, fault):
    for own_scale in (False, True):
        assert Signs.of(wave.astype(np.float32)[:, None], "0", own_scale).fault(NO_SIGNS) == fault
    if fault:
        assert detector.detect(wave, RATE)[0].status == "sensor-fault"
        assert detector.predict(wave, RATE) == 1


def test_a_higher_rate_hears_a_fault_above_8_khz():
    normal = [hum(n, rate=48_000) for n in range(19)]
    whistle = normal[0] + 0.05 * np.sin(
        2 * np.pi * 15_000 * np.arange(48_000) / 48_000
    ) * np.hanning(48_000)
    assert Detector(sample_rate=RATE).fit(normal, 48_000).predict(whistle, 48_000) == 0
    [heard] = Detector().fit(normal, 48_000).detect(whistle, 48_000)
    assert heard.events[0].reason.low_hz < 15_000 < heard.events[0].reason.high_hz


def test_cancel_hears_a_fault_under_changing_background_noise():
    def stereo(name, faulty=False):
        noise = seeded(name).normal(0, seeded(f"level {name}").uniform(0.02, 0.2), RATE)
        return np.stack([hum(f"{name} near", faulty=faulty) / 10 + noise, noise], axis=1)

    normal, faulty = [stereo(n) for n in range(19)], [stereo(-n, True) for n in range(1, 11)]
    assert Detector(channel="cancel").fit(normal, RATE).predict(faulty, RATE).all()
    assert Detector().fit(normal, RATE).predict(faulty, RATE).mean() < 0.7


def test_the_commands_and_their_exit_status(folder, tmp_path):
    saved, report = tmp_path / "pump.asd", tmp_path / "alarms.html"
    assert "20 recordings" in ok("fit", folder, "--out", saved).out
    good = write(tmp_path / "good.wav", usual(), subtype="FLOAT")
    bad = write(tmp_path / "<b>[red]bad.wav", FAULTY)
    assert "normal" in ok("detect", saved, good).out
    outcome = cli("detect", saved, good, bad, "--json", "--report", report)
    first, second = map(json.loads, outcome.out.splitlines())
    assert (outcome.status, first["alarm"], second["alarm"], second["p_value"]) == (
        1,
        False,
        True,
        1 / 21,
    )
    page = report.read_text()
    assert page.count("<audio") == page.count("data:image/jpeg") == 2
    assert "&lt;b&gt;[red]bad.wav" in page
    assert "<b>[red]bad.wav" in cli("detect", saved, bad).out
    outcome = cli("detect", saved, tmp_path / "absent.wav", bad, "--csv")
    assert "absent.wav" in outcome.error
    assert [row["status"] for row in csv.DictReader(io.StringIO(outcome.out))] == ["error", "alarm"]
    assert "not written by asdpool" in cli("detect", saved, good, "--report", good).error


def test_update_learns_a_false_alarm_without_the_old_recordings(folder, tmp_path):
    saved, alarm = tmp_path / "pump.asd", write(tmp_path / "alarm.wav", FAULTY)
    ok("fit", folder, "--out", saved)
    shutil.rmtree(folder)
    again = write(tmp_path / "again.wav", hum("again", faulty=True))
    assert cli("detect", saved, again, "--report", tmp_path / "a.html").status == 1
    assert "not available" in (tmp_path / "a.html").read_text()
    assert "21 recordings" in ok("fit", alarm, "--out", saved, "--update", "--force").out
    ok("detect", saved, alarm, again)
    assert (
        "keeps the detector's --window"
        in cli("fit", alarm, "--out", saved, "--update", "--window", 5).error
    )


def test_fit_refuses_abnormal_recordings_and_reports_unreadable_ones(folder, tmp_path):
    saved = tmp_path / "pump.asd"
    (folder / "garbled.wav").write_text("not audio at all")
    assert "garbled.wav" in cli("fit", folder, "--out", saved).error
    ok("fit", folder, "--out", saved, "--skip-bad")
    with pytest.raises(AsdpoolError, match=r"garbled\.wav"):
        Detector().fit(folder)
    write(tmp_path / "abnormal/a.wav", FAULTY)
    for folders in ([tmp_path], [folder, tmp_path / "abnormal"]):
        assert "labelled abnormal" in cli("fit", *folders, "--out", saved).error


def test_other_weights_are_refused(tmp_path):
    from tests.extract.encoders.tiny import write_tiny  # imports torch

    weights, other = (write_tiny("dasheng", tmp_path / str(seed), seed) for seed in (0, 1))
    fitted = Detector("dasheng", weights=weights).fit(NORMAL[:5], RATE)
    fitted.save(tmp_path / "d")
    assert Detector.load(tmp_path / "d").anomaly_score(FAULTY, RATE) == fitted.anomaly_score(
        FAULTY, RATE
    )
    with pytest.raises(AsdpoolError, match="other encoder weights"):
        Detector.load(tmp_path / "d", weights=other)


def test_the_engine_raises_an_alarm_with_the_window_that_completes_the_rule():
    wave = np.concatenate([FAULTY, usual(), FAULTY, FAULTY, 0 * FAULTY, *[usual()] * 5])
    fitted = Detector(rule="2/3").fit(NORMAL, RATE).fitted_
    engine = AlarmEngine(fitted)
    for _, windows in fitted.front_end.stream([Input("a", wave=(wave, RATE))]):
        steps = [step for window in windows for step in engine.push(window, 0.0)]
    events = {step.window.start: step.events for step in steps if step.events}
    assert events == {2: ["raised"], 4: ["sensor-fault"], 9: ["sensor-ok", "cleared"]}
    assert [step.window.start for step in steps if step.scored.alarm] == [0, 2, 3]


def test_an_endless_iterator_gets_each_verdict_before_the_next_recording_is_asked_for(detector):
    asked = []
    verdicts = detector.iter_detect((asked.append(n) or FAULTY for n in itertools.count()), RATE)
    assert [(next(verdicts).status, len(asked)) for _ in range(2)] == [("alarm", 1), ("alarm", 2)]


def test_setting_the_rate_takes_effect_at_once():
    fitted, loose = (Detector(false_alarm_rate=rate).fit(NORMAL, RATE) for rate in (0.05, 0.5))
    assert fitted.threshold_ > loose.threshold_
    fitted.false_alarm_rate = 0.5
    assert (fitted.false_alarm_rate_, fitted.threshold_) == (0.5, loose.threshold_)
    with pytest.raises(AsdpoolError, match="fraction"):
        fitted.false_alarm_rate = 5
    with pytest.raises(AsdpoolError, match="needs 99"):
        fitted.false_alarm_rate = 0.01
    assert (fitted.false_alarm_rate, fitted.threshold_) == (0.5, loose.threshold_)
