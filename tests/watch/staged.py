"""Made-up events, for testing the outputs without a detector."""

import errno
import os
import time
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from unittest import mock

import numpy as np

from asdpool.detector.signal.windows import Cut
from asdpool.watch.events import WatchEvent, utc
from asdpool.watch.outputs.dispatch import Dispatcher, WatchOutput
from asdpool.watch.state import StateFile

MONDAY = 1_767_571_200.0  # 2026-01-05, at midnight
EDGES = [round(700 * ((1 + 8000 / 700) ** (n / 16) - 1)) for n in range(17)]
BANDS = [f"{EDGES[n]}-{EDGES[n + 1]}" for n in range(16)]
_IDS = count()


class Record(WatchOutput):
    def __init__(self):
        self.events = []

    def take(self, event):
        self.events.append(event)


class Stage:
    """Outputs as a watch drives them. `seen` gives what the JSON lines would."""

    def __init__(self, *outputs, state=None, folder=None, machine="pump"):
        self.record, self.machine, self.signalled = Record(), machine, False
        self._lock = ExitStack()
        self.state = state and self._lock.enter_context(StateFile(state, Path(), None).locked())
        self.outputs = Dispatcher(machine, folder, self.state, dict, lambda: self.signalled)
        for output in (self.record, *outputs):
            self.outputs.add(output)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.signalled |= any(error)
        self.outputs.close()
        self._lock.close()

    def kill(self):
        self._lock.close()

    def send(self, kind, moment=MONDAY, **fields):
        cut, overlap = fields.pop("cut", None), fields.pop("overlap", None)
        path, start = fields.pop("path", None), 0.0 if kind == "window" else None
        fields = fields if kind == "window" else {"text": kind, "id": f"id{next(_IDS)}"} | fields
        event = WatchEvent(kind, moment, self.machine, path, start, fields, cut, overlap)
        (self.outputs.commit if "id" in fields else self.outputs.send)([event])
        return event

    def window(self, moment=MONDAY, score=1.0, status="normal", bands=(0.0,) * 16, **fields):
        usual = {"end": 10.0, "threshold": 5.0, "clear": 3.0, "level": -26.0, "level_db": 0.0}
        named = bands and dict(zip(BANDS, bands, strict=True))
        fields = usual | {"status": status, "score": score, "bands": named, "fault": None} | fields
        return self.send("window", moment, **fields)

    def sound(self, samples, moment=MONDAY, *, rate=1000, overlap=0, own_scale=False, **fields):
        cut = Cut(0, np.asarray(samples, np.float32).reshape(len(samples), -1), rate, own_scale)
        return self.window(moment, cut=cut, overlap=overlap, end=len(samples) / rate, **fields)

    def alarm(self, moment=MONDAY, kind="raised", **fields):
        return self.send(
            kind, moment, **{"alarm": f"a{moment}", "since": utc(moment - 30)} | fields
        )

    def seen(self, kind):
        self.outputs.tick()
        return [event for event in self.record.events if event.type == kind]

    def problems(self):
        return "\n".join(event["text"] for event in self.seen("problem"))

    def until(self, condition):
        end = time.monotonic() + 120
        while not (found := condition()):
            assert time.monotonic() < end, self.problems()
            self.outputs.tick()
            time.sleep(0.01)
        return found


def play(stage, hours, *, start=MONDAY, growth=lambda hour: 0.0, seed=0):
    """Windows of 10 s whose score and one band have `growth` added. Returns the end."""
    random = np.random.default_rng(seed)
    for n in range(1, round(hours * 360) + 1):
        bands, grown = random.normal(0, 0.4, 16), growth(n / 360)
        bands[11] += 2 * grown
        stage.window(start + 10 * n, 1 + grown + random.normal(0, 0.4), bands=bands.tolist())
    return start + 3600 * hours


def full_disk():
    """Inside the block, no file can be made or replaced."""
    return mock.patch("os.fsync", side_effect=OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
