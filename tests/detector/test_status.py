"""A sensor's signs are judged against the references, and only a known standstill is `off`."""

import json

import numpy as np
import pytest
import scipy.signal
import soundfile

from asdpool import AsdpoolError, Detector, Watcher
from asdpool.detector.engine import AlarmEngine
from asdpool.detector.signal.inputs import Input
from asdpool.detector.signal.sensor import NO_SIGNS, Signs
from tests.support import RATE, cli, hum, seeded, write

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")


def noise(name, level, seconds=1):
    return seeded(name).normal(0, level, seconds * RATE)


def integers(wave, bits=16):
    full = 2 ** (bits - 1)
    return np.clip(np.round(wave * full), -full, full - 1).astype(f"int{bits}")


def gated(name, share):
    return hum(name) * (np.arange(RATE) > share * RATE)


def muffled(wave):
    return 0.1 * scipy.signal.sosfilt(scipy.signal.butter(2, 400, fs=RATE, output="sos"), wave)


def statuses(detector, waves):
    return [verdict.status for verdict in detector.detect(list(waves), RATE)]


def fitted(make=hum, more=(), encoder="logmel", **options):
    references = [*map(make, range(24)), *more]
    return Detector(encoder, false_alarm_rate=0.1, window=1).fit(references, RATE, **options)


#: How a working sensor sounds, and then the same one failed.
SENSORS = {
    "clips a little": (lambda n: integers(noise(n, 0.32)), integers(noise(0, 1)), "clipped"),
    "clips often": (lambda n: integers(noise(n, 0.6)), integers(noise(0, 4)), "clipped"),
    "own unit": (lambda n: noise(n, 32).clip(-100, 100), noise(0, 99).clip(-100, 100), "clipped"),
    "faint": (lambda n: integers(noise(n, 6e-5), 32), integers(noise(0, 1e-5), 32), "silent"),
    "gated": (lambda n: gated(n, 0.6), gated(0, 0.9), "silent"),
}


@pytest.mark.parametrize("sensor", SENSORS)
def test_what_the_references_do_is_normal_and_a_failure_is_still_found(sensor, tmp_path):
    make, failed, fault = SENSORS[sensor]
    detector = fitted(make, [failed, np.zeros(RATE)])
    left_out = {(finding.recording, finding.issue) for finding in detector.audit_}
    assert {("array 24", fault), ("array 25", "silent")} <= left_out
    assert sum(issue in ("silent", "clipped") for _, issue in left_out) == 2
    detector.save(tmp_path / "a.asd")
    detector = Detector.load(tmp_path / "a.asd")
    heard = statuses(detector, map(make, range(30, 40)))
    assert set(heard) <= {"normal", "alarm"}
    assert heard.count("normal") >= 7
    bad = detector.detect([failed, np.zeros(RATE)], RATE)
    assert [verdict.events[0].kind for verdict in bad] == [fault, "silent"]


def test_an_update_cures_a_false_sensor_fault_and_a_removal_brings_it_back():
    detector, (first, second) = fitted(), (np.clip(9 * hum(name), -1, 1) for name in "ab")
    assert statuses(detector, [second]) == ["sensor-fault"]
    with pytest.raises(AsdpoolError, match="--force"):
        detector.update(first, RATE)
    assert statuses(detector.update(first, RATE, force=True), [first]) == ["normal"]
    assert statuses(detector, [second, 0 * second])[1:] == ["sensor-fault"]
    assert statuses(detector, [second]) != ["sensor-fault"]
    assert statuses(detector.remove(first, RATE), [second]) == ["sensor-fault"]


def test_a_dead_sensor_is_never_learnt():
    dead = [integers(noise(n, 2e-5)) for n in range(5)]
    with pytest.raises(AsdpoolError, match="silent"):
        Detector().fit(dead, RATE)
    detector = fitted().update(dead, RATE, force=True)
    assert [finding.issue for finding in detector.audit_][:5] == ["silent"] * 5


def test_a_channel_may_be_dead_only_if_it_is_in_the_references():
    both, one = (Signs.of(np.c_[hum(0), gain * hum(1)], "cancel") for gain in (1, 0))
    assert (one.fault(both), one.fault(one), both.fault(one)) == ("silent", None, None)
    assert Signs.of(np.c_[hum(0), 0 * hum(1)], "mix").fault(NO_SIGNS) is None


@pytest.fixture(scope="module", params=[None, noise("off", 0.001, 8)], ids=["alone", "with off"])
def detector(request):
    return fitted(encoder="spectra", off=request.param)


def test_a_quieter_or_muffled_machine_is_never_off_or_normal(detector):
    gains = np.arange(-6, -55, -4)
    for wave in (hum("a"), hum("a", faulty=True), muffled(hum("a"))):
        heard = statuses(detector, (wave * 10 ** (gain / 20) for gain in gains))
        assert set(heard) <= {"alarm", "quiet"}
        assert set(heard[3:]) == {"quiet"}
    half = np.r_[hum("a", 0.5), muffled(hum("b", 0.5))]
    assert statuses(detector, [half, np.r_[hum("a", 3), muffled(hum("b", 3))]]) == ["quiet"] * 2


def test_a_standstill_is_off_only_by_its_recordings(detector):
    known = bool(len(detector.fitted_.off))
    still, covered, dead = detector.detect([noise("a", g) for g in (1e-3, 2e-4, 0)], RATE)
    assert (still.status, still.alarm) == (("off", False) if known else ("quiet", True))
    assert (still.score is None) == known == (still.anomaly_score < detector.threshold_)
    assert (covered.status, dead.status) == ("quiet", "sensor-fault")


def test_a_machine_turned_down_to_its_standstills_level_is_not_off(tmp_path):
    """Its tones are too faint to change an octave's level. The hall has a tone too."""
    time = np.arange(RATE) / RATE
    tones = sum(np.sin(2 * np.pi * hertz * time) for hertz in range(2150, 6500, 430))

    def hall(name):
        return noise(name, 0.001) + 0.0005 * np.sin(2 * np.pi * 1000 * time)

    def running(name):
        return 30 * (hall(name) + 0.00015 * tones)

    fitted(running, off=[hall(("off", n)) for n in range(8)]).save(tmp_path / "a.asd")
    detector = Detector.load(tmp_path / "a.asd")
    assert set(statuses(detector, (running(n) / 30 for n in range(30, 40)))) == {"quiet"}
    assert set(statuses(detector, map(hall, range(40, 60)))) == {"off"}


@pytest.mark.parametrize(("rate", "seconds"), [(200, 2), (1000, 0.2), (3200, 0.22), (48_000, 0.2)])
def test_chance_does_not_make_a_short_standstill_sound_like_the_machine(rate, seconds):
    waves = [seeded(n).normal(0, 0.001, round(rate * seconds)) for n in range(160)]
    detector = Detector().fit([50 * wave for wave in waves[:60]], rate, off=waves[60:120])
    assert [found.status for found in detector.detect(waves[120:], rate)].count("off") >= 36


def test_a_mono_file_among_stereo_ones_is_refused_for_its_channels(tmp_path):
    fitted(lambda n: np.c_[hum(n), hum((n, 1))]).save(saved := tmp_path / "a.asd")
    mono = write(tmp_path / "mono.wav", hum("a"))
    done = cli("fit", mono, "--update", "--out", saved)
    assert (done.status, "unreadable" in done.err, "channels" in done.err) == (2, False, True)
    assert Detector.load(saved).update(mono, skip_bad=True).audit_[0].issue == "unusable"
    with pytest.raises(AsdpoolError, match="unusable"):
        Detector.load(saved).update(mono)


def test_only_a_brief_quiet_next_to_a_standstill_is_a_stop():
    detector, still = fitted(off=noise("off", 0.001, 8)), noise("a", 0.001, 2)
    waves = (np.r_[0.05 * hum("a", seconds), still] for seconds in (1, 4))
    assert statuses(detector, waves) == ["off", "quiet"]


@pytest.mark.parametrize("count", [1, 3])
def test_standstills_among_the_references_hide_no_standstill(count):
    stopped = [noise(("among", n), 0.001) for n in range(count)]
    new = [noise(("new", n), 0.001) for n in range(10)]
    assert set(statuses(fitted(more=stopped, off=noise("off", 0.001, 8)), new)) == {"off"}
    if count == 1:  # which is left out
        assert set(statuses(fitted(more=stopped), new)) == {"quiet"}


def test_a_standstill_may_lie_below_the_floor_of_a_silent_sensor():
    off, still = (integers(noise(name, 6e-5, 4)) for name in ("off", "new"))
    assert statuses(fitted(), [still]) == ["sensor-fault"]
    assert statuses(fitted(off=off), [still, 0 * still]) == ["off", "sensor-fault"]


def test_quiet_fails_detect_and_counts_in_assess(detector, tmp_path):
    detector.save(saved := tmp_path / "a.asd")
    quiet = write(tmp_path / "quiet.wav", 0.05 * hum("a", faulty=True))
    done = cli("detect", saved, quiet, "--json")
    assert (done.status, json.loads(done.out)["events"][0]["kind"]) == (1, "quiet")
    found = detector.assess([hum(f"good {n}") for n in range(3)], [quiet], RATE)
    assert (found.auc, {row.faults_caught for row in found.rows}) == (1, {1})


def test_a_watch_says_once_that_it_is_quiet_and_when_that_ends(detector, tmp_path):
    detector.save(tmp_path / "a.asd")
    watcher = Watcher(Detector.load(tmp_path / "a.asd", rule="2/3"), RATE)
    events = watcher.feed(muffled(hum("a", 5)))
    assert [event.type for event in events if event.type != "window"] == ["quiet"]
    assert ({event["status"] for event in events[3:]}, watcher.alarm) == ({"quiet"}, True)
    assert "quiet-ended" in [event.type for event in watcher.feed(hum("b", 6))]


def test_a_restart_remembers_that_it_is_quiet(detector):
    first, second = AlarmEngine(detector.fitted_), AlarmEngine(detector.fitted_)
    for _, windows in first.detector.front_end.stream([Input("a", wave=(hum(0) / 20, RATE))]):
        first.push(next(windows), None)
    second.restore(json.loads(json.dumps(first.to_json())))
    assert second.quiet.open


@pytest.mark.slow
def test_real_clips_that_clip_are_found_and_muffled_ones_never_pass(shared):
    folder = shared / "audio/propeller"
    detector = Detector().fit(folder / "train")
    assert [v.status for v in detector.detect(folder / "test/abnormal")].count("sensor-fault") == 5
    normal = (soundfile.read(file)[0] for file in sorted(folder.glob("test/normal/*")))
    assert set(statuses(detector, map(muffled, normal))) <= {"quiet", "alarm"}
