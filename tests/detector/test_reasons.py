"""A known change is added to normal sound, and the reason must name it."""

import base64
import csv
import io
import itertools
import re
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from asdpool import Detector
from asdpool.audio.waves import resample
from asdpool.detector.archive import read_archive, write_archive
from asdpool.detector.reasons.changes import find_changes
from asdpool.detector.reasons.comparison import Comparison
from asdpool.detector.reasons.wording import SoundChange
from asdpool.detector.signal.summary import NO_SUMMARIES, Sound
from tests.support import RATE, cli, hum, seeded, write

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")
TIME = np.arange(2 * RATE) / RATE


def fan(name, seconds=2.0):
    return hum(name, seconds) / 4


def clicker(name, seconds=2.0):
    """Dull noise, with four ringing clicks at random times."""
    random, count = seeded(name), round(seconds * RATE)
    wave = np.convolve(random.normal(0, 0.002, count), 0.8 ** np.arange(30), "same")
    for at in random.integers(0, count - 400, 4):
        ring = np.exp(-np.arange(400) / 60) * random.normal(0, 0.02, 400)
        wave[at : at + 400] += ring
    return wave


def with_tone(wave, hertz, db, start=0.0, end=np.inf):
    """With a sine that lifts its place in a spectrum of 2048 Hann-weighted samples by `db`."""
    time, near = np.arange(len(wave)) / RATE, np.fft.rfftfreq(len(wave), 1 / RATE) - hertz
    floor = np.mean(np.abs(np.fft.rfft(wave)[np.abs(near) < 40]) ** 2) / len(wave)
    size = np.sqrt(floor * (10 ** (db / 10) - 1) * 6 / 2048)
    return wave + size * np.sin(2 * np.pi * hertz * time) * ((start <= time) & (time < end))


def with_noise(wave, db, start=0.0, end=np.inf, low=0, high=RATE / 2):
    """With noise of the wave's own colour, `db` above it, in a stretch of time and frequency."""
    time, hertz = np.arange(len(wave)) / RATE, np.fft.rfftfreq(len(wave), 1 / RATE)
    colour = np.sqrt(np.convolve(np.abs(np.fft.rfft(wave)) ** 2, np.full(401, 1 / 401), "same"))
    phases = np.exp(2j * np.pi * seeded("noise").random(len(hertz)))
    noise = np.fft.irfft(colour * phases * ((low <= hertz) & (hertz <= high)), len(wave))
    return wave + 10 ** (db / 20) * noise * ((start <= time) & (time < end))


def reason_for(detector, wave, rate=RATE):
    [heard] = detector.detect(wave, rate)
    assert heard.status == "alarm"
    return heard.events[0].reason


@pytest.fixture(scope="module", params=[(fan, "logmel"), (clicker, "logmel"), (fan, "spectra")])
def machine(request):
    sound, encoder = request.param
    return Detector(encoder).fit([sound(n) for n in range(19)], RATE), sound("new")


@pytest.mark.parametrize("db", [-10, -3, 3, 6])
def test_gain(machine, db):
    detector, wave = machine
    reason = reason_for(detector, wave * 10 ** (db / 20))
    assert reason.text == f"everything {abs(db)} dB {'louder' if db > 0 else 'quieter'}"
    assert (reason.kind, reason.db) == ("level", pytest.approx(db, abs=0.3))


@pytest.mark.parametrize(("hertz", "db"), [(437, 20), (2100, 14), (2100, 40), (6300, 25)])
def test_a_new_tone(machine, hertz, db):
    detector, wave = machine
    reason = reason_for(detector, with_tone(wave, hertz, db))
    assert reason.text.startswith("a new tone at ")
    assert (reason.hz, reason.db) == (pytest.approx(hertz, abs=4), pytest.approx(db, abs=3))
    assert (reason.start, reason.end, reason.seconds) == (0, 2, None)


@pytest.mark.parametrize("seconds", [0.15, 0.6])
def test_a_squeak_is_a_tone_and_no_bang(machine, seconds):
    detector, wave = machine
    reason = reason_for(detector, with_tone(wave, 3000, 45, 0.7, 0.7 + seconds))
    assert (reason.kind, reason.hz) == ("tone", pytest.approx(3000, abs=20))
    assert (reason.start, reason.seconds) == pytest.approx((0.7, seconds), abs=0.04)


@pytest.mark.parametrize(("seconds", "db"), [(0.05, 25), (0.2, 20), (0.5, 25)])
def test_a_bang(machine, seconds, db):
    detector, wave = machine
    reason = reason_for(detector, with_noise(wave, db, 1.0, 1.0 + seconds))
    assert reason.text.startswith("a bang of 0.")
    assert "in all bands" in reason.text
    assert (reason.start, reason.seconds) == pytest.approx((1.0, seconds), abs=0.03)


def test_knocks_are_counted_and_a_thud_has_its_bands(machine):
    detector, wave = machine
    fading = np.exp(-np.maximum(np.arange(len(wave)) / RATE - 0.5, 0) / 0.05)
    thud = fading * (with_noise(wave, 30, 0.5, 0.7, high=900) - wave)
    reason = reason_for(detector, wave + thud + np.roll(thud, RATE))
    assert (reason.kind, reason.count, reason.low_hz) == ("bang", 2, 0)
    assert 800 < reason.high_hz < 2000


def with_rms(wave, sound, db):
    return wave + sound * 10 ** (db / 20) * wave.std() / sound.std()


@pytest.mark.parametrize("per_second", [2, 7, 12])
@pytest.mark.parametrize("hertz", [None, 2500, 7900])
def test_knocks_have_a_rate_and_their_ring_is_no_tone(machine, per_second, hertz):
    detector, wave = machine
    since = (TIME - 0.1) % (1 / per_second)
    ring = np.sin(2 * np.pi * hertz * since) if hertz else seeded("knock").normal(size=len(TIME))
    reason = reason_for(detector, with_rms(wave, ring * np.exp(-since / 0.008), 15))
    assert (reason.kind, reason.per_second) == ("bang", pytest.approx(per_second, rel=0.03))
    assert reason.text.startswith(f"knocks, {per_second} a second, ")
    assert "tone" not in reason.text


@pytest.mark.parametrize("starts", [[0.7], [0.2, 0.35, 1.0, 1.3]])
def test_single_or_irregular_knocks_have_no_rate(machine, starts):
    detector, wave = machine
    since = TIME - np.append(-1, starts)[np.searchsorted(starts, TIME)]
    ring = np.sin(2 * np.pi * 7900 * since) * np.exp(-since / 0.01)
    reason = reason_for(detector, with_rms(wave, ring, 10))
    assert (reason.kind, reason.count, reason.per_second) == ("bang", len(starts), None)


def test_a_pitch_that_fades_slowly_is_a_squeak(machine):
    detector, wave = machine
    since = np.maximum(TIME - 0.7, 0)
    ring = np.sin(2 * np.pi * 5200 * since) * np.exp(-since / 0.06)
    reason = reason_for(detector, with_rms(wave, ring, 0))
    assert (reason.kind, reason.hz) == ("tone", pytest.approx(5200, abs=20))


def squeal(swing, per_second):
    turns = swing / per_second * np.sin(2 * np.pi * per_second * TIME)
    return np.sin(2 * np.pi * 3000 * TIME + turns)


def syllables():
    phase = 2 * np.pi * np.cumsum(140 + 20 * np.sin(2 * np.pi * 0.7 * TIME)) / RATE
    voice = sum(np.sin(number * phase) / number for number in range(1, 25))
    return voice * np.maximum(0, np.sin(2 * np.pi * 4 * TIME))


@pytest.mark.parametrize(
    ("sound", "hertz"),
    [(squeal(100, 6), 3000), (squeal(400, 5), 3000), (squeal(800, 2), 3000), (syllables(), 500)],
)
def test_a_warble_or_a_voice_gets_only_a_band_and_a_level(machine, sound, hertz):
    detector, wave = machine
    reason = reason_for(detector, with_rms(wave, sound, 15))
    assert (reason.kind, reason.db > 6) == ("range", True)
    assert reason.low_hz < hertz < reason.high_hz
    assert not any(word in reason.text for word in ("bang", "knock", "tone"))


def motor(name, percent=0.0):
    """Six harmonics that follow the speed, beside noise and another machine's tone that do not."""
    random = seeded(name)
    hertz = 147 * (1 + percent / 100 + random.normal(0, 0.001))
    lines = sum(np.sin(2 * np.pi * n * hertz * TIME + n * n) / n for n in range(1, 7))
    return 0.01 * (lines + 0.2 * np.sin(2 * np.pi * 1234 * TIME) + random.normal(0, 0.2, len(TIME)))


def test_a_change_of_speed_is_named_with_its_size():
    detector = Detector().fit([motor(n) for n in range(19)], RATE)
    for percent in (2, -2, 3, -3, 5, -5, 10, -10):
        reason = reason_for(detector, motor("new", percent))
        assert (reason.kind, reason.percent) == ("speed", pytest.approx(percent, abs=0.4))
        assert reason.text == f"running {abs(percent)}% {'faster' if percent > 0 else 'slower'}"
    both = reason_for(detector, with_tone(motor("new", 3), 5000, 35)).text
    assert "running 3% faster" in both
    assert "a new tone at 5.0 kHz" in both
    beside_a_line = reason_for(detector, with_rms(motor("new"), np.sin(2 * np.pi * 910 * TIME), 10))
    assert (beside_a_line.kind, "running" in beside_a_line.text) == ("tone", False)


def test_the_csv_has_a_speed_a_rate_and_a_channel(tmp_path):
    def both(name, percent=0, added=0):
        return np.c_[motor(name, percent), motor((name, 1), percent) + added]

    Detector().fit([both(n) for n in range(19)], RATE).save(tmp_path / "a.asd")
    knocks = 0.1 * np.exp(-((TIME - 0.1) % 0.25) / 0.008) * seeded("knock").normal(size=len(TIME))
    files = (
        write(tmp_path / "a.wav", both("a", 5)),
        write(tmp_path / "b.wav", both("b", 0, knocks / 3)),
    )
    faster, knocking = csv.DictReader(
        cli("detect", tmp_path / "a.asd", *files, "--csv").out.splitlines()
    )
    assert float(faster["reason_percent"]) == pytest.approx(5, abs=0.4)
    assert float(knocking["reason_per_second"]) == pytest.approx(4, abs=0.1)
    assert (faster["reason_channel"], knocking["reason_channel"]) == ("", "1")


def test_a_speed_that_the_references_have_is_no_change_of_speed():
    detector = Detector().fit([motor(n, 5 * (n % 2)) for n in range(20)], RATE)
    for percent in (0, 5):
        assert "running" not in reason_for(detector, with_noise(motor("new", percent), 10)).text
    assert reason_for(detector, motor("new", -4)).kind == "speed"


def speeds_named(wave, rate, normal):
    """Whether or not it would raise an alarm."""
    sound = Sound(wave, rate, RATE)
    found = find_changes(Comparison(sound, sound.summary(), normal, 8000, False), (0, 8000))
    return [change.percent for change in found if change.kind == "speed"]


def test_a_machine_without_tones_shows_its_speed_in_the_ripple_of_its_noise():
    echoes = np.r_[1, seeded("housing").normal(0, 0.02, 500)]

    def blower(name):
        return np.convolve(seeded(name).normal(0, 0.01, 4 * RATE), echoes).astype(np.float32)

    normal = np.array([Sound(blower(n), RATE, RATE).summary() for n in range(12)])
    for percent in (0, 2, -3, 5, -10):
        named = speeds_named(blower("new"), RATE + 160 * percent, normal)
        assert named == ([pytest.approx(percent, abs=0.2)] if percent else [])


def test_hiss_that_lifts_all_bands_is_no_gain():
    echoes = np.r_[1, seeded("housing").normal(0, 0.04, 500)]
    waves = [np.convolve(seeded(n).normal(0, 0.01, 2 * RATE), echoes, "same") for n in range(20)]
    detector, hiss = Detector().fit(waves[1:], RATE), seeded("hiss").normal(size=2 * RATE)
    assert reason_for(detector, with_rms(waves[0], hiss, 5)).kind == "range"
    assert reason_for(detector, 2 * waves[0]).kind == "level"


def test_tones_that_come_and_go_in_normal_sound_are_not_blamed():
    detector = Detector().fit([with_tone(fan(n), 500 + 170 * n, 25) for n in range(19)], RATE)
    passing = with_tone(fan("new"), 4500, 22)
    assert reason_for(detector, 2 * passing).text == "everything 6 dB louder"
    assert reason_for(detector, with_tone(fan("new"), 4500, 50)).kind == "tone"


@pytest.mark.parametrize(("rate", "seconds"), [(2000, 1.0), (3200, 0.22)])
def test_a_change_of_speed_is_named_on_an_accelerometer(rate, seconds):
    time = np.arange(round(rate * seconds)) / rate

    def shaft(name, speed=1.0):
        lines = sum(np.sin(2 * np.pi * hertz * speed * time) for hertz in (49, 294, 588, 882))
        return 0.05 * lines + seeded(name).normal(0, 0.02, len(time))

    detector = Detector().fit([shaft(n) for n in range(19)], rate)
    assert reason_for(detector, shaft("new", 1.03), rate).text == "running 3% faster"


def test_a_fault_at_12_khz_on_one_channel_is_named_shown_and_played(tmp_path):
    """The channels are wired in antiphase, so that their mix is almost silent."""
    rate, time = 48_000, np.arange(24_000) / 48_000

    def stereo(name, whistle=0.0):
        wave = hum(name, 0.5, rate=rate)
        return np.column_stack([wave, whistle * np.sin(2 * np.pi * 12_000 * time) - wave])

    detector = Detector().fit([stereo(n) for n in range(19)], rate)
    [heard] = detector.detect(write(tmp_path / "a.wav", stereo("a", 0.1), rate))
    reason = heard.events[0].reason
    assert (reason.kind, reason.hz, reason.channel) == ("tone", pytest.approx(12_000, abs=12), 1)
    assert "12.0 kHz" in reason.text
    assert "channel 1" in reason.text
    assert reason_for(detector, 2 * stereo("b"), rate).text == "everything 6 dB louder"
    detector.write_report([heard], tmp_path / "page.html")
    [sound] = re.findall(r'data:audio/mpeg;base64,([^"]*)', (tmp_path / "page.html").read_text())
    played, played_rate = soundfile.read(io.BytesIO(base64.b64decode(sound)))
    spectrum, hertz = np.abs(np.fft.rfft(played)), np.fft.rfftfreq(len(played), 1 / played_rate)
    assert spectrum[abs(hertz - 12_000) < 9].max() > spectrum.max() / 2
    assert spectrum[abs(hertz - 200) < 9].max() > spectrum.max() / 2


def test_more_or_less_sound_in_a_range(machine):
    detector, wave = machine
    hiss = reason_for(detector, with_noise(wave, 10, low=2000, high=4000))
    assert (hiss.kind, hiss.db) == ("range", pytest.approx(10, abs=3))
    assert (hiss.low_hz, hiss.high_hz) == pytest.approx((2000, 4000), rel=0.2)
    spectrum = np.fft.rfft(wave)
    spectrum[len(spectrum) // 2 :] /= 4
    muffled = reason_for(detector, np.fft.irfft(spectrum))
    assert muffled.text == "12 dB less sound at 3.9-8.0 kHz"


def test_a_known_tone_that_grows_is_not_new_and_a_second_change_is_named():
    detector = Detector().fit([with_tone(fan(n), 1000, 15) for n in range(19)], RATE)
    assert reason_for(detector, with_tone(fan("a"), 1000, 35)).text.startswith(
        "a louder tone at 1.0 kHz"
    )
    both = reason_for(detector, 2 * with_tone(with_tone(fan("a"), 1000, 15), 5000, 30)).text
    assert "everything 6 dB louder" in both
    assert "a new tone at 5.0 kHz" in both


def test_an_ignored_gain_is_never_the_reason():
    detector = Detector(ignore_gain=True).fit([fan(n) for n in range(19)], RATE)
    reason = reason_for(detector, with_tone(fan("new"), 2100, 45) / 3)
    assert reason.text == "a new tone at 2.1 kHz, 45 dB above normal"


def test_a_change_of_rhythm_alone_is_called_that():
    def pulsing(name, hertz):
        return fan(name, 4) * (1 + 0.3 * np.sin(2 * np.pi * hertz * np.arange(4 * RATE) / RATE))

    detector = Detector("spectra").fit([pulsing(n, 3) for n in range(19)], RATE)
    reason = reason_for(detector, pulsing("new", 6))
    assert (reason.kind, reason.start, reason.end) == ("other", 0, 4)
    assert reason.text.startswith("an unusual rhythm")


def test_reasons_survive_saving_and_another_sample_rate(machine, tmp_path):
    detector, wave = machine
    detector.save(tmp_path / "d")
    faster = resample(2 * wave.astype(np.float32), RATE, 44_100)
    assert reason_for(Detector.load(tmp_path / "d"), faster, 44_100).text == (
        "everything 6 dB louder"
    )


def test_a_detector_without_summaries_goes_by_its_vectors(tmp_path):
    detector, wave = Detector("logmel").fit([fan(n) for n in range(19)], RATE), fan("new")
    detector.save(tmp_path / "d")
    archive, _ = read_archive(tmp_path / "d")
    bare = [replace(reference, summaries=NO_SUMMARIES) for reference in archive.references]
    write_archive(tmp_path / "d", replace(archive, references=bare, grouping=None))
    Detector.load(tmp_path / "d").update(fan("one more"), RATE).save(tmp_path / "d")
    assert b"summaries" not in (tmp_path / "d").read_bytes()
    old = Detector.load(tmp_path / "d")
    assert reason_for(old, wave * 10 ** (3 / 20)).text == "everything 3 dB louder"
    tone = reason_for(old, with_tone(wave, 2100, 25))
    assert (tone.kind, tone.hz) == ("tone", pytest.approx(2100, rel=0.02))
    bang = reason_for(old, with_noise(wave, 20, 1.0, 1.2))
    assert (bang.kind, bang.seconds) == ("bang", pytest.approx(0.2, abs=0.06))


@pytest.mark.parametrize(("rate", "seconds"), [(200, 2), (1000, 2), (16_000, 0.1), (96_000, 0.3)])
def test_slow_sensors_short_windows_and_high_rates(rate, seconds):
    waves = [seeded(n).normal(0, 1e-3, round(rate * seconds)) for n in range(20)]
    detector = Detector(sample_rate=max(rate, RATE)).fit(waves[1:], rate)
    reason = reason_for(detector, 10 * waves[0], rate)
    assert (reason.kind, reason.db) == ("level", pytest.approx(20, abs=1.5))


def test_the_words():
    tone = SoundChange("tone", 1, 0, 1, 2090, 2110, 14.2, hz=2100)
    assert str(tone) == "a new tone at 2.1 kHz, 14 dB above normal"
    assert str(replace(tone, hz=440, seconds=2.54)).endswith(
        "440 Hz, 14 dB above normal, for 2.5 s"
    )
    bang = SoundChange("bang", 1, 0, 1, 437, 1844, 20, 0.208)
    assert str(bang) == "a bang of 0.2 s, at 440 Hz-1.8 kHz, 20 dB above the background"


REAL = {
    "valve": ("dcase2023/valve/train/*", slice(None, None, 6)),
    "propeller": ("propeller/train/**/*.flac", slice(3, None, 7)),
    **{
        name: (f"mimii/{name}/id_02/normal/*", slice(7, None)) for name in ("fan", "pump", "slider")
    },
}
# Each change, its kind, and whether the fields are right.
ADDED = {
    "a little louder": (lambda wave: wave * 2, "level", lambda why: abs(why.db - 6) < 2),
    "louder": (lambda wave: wave * 3.16, "level", lambda reason: abs(reason.db - 10) < 2),
    "quieter": (lambda wave: wave / 3.16, "level", lambda reason: abs(reason.db + 10) < 2),
    "low tone": (
        lambda wave: with_tone(wave, 700, 45),
        "tone",
        lambda reason: abs(reason.hz - 700) < 8,
    ),
    "tone": (
        lambda wave: with_tone(wave, 2100, 40),
        "tone",
        lambda reason: abs(reason.db - 40) < 6,
    ),
    "knock": (
        lambda wave: with_noise(wave, 25, 1, 1.05),
        "bang",
        lambda reason: abs(reason.seconds - 0.05) < 0.03,
    ),
    "slam": (
        lambda wave: with_noise(wave, 20, 1, 1.2),
        "bang",
        lambda reason: abs(reason.seconds - 0.2) < 0.05,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ["logmel", "spectra"])
def test_changes_added_to_real_recordings(shared, encoder):
    """Real clips hold changes of their own, which are sometimes the larger ones."""
    right = {name: [] for name in ADDED}
    for pattern, held_out in REAL.values():
        files = sorted((shared / "audio").glob(pattern))
        tests = files[held_out]
        detector = Detector(encoder, false_alarm_rate=0.125).fit(
            [file for file in files if file not in tests]
        )
        waves = [soundfile.read(file)[0] for file in tests]
        for wave, alarm in zip(waves, detector.predict(waves, RATE), strict=True):
            for name, (add, kind, fits) in () if alarm else ADDED.items():
                for event in detector.detect(add(wave), RATE)[0].events:
                    if why := event.reason:
                        right[name].append(why.kind == kind and fits(why))
    assert all(len(found) >= 8 and np.mean(found) >= 0.75 for found in right.values()), right


@pytest.mark.slow
@pytest.mark.parametrize("name", ["valve", "propeller", "pump", "slider"])
def test_a_change_of_speed_is_named_on_real_recordings(shared, name):
    pattern, held_out = REAL[name]
    files = sorted((shared / "audio").glob(pattern))
    waves = {file: soundfile.read(file, dtype="float32")[0] for file in files}
    tests = [waves.pop(file) for file in files[held_out]]
    normal = np.array([Sound(wave, RATE, RATE).summary() for wave in waves.values()])
    errors = []
    for wave, percent in itertools.product(tests, (0, 2, -3, 5, -10)):
        errors += [abs(n - percent) for n in speeds_named(wave, RATE + 160 * percent, normal)]
    assert len(errors) >= 2 / 3 * 4 * len(tests)
    assert max(errors) < 0.7
