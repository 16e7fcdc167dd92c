"""References that depend on each other, generated as vectors and as sound."""

import numpy as np
import pytest

from asdpool import AsdpoolError, Detector
from asdpool.detector.calibration.calibration import calibrate
from asdpool.detector.calibration.dependence import find_stretches
from asdpool.detector.calibration.stretches import Grouping, thresholds
from asdpool.detector.calibration.target import AlarmTarget
from asdpool.detector.references import Reference
from asdpool.pipeline.presets import EncoderKey, choose_settings
from asdpool.pipeline.recipes import Recipe
from asdpool.score import threshold
from asdpool.score.scorers.models import Mahalanobis
from tests.detector.notes import noted
from tests.support import RATE, hum, ok, seeded, write

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")

SHAPE = 2, 12


def takes(random, count, size, spread=0.3):
    centres = np.repeat(random.normal(size=(count, *SHAPE)), size, axis=0)
    return centres + random.normal(0, spread, centres.shape)


def drift(random, count, memory=0.85):
    """Each clip by itself is like one of `takes`."""
    states = random.normal(size=(count, *SHAPE))
    for n in range(1, count):
        states[n] = memory * states[n - 1] + np.sqrt(1 - memory**2) * states[n]
    return states + random.normal(0, 0.3, states.shape)


def found_in(points):
    return find_stretches([points], np.zeros(len(points), bool))


def calibrated(points, how="auto", **settings):
    keys = [EncoderKey("logmel", None, "0", RATE)]
    recipe = Recipe.of(choose_settings("robust", {"pool": "mean", **settings})(keys), keys)
    references = [
        Reference(str(n), None, str(n), None, RATE, False, np.array([[0, 1.0]]), [vectors[None]])
        for n, vectors in enumerate(points)
    ]
    return calibrate(references, recipe, AlarmTarget(0.1), Grouping(how))


def false_alarms(make, trials, how="auto", **settings):
    shares = []
    for random in map(seeded, range(trials)):
        fitted = calibrated(make(random), how, **settings)
        shares.append(np.mean(fitted.model.score([takes(random, 100, 1)]) > fitted.threshold))
    return np.mean(shares)


def test_nothing_is_found_where_the_order_means_nothing():
    for random in map(seeded, range(15)):
        assert found_in(takes(random, 30, 1)) is None
        assert found_in(random.permutation(takes(random, 3, 10))) is None


def test_a_rare_way_of_running_at_the_end_is_no_take():
    for random in map(seeded, range(5)):
        assert found_in(np.concatenate([takes(random, 1, 30), takes(random, 1, 6)])) is None


@pytest.mark.parametrize(("count", "size"), [(2, 29), (8, 5), (20, 3), (6, 100)])
def test_takes_are_found_whole(count, size):
    numbers, gap = found_in(takes(seeded(0), count, size))
    assert (numbers.tolist(), gap) == (np.repeat(range(count), size).tolist(), 0)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [{}, {"scorer": "mean-knn"}, {"scorer": "mahalanobis"}, {"transform": "standardise"}],
)
@pytest.mark.parametrize("make", [lambda r: takes(r, 8, 5), lambda r: drift(r, 60)])
def test_the_rate_holds_for_takes_and_drift_under_any_scorer(make, settings):
    assert false_alarms(make, 3, **settings) <= 0.2
    assert false_alarms(make, 3, "none", **settings) >= 0.4


def test_few_stretches_never_loosen_the_threshold():
    scores = seeded(0).normal(size=60)
    for size in (1, 5, 30):
        allowing = thresholds(scores, np.arange(60) // size, scores - 1)
        assert (allowing >= np.sort(scores)[::-1]).all()
        assert (size == 1) == np.array_equal(allowing, np.sort(scores)[::-1])
    # Two stretches of 30: the worse of them has 3 scores above the threshold.
    assert (scores.reshape(2, 30) > threshold(allowing, 0.115)).sum(axis=1).max() == 3
    assert (thresholds(scores, np.arange(60) // 5, scores + 9) >= scores.min() + 9).all()


def clip(take, number):
    return np.convolve(hum((take, number), 0.5), seeded(take).normal([1, 0, 0, 0], 0.4), "same")


CLIPS = [clip(n // 4, n) for n in range(24)]


def test_files_are_taken_in_their_natural_order_and_the_finding_is_stored(tmp_path):
    for number, wave in enumerate(CLIPS):
        write(tmp_path / f"normal/clip{number}.wav", wave)
    said = ok("fit", tmp_path / "normal", "--out", tmp_path / "d")
    assert "24 recordings in 6 independent stretches" in said.out
    assert ["6 independent" in line for line in said.err.splitlines()] == [True]
    loaded, fitted = Detector.load(tmp_path / "d"), Detector().fit(tmp_path / "normal")
    assert loaded.threshold_ == fitted.threshold_
    assert [vectors["stretch"] for vectors in loaded.info()["recordings"]] == [
        n // 4 + 1 for n in range(24)
    ]
    assert (
        "stretch"
        not in ok("fit", tmp_path / "normal", "--out", tmp_path / "n", "--group", "none").out
    )
    assert (
        Detector.load(tmp_path / "n").update(clip(9, 0), RATE, force=True).threshold_
        < loaded.threshold_ / 2
    )


def test_another_scorer_keeps_its_scale_when_a_group_is_held_out(monkeypatch):
    """So that takes one fit for each band, and not the eleven of a whole model."""
    calibration = Detector("logmel", scorer="mahalanobis").fit(CLIPS, RATE).fitted_.calibration
    fits, fit, kept = [], Mahalanobis.fit, np.arange(len(CLIPS)) >= 4
    monkeypatch.setattr(Mahalanobis, "fit", lambda *args, **more: fits.append(fit(*args, **more)))
    held = [member[~kept] for member in calibration.windows.members]
    assert (calibration.model.only(kept).score(held) > calibration.model.score(held)).all()
    assert len(fits) == 2 * 8


def test_groups_are_named_by_folder_column_or_argument(tmp_path):
    rows = []
    for number, wave in enumerate(CLIPS):
        write(tmp_path / (name := f"all/{number // 4}/{number}.wav"), wave, subtype="FLOAT")
        rows.append(f"{name};{'0' * (number % 2)}{number // 4}")
    (tmp_path / "list.csv").write_text("\n".join(["File;Group", *rows]))
    order = seeded(0).permutation(24)
    given = Detector("logmel").fit([CLIPS[n] for n in order], RATE, groups=order // 4)
    for fitted in (
        Detector("logmel", group="folder").fit(tmp_path / "all"),
        Detector("logmel").fit(tmp_path / "list.csv"),
    ):
        assert "24 recordings in 6 groups" in fitted.describe()
        assert fitted.threshold_ == pytest.approx(given.threshold_)
        fitted.save(tmp_path / "d")
        assert (
            "23 recordings in 6 groups" in Detector.load(tmp_path / "d").remove("0.wav").describe()
        )
    with pytest.raises(AsdpoolError, match="2 groups for 24"):
        Detector().fit(CLIPS, RATE, groups=[1, 2])
    with noted("stretches", "6 independent"):
        assert "6 independent" in Detector().fit(CLIPS, RATE, groups=[0] * 24).describe()
    with pytest.raises(AsdpoolError, match=r"the group of .* --group none"):
        Detector().fit(CLIPS, RATE, groups=[0] * 23 + [1])


@pytest.mark.slow
@pytest.mark.parametrize(("encoder", "stretches"), [("logmel", 8), ("spectra", 6)])
def test_the_propeller_keeps_its_rate(shared, encoder, stretches):
    root = shared / "audio/propeller"
    fitted = Detector(encoder, false_alarm_rate=0.1).fit(root / "train")
    assert f"40 recordings in {stretches} independent stretches" in fitted.describe()
    assert fitted.predict(root / "test/normal").mean() <= 0.15
    assert fitted.predict(root / "test/abnormal").mean() >= 0.6


def test_the_takes_in_one_long_recording_outlast_a_change_of_rate():
    wave = np.concatenate([clip(n // 10, n) for n in range(60)])
    fitted = Detector(window=0.5, hop=0.25).fit(wave, RATE)
    assert "19 blocks of time in 7 independent stretches" in fitted.describe()
    fitted.false_alarm_rate = 0.1
    assert "10 blocks of time in 7 independent stretches" in fitted.describe()
