"""Watching a pipe."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from datetime import datetime

import numpy as np
import pytest

from asdpool import Detector
from asdpool.cli.app import execute
from asdpool.detector.signal.windows import Windowing
from asdpool.watch.sources import pipe
from asdpool.watch.sources.pieces import BlockStream, Notice
from asdpool.watch.state import StateFile
from tests.support import COMMAND, RATE, cli, hum, write
from tests.watch.plant import PATIENCE, RULE, Process, kinds, of, parse, pcm, record, sound

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")


@pytest.fixture
def piped(pump, tmp_path):
    """Runs a watch on a named pipe that carries these bytes."""
    os.mkfifo(path := tmp_path / "pipe")

    def run(data, *options):
        threading.Thread(target=path.write_bytes, args=(data,), daemon=True).start()
        return cli("watch", pump, path, *RULE, *options)

    return run


def test_scores_are_those_of_detect_also_after_a_change_of_format(pump, piped, tmp_path):
    stereo = np.tile(hum("l", 2.5, rate=44_100)[:, None], 2)
    files = [write(tmp_path / "a.wav", stereo, 44_100, subtype="PCM_24")]
    files.append(write(tmp_path / "b.wav", 0.9 * hum("b", 1.25), subtype="FLOAT"))
    outcome = piped(b"".join(file.read_bytes() for file in files) + b"\x01", "--once")
    found = Detector.load(pump, rule="3/3").detect(files)
    lines = of(parse(outcome.out), "window")
    assert outcome.status == 0
    assert [line["score"] for line in lines] == [
        part.score for result in found for part in result.timeline
    ]
    assert [(line["path"], line["start"]) for line in lines] == [
        (None, start) for start in (0, 1, 1.5, 2.5, 2.75)
    ]


def test_its_end_is_lost_input_and_the_history_outlasts_a_short_restart(
    piped, tmp_path, monkeypatch
):
    def run(pattern):
        outcome = piped(pcm(sound(pattern, pattern)), "--raw", RATE, "--state", tmp_path / "state")
        assert "has ended" in outcome.error
        return [kind for kind in kinds(parse(outcome.out)) if kind != "gap"]

    assert run("nff") == ["started", "stopped"]
    monkeypatch.setattr(pipe, "PAUSE_SECONDS", -100)
    with monkeypatch.context() as patch:
        patch.setattr(pipe, "RECENT_SECONDS", -100)
        assert run("ff") == ["started", "stopped"]
    assert run("f") == ["started", "raised", "stopped"]
    assert run("ffff") == ["started", "open", "stopped"]


@pytest.mark.parametrize(("data", "cause"), [(b"", "without any sound"), (b"x" * 99, "--raw RATE")])
def test_no_sound_is_an_error_even_once(piped, data, cause):
    assert cause in piped(data, "--once").error


def test_other_channels_than_the_references_end_the_watch(piped, tmp_path):
    stereo = write(tmp_path / "a.wav", np.c_[hum("l", 0.5), hum("r", 0.5)])
    assert "number of channels is 2" in piped(stereo.read_bytes(), "--once").error


def test_a_new_window_length_takes_over_without_a_sample_lost():
    stream, block = BlockStream(), np.zeros((250, 1), np.float32)
    pieces = [
        *stream.push(block, 100, False, 0, Windowing(1, 1, "0")),
        *stream.push(block, 100, False, 0, Windowing(2, 2, "0")),
    ]
    assert [(piece.cut.start, piece.cut.end) for piece in pieces][2:] == [(200, 300), (300, 500)]


def played(pump, takes, raw=None):
    """The pieces of a pipe on which these bytes arrive at these times, and its rhythm."""
    source = pipe.PipeSource(os.devnull, raw, once=True, silence=None)
    source.detector = Detector.load(pump).fitted_
    source._queue.get(timeout=PATIENCE)
    for arrived, data in [*takes, (0, b"")]:
        source._queue.put((data, 1e9 + arrived))
    return [piece for piece in source.pieces() if piece], source._rhythm


def test_a_recorder_in_a_loop_has_regular_pauses_and_a_missed_turn_is_a_gap(pump, tmp_path):
    wav = write(tmp_path / "a.wav", hum("take", 1.25)).read_bytes()
    pieces, rhythm = played(pump, [(600 * turn, wav) for turn in (0, 1, 2, 3, 5, 6)])
    gaps = [piece.seconds for piece in pieces if isinstance(piece, Notice)]
    windows = [piece for piece in pieces if not isinstance(piece, Notice)]
    assert gaps == [598.75, 1198.75]
    assert [piece.overlap for piece in windows] == [None, 0.75 * RATE] * 6
    assert [piece.pause for piece in windows[::2]] == [0, *[598.75] * 3, 1198.75, 598.75]
    assert rhythm.usual() == 598.75


@pytest.mark.parametrize("times", [(0, 8, 16, 24), (0, 8, 60, 60)])
def test_bursts_and_a_stall_do_not_cut_the_sound(pump, times):
    pieces, _ = played(pump, [(at, pcm(hum(at, 8.5))) for at in times], raw=RATE)
    assert [piece.cut.start for piece in pieces] == [RATE * second for second in range(34)]


def test_a_live_pipe(pump):
    with Process(pump, "-", *RULE, "--raw", RATE, "--silence", 0.5, "--name", "P 7") as watch:
        watch.until("started")
        for second in range(3):  # each line comes before any later sound does
            sent = time.time()
            watch.send(pcm(sound(second, "f")))
            line = watch.until("window")
            assert (line["start"], line["machine"]) == (second, "P 7")
            assert sent - 0.01 < datetime.fromisoformat(line["time"]).timestamp() < time.time()
        watch.until("raised")
        assert watch.until("silence")["seconds"] >= 0.5
        watch.send(pcm(sound("back", "n")))
        watch.until("resumed")
        assert watch.end(signal.SIGTERM) == 0


def test_sigterm_before_the_watch_has_begun_is_an_orderly_end(pump, tmp_path):
    (plugin := tmp_path / "slow.py").write_text(
        'import time\nprint(\'{"type": "importing"}\', flush=True)\ntime.sleep(1000)'
    )
    with Process(pump, "-", "--plugin", plugin) as watch:
        watch.until("importing")
        assert watch.end(signal.SIGTERM) == 0


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no full device")
def test_a_full_standard_output_is_survived(pump, tmp_path, monkeypatch, capsys):
    os.mkfifo(path := tmp_path / "pipe")
    threading.Thread(target=path.write_bytes, args=(pcm(sound("a", "fff")),), daemon=True).start()
    with open("/dev/full", "w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        kept = ["--state", tmp_path / "state", "--raw", RATE]
        assert execute(list(map(str, ["watch", pump, path, *RULE, *kept]))) == 2
    said = capsys.readouterr().err
    assert said.count("No space left") == 1
    assert "has ended" in said
    with StateFile(tmp_path / "state", pump, None).locked() as state:
        assert '"type": "raised"' in json.dumps(state.get("engine", dict, {}))


def test_a_closed_standard_output_is_refused(pump, tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", None)
        assert execute(["watch", str(pump), str(tmp_path)]) == 2
    assert capsys.readouterr().err.startswith("error: standard output is closed")


def test_a_clock_that_is_set_moves_the_times_and_no_window():
    stream, block, windowing = BlockStream(), np.zeros((100, 1), np.float32), Windowing(1, 1, "0")
    pieces = [
        piece for at in (50, 9000, 7) for piece in stream.push(block, 100, False, at, windowing)
    ]
    assert [(piece.time, piece.cut.start) for piece in pieces] == [(50, 0), (9000, 100), (7, 200)]


def test_a_reader_that_leaves_ends_the_watch_and_loses_no_window(pump, tmp_path):
    record(tmp_path / "sound/a.wav", "nn")
    arguments = ["watch", pump, tmp_path / "sound", "--state", tmp_path / "state", "--once"]
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run(
        [*COMMAND, *arguments], stdout=writing, stderr=subprocess.PIPE, text=True, timeout=PATIENCE
    )
    os.close(writing)
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].startswith("error: standard output cannot be written")
    assert len(parse(cli(*arguments).out)) == 2
