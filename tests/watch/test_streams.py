"""Readers of standard output and error that take no lines."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

import pytest

from asdpool.cli.watch import lines
from asdpool.cli.watch.lines import JsonLines
from tests.support import COMMAND
from tests.watch.plant import PATIENCE, RULE, heard, kinds, once, parse, record_all
from tests.watch.staged import MONDAY, Stage

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it cannot tell a full pipe")


@contextmanager
def full_pipe():
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with suppress(BlockingIOError):
        while True:
            os.write(writing, b"\n" * 4096)
    os.set_blocking(writing, True)
    with open(reading, "rb") as reader, open(writing, "w") as writer:
        yield reader, writer


@contextmanager
def stalled(monkeypatch, once):
    monkeypatch.setattr(lines, "MOST_WAITING", 4)
    monkeypatch.setattr(lines, "STALLED_SECONDS", 0.01)
    monkeypatch.setattr(lines, "_LOSING_SECONDS", 0.05)
    with full_pipe() as (reader, writer), monkeypatch.context() as patch:
        printed = []
        reading = threading.Thread(target=lambda: printed.extend(reader.read().split(b"\n")))
        patch.setattr(sys, "stdout", lines.Unblocked(writer))
        with Stage(JsonLines(once)) as stage:
            yield stage, reading.start, (found := [])
        writer.close()
        reading.join()
    found += map(json.loads, filter(None, printed))


def test_a_stalled_reader_loses_windows_but_no_alarm(monkeypatch):
    with stalled(monkeypatch, once=False) as (stage, read, found):
        for number in range(20):
            stage.window(MONDAY + number)
        stage.alarm()
        assert "takes no lines" in stage.problems()
        read()
        stage.until(lambda: not sys.stdout.waiting)
    assert [line["type"] for line in found] == [*["window"] * 5, "raised", "problem"]


def test_a_single_run_waits_for_its_reader_and_loses_nothing(monkeypatch):
    with stalled(monkeypatch, once=True) as (stage, read, found):
        threading.Timer(0.2, read).start()
        sent = [stage.window(MONDAY + number).to_json() for number in range(20)]
    assert found == sent


@pytest.mark.slow
def test_blocked_readers_stop_neither_the_command_nor_sigterm(pump, folder, tmp_path):
    record_all(folder, "nnfff")
    told, options = tmp_path / "told", [*RULE, "--state", tmp_path / "state"]
    command = [*COMMAND, "watch", pump, folder, *options, "--events", "raised"]
    with full_pipe() as (_, writer):
        command += ["--on-event", f"tee '{told}'"]
        child, end = subprocess.Popen(command, stdout=writer, stderr=writer), time.time() + PATIENCE
        try:
            while not (told.exists() and told.read_text()):
                assert time.time() < end
                time.sleep(0.05)
            child.send_signal(signal.SIGTERM)
            assert child.wait(PATIENCE) == 0
        finally:
            child.kill()
    assert kinds(parse(told.read_text())) == ["raised"]
    later = once(pump, folder, *options)
    assert (len(heard(later)), kinds(later)) == (5, ["started", "raised", "stopped", "open"])
