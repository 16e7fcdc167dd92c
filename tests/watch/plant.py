"""A generated machine, its detector, and a watch as a process of its own."""

import io
import json
import os
import queue
import subprocess
import threading

import numpy as np
import soundfile

from tests.support import COMMAND, RATE, hum, ok, write

PATIENCE = 200  # seconds: the machine may be starved, and the kernels may need compiling
RULE = ("--rule", "3/3")
LONG_AGO = 1_700_000_000


def sound(name, pattern, rate=RATE):
    """A second for each letter: n is normal, f has a fault, 0 is dead and c is clipped."""
    seconds = []
    for number, letter in enumerate(pattern):
        wave = hum(f"{name}{number}", rate=rate, faulty=letter == "f")
        seconds.append(np.clip(wave * {"0": 0, "c": 30}.get(letter, 1), -1, 32767 / 32768))
    return np.concatenate(seconds)


def pcm(wave):
    return (wave * 32768).astype("<i2").tobytes()


def endless_header():
    buffer = io.BytesIO()
    soundfile.write(buffer, np.zeros(0), RATE, format="WAV")
    return buffer.getvalue()


def record(path, pattern, ended=None):
    """A finished file, whose time says that it `ended` that many seconds after `LONG_AGO`."""
    write(path, sound(f"{path.name}{ended}", pattern))
    if ended is not None:
        os.utime(path, (LONG_AGO + ended,) * 2)
    return path


def record_all(folder, *patterns, first=0):
    """Files that follow each other without a gap, named by the millisecond at which they start."""
    for pattern in patterns:
        record(folder / f"t{first}000.wav", pattern, first := first + len(pattern))


def once(detector, folder, *options):
    return parse(ok("watch", detector, folder, "--once", *options).out)


def parse(text):
    return [json.loads(line) for line in text.splitlines()]


def of(lines, kind):
    return [line for line in lines if line["type"] == kind]


def kinds(lines):
    """All but the windows."""
    return [line["type"] for line in lines if line["type"] != "window"]


def heard(lines):
    return [(os.path.basename(line["path"]), line["start"]) for line in of(lines, "window")]


class Process:
    def __init__(self, *arguments, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.child = subprocess.Popen([*COMMAND, "watch", *map(str, arguments)], **pipes | options)
        self.lines, self._queue = [], queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self):
        for line in self.child.stdout:
            self._queue.put(json.loads(line))
        self._queue.put(None)

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.child.kill()
        self.child.__exit__(*details)

    def send(self, data):
        self.child.stdin.write(data)
        self.child.stdin.flush()

    def keep_doing(self, action):
        """Repeat it until the call that this returns."""

        def repeat():
            while not stop.wait(0.02):
                action()

        stop, thread = threading.Event(), threading.Thread(target=repeat, daemon=True)
        thread.start()
        return lambda: (stop.set(), thread.join())

    def until(self, kind, count=1):
        """Read on to the next `count` lines of this type, and give the last."""
        while count:
            line = self._queue.get(timeout=PATIENCE)
            assert line, self.child.stderr.read().decode()
            self.lines.append(line)
            count -= line["type"] == kind
        return line

    def end(self, signal=None):
        """The exit status, once all lines are read."""
        if signal:
            self.child.send_signal(signal)
        self.lines += iter(lambda: self._queue.get(timeout=PATIENCE), None)
        self.err = self.child.stderr.read().decode()
        assert "Traceback" not in self.err, self.err
        return self.child.wait(PATIENCE)
