"""Watching a folder: its files are one stream, which scores as in `detect`."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from asdpool import Detector
from asdpool.watch.sources import file_queue
from asdpool.watch.sources.scanner import FolderScanner
from tests.support import cli, hum, ok, write
from tests.watch.plant import (
    LONG_AGO,
    RULE,
    Process,
    endless_header,
    heard,
    kinds,
    of,
    once,
    parse,
    pcm,
    record,
    record_all,
    sound,
)

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")


def test_scores_are_those_of_detect(pump, folder, again):
    files = [
        write(folder / "1.wav", hum("a", 2.6)),
        write(folder / "2.wav", hum("b", 0.4)),
        write(folder / "3.wav", np.tile(hum("c", 2, rate=44_100)[:, None], 2), 44_100),
        write(folder / "4.flac", hum("e", 2, rate=8000), 8000),
        write(folder / "10.aiff", hum("f", 2)),
    ]
    for file in files:
        os.utime(file, (LONG_AGO, LONG_AGO))
    expected = [
        (result.path, part.start, part.score)
        for result in Detector.load(pump, rule="3/3").detect(files)
        for part in result.timeline
    ]
    lines = of(again(), "window")
    assert [(line["path"], line["start"], line["score"]) for line in lines] == expected
    assert (times := [line["arrived"] for line in lines]) == sorted(times)


def test_real_clips_score_and_alarm_as_in_detect(shared, folder, tmp_path):
    clips = shared / "audio/mimii/fan/id_02"
    normal, faulty = (sorted((clips / kind).iterdir()) for kind in ("normal", "abnormal"))
    detector = Detector(rule="3/3", window=2).fit(normal[:8])
    detector.save(tmp_path / "real.asd")
    files = [folder / f"{n}{file.suffix}" for n, file in enumerate(normal[8:] + faulty)]
    for number, (copy, file) in enumerate(zip(files, normal[8:] + faulty, strict=True)):
        os.utime(shutil.copy(file, copy), (LONG_AGO + 10 * number,) * 2)
    lines, found = once(tmp_path / "real.asd", folder), detector.detect(files)
    scores = [part.score for result in found for part in result.timeline]
    assert [line["score"] for line in of(lines, "window")] == scores
    assert of(lines, "raised")[0]["path"] == next(result.path for result in found if result.alarm)


def test_short_files_are_joined_as_in_detect_also_with_a_run_for_each(pump, folder, tmp_path):
    lines, files = [], [folder / f"{number}.wav" for number in range(8)]
    for file, part in zip(files, np.split(hum("cut up", 2), 8), strict=True):
        os.utime(write(file, part), (LONG_AGO + int(file.stem) / 4,) * 2)
        lines += once(pump, folder, "--state", tmp_path / "state")
    found = Detector.load(pump, false_alarms="1/day").detect(files)
    assert [line["score"] for line in lines] == [result.score for result in found]
    assert lines == once(pump, folder)
    assert lines[-1]["status"] == "normal"
    files[-1].unlink()
    os.utime(write(files[0], hum("next", 0.25)), (LONG_AGO, LONG_AGO + 2))
    assert heard(once(pump, folder, "--state", tmp_path / "state")) == [("0.wav", 0)]


def test_files_are_one_stream_until_a_gap(folder, again):
    record_all(folder, "nf", "f")
    record_all(folder, "f", "f", "fn", first=60)
    lines = again()
    assert kinds(lines) == ["gap", "raised"]
    assert of(lines, "gap")[0]["seconds"] == 57
    [raised] = of(lines, "raised")
    assert (raised["path"], raised["start"]) == (str(folder / "t62000.wav"), 0)
    assert (raised["since"], raised["time"]) == (
        "2023-11-14T22:14:20.000Z",
        "2023-11-14T22:14:23.000Z",
    )


def test_a_files_last_window_does_not_count_twice(folder, again):
    write(folder / "1.wav", np.r_[hum("a"), hum("b", 1.1, faulty=True)])
    lines = again()
    assert [line["status"] for line in lines] == ["normal", "abnormal", "abnormal"]


def test_a_refused_name_loses_nothing(pump, folder, tmp_path):
    for second in (10, 11):
        record(folder / f"05-01-2026_10-00-{second}Z.wav", "n", 0)
    options = "--state", tmp_path / "state"
    assert "--time-format" in cli("watch", pump, folder, "--once", *options).error
    lines = once(pump, folder, *options, "--time-format", "%d-%m-%Y_%H-%M-%S%z")
    assert [line["time"] for line in lines] == [f"2026-01-05T10:00:{s}.000Z" for s in (11, 12)]


@pytest.mark.slow
def test_a_live_folder(pump, folder, tmp_path):
    detector, kept = shutil.copy(pump, tmp_path / "pump.asd"), tmp_path / "state"
    with Process(detector, folder, *RULE, "--state", kept, "--silence", 1) as watch:
        assert "check the recorder" in watch.until("silence")["text"]
        assert "in use" in cli("watch", detector, folder, "--state", kept).error
        with (folder / "1.wav").open("wb", buffering=0) as file:  # written in place
            file.write(endless_header() + pcm(sound("live", "ff")[:20_000]))
            file.seek(0)
            file.write(record(tmp_path / "whole.wav", "fff").read_bytes())
        before = watch.until("raised")
        assert kinds(watch.lines) == ["started", "silence", "resumed", "raised"]

        detector.write_bytes(b"half a detector")
        assert "stays in use" in watch.until("problem")["text"]
        shutil.copy(pump, tmp_path / "new.asd")
        ok("fit", tmp_path / "whole.wav", "--out", tmp_path / "new.asd", "--update", "--force")
        (tmp_path / "new.asd").replace(detector)
        watch.until("reloaded")
        record(folder / "1.wav", "n" * 20)  # a ring of one name
        assert watch.until("cleared")["alarm"] == before["alarm"]
        shutil.copy(tmp_path / "whole.wav", folder / "2.wav")
        while (line := watch.until("window"))["path"] != str(folder / "2.wav"):
            pass
        assert line["score"] < line["threshold"]
        assert watch.end(signal.SIGTERM) == 0
        assert (watch.lines[-1]["type"], watch.lines[-1]["why"]) == ("stopped", "signal")


def test_a_folder_that_vanishes_is_lost_input(pump, folder, monkeypatch):
    monkeypatch.setattr(file_queue, "LOST_SECONDS", 0.1)
    scan = FolderScanner.scan

    def removing(self):
        yield from scan(self)
        folder.rmdir()

    monkeypatch.setattr(FolderScanner, "scan", removing)
    outcome = cli("watch", pump, folder)
    assert "cannot be listed" in outcome.error
    assert parse(outcome.out)[-1]["why"] == "lost"


def test_a_copied_backlog_gets_no_time_of_recording(pump, folder, tmp_path):
    for number, letter in enumerate("nfffn"):
        record(folder / f"{number}.wav", letter, 0)
    page, kept = tmp_path / "pump.html", tmp_path / "kept"
    options = *RULE, "--state", tmp_path / "state", "--report", page, "--keep", kept
    lines = once(pump, folder, *options)
    [raised], [saved] = of(lines, "raised"), of(lines, "kept")
    [still] = once(pump, folder, *options)
    assert [line["time"] for line in of(lines, "window")] == [None] * 5
    assert raised["time"] is raised["since"] is saved["since"] is None
    assert (raised["arrived"], still["event"]) == ("2023-11-14T22:13:20.000Z", raised)
    assert "2023" not in page.read_text(encoding="utf-8").split("<template")[0].split("<audio")[0]
    assert Path(saved["path"]).name == f"pump-{raised['alarm']}.wav"
    assert once(pump, folder, "--time-format", "none")[0]["time"] == raised["arrived"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing"], "No such file"),
        (["sound/a.wav"], "use detect"),
        (["sound", "--raw", "16000"], "--raw is for a pipe"),
        (["-", "--time-format", "none"], "for a folder"),
        (["sound", "--time-format", "%H%M"], "--time-format"),
        (["-", "--raw", "1"], "sample rate"),
        (["sound", "--silence", "nan"], "--silence"),
        (["sound", "--false-alarms", "often"], "N/day"),
        (["sound", "--state", "sound"], "not the state"),
        (["sound", "--state", "sound/a.wav/state"], "a.wav"),
    ],
)
def test_bad_arguments(pump, folder, monkeypatch, arguments, cause):
    record(folder / "a.wav", "n")
    monkeypatch.chdir(folder.parent)
    assert cause in cli("watch", pump, *arguments, "--once").error
