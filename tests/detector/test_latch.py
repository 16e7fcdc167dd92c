import json

import numpy as np
import pytest

from asdpool.detector.alarms.rule import AlarmRule, Latch, Policy
from asdpool.detector.calibration.budget import SLAM, persistences, policy_at

PLAIN = Policy(2.0, AlarmRule(2, 3), 1.0, AlarmRule(3, 3))
NORMAL = np.linspace(-1, 1, 21)


def changes(latch, scores):
    heard = (latch.push(at, at + 1, score) for at, score in enumerate(scores))
    return [(at, change) for at, change in enumerate(heard) if change]


def spans(window, hop, file, seconds):
    """The windows of files in a row, the last of each moved back to end with it."""
    starts = np.unique([*np.arange(0, file - window, hop), max(file - window, 0)])
    in_file = np.column_stack([starts, np.minimum(starts + window, file)])
    return np.concatenate([in_file + at for at in np.arange(0, seconds, file)]).tolist()


def test_an_alarm_is_raised_once_and_clears_only_at_the_lower_level():
    scores = [0, 3, 0, 0, 3, 0, 3, 3, 1.5, 1.5, 1.5, 3, 3, 1, 1, 1, 3, 0, 0, 2, 2]
    assert changes(Latch(PLAIN), scores) == [(6, "raised"), (15, "cleared")]


def test_a_gap_ends_the_history_but_not_an_alarm():
    latch = Latch(PLAIN)
    changes(latch, [0, 0, 3])
    latch.gap()
    assert changes(latch, [3, 0, 0, 3, 3]) == [(4, "raised")]
    latch.gap()
    assert changes(latch, [3, 3, 0, 0, 0]) == [(4, "cleared")]


def test_a_recorder_that_pauses_after_each_clip_can_raise_an_alarm():
    latch, said = Latch(PLAIN), []
    for score in (0, 0, 3, 3):
        said.append(latch.push(0, 1, score))
        latch.gap()
    assert said == [None, None, None, "raised"]


def test_the_last_windows_of_files_do_not_count_together():
    latch = Latch(PLAIN)
    assert not any(latch.push(a, b, 3 * (a % 1 > 0.1 and round(b / 5.5, 6) % 1 == 0))
                   for a, b in spans(1, 1, 5.5, 55))  # fmt: skip


@pytest.mark.parametrize("window", [None, 1.0])
def test_the_state_is_small_and_survives_json_at_every_step(window):
    policy = Policy(0.5, AlarmRule(2, 3), 0.0, AlarmRule(3, 4), window)
    random, steady, restored, said = np.random.default_rng(0), Latch(policy), Latch(policy), []
    for start, end in spans(1, 0.5, 7.3, 400):
        restored = Latch.from_json(policy, json.loads(text := json.dumps(restored.to_json())))
        if random.random() < 0.02:
            steady.gap(), restored.gap()
        said.append(steady.push(start, end, score := random.normal()))
        assert restored.push(start, end, score) == said[-1]
        assert len(text) < 1500
    assert said.count("cleared") > 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("window", "hop", "file"),
    [
        *((10, 10, file) for file in (600, 10, 9.98, 10.02, 11, 14.9, 19, 60.02, 3)),
        *((10, hop, 600) for hop in (5, 1)),
        *((window, window, 600) for window in (15, 12, 5, 2, 1)),
        (2, 0.5, 7),
    ],
)
def test_a_slam_raises_nothing_and_a_fault_one_alarm_within_a_minute(window, hop, file):
    windows = spans(window, hop, file, 400)
    for rule in persistences(window):
        policy = policy_at(2.0, rule, NORMAL, window)
        for onset in np.arange(70, 91, 1.9):

            def said(seconds, heard, onset=onset, policy=policy):
                latch = Latch(policy)
                loud = [(a, b, 9 * heard(a - onset, b - onset, seconds)) for a, b in windows]
                return [(change, b - onset) for a, b, x in loud if (change := latch.push(a, b, x))]

            assert said(SLAM, lambda a, b, seconds: b > 0 and a < seconds) == []
            # At worst, only the windows that lie wholly in a fault hear it.
            (first, delay), (second, end) = said(200, lambda a, b, seconds: 0 <= a < b <= seconds)
            assert (first, second) == ("raised", "cleared")
            assert delay <= 60
            assert 200 < end < 285
