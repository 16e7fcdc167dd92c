"""The table, the JSON, the CSV and the page say the same."""

import base64
import csv
import html
import io
import json
import re
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from asdpool import Detector
from asdpool.common.errors import Note
from asdpool.detector.alarms.events import MOST_STRETCHES, Stretch, Timeline
from tests.support import RATE, cli, hum, ok, seeded, write

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")

NORMAL = [hum(n) for n in range(19)]
USUAL, FAULTY = NORMAL[0] * np.float32(0.999), hum("bad", faulty=True)
VIOLENT = np.concatenate([USUAL, np.clip(30 * FAULTY, -1, 1)])
SOUNDS = {
    "normal": USUAL,
    "alarm": FAULTY,
    "dead": np.zeros(RATE),
    "violent": VIOLENT,
    "mixed": np.concatenate([FAULTY, USUAL, 0 * USUAL]),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    for number, wave in enumerate(NORMAL):
        write(folder / f"normal/{number:02d}.wav", wave)
    ok("fit", folder / "normal", "--out", folder / "pump 7.asd", "--window", 1)
    return folder


def page_rows(page):
    header, *rows = (
        [html.unescape(cell) for cell in re.findall(r"<t[hd](?: [^>]*)?>(.*?)</t[hd]>", row)]
        for row in re.findall(r"<tr>(.*?)</tr>", page)
    )
    return [dict(zip(header, row, strict=True)) for row in rows]


def agreed_records(folder, *arguments):
    """The lines of JSON, once the table, the CSV and the page are seen to say the same."""
    table = cli("detect", *arguments, "--report", folder / "page.html")
    page = (folder / "page.html").read_text()
    records = [json.loads(line) for line in cli("detect", *arguments, "--json").out.splitlines()]
    rows = list(csv.DictReader(io.StringIO(cli("detect", *arguments, "--csv").out)))
    shown, listing = page_rows(page), " ".join(table.out.split())
    thresholds = {cells["threshold"] for cells in shown}
    assert listing.count("threshold") == min(len(thresholds), 2)
    assert all(threshold in listing for threshold in thresholds)
    assert listing.startswith(f"threshold {shown[0]['threshold']} recording status")
    at = 0
    for cells in shown:  # all else, row after row
        texts = [text for key, text in cells.items() if text != "-" and key != "threshold"]
        at = max(listing.index(text, at) for text in texts)
    events = [
        (record, event)
        for record in records
        for event in [None] * (record["status"] in ("normal", "error")) + record["events"]
    ]
    for (verdict, event), row, cells in zip(events, rows, shown, strict=True):
        for key in ("path", "status", "score", "p_value", "threshold", "error", "level_db"):
            assert row[key] == ("" if verdict[key] is None else str(verdict[key]))
        score = (verdict if verdict["status"] in ("sensor-fault", "quiet") else event or verdict)[
            "score"
        ]
        level = verdict["level_db"]
        assert cells["status"].endswith(event["kind"] if event else verdict["status"])
        assert cells["score"] == ("-" if score is None else f"{score:.3f}")
        assert cells["threshold"] == f"{verdict['threshold']:.3f}"
        assert cells.get("level", "-") == ("-" if level is None else f"{level:+.1f} dB")
        assert cells.get("error", "-") == (verdict["error"] or "-")
        assert cells["what happened"] == (row["reason"] or "-") == (event["text"] if event else "-")
        assert row["notes"] == " | ".join(note["text"] for note in verdict["notes"])
    warned = re.findall(r"^warning: (.*)", table.err, re.MULTILINE)
    assert set(warned) == {note["text"] for record in records for note in record["notes"]}
    assert all(note in html.unescape(page) for note in warned)
    return records


def test_every_status_and_note_is_the_same_in_all_outputs(folder):
    files = [write(folder / f"{name}.wav", wave) for name, wave in SOUNDS.items()]
    files += [write(folder / "slow.wav", FAULTY[::2], 8000), folder / "absent.wav"]
    records = agreed_records(folder, folder / "pump 7.asd", *files, "--false-alarm-rate", 0.05)
    assert [record["status"] for record in records] == [
        *("normal", "alarm", "sensor-fault", "sensor-fault", "alarm", "alarm", "error")
    ]
    assert [record["score"] is None for record in records] == [0, 0, 0, 0, 0, 0, 1]
    kinds = [{note["kind"] for note in record["notes"]} for record in records]
    assert (kinds[0], kinds[5], kinds[6]) == (set(), {"mismatch"}, set())


def test_a_standstill_and_the_level_are_the_same_in_all_outputs(folder, tmp_path):
    off = write(tmp_path / "off.wav", seeded("off").normal(0, 0.0005, 4 * RATE))
    ok("fit", folder / "normal", "--out", tmp_path / "d", "--off", off, "--ignore-gain")
    still = seeded("still").normal(0, 0.0005, RATE)
    sounds = [2 * USUAL, still, np.concatenate([USUAL, still]), np.concatenate([FAULTY, still])]
    files = [
        write(tmp_path / f"{number}.wav", wave) for number, wave in enumerate([*sounds, 8 * still])
    ]
    records = agreed_records(tmp_path, tmp_path / "d", *files)
    assert [record["status"] for record in records] == ["normal", "off", "normal", "alarm", "quiet"]
    assert (records[0]["level_db"], records[1]["score"]) == (pytest.approx(6, abs=0.2), None)


def test_the_listing_fits_100_columns_and_cuts_no_path(folder, monkeypatch):
    monkeypatch.chdir(folder)
    paths = [f"{'long/' * 16 * (name == 'alarm')}{name}.wav" for name in SOUNDS]
    for path, wave in zip(paths, SOUNDS.values(), strict=True):
        write(folder / path, wave)
    lines = cli("detect", "pump 7.asd", *paths).out.splitlines()
    assert max(map(len, lines)) <= 100
    assert {line.split()[0] for line in lines[2:] if line[0] != " "} == set(paths)


def test_assess_counts_what_detect_raises_for_long_recordings_too(folder):
    detector = Detector.load(folder / "pump 7.asd", false_alarm_rate=0.2)
    normal = [hum(("long", n), 8) for n in range(8)]
    rows = {row.meaning: row for row in detector.assess(normal, [FAULTY], RATE).rows}
    assert rows["in force"].false_alarms == detector.predict(normal, RATE).sum()


def test_a_clipped_fault_never_scores_as_healthy(folder):
    detector = Detector.load(folder / "pump 7.asd")
    violent, dead = detector.anomaly_score([VIOLENT, np.zeros(RATE)], RATE)
    assert violent > detector.threshold_
    assert np.isfinite([violent, dead]).all()
    assert detector.detect(VIOLENT, RATE)[0].score == violent


def test_the_page_names_the_machine(folder, tmp_path):
    def title(detector):
        cli("detect", detector, folder / "normal/00.wav", "--report", tmp_path / "a.html")
        return re.search("<h1>(.*)</h1>", (tmp_path / "a.html").read_text())[1]

    assert title(folder / "pump 7.asd") == "Alarms: pump 7"
    saved = tmp_path / "d.asd"
    ok("fit", folder / "normal", "--out", saved, "--name", "Kühler <3>")
    ok("fit", write(tmp_path / "more.wav", hum("more")), "--out", saved, "--update")
    assert title(saved) == "Alarms: Kühler &lt;3&gt;"


@pytest.mark.parametrize("count", [1, 1000, 1001, 2000, 8641])
def test_a_timeline_is_bounded_and_loses_no_peak_or_fault(count):
    scores = seeded(count).random(count)
    timeline = Timeline()
    for at, score in enumerate(scores):
        timeline.add(Stretch(at, at + 1, score, "silent" if at == count // 3 else None))
    kept = timeline.stretches
    assert min(count, MOST_STRETCHES / 2) <= len(kept) <= MOST_STRETCHES
    assert [stretch.start for stretch in kept] + [count] == [0] + [stretch.end for stretch in kept]
    for stretch in kept:
        assert stretch.score == scores[stretch.start : stretch.end].max()
        assert bool(stretch.fault) == (stretch.start <= count // 3 < stretch.end)


@pytest.mark.slow
def test_the_page_can_be_mailed_however_much_there_is_to_show(tmp_path):
    rate = 48_000
    for name in ("a", "b", "c", "loud"):
        write(tmp_path / f"{name}.wav", hum(name, 12, rate=rate) * (1 + (name == "loud")), rate)
    normal = sorted(tmp_path.glob("[abc].wav"))
    detector = Detector("logmel", window=12, sample_rate=rate).fit(normal)
    [alarm] = detector.detect(tmp_path / "loud.wav")
    quiet = replace(alarm, status="normal", events=(), score=0.0)
    others = [
        replace(quiet, path=f"{n}&{'<' * 100}", notes=(Note(f"{n}: {'long ' * 40}"),))
        for n in range(9000)
    ]
    detector.write_report([*others, *[alarm] * 300], tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text()
    assert len(page.encode()) < 4_000_000
    assert [row["status"] for row in page_rows(page)].count("alarm") == 300
    assert "more rows" in page
    assert "more notes" in page
    sounds = re.findall(r"data:audio/mpeg;base64,([^\"]*)", page)
    assert len(sounds) >= 10
    assert soundfile.info(io.BytesIO(base64.b64decode(sounds[0]))).duration == pytest.approx(
        10, 0.02
    )
