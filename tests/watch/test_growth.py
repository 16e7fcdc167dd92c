"""`worsened`: a few times for a fault that grows, and not for one that is only unsteady."""

import numpy as np
import pytest
import soundfile

from asdpool import Detector
from asdpool.detector.signal.plain_sounds import with_sound
from asdpool.watch.growth import Growth
from tests.support import RATE, hum, ok, write
from tests.watch.plant import RULE, kinds, of, once

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")

#: Factors on the score, for so many steps.
NOISES = {
    "10%": lambda random, n: random.normal(1, 0.1, n),
    "25%": lambda random, n: random.normal(1, 0.25, n),
    "bangs": lambda random, n: random.normal(1, 0.1, n) + 10 * (random.random(n) < 0.02),
    "comes and goes": lambda random, n: random.normal(1, 0.1, n) * (random.random(n) < 0.7),
    "wanders": lambda random, n: 1 + np.convolve(random.normal(0, 0.05, n), np.ones(4), "same"),
}


def times_worsened(scores, scale=(0.0, 0.06), threshold=5.0):
    """Of an open alarm. `scale` has the usual score and the `log_step`."""
    growth, clear = Growth(*scale), (scale[0] + threshold) / 2
    steps = (score for score in map(float, scores) if score > clear and growth.add(score, 10.0))
    return sum(score > threshold and growth.has_worsened(threshold) for score in steps)


def lives(noise, course, count):
    random = np.random.default_rng(0)
    return [times_worsened(course * NOISES[noise](random, len(course))) for _ in range(count)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "draw",
    [
        lambda random, n: np.exp(random.normal(6, 2, n)),
        lambda random, n: random.choice([8, 8, 40, 200], n) + random.random(n),
        lambda random, n: random.choice([8, 80], n),
    ],
)
def test_a_steady_fault_never_worsens_however_widely_it_scores(draw):
    random = np.random.default_rng(0)
    assert not any(times_worsened(draw(random, 100)) for _ in range(200))


@pytest.mark.slow
@pytest.mark.parametrize("noise", NOISES)
def test_noise_is_no_growth_and_hides_none(noise):
    assert sum(lives(noise, np.full(450, 12.0), 30)) == 0
    assert set(lives(noise, np.linspace(12, 50, 450), 20)) <= {1, 2, 3}


@pytest.mark.parametrize(
    ("scores", "count"),
    [
        (np.linspace(12, 50, 5000), 3),
        ([12] * 6 + [50] * 30, 1),
        ([12] * 40 + [50] * 12, 1),
        ([12] * 40 + [50] * 9 + [12] * 20, 0),
        ([12] * 20 + [50] * 20 + [12] * 20 + [50] * 20, 1),
        ([900] + [12] * 19 + [50] * 20, 1),
        ([40] * 20 + [53] * 20, 1),  # twice the distance
        ([5.5] * 20 + [9] * 20, 0),
    ],
)
def test_only_a_marked_and_lasting_rise_counts_and_only_once(scores, count):
    assert times_worsened(scores) == count


def whistle(folder, first, decibels):
    """A recorder that samples, with a tone at so many dB."""
    for n, db in enumerate(decibels, first):
        tone = 10 ** (db / 20) * np.sin(np.arange(RATE))
        write(folder / f"{1_700_000_000 + 600 * n}.wav", hum(f"sample {n}") + tone)


@pytest.mark.slow
def test_restarts_change_nothing_and_the_reason_stays_current(pump, folder, tmp_path):
    options = [*RULE, "--state", tmp_path / "state", "--report", tmp_path / "pump.html"]
    course, lines = [-40] * 15 + [-10] * 13 + [-6] * 2, []
    for first in range(0, 30, 6):
        whistle(folder, first, course[first : first + 6])
        lines += once(pump, folder, *options)
    [raised], [worsened] = of(lines, "raised"), of(lines, "worsened")
    assert [worsened] == of(once(pump, folder, *RULE), "worsened")
    assert (worsened["alarm"], worsened["since"]) == (raised["alarm"], raised["since"])
    assert (worsened["path"], worsened["start"]) == (str(folder / "1700015600.wav"), 0.0)
    assert worsened["reason"]["db"] - raised["reason"]["db"] == pytest.approx(30, abs=3)
    [still] = once(pump, folder, *options)
    assert still["event"]["reason"] == worsened["reason"]
    banner = (tmp_path / "pump.html").read_text(encoding="utf-8").split("<b>Alarm</b>")[1]
    decibels = int(banner.split(" dB")[0].split()[-1])
    assert decibels == pytest.approx(worsened["reason"]["db"] + 4, abs=1)


@pytest.mark.slow
def test_another_detectors_scores_are_no_growth(pump, folder, tmp_path):
    detector, options = tmp_path / "pump.asd", [*RULE, "--state", tmp_path / "state"]
    ok(
        "fit",
        pump.with_name("normal"),
        "--out",
        detector,
        "--encoder",
        "logmel",
        "--preset",
        "paper",
    )
    whistle(folder, 0, [-20] * 16)
    assert kinds(lines := once(detector, folder, *options)) == ["raised"]
    detector.write_bytes(pump.read_bytes())
    whistle(folder, 16, [-20] * 16)
    assert kinds(later := once(detector, folder, *options)) == ["open"]
    assert later[-1]["score"] > 3 * lines[-1]["score"] + 2 * later[-1]["threshold"]


@pytest.mark.slow
@pytest.mark.parametrize("machine", ["fan", "pump", "valve"])
def test_on_real_sound_a_growing_hiss_worsens_and_a_real_steady_fault_does_not(shared, machine):
    def seconds(label):
        files = sorted((shared / "audio/mimii" / machine / "id_02" / label).iterdir())
        whole = np.concatenate([soundfile.read(file)[0] for file in files])
        return random.permutation(whole.reshape(-1, RATE))

    random = np.random.default_rng(0)
    normal, faulty = seconds("normal"), seconds("abnormal")
    detector = Detector(false_alarms="1/day").fit(list(normal[:70]), RATE)
    calibration = detector.fitted_.calibration
    scale = (calibration.model.centre, calibration.model.log_step), calibration.threshold
    steady = random.choice(detector.anomaly_score(list(faulty), RATE), 2000)
    assert times_worsened(steady, *scale) == 0
    decibels = enumerate(np.linspace(-5, 25, 90))
    growing = [with_sound(normal[70 + n % 30], RATE, "hiss", db, n) for n, db in decibels]
    assert 1 <= times_worsened(detector.anomaly_score(growing, RATE), *scale) <= 4
