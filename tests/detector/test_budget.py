"""A budget of false alarms as users meet it: in `fit`, `detect`, `info` and `assess`."""

import itertools
import json
from functools import cache

import numpy as np
import pytest

from asdpool import AsdpoolError, Detector
from asdpool.audio.waves import resample
from asdpool.detector.calibration.target import Budget
from tests.detector.notes import notes_by_kind
from tests.support import RATE, cli, hum, ok, seeded, write

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")

WINDOW, OPTIONS = 10, ("--false-alarms", "1/day", "--encoder", "logmel")
window_of_hum = cache(lambda name, faulty: hum(name, WINDOW, faulty=faulty))


def sound(pattern, name=""):
    """A window for each letter: . is normal, F faulty, C clipped, 0 silent, o far quieter."""
    gains = {"C": 30, "0": 0, "o": 0.02}
    clips = (
        np.clip(gains.get(letter, 1) * window_of_hum((name, at), letter == "F"), -1, 1)
        for at, letter in enumerate(pattern)
    )
    return list(clips)


def slammed(wave, at, gain=0.6):
    burst = gain * seeded("slam").normal(size=RATE) * np.exp(-np.arange(RATE) / RATE * 5)
    wave = wave.copy()
    wave[round(at * RATE) :][:RATE] += burst.astype(np.float32)
    return np.clip(wave, -1, 1)


def alarms(heard):
    """The start and end of each alarm, in seconds of the whole stream."""
    found, offset = [], 0
    for verdict in heard:
        for event in verdict.events:
            if event.kind == "alarm":
                found.append([offset + event.start, offset + event.end])
            elif event.kind == "ongoing":
                found[-1][1] = offset + event.end
        offset += verdict.seconds
    return found


def notes_of(action):
    with notes_by_kind() as texts:
        action()
    return texts


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("budget")
    for number, wave in enumerate(sound("." * 24, "normal")):
        write(root / f"normal/{number}.wav", wave)
    made = ok("fit", root / "normal", "--out", root / "pump.asd", *OPTIONS)
    return root, made


@pytest.fixture(scope="module")
def saved(folder):
    return folder[0] / "pump.asd"


@pytest.fixture(scope="module")
def detector(saved):
    return Detector.load(saved)


@pytest.mark.parametrize(
    ("text", "hours", "shown"),
    [
        *((text, 24, "1/day") for text in ("1/day", " 1 / Day", "1 per day", "1 a day", "1/d")),
        *((text, 24, "1/day") for text in ("1/days", "1.0/day", "1 alarm per day", "1x/day")),
        *((text, 2, "0.5/hour") for text in ("0.5/hour", ".5/h", "0,5/hr", "5e-1/hours")),
        ("2/week", 84, "2/week"),
        ("1/8h", 8, "1/8 hours"),
        ("1 every 2 weeks", 336, "1/2 weeks"),
        ("1/month", 720, "1/month"),
    ],
)
def test_a_budget_is_read_as_people_type_it(text, hours, shown):
    budget = Budget.parse(text)
    assert (budget.seconds / 3600, str(budget)) == (hours, shown)
    assert Budget.parse(shown) == budget


@pytest.mark.parametrize(
    "text",
    [
        "",
        "1",
        0.05,
        "5%",
        "0.5/shift",
        "day",
        "0/day",
        "-1/day",
        "1/0 days",
        "1/m",
        "1,000/day",
        "nan/day",
        "99/h",
    ],
)
def test_what_is_no_budget_is_refused(text):
    with pytest.raises(AsdpoolError, match="a budget of false alarms is"):
        Detector(false_alarms=text)


def test_fit_says_that_it_extrapolates_and_what_would_confirm_it(folder):
    _, made = folder
    assert all(fact in made.err for fact in ("1/day", "4 minutes", "3 days"))
    few = Detector("logmel", false_alarms="1/day")
    said = notes_of(lambda: few.fit([hum(n) for n in range(6)], RATE))
    assert "faint" in said["extrapolated"]
    assert "1/day (extrapolated); an alarm needs 40 s of 60 s above" in made.out


def test_a_stricter_budget_never_falls_back_to_a_looser_one(saved):
    budgets = ("1/hour", "1/day", "1/week", "1/year")
    loaded = [Detector.load(saved, false_alarms=budget) for budget in budgets]
    assert (np.diff([fitted.threshold_ for fitted in loaded]) > 0).all()
    assert tuple(fitted.false_alarms for fitted in loaded) == budgets


def test_a_fault_raises_the_same_alarms_however_the_files_are_cut(detector):
    clips = sound("..FFF.F..FF.......FFFF.")
    wave, expected = np.concatenate(clips), [[20, 110], [180, 220]]
    heard = detector.detect(clips, RATE)
    assert alarms(heard) == alarms(detector.detect(wave, RATE)) == expected
    assert alarms(detector.detect(np.split(wave, [30 * RATE, 190 * RATE]), RATE)) == expected
    assert "".join(".F"[verdict.alarm] for verdict in heard) == "..FFF.F..FF.......FFFF."
    assert all(verdict.events[0].reason.kind == "tone" for verdict in heard if verdict.alarm)
    # A score is still a recording's own.
    assert [verdict.score for verdict in heard] == list(
        detector.anomaly_score(clips[::-1], RATE)[::-1]
    )
    odd = np.split(wave[: 171 * RATE], 9)
    assert len(alarms(detector.detect(odd, RATE))) == 1


@pytest.mark.parametrize("gain", [0.2, 3])
def test_a_slam_across_two_windows_raises_nothing_even_if_it_clips(detector, gain):
    wave = slammed(np.concatenate(sound("......")), 29.8, gain)
    [whole], apart = detector.detect(wave, RATE), detector.detect(np.split(wave, 6), RATE)
    assert [verdict.score > verdict.threshold for verdict in apart] == [0, 0, 1, 1, 0, 0]
    assert {(verdict.status, verdict.events) for verdict in (whole, *apart)} == {("normal", ())}
    assert ("clipped" in [note.kind for note in whole.notes]) == (gain > 1)


@pytest.mark.slow
@pytest.mark.parametrize(("window", "hop"), [(10, 2.5), (2, 2), (2, 0.5)])
def test_other_windows_ignore_a_slam_and_raise_a_fault(window, hop):
    normal = [hum(("short", n), window) for n in range(20)]
    fitted = Detector("logmel", false_alarms="1/day", window=window, hop=hop).fit(normal, RATE)
    wave = slammed(hum("long", 120), 9.8)
    wave[70 * RATE :] = hum("long", 120, faulty=True)[70 * RATE :]
    [heard] = fitted.detect(wave, RATE)
    assert (
        max(verdict.score or np.inf for verdict in heard.timeline if verdict.end < 25)
        > fitted.threshold_
    )
    [(start, end)] = alarms([heard])
    assert (70 - window <= start <= 70, end) == (True, 120)


def test_sensor_faults_and_standstills_in_a_stream(detector):
    def statuses(pattern):
        return [verdict.status for verdict in detector.detect(sound(pattern), RATE)]

    assert statuses(".CCCC") == ["normal", *["sensor-fault"] * 4]
    assert statuses("..0..") == ["normal", "normal", "sensor-fault", "normal", "normal"]
    # Only running time counts, so a machine that runs in short turns can raise an alarm.
    assert statuses("FFoooooFF") == ["alarm"] * 2 + ["quiet"] * 5 + ["alarm"] * 2


def test_an_endless_iterator_waits_only_while_an_alarm_may_come(detector):
    asked, clips = [], itertools.cycle(sound(".....FFFFF"))
    heard = detector.iter_detect((asked.append(1) or clip for clip in clips), RATE)
    said = [(next(heard).status[0], len(asked)) for _ in range(10)]
    assert said == [*[("n", 4)] * 4, ("n", 5), *[("a", 9)] * 4, ("a", 10)]
    asked, clips = [], itertools.chain(sound("F"), itertools.cycle(sound("o")))
    next(detector.iter_detect((asked.append(1) or clip for clip in clips), RATE))
    assert len(asked) == 13


def test_a_short_file_never_passes_in_silence(saved, tmp_path):
    (normal,), (faulty,) = sound("."), sound("F")
    cases = [(normal, "normal", 0), (faulty, "alarm", 1), (slammed(normal, 4, 0.2), "normal", 0)]
    for wave, *expected in cases:
        outcome = cli("detect", saved, write(tmp_path / "one.wav", wave), "--json")
        line = json.loads(outcome.out)
        assert [line["status"], outcome.status] == expected
        assert all(fact in outcome.err for fact in ("10 s", "1/day", "40 s"))
        assert [note["kind"] for note in line["notes"]] == ["short"]


def test_undecided_sound_passes_for_healthy_in_no_output(saved, tmp_path):
    file, page = write(tmp_path / "one.wav", np.concatenate(sound("F.F"))), tmp_path / "page.html"
    for options in (["--json"], ["--csv"], ["--skip-bad"], ["--report", page]):
        outcome = cli("detect", saved, file, *options)
        assert outcome.status == 2
        assert "one.wav: abnormal, but too short to decide" in outcome.err
        assert "undecided" in outcome.out
        assert "too briefly" not in outcome.out
    assert "recordings: undecided<b>1</b>" in page.read_text("utf-8")


def test_what_too_little_sound_can_decide(detector):
    def statuses(*waves):
        return [verdict.status for verdict in detector.detect(waves, RATE)]

    assert statuses(*sound(".F.")) == ["normal"] * 3
    assert statuses(*sound(".F")) == ["normal", "undecided"]
    assert statuses(slammed(hum("two", 20), 9.8)) == ["normal"]
    assert statuses(slammed(hum("three", 30), 9.8, 3)) == ["normal"]
    assert statuses(*sound("C")) == ["sensor-fault"]
    assert statuses(*(slammed(clip, 4) for clip in sound("..."))) == ["alarm"] * 3
    assert statuses(hum("less", 2)) == ["normal"]
    assert statuses(hum("less", 2, faulty=True)) == ["undecided"]


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [1, 2, 5, 8])
def test_files_shorter_than_a_window_keep_the_budget(detector, seconds):
    wave = slammed(hum("cut", 200), 39.8)
    wave[120 * RATE :] = hum("cut", 200, faulty=True)[120 * RATE :]
    files = np.split(wave, 200 // seconds)
    heard = detector.detect(files, RATE)
    assert alarms(heard) == [[120, 200]]
    assert (
        max(verdict.score for verdict in heard[64 // seconds : 120 // seconds])
        < detector.threshold_
    )
    assert [verdict.score for verdict in heard[:12]] == list(
        detector.anomaly_score(files[:12], RATE)
    )
    for reason in (event.reason for verdict in heard for event in verdict.events):
        assert 0 == reason.window_start <= reason.start <= reason.end <= seconds


def test_only_short_files_in_a_row_are_joined_and_only_under_a_budget(saved, detector):
    short, plain = np.split(hum("short", 10), 2), Detector.load(saved, false_alarm_rate=0.05)
    [alone] = plain.anomaly_score(short[1:], RATE)
    assert plain.anomaly_score(short, RATE)[1] == alone != detector.anomaly_score(short, RATE)[1]
    for before in ((hum("whole", 10), RATE), (hum("slow", 2, rate=8000), 8000)):
        assert detector.anomaly_score([before, (short[1], RATE)])[1] == alone
    silent = detector.detect([*short, 0 * short[0], *np.split(hum("on", 40), 20)], RATE)
    # The next files are scored with the silence, which makes them quiet.
    assert [found.status for found in silent if found.alarm and found.status != "quiet"] == [
        "sensor-fault"
    ]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        *(("...FFF", "nnnuuu"), ("F....F", "nnnnnu"), ("..FF.", "nnuun"), ("FFF.", "uuun")),
        *(("....Fo", "nnnnuq"), ("....CC", "nnnnnn"), ("...CCC", "nnnuuu"), ("...F.", "nnnnn")),
    ],
)
def test_an_ending_is_undecided_if_more_of_it_would_raise_an_alarm(detector, pattern, expected):
    heard = detector.detect(sound(pattern), RATE)
    assert "".join(verdict.status[0] for verdict in heard) == expected
    assert ("short" in [note.kind for note in heard[-1].notes]) == ("u" in expected)


def test_a_slam_at_the_end_is_normal(detector):
    [heard] = detector.detect(slammed(np.concatenate(sound(".....")), 44), RATE)
    assert (heard.status, heard.timeline[-1].score > heard.threshold) == ("normal", True)


def test_a_folder_is_one_stream_in_the_natural_order(saved, tmp_path):
    for number, wave in enumerate(sound(".F......FFFF")):
        write(tmp_path / f"day/{number}.wav", wave)
    outcome = cli("detect", saved, tmp_path / "day", "--report", tmp_path / "page.html")
    rows = outcome.out.split(str(tmp_path / "day"))[1:]
    assert [row.split()[1] for row in rows] == ["normal"] * 8 + ["alarm"] + ["ongoing"] * 3
    assert (outcome.status, outcome.err) == (1, "")
    assert "too briefly for an alarm" in rows[1]
    assert "alarms raised in 2 minutes<b>1</b>" in (tmp_path / "page.html").read_text("utf-8")
    (tmp_path / "day/9.wav").write_bytes(b"RIFF")
    outcome = cli("detect", saved, tmp_path / "day", "--json")
    statuses = [json.loads(line)["status"] for line in outcome.out.splitlines()]
    assert (outcome.status, statuses[8:]) == (2, ["undecided", "error", *["undecided"] * 2])


def test_another_sample_rate_has_the_same_policy(detector):
    clips = [resample(clip, RATE, 8000) for clip in sound("......FFFF")]
    heard = detector.detect(clips, 8000)
    assert alarms(heard) == [[60, 100]]
    assert {verdict.threshold for verdict in heard} == {detector.threshold_}


def test_a_threshold_overrides_the_budget_and_keeps_its_persistence(saved):
    assert "1/day" in notes_of(lambda: Detector.load(saved, threshold=0))["rate"]
    low, high = (Detector.load(saved, threshold=level) for level in (-50, 1e4))
    assert (low.threshold_, low.rule, alarms(low.detect(sound("...."), RATE))) == (
        *(-50, "4/6", [[0, 40]]),
    )
    assert not high.predict(sound("FFFFF"), RATE).any()
    assert "no rate is promised" in high.describe()


def test_a_threshold_without_a_budget_judges_each_recording(tmp_path):
    normal = [hum(n) for n in range(5)]
    Detector("logmel", threshold=1e4).fit(normal, RATE).save(tmp_path / "d")
    faulty = [hum("faulty", faulty=True)]
    assert list(Detector.load(tmp_path / "d").predict(faulty, RATE)) == [0]
    assert list(Detector.load(tmp_path / "d", threshold=9).predict(faulty, RATE)) == [1]
    assert list(Detector.load(tmp_path / "d", false_alarm_rate=0.2).predict(faulty, RATE)) == [1]


def test_a_rule_of_the_users_gets_its_own_threshold(saved, detector, tmp_path):
    assert "--rule auto" in notes_of(lambda: Detector.load(saved, rule="1/1"))["rate"]
    quick = Detector.load(saved, rule="1/1")
    assert quick.threshold_ > detector.threshold_
    assert alarms(quick.detect(sound(".F."), RATE)) == [[10, 20]]
    quick.save(tmp_path / "quick")
    assert Detector.load(tmp_path / "quick").rule == "1/1"
    assert Detector.load(tmp_path / "quick", rule="auto").threshold_ == detector.threshold_


def test_lasting_odd_sound_among_the_references_is_named():
    waves = [hum(n) + (20 <= n < 26) * 0.1 * np.sin(np.arange(RATE) * n / 9) for n in range(40)]
    fitted = Detector(
        "logmel", false_alarms="1/day", group="none", drop_isolated=False, density_cap=0.5
    )
    assert "lifts the threshold" in fitted.fit(waves, RATE).audit_[-1].detail


def test_too_little_sound_gives_no_alarms_and_long_windows_a_late_one():
    two = Detector("logmel", false_alarms="1/day").fit([hum(1), hum(2)], RATE)
    with pytest.raises(AsdpoolError, match="calibrating needs three"):
        two.detect([hum(3)], RATE)
    long = Detector("logmel", false_alarms="1/day", window=20)
    said = notes_of(lambda: long.fit([hum(n, 20) for n in range(3)], RATE))
    assert "80 s" in said["rate"]
    assert list(long.predict([hum(4, 20)] * 3, RATE)) == [0] * 3


def test_the_budget_is_kept_by_an_update_and_ended_by_a_rate(saved, detector, tmp_path):
    (copy := tmp_path / "own.asd").write_bytes(saved.read_bytes())
    new = write(tmp_path / "new.wav", sound(".", "new")[0])
    assert "1/day (extrapolated)" in ok("fit", new, "--out", copy, "--update").out
    assert "1/week" in ok("fit", new, "--out", copy, "--remove", "--false-alarms", "1/week").out
    shown = " ".join(ok("info", copy).out.split())
    for fact in ("rule 4/6", "false alarms 1/week", "clear rule 5/6", "extrapolated yes"):
        assert fact in shown
    assert "false alarm rate" not in shown
    ok("fit", new, "--out", copy, "--update", "--false-alarm-rate", "0.1")
    plain = Detector.load(copy)
    assert (plain.false_alarms, plain.rule, plain.false_alarm_rate_) == (None, "1/1", 0.1)
    plain.remove(new).false_alarms = "1/day"
    assert (plain.rule, plain.threshold_) == ("4/6", pytest.approx(detector.threshold_))


@pytest.mark.parametrize("other", [("--false-alarms", "1/day"), ("--threshold", 3)])
def test_two_ways_to_set_the_threshold_are_refused(folder, saved, other, tmp_path):
    normal, both = folder[0] / "normal", ("--false-alarm-rate", 0.05, *other)
    for command in (("fit", normal, "--out", tmp_path / "d"), ("detect", saved, normal)):
        outcome = cli(*command, *both)
        assert outcome.status == 2
        assert f"error: --false-alarm-rate and {other[0]} both set the threshold" in outcome.err
    assert "a threshold is a score" in cli("detect", saved, normal, "--threshold", "nan").err


def test_assess_also_hears_the_recordings_in_a_row(saved, tmp_path):
    for kind, pattern in (("normal", ".F..."), ("faulty", "FFFFF")):
        for number, wave in enumerate(sound(pattern, "assess" + kind)):
            write(tmp_path / f"{kind}/{number}.wav", wave)
    command = ("assess", saved, "--normal", tmp_path / "normal", "--faulty", tmp_path / "faulty")
    assert json.loads(ok(*command, "--json").out)["in_a_row"] == {
        "budget": "1/day",
        "normal": {"seconds": 50, "alarms": 0, "recordings_in_alarm": 0},
        "faulty": {"seconds": 50, "alarms": 1, "recordings_in_alarm": 5},
    }
    assert "50 s of faulty sound; alarms raised: 1, over 5 of 5" in ok(*command).out
