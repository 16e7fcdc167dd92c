"""Recorders that take a second of sound every few minutes."""

import json
import os
from datetime import datetime, timedelta

import numpy as np
import pytest

from asdpool import Detector
from tests.detector.simulation import sampled
from tests.support import RATE, hum, ok, write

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


def test_an_abnormal_sample_that_is_shorter_than_a_window_is_refused(tmp_path):
    long = Detector(false_alarms="1/day").fit([hum(n, 2) for n in range(12)], RATE)
    *_, last = long.detect(record(tmp_path, "..F"), skip_bad=True)
    assert (last.status, "--window 1" in last.error) == ("error", True)


@pytest.mark.parametrize("name", ["Gaussian, independent", "Student, 0.5", "Gaussian, 0.9"])
@pytest.mark.parametrize(("budget", "period"), [("1/week", 600), ("1/day", 60)])
def test_the_budget_holds_for_samples(name, budget, period):
    ratios, needed = sampled(name, 100, budget, period, fits=3)
    assert ratios.mean() <= 1
    assert np.median(needed) <= 6
