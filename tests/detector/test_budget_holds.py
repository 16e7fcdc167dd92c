"""A budget is a claim: days of generated scores, and streams spliced from real clips."""

import numpy as np
import pytest
import soundfile

from asdpool import Detector
from asdpool.detector.alarms.rule import AlarmRule
from asdpool.detector.calibration.budget import calibrate, count_raised, persistences, policy_at
from asdpool.detector.calibration.tail import gaussian_levels
from asdpool.detector.calibration.target import Budget
from tests.detector.simulation import daily, gaussian, raised, scored, simulate
from tests.support import RATE, hum, seeded

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")

DAILY = Budget.parse("1/day")


@pytest.mark.parametrize("rule", [AlarmRule(1, 1), AlarmRule(4, 6), AlarmRule(15, 30)])
def test_the_level_of_a_gaussian_series_against_a_plain_count(rule):
    random, rho, rate = seeded(rule), 0.525, 0.004
    noise = random.normal(size=(100_000, rule.n + 1))
    high = np.sqrt(rho) * random.normal(size=(100_000, 1)) + np.sqrt(1 - rho) * noise
    high = high > gaussian_levels(rule, rate, 1)[10]
    comes = (high[:, 1:].sum(axis=1) >= rule.m) & (high[:, :-1].sum(axis=1) < rule.m)
    assert comes.mean() == pytest.approx(rate, rel=0.15)


@pytest.mark.parametrize("memory", [0, 0.9])
def test_the_simulation_counts_as_a_latch_that_hears_every_window(memory):
    scores = gaussian(seeded(0), 8000, memory)
    policy = policy_at(0.7, AlarmRule(4, 6), scores, 10)
    assert raised(policy, scores, 10) == count_raised(policy, scores, 10) > 50


@pytest.mark.parametrize(
    ("name", "minutes"),
    [
        *((name, 5) for name in ("Gaussian, 0.9", "Student, 0.5", "Shocks, 0.8", "Slams")),
        *((name, 60) for name in ("Student, 0.9", "Log-normal, 0.8", "Slow drift")),
    ],
)
def test_a_daily_budget_holds_for_correlated_and_heavy_tailed_scores(name, minutes):
    assert simulate(name, minutes, fits=20, periods=5).ratios.mean() <= 3


@pytest.mark.parametrize(("budget", "window"), [("1/hour", 10), ("1/week", 10), ("1/day", 2)])
def test_other_budgets_and_windows_hold(budget, window):
    assert simulate("Student, 0.5", 5, budget, fits=8, periods=3, window=window).ratios.mean() <= 3


@pytest.mark.slow
def test_it_holds_where_a_scorer_holds_out_vectors_that_drift():
    assert scored(0.9, 30, fits=8).mean() <= 3


def test_faults_are_caught_and_more_references_catch_fainter_ones():
    few, many = (simulate("Gaussian, independent", m, fits=8, rises=(3, 6)) for m in (5, 60))
    assert min(few.caught[6], many.caught[3]) >= 0.9
    assert many.ratios.mean() > 0.05, "the budget is far from used"


def test_it_is_the_distances_behind_the_scores_that_are_extrapolated():
    distances = 10 + gaussian(seeded(0), 12, 0.5)
    scores = np.log(distances) / 0.2 - 7
    found, as_logs = (calibrate(scores, 10, DAILY, None, step).threshold for step in (0.2, 0))
    expected = calibrate(distances, 10, DAILY, None).threshold
    assert found == pytest.approx(np.log(expected) / 0.2 - 7)
    assert scores.max() < found < as_logs


def test_only_a_scorer_of_log_distances_has_a_log_step():
    normal = [hum(n) for n in range(12)]
    steps = [
        Detector("logmel", **options).fit(normal, RATE).fitted_.calibration.model.log_step
        for options in ({}, {"pool": "mean"}, {"scorer": "gmm:components=1"})
    ]
    assert (0 < steps[0] < 1, *steps[1:]) == (True, 1, 0)


def test_one_slam_among_the_references_does_not_blind_it():
    scores = gaussian(seeded(0), 60)
    slammed = np.where(np.isin(np.arange(60), (20, 21)), 50, scores)
    clean, found = (calibrate(series, 10, DAILY, None).threshold for series in (scores, slammed))
    assert found < 2 * clean


@pytest.mark.parametrize("windows", [12, 120])
def test_a_long_steady_take_beside_clips_neither_blinds_it_nor_breaks_the_budget(windows):
    heights, days = [], []
    for random in map(seeded, range(5)):
        clips, new = list(random.normal(size=(35, 1, 2, 12))), random.normal(size=(8640, 2, 12))
        take = random.normal(size=(2, 12)) + 0.3 * random.normal(size=(windows, 2, 12))
        fitted = daily([*clips, take])
        scores = fitted.model.score([new])
        heights.append((fitted.threshold - np.median(scores)) / scores.std())
        days.append(raised(fitted.policy, scores, 10))
    assert max(heights) < 6
    assert np.mean(days) <= 3


def test_the_references_themselves_keep_to_the_budget():
    scores = gaussian(seeded(1), 3 * 8640)
    for number in range(12):
        scores[2000 * number :][:6] = 3 + number / 10
    assert count_raised(calibrate(scores, 10, DAILY, None), scores, 10) == 3


def test_a_stricter_budget_lengthens_the_persistence_before_it_lifts_the_threshold():
    scores = gaussian(seeded(2), 3000)
    loose, strict = (calibrate(scores, 2, Budget.parse(text), None) for text in ("9/h", "0.1/year"))
    assert [loose.rule, strict.rule] == [persistences(2)[0], persistences(2)[-1]]
    assert np.median(scores) < loose.clear < loose.threshold <= strict.threshold


@pytest.mark.parametrize("scores", [[1, 1, 1], [0, 0, 0, 0, 0, 5], [0, 1, 2], range(100)])
def test_odd_scores_give_a_finite_threshold(scores):
    policy = calibrate(np.array(scores, float), 10, DAILY, None)
    assert np.median(scores) <= policy.clear <= policy.threshold < np.inf


@pytest.mark.slow
@pytest.mark.parametrize("encoder", ["logmel", "spectra"])
def test_a_real_valve_stays_quiet_until_it_is_faulty(shared, encoder):
    valve = shared / "audio/dcase2023/valve"
    normal, faulty = (
        [
            soundfile.read(file, dtype="float32")[0]
            for file in sorted(valve.glob(f"test/*_{kind}_*"))
        ]
        for kind in ("normal", "anomaly")
    )
    detector = Detector(encoder, false_alarms="1/day").fit(valve / "train")
    [heard] = detector.detect(np.concatenate([*normal, *faulty, *normal[:8]]), RATE)
    [alarm] = heard.events
    assert 10 * len(normal) <= alarm.start < alarm.end <= 10 * (len(normal + faulty) + 6)
