"""Recorders that take a second of sound every few minutes."""

import json
import os
import re
from datetime import datetime, timedelta
from unittest import mock

import numpy as np
import pytest

from asdpool import Detector, Watcher
from asdpool.detector.calibration.budget import calibrate
from asdpool.detector.calibration.calibration import Calibration
from asdpool.detector.engine import AlarmEngine
from asdpool.detector.signal.windows import Cut
from tests.detector.simulation import gaussian, sampled
from tests.support import RATE, hum, ok, seeded, write

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")

START = datetime(2026, 1, 5, 8)


@pytest.fixture(scope="module")
def detector():
    return Detector(false_alarms="1/day").fit([hum(n) for n in range(40)], RATE)


def record(folder, pattern, name="%Y%m%d_%H%M%S.wav", period=600, written=0):
    """A second for each letter, of which F is faulty, written every `written` seconds."""
    for number, letter in enumerate(pattern):
        stamp = (START + timedelta(seconds=number * period)).strftime(name)
        file = write(folder / stamp.format(number), hum(("new", number), faulty=letter == "F"))
        os.utime(file, (START.timestamp() + number * written,) * 2)
    return folder


def statuses(detector, folder):
    return "".join(verdict.status[0] for verdict in detector.detect(folder))


@pytest.mark.parametrize(
    "clock",
    [
        {},
        {"name": "%Y.%m.%d.%H.%M.%S.wav", "period": 1200},
        {"name": "{}.wav", "written": 600},
        {"name": "20260105_080000/{}.wav", "written": 600},
    ],
)
def test_four_samples_raise_an_alarm_and_a_few_clear_it(detector, tmp_path, clock):
    folder = record(tmp_path, ".FFF........FFFF" + "." * 16 + "F..", **clock)
    assert statuses(detector, folder) == "n" * 12 + "aaaa" + "n" * 19


def test_a_watch_raises_the_same_alarm(detector, tmp_path):
    detector.save(tmp_path / "d.asd")
    folder = record(tmp_path / "in", ".FFF........FFFF" + "." * 16)
    lines = map(json.loads, ok("watch", tmp_path / "d.asd", folder, "--once").out.splitlines())
    said = [line for line in lines if line["type"] not in ("started", "window", "stopped")]
    assert [line["type"] for line in said] == ["raised", "cleared"]
    assert said[0]["path"].endswith("103000.wav")


def test_seconds_in_a_row_are_no_samples(detector, tmp_path):
    assert "a" not in statuses(detector, record(tmp_path, "." * 30 + "FFFF" + "." * 6, period=1))


def test_samples_that_end_abnormal_are_undecided(detector, tmp_path):
    assert statuses(detector, record(tmp_path, ".......FF")) == "nnnnnnnuu"


def test_a_rule_of_the_users_counts_each_sample_once(tmp_path):
    ruled = Detector(false_alarms="1/day", rule="6/8").fit([hum(n) for n in range(40)], RATE)
    assert statuses(ruled, record(tmp_path, ".FFFFF........FFFFFF")) == "n" * 14 + "a" * 6


def test_samples_that_are_shorter_than_a_window_are_refused_before_a_fault_comes(tmp_path):
    long = Detector(false_alarms="1/day").fit([hum(n, 2) for n in range(12)], RATE)
    _, _, *later = long.detect(record(tmp_path, "...F"), skip_bad=True)
    assert [(last.status, "--window 1" in last.error) for last in later] == [("error", True)] * 2


def listen(detector, scores, turns):
    """The engine and the windows that raise an alarm. A turn is its seconds and its pause."""
    engine = AlarmEngine(detector.fitted_)
    window = detector.fitted_.front_end.analyse(Cut(0, np.float32(hum(0))[:, None], RATE, False))
    pauses = [pause * (not second) for seconds, pause in turns for second in range(seconds)]
    with mock.patch.object(Calibration, "score", side_effect=scores):
        steps = [step for pause in pauses for step in engine.push(window, None, pause)]
    return engine, [number for number, step in enumerate(steps) if "raised" in step.events]


@pytest.fixture(scope="module")
def varied():
    """Its references vary so much that the budget, and not its floor, sets the thresholds."""
    gains = np.exp(gaussian(seeded(0), 40, 0.8) / 3)
    return Detector(false_alarms="1/day").fit([g * hum(n) for n, g in enumerate(gains)], RATE)


def test_the_fewer_the_samples_the_lower_the_threshold(varied):
    engines = [listen(varied, [0.0] * 3, [(1, pause)] * 3)[0] for pause in (0, 60, 600)]
    continuous, often, seldom = (engine.alarm.policy.threshold for engine in engines)
    assert continuous == varied.threshold_ > often > seldom
    between = [0.0] * 4 + [(often + seldom) / 2] * 6
    assert listen(varied, between, [(1, 600)] * 10)[1] == [7]
    assert listen(varied, between, [(1, 60)] * 10)[1] == []


def test_a_sample_of_several_windows_counts_once(varied):
    assert listen(varied, [0.0] * 5 + [99.0] * 25, [(5, 600)] * 6)[1] == [24]
    assert listen(varied, [0.0] * 3 + [99.0] * 7, [(1, 600)] * 3 + [(7, 600)])[1] == []


@pytest.mark.parametrize("turns", [[(3, 0), (3, 3600)], [(60, 600)] * 2, [(7, 6)] * 3])
def test_a_gap_long_turns_and_brief_pauses_keep_the_continuous_threshold(varied, turns):
    engine, _ = listen(varied, [0.0] * 120, turns)
    assert (engine.sample, engine.alarm.policy) == (0, varied.fitted_.calibration.policy)


def test_samples_at_another_rate_get_the_threshold_of_what_is_compared(varied, tmp_path):
    for number in range(3):
        write(tmp_path / f"{1_700_000_000 + 600 * number}.wav", hum(number, rate=4000), 4000)
    narrow = varied.fitted_.calibration_at(4000)
    daily, log_step = narrow.target.budget, narrow.model.log_step
    expected = calibrate(narrow.series, 1.0, daily, None, log_step, 512).threshold + narrow.offset
    assert narrow.offset
    assert varied.detect(tmp_path)[-1].threshold == pytest.approx(expected)


def test_what_is_shown_is_the_threshold_in_use_also_after_a_restart(varied, tmp_path):
    varied.save(saved := tmp_path / "d.asd")
    page, metrics, folder = tmp_path / "d.html", tmp_path / "d.prom", tmp_path / "in"
    options = "--once", "--state", tmp_path / "state", "--report", page, "--metrics", metrics
    ok("watch", saved, record(folder, "."), *options)
    assert "alarm needs" not in page.read_text(encoding="utf-8")
    last = json.loads(ok("watch", saved, record(folder, "..."), *options).out.splitlines()[-1])
    ok("watch", saved, folder, *options)
    assert last["threshold"] == varied.detect(folder)[-1].threshold < varied.threshold_
    assert f"above {last['threshold']:.2f} for 4 of 6 samples" in page.read_text(encoding="utf-8")
    assert re.findall("<h2>The last (.*)</h2>", page.read_text(encoding="utf-8")) == ["3 days"]
    assert f'watch="d"}} {last["threshold"]}\n' in metrics.read_text(encoding="utf-8")


def test_a_watcher_takes_blocks_with_times_far_apart_as_samples(detector):
    watcher = Watcher(detector, RATE)
    blocks = (hum(("new", n), faulty=n > 2) for n in range(7))
    events = [event for n, block in enumerate(blocks) for event in watcher.feed(block, 600 * n + 1)]
    assert [event.type for event in events] == ["window"] * 7 + ["raised"]


@pytest.mark.parametrize("name", ["Gaussian, independent", "Student, 0.5", "Gaussian, 0.9"])
@pytest.mark.parametrize(("budget", "period"), [("1/day", 600), ("1/week", 600), ("1/day", 60)])
def test_the_budget_holds_for_samples_and_a_plain_fault_is_raised_within_six(name, budget, period):
    found = sampled(name, 100, budget, period, fits=6, rise=12)
    assert found.ratios.mean() <= 1
    assert found.caught[12] >= 0.9
