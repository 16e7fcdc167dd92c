"""`detect` and `watch` share an engine, so each is compared with what a release gave.

recorded_events.json holds that release's `observed` for each of the `CASES`. Never make it again.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from asdpool import Detector, Watcher
from tests.support import RATE, hum, seeded

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")

HERE = Path(__file__).parent
PATTERN = "..F.F.eoo.FFFFFFFF.C0.........CC"
CASES = {
    "rate": {},
    "overlap and a rule": {"window": 1, "hop": 0.5, "rule": "2/3"},
    "budget": {"false_alarms": "1/hour"},
    "format 1": None,
}


def second(number, letter):
    """. is normal, F faulty, C clipped, 0 silent, o stopped, and e runs down as it ends."""
    wave = hum(("recorded", number), faulty=letter == "F")
    if letter == "o":
        return seeded(number).normal(0, 0.001, RATE).astype(np.float32)
    fade = np.clip(np.linspace(4.3, 0.3, RATE), 0, 1)
    return np.clip(wave * {"C": 30, "0": 0, "e": fade}.get(letter, 1), -1, 1).astype(np.float32)


def verdicts(detections):
    return [
        value
        for found in detections
        for value in (
            *(found.status, found.score, found.p_value),
            # That release told a standstill by its level alone, and had a note for it.
            *["off"] * any(event.kind in ("off", "start-stop") for event in found.events),
            *(note.kind for note in found.notes),
            *(part for e in found.events for part in (e.kind, e.start, e.end, e.score)),
        )
    ]


def observed(options):
    if options is None:
        detector = Detector.load(HERE / "version1.asd")
    else:
        off = [second(n, "o") for n in range(100, 104)]
        detector = Detector("logmel", **options).fit([hum(n) for n in range(20)], RATE, off=off)
    clips = [second(*pair) for pair in enumerate(PATTERN)]
    whole, watcher = np.concatenate(clips), Watcher(detector, RATE)
    fed = [event for at, clip in enumerate(clips) for event in watcher.feed(clip, at + 1.0)]
    keys = ("type", "start", "status", "score", "since", "id")
    return {
        "clips": verdicts(detector.detect(clips, RATE)),
        "whole": verdicts(detector.detect(whole[:-4000], RATE)),
        "too short": verdicts(detector.detect(clips[1:3], RATE)),
        "8 kHz": verdicts(detector.detect(whole[: 5 * RATE : 2], 8000)),
        "watch": [
            line[key]
            for line in (event.to_json() for event in fed + watcher.finish())
            for key in keys
            if key in line
        ],
    }


@pytest.mark.parametrize("case", CASES)
def test_scores_and_events_are_those_of_the_release(case, monkeypatch):
    """But that release only noted another form, and a length that raises more false alarms."""
    recorded = json.loads((HERE / "recorded_events.json").read_text())[case]
    if case == "format 1":
        monkeypatch.setattr("asdpool.detector.engine.check_comparable", lambda *_: None)
    for way, found in observed(CASES[case]).items():
        near = [
            pytest.approx(value, rel=1e-4, abs=1e-3) if isinstance(value, float) else value
            for value in recorded[way]
            if value != "rate" and (value, case) != ("mismatch", "format 1")
        ]
        assert found == near, way
