"""The engine, through the Python class."""

import json
from itertools import cycle

import numpy as np
import pytest

from asdpool import AsdpoolError, AsdpoolWarning, Detector, Watcher
from tests.support import RATE, hum, seeded
from tests.watch.plant import sound

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")


@pytest.fixture(scope="module")
def strict(pump):
    return Detector.load(pump, rule="3/3")


def feed(watcher, samples, sizes=(RATE,)):
    """Through one buffer that is used again, as a sound card's is."""
    events, buffer, at = [], np.empty_like(samples), 0
    for size in cycle(sizes):
        if not (count := len(block := samples[at : at + size])):
            break
        buffer[:count], at = block, at + size
        events += watcher.feed(buffer[:count])
    return events


def changes(events):
    return [(event.type, event.start) for event in events if event.type != "window"]


def statuses(events):
    return [event["status"] for event in events if event.type == "window"]


@pytest.mark.parametrize(
    ("rate", "channels", "options"),
    [
        (16_000, 1, {}),
        (44_100, 2, {"channel": 1, "hop": 0.3}),
        (8_000, 3, {"channel": "mix", "ignore_gain": True}),
        (48_000, 2, {"channel": "cancel", "encoder": "spectra", "sample_rate": RATE}),
    ],
)
def test_scores_are_those_of_detect_whatever_the_blocks(rate, channels, options):
    def recording(name, seconds, rate):
        return np.stack(
            [hum((name, channel), seconds, rate=rate) for channel in range(channels)], axis=1
        )

    detector = Detector(rule="2/3", **options).fit([recording(n, 1, RATE) for n in range(8)], RATE)
    samples = (recording("new", 3.45, rate) * 32768).astype(np.int16)
    [detection] = detector.detect([samples], rate)
    expected = [(part.start, part.end, part.score) for part in detection.timeline]
    assert len(expected) >= 4
    for sizes in ([len(samples)], [1, 997, rate, 3], [160]):
        watcher = Watcher(detector, rate)
        events = feed(watcher, samples, sizes) + watcher.finish()
        found = [
            (event.start, event["end"], event["score"])
            for event in events
            if event.type == "window"
        ]
        assert found == expected


def test_a_window_comes_with_its_last_sample(strict):
    watcher, samples = Watcher(strict, RATE), sound("prompt", "n")
    assert watcher.feed(samples[:-1]) == watcher.feed([]) == []
    [event] = watcher.feed(samples[-1:], time=86_400.5)
    assert event["time"] == "1970-01-02T00:00:00.500Z"
    assert event["machine"] == "pump"
    assert watcher.finish() == []


def test_a_lasting_fault_is_raised_once_and_cleared_once(strict):
    watcher = Watcher(strict, RATE)
    events = watcher.feed(sound("lasting", "nffnfffffnff"), time=12)
    assert changes(events) == [("raised", 6)]
    assert statuses(events)[1:8] == [*["abnormal"] * 2, "normal", *["abnormal"] * 2, *["alarm"] * 2]
    assert watcher.alarm
    [raised] = [event for event in events if event.type == "raised"]
    assert raised["since"] == "1970-01-01T00:00:04.000Z"
    assert "3.0 kHz" in raised["text"]
    *_, cleared = (
        event for event in feed(watcher, sound("after", "n" * 14)) if event.type != "window"
    )
    assert (cleared.type, cleared["alarm"]) == ("cleared", raised["alarm"])
    assert cleared["reason"] == raised["reason"]
    assert not watcher.alarm


def test_without_a_budget_or_a_rule_it_takes_one_a_day_and_leaves_the_detector_alone(pump):
    detector = Detector.load(pump)
    before = detector.threshold_
    with pytest.warns(AsdpoolWarning):
        asked = Detector.load(pump, false_alarms="1/day")
    with pytest.warns(AsdpoolWarning) as notes:
        watcher = Watcher(detector, RATE)
    assert "extrapolated" in {note.message.kind for note in notes}
    assert watcher.feed(hum("first"))[0]["threshold"] == asked.threshold_
    assert (detector.false_alarms, detector.threshold_) == (None, before)
    assert changes(feed(watcher, sound("slam", "nnffnccn"))) == []
    assert [kind for kind, _ in changes(feed(watcher, sound("fault", "f" * 60)))] == ["raised"]


def test_level_and_bands_show_where_the_sound_moved(strict):
    normal, faulty, louder = Watcher(strict, RATE).feed(np.r_[sound("b", "nf"), 2 * hum("loud")])[
        :3
    ]
    assert len(normal["bands"]) == 16
    assert max(map(abs, normal["bands"].values())) < 2
    low, high = map(int, max(faulty["bands"], key=faulty["bands"].get).split("-"))
    assert low < 3000 < high
    assert normal["level"] == pytest.approx(10 * np.log10(0.1**2 / 2 + 0.02**2), abs=0.2)
    assert louder["level_db"] == pytest.approx(6, abs=0.2)
    assert np.median(list(louder["bands"].values())) == pytest.approx(6, abs=0.4)


def test_bands_that_a_slow_recorder_lacks_are_left_out(strict):
    [event] = Watcher(strict, 8000).feed(hum("slow", rate=8000))
    assert 2500 < int(list(event["bands"])[-1].split("-")[1]) < 4000


def test_a_dead_sensor_is_said_at_once_and_a_loose_contact_only_once(strict):
    events = feed(Watcher(strict, RATE), sound("dead", "n0n00n0nnnnnnn"))
    assert changes(events) == [("sensor-fault", 1), ("sensor-ok", 10)]
    assert (events[1]["status"], events[1]["score"]) == ("sensor-fault", None)
    json.dumps([event.to_json() for event in events], allow_nan=False)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("gain", "status"), [(1e30, "abnormal"), (3e38, "sensor-fault")])
def test_floats_that_overflow_still_give_a_line(strict, gain, status):
    window = Watcher(strict, RATE).feed(gain * sound("huge", "n"))[0]
    assert json.loads(json.dumps(window.to_json(), allow_nan=False))["status"] == status


def test_only_clipping_that_lasts_raises_an_alarm(strict):
    events = feed(Watcher(strict, RATE), sound("clip", "nccnccc"))
    assert changes(events) == [("raised", 6)]
    assert events[-1]["fault"] == "clipped"
    assert statuses(events)[-1] == "sensor-fault"


def test_a_stopped_machine_raises_nothing_and_clears_nothing(pump):
    stopped, off = seeded("stopped").normal(0, 0.001, (2, 8 * RATE))
    watcher = Watcher(Detector.load(pump, rule="3/3").update(hum("more"), RATE, off=off), RATE)
    events = feed(watcher, np.r_[sound("run", "n"), stopped, sound("bad", "fff"), stopped])
    assert statuses(events)[1:9] == ["off"] * 8
    assert changes(events) == [("raised", 11)]
    assert watcher.alarm


def test_finish_starts_a_new_stream(strict):
    watcher = Watcher(strict, RATE)
    events = feed(watcher, sound("one", "ff")) + watcher.finish() + feed(watcher, sound("2", "fff"))
    assert changes(events) == [("raised", 2)]


@pytest.mark.parametrize(
    ("block", "cause"),
    [(np.full(9, np.nan), "NaN"), (np.zeros((2, 999)), "shape"), (np.arange(9), "int64")],
)
def test_a_bad_block_is_refused_and_the_stream_goes_on(strict, block, cause):
    watcher = Watcher(strict, RATE)
    with pytest.raises(AsdpoolError, match=cause):
        watcher.feed(block)
    assert [event.start for event in watcher.feed(hum("good"))] == [0]
