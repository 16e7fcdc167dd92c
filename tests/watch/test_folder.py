"""Watching a folder: which files are heard, when, and in what order."""

import io
import os
import shutil
import signal
import sys
import time
from unittest.mock import Mock

import av
import numpy as np
import psutil
import pytest
import soundfile

from asdpool import Detector
from asdpool.watch.sources import file_queue
from asdpool.watch.sources.folder import FolderSource
from asdpool.watch.sources.scanner import FileStat, FolderScanner
from asdpool.watch.state import StateFile
from tests.support import RATE, cli, hum, ok, write
from tests.watch.plant import (
    LONG_AGO,
    RULE,
    Process,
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
    assert (times := [line["time"] for line in lines]) == sorted(times)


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
        os.utime(write(file, part), (LONG_AGO, LONG_AGO))
        lines += once(pump, folder, "--state", tmp_path / "state")
    found = Detector.load(pump, false_alarms="1/day").detect(files)
    assert [line["score"] for line in lines] == [result.score for result in found]
    assert lines == once(pump, folder)
    assert lines[-1]["status"] == "normal"
    files[-1].unlink()
    os.utime(write(files[0], hum("next", 0.25)), (LONG_AGO, LONG_AGO + 1))
    assert heard(once(pump, folder, "--state", tmp_path / "state")) == [("0.wav", 0)]


def test_silence_waits_for_two_files_and_for_one_that_grows(pump, folder, monkeypatch):
    record_all(folder, "nnnnn", "nnnnn")
    source = FolderSource(file_queue.FileQueue(folder, [], True, None), silence=None)
    source.detector = Detector.load(pump).fitted_
    list(source.pieces())
    source._files.once = False
    now = time.monotonic()
    for later, said in ((15, False), (21, True)):
        monkeypatch.setattr(time, "monotonic", lambda later=later: now + later)
        assert bool(source.silence()) == said
    for later, said in ((3000, False), (4000, True)):
        source._files.growing = file_queue.QueuedFile(FileStat("a.wav", 1, 1), now, now + later)
        monkeypatch.setattr(time, "monotonic", lambda later=later: now + later)
        assert bool(source.silence()) == said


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


def test_late_reused_grown_and_touched_files(folder, again):
    record(folder / "2025/02/a.wav", "nn", 100)
    assert len(heard(again())) == 2
    record(folder / "2025/01/late.wav", "n", 10)
    assert (heard(lines := again()), kinds(lines)) == ([("late.wav", 0)], ["gap"])
    write(folder / "2025/02/a.wav", wave := np.r_[sound("a.wav100", "n"), hum("other")])
    assert heard(again()) == [("a.wav", 0), ("a.wav", 1)]
    write(folder / "2025/02/a.wav", np.r_[wave, hum("more")])
    assert heard(again()) == [("a.wav", 2)]
    os.utime(folder / "2025/02/a.wav", (LONG_AGO, LONG_AGO))
    shutil.rmtree(folder / "2025/01")
    assert again() == []


def test_a_renamed_file_is_not_heard_again_but_a_copy_or_a_link_is(folder, again):
    record(folder / "current.wav", "fff", 3)
    assert kinds(again()) == ["raised"]
    (folder / "current.wav").rename(folder / "1.wav")
    record(folder / "current.wav", "n", 4)
    assert (heard(lines := again()), kinds(lines)) == ([("current.wav", 0)], ["open"])
    (folder / "done").mkdir()
    (folder / "1.wav").rename(folder / "done/1.wav")
    assert heard(again()) == []
    shutil.copy2(folder / "current.wav", folder / "2.wav")
    os.link(folder / "current.wav", folder / "3.wav")
    assert heard(again()) == [("2.wav", 0), ("3.wav", 0)]


def move_away_and_back(file):
    shutil.copy(moved := file.rename(file.parents[1] / file.name), file)
    moved.unlink()


@pytest.mark.parametrize(
    "change",
    [
        lambda file: file.rename(file.parent / "old" / file.name),
        lambda file: file.rename(file.with_name(f"done-{file.name}")),
        lambda file: shutil.copy(file, file.parent / "old"),
        lambda file: os.utime(file),
        move_away_and_back,
    ],
)
def test_files_that_are_moved_renamed_or_copied_in_again_are_not_heard(folder, again, change):
    record_all(folder, *"fff", *"n" * 20, *"fff")
    assert kinds(again()) == ["raised", "cleared", "raised"]
    files = sorted(folder.iterdir())
    (folder / "old").mkdir()
    for file in files:
        change(file)
    assert [line["type"] for line in again()] == ["open"]


def test_a_bad_file_that_is_moved_is_not_reported_again_and_restarts_no_rule(folder, again):
    (bad := folder / "a.wav").write_bytes(b"\x01\x02\xfe" * 999)
    os.utime(bad, (LONG_AGO,) * 2)
    record_all(folder, "nff", first=1)
    assert kinds(again()) == ["problem"]
    bad.rename(folder / "b.wav")
    record_all(folder, "f", first=4)
    assert kinds(again()) == ["raised"]


def test_a_file_that_is_away_at_its_turn_is_heard_when_it_is_back(pump, folder):
    record_all(folder, "n", "n")
    source = FolderSource(file_queue.FileQueue(folder, [], False, None), silence=None)
    source.detector = Detector.load(pump).fitted_
    pieces = source.pieces()
    next(filter(None, pieces))
    away = (folder / "t1000.wav").rename(folder.parent / "away.wav")
    while source._files.waiting:
        next(pieces)
    back = away.rename(folder / "t1000.wav")
    assert next(filter(None, pieces)).path == str(back)


def test_a_dead_sensors_files_are_all_heard_although_they_are_the_same(folder, again):
    record_all(folder, "0", "0", "0")
    assert len(heard(again())) == 3


def test_sound_from_before_an_alarm_is_scored_but_does_not_clear_it(folder, again):
    record_all(folder, "fff", first=100)
    again()
    record_all(folder, "n" * 20, "n" * 20)
    assert (len(heard(lines := again())), kinds(lines)) == (40, ["open", "gap"])
    record_all(folder, "n" * 20, first=103)
    assert kinds(again()) == ["open", "cleared"]


def test_a_refused_name_loses_nothing(pump, folder, tmp_path):
    for second in (10, 11):
        record(folder / f"05-01-2026_10-00-{second}Z.wav", "n", 0)
    options = "--state", tmp_path / "state"
    assert "--time-format" in cli("watch", pump, folder, "--once", *options).error
    lines = once(pump, folder, *options, "--time-format", "%d-%m-%Y_%H-%M-%S%z")
    assert [line["time"] for line in lines] == [f"2026-01-05T10:00:{s}.000Z" for s in (11, 12)]


def test_a_regular_pause_is_no_silence_also_after_a_restart(pump, folder, monkeypatch):
    for turn in range(3):
        record(folder / f"{turn}.wav", "n", 600 * turn)
    queues = (file_queue.FileQueue(folder, [], once, None) for once in (True, False))
    first, source = (FolderSource(files, None) for files in queues)
    first.detector = source.detector = Detector.load(pump).fitted_
    assert [piece.pause for piece in first.pieces() if piece] == [0, 599, 599]
    with StateFile(folder.parent / "state", pump, folder).locked() as state:
        state.save(first.state_parts())
        source.restore(state)
    now = time.monotonic()
    for later, said in ((900, False), (1220, True)):
        monkeypatch.setattr(time, "monotonic", lambda later=later: now + later)
        assert bool(source.silence()) == said


def test_what_is_no_recording_is_passed_over_and_a_temporary_name_waits(pump, folder, again):
    wave = record(folder / "good.wav", "n").read_bytes()
    for name in ("a.wav.part", ".c.wav.Xy12", "._d.wav", ".hidden/e.wav", "k/f.wav", "pump.png"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(wave)
    (folder / "k/.asdpool-kept.json").write_text("{}")
    (folder / "readme.txt").write_text("The pump in hall two.")
    (folder / "loop").symlink_to(folder.parent)
    assert (heard(lines := again()), kinds(lines)) == ([("good.wav", 0)], ["unfinished"])
    (folder / "a.wav.part").rename(folder / "a.wav")
    assert heard(again()) == [("a.wav", 0)]
    for _ in range(2):
        assert not of(once(pump, folder, "--state", folder / "state"), "problem")


def age(folder):
    for file in folder.iterdir():
        os.utime(file, (LONG_AGO, LONG_AGO), follow_symlinks=False)


def test_every_file_is_heard_or_named_whatever_its_suffix(pump, folder):
    wave = record(folder / "a.wav", "n").read_bytes()
    for name in ("b.rec", "c", "left.wav.part", "left.tmp.wav", ".left.wav"):
        (folder / name).write_bytes(wave)
    with av.open(str(folder / "d.mkv"), "w") as film:
        track = film.add_stream("pcm_s16le", rate=RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray((hum("d")[None] * 32767).astype("i2"), "s16", "mono")
        frame.sample_rate = RATE
        film.mux(track.encode(frame) + track.encode(None))
    for name in ("e.csv", "f.txt", "g.lvm"):
        np.savetxt(folder / name, hum(name))
    for name in ("zeros.csv", "zeros.txt", "zeros.mov", "zeros.bin"):
        (folder / name).write_bytes(bytes(5000))
    (folder / "empty.csv").touch()
    (folder / "header.wav").write_bytes(endless_header())
    (folder / "link.wav").symlink_to("gone.wav")
    os.mkfifo(folder / "pipe.wav")
    age(folder)
    lines = once(pump, folder, "--csv-rate", RATE)
    sound_files = {"a.wav", "b.rec", "c", "d.mkv", "e.csv", "f.txt", "g.lvm"}
    assert sorted(heard(lines)) == [(name, 0) for name in sorted(sound_files)]
    named = [os.path.basename(line["path"]) for line in of(lines, "problem")]
    assert sorted(named) == sorted(set(os.listdir(folder)) - sound_files)


def test_a_log_beside_the_sound_does_not_restart_the_rule(folder, again):
    record(folder / "r1.wav", "nff", 3)
    (log := folder / "log.csv").write_text("hour,celsius\n1,20\n")
    os.utime(log, (LONG_AGO - 60,) * 2)
    assert kinds(again()) == ["problem"]
    os.utime(log, (LONG_AGO - 30,) * 2)
    record(folder / "r2.wav", "f", 4)
    assert kinds(again()) == ["raised"]


def test_bad_files_are_reported_once_and_survived(folder, again):
    record(folder / "5.wav", "n")
    (folder / "1.wav").write_bytes(b"\x01\x02\xfe" * 999)
    (folder / "2.wav").touch()
    write(folder / "3.wav", hum("blip", 0.001))
    write(folder / "4.wav", np.r_[hum("nan", 1.9), np.full(17_600, np.nan)], subtype="FLOAT")
    for file in folder.iterdir():
        os.utime(file, (LONG_AGO, LONG_AGO))
    lines = again()
    assert [line["path"] for line in of(lines, "problem")] == [f"{folder}/{n}.wav" for n in "1234"]
    assert heard(lines) == [("4.wav", 0), ("4.wav", 1), ("4.wav", 2), ("5.wav", 0)]
    assert kinds(again()) == ["open"]  # the sensor that gave NaN


def endless_header():
    buffer = io.BytesIO()
    soundfile.write(buffer, np.zeros(0), RATE, format="WAV")
    return buffer.getvalue()


def test_a_file_with_an_unfinished_header_waits_until_it_is_old(folder, again):
    for number in (1, 2):
        (folder / f"{number}.wav").write_bytes(endless_header() + pcm(sound(number, "nn")))
    os.utime(folder / "1.wav", (LONG_AGO, LONG_AGO))
    lines = again()
    assert heard(lines) == [("1.wav", 0), ("1.wav", 1)]
    assert kinds(lines) == ["problem", "unfinished"]
    os.utime(folder / "2.wav", (LONG_AGO + 2, LONG_AGO + 2))
    assert heard(again()) == [("2.wav", 0), ("2.wav", 1)]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells if a file is open")
def test_a_file_that_is_open_is_not_finished_whatever_its_header(folder):
    with record(file := folder / "a.wav", "n").open("ab"):
        assert not file_queue.is_finished(file, file_queue.LIKELY, followed=True)
        assert file_queue.is_finished(file, file_queue.FOLLOWED, followed=True)
    assert file_queue.is_finished(file, file_queue.SURE, followed=False)
    file.write_bytes(file.read_bytes()[:999])
    assert not file_queue.is_finished(file, file_queue.FOLLOWED, followed=False)
    assert not file_queue.is_finished(file, file_queue.SURE, followed=True)
    assert file_queue.is_finished(file, file_queue.LIKELY, followed=True)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has leases")
def test_a_lease_that_nfs_refuses_holds_no_file_up(folder, monkeypatch):
    mounts = [Mock(mountpoint="/", fstype="ext4"), Mock(mountpoint=str(folder), fstype="autofs")]
    mounts.append(Mock(mountpoint=str(folder), fstype="nfs4"))
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    monkeypatch.setattr("fcntl.fcntl", Mock(side_effect=BlockingIOError))
    remote, local = (record(place / "a.wav", "n") for place in (folder / "day", folder.parent))
    assert file_queue.is_finished(remote, file_queue.LIKELY, followed=False)
    assert not file_queue.is_finished(local, file_queue.LIKELY, followed=False)


def test_a_file_that_grows_beside_a_later_one_is_not_ended_by_it(folder, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    (current := folder / "current.wav").write_bytes(endless_header())
    record(folder / "done.wav", "n")
    waiting, taken = file_queue.FileQueue(folder, [], once=False, form=None), []
    for now[0] in range(60):
        if now[0] <= 8 or now[0] == 16:  # at last, a recorder's buffer fills only slowly
            current.write_bytes(current.read_bytes() + bytes(2))
        taken += [(file.name, now[0] > 40)] if (file := waiting.next()) else []
    assert taken == [("done.wav", False), ("current.wav", True)]


def test_old_files_are_not_looked_at_again_but_a_ring_is_noticed(folder, monkeypatch):
    for number in range(3000):
        (folder / f"{number}.wav").touch()
    scanner = FolderScanner(folder, [])
    assert len(list(scanner.scan())) == 3000
    looked, real = [], os.stat
    monkeypatch.setattr(os, "stat", lambda path, **k: looked.append(path) or real(path, **k))
    assert list(scanner.scan()) == []
    assert 0 < len(looked) < 300
    (folder / "7.wav").write_bytes(b"again")
    assert [file.name for _ in range(17) for file in scanner.scan()] == ["7.wav"]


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


@pytest.mark.slow
def test_a_file_that_never_finishes_is_silence_and_holds_no_other_up(pump, folder):
    with Process(pump, folder, "--silence", 1) as watch, (folder / "1.wav").open("wb", 0) as file:
        file.write(endless_header())
        stop = watch.keep_doing(lambda: file.write(pcm(hum("endless", 0.01))))
        watch.until("silence")
        record(folder / "2.wav", "n")
        assert watch.until("window")["path"].endswith("2.wav")
        assert "1.wav keeps growing" in watch.until("silence")["text"]
        stop()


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
