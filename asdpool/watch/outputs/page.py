"""The page of ``watch --report``. It carries a copy of its history, for a watch without a state."""

import base64
import hashlib
import math
import re
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from asdpool.common.files import write_file
from asdpool.common.units import duration
from asdpool.detector.report.description import hearing
from asdpool.detector.report.pictures import playable
from asdpool.detector.signal.windows import Cut
from asdpool.report.page import check_replaceable, render
from asdpool.report.plots import label
from asdpool.watch.events import ENDED_BY, HEADLINES, WatchEvent, clock
from asdpool.watch.outputs import chart
from asdpool.watch.outputs.dispatch import WatchOutput
from asdpool.watch.outputs.history import SCALES, History, LogEntry

RENEW_SECONDS, STALE_SECONDS = 60.0, 180
SOONEST_SECONDS = 2.0  # the least time between two pages
_UNSAVED_SECONDS = 3600.0  # of sound between two pages, which matters in a backlog
_OLD_SECONDS, _PLAYED_SECONDS = 3600.0, 10
_STORED = re.compile(rb'<template id="history">([^<]*)')

# Marks the page as out of date by the browser's clock, since a dead watch cannot do so, and
# reloads it unless a sound is playing.
_SCRIPT = """
function check() {
  const top = document.getElementById("now"), age = Date.now() / 1000 - top.dataset.written;
  top.className = age > top.dataset.limit ? "stale" : "fresh";
  if (age > top.dataset.limit) document.title = "OUT OF DATE: " + top.dataset.name;
  const quiet = [...document.querySelectorAll("audio")].every(sound => sound.paused);
  if (quiet && performance.now() > 60000) location.reload();
}
check();
setInterval(check, 5000);
"""
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()


class TrendPage(WatchOutput):
    """Keeps the history, and writes its page, if there is one, after each event and once a minute.

    `kept` is the folder of kept sound.
    """

    def __init__(self, path: Path | None, kept: Path = Path()) -> None:
        self._path, self._kept = path, kept
        self.name, self.writes = ("--report", [path]) if path else ("state", [])
        self._history, self._packed = History(), b""  # packed as of the latest page
        self._status, self._hearing, self._ended = "", "", ("error", "it was interrupted")
        self._written, self._due, self._unsaved = -math.inf, -math.inf, 0.0

    def open(self) -> None:
        packed, found = self.watch.state and self.watch.state.get("history", bytes, b""), None
        if self._path:
            check_replaceable(self._path, "watch")
            found = self._path.exists() and _STORED.search(self._path.read_bytes())
        try:
            if packed := packed or base64.b64decode(found[1] if found else b""):
                self._history, self._packed = History.unpack(packed), packed
        except (ValueError, zlib.error):
            text = f"{self._path}: its history is damaged, and starts anew"
            self.watch.emit("problem", text=text)

    def state_parts(self, coming: Sequence[WatchEvent]) -> dict[str, Any]:
        return {"history": self._packed}

    def take(self, event: WatchEvent) -> None:
        if event.type == "window":
            self._unsaved += self._history.add_window(event)
            urgent = self._status != event.fields["status"] or self._unsaved >= _UNSAVED_SECONDS
            self._status = event.fields["status"]
        else:
            self._history.add_event(event)
            urgent = event.type != "gap"
        if event.type in ("started", "reloaded") and self._path and self.watch.engine:
            self._hearing = hearing(self.watch.engine.detector)  # now, as it may take a second
        if event.type == "stopped":
            self._ended = event["why"], event["text"]
        if urgent:
            self._due = min(self._due, self._written + SOONEST_SECONDS)

    def tick(self) -> None:
        if (now := time.monotonic()) >= self._due:
            self._written, self._due, self._unsaved = now, now + RENEW_SECONDS, 0.0
            self._write(running=True)

    def close(self) -> None:
        self._write(running=False)

    def _write(self, *, running: bool) -> None:
        now, history, self._packed = time.time(), self._history, self._history.pack()
        if not self._path:
            return
        # A silence is drawn up to the present. An archive's trend ends where its sound does.
        end = now if history.heard is None else history.heard
        end = max(end, now) if "silence" in self.watch.troubles else end
        engine = self.watch.engine
        channel = engine.detector.front_end.windowing.channel if engine else "mix"
        page = render(
            "watch.html",
            name=self.watch.machine and label(self.watch.machine, 200),
            banners=list(self._banners(now, running)),
            stale=running and STALE_SECONDS,
            now=round(now),
            end=end,
            engine=engine,
            hearing=self._hearing,
            history=history,
            packed=base64.b64encode(self._packed).decode(),
            trends=list(_trends(history, end, engine.period if engine else 0.0)),
            kept=self._kept,
            sound=lambda entry: _excerpt(self._kept / entry.kept, entry.raised_at, channel),
            lasted=self._lasted,
            chart=chart,
            clock=clock,
            duration=duration,
            script=_SCRIPT,
            script_hash=_SCRIPT_HASH,
        )
        write_file(self._path, page)

    def _banners(self, now: float, running: bool) -> Iterator[tuple[str, str, str]]:
        """The tone (good, bad or unknown), headline and text of each."""
        troubles, window, (why, cause) = self.watch.troubles, self.watch.window, self._ended
        if not running:
            tone = "unknown" if why in ("signal", "done") else "bad"
            yield tone, "Not watching", f"The watch ended at {clock(now)} UTC: {label(cause, 400)}"
        for kind, event in troubles.items():
            entry, seen = self._history.latest(kind), event.fields.get("acknowledged", False)
            text = (entry and entry.current) or label(event["text"], 400)
            headline = HEADLINES[kind] + ", acknowledged" * seen
            yield "bad", headline, f"Since {clock(event.began)} UTC: " * event.dated + text
        if troubles or not running:
            return
        if not window:
            yield "unknown", "Waiting for sound", "None was judged since the start."
            return
        score, headline = window["score"], HEADLINES[self._status]
        text = "" if score is None else f"Score {score:.2f}, threshold {window['threshold']:.2f}."
        if (age := now - window.time) > _OLD_SECONDS:
            yield "unknown", f"{headline}, {duration(age)} ago", text
        else:
            yield "good" if self._status == "normal" else "unknown", headline, text

    def _lasted(self, entry: LogEntry) -> str | None:
        if entry.type not in ("gap", *ENDED_BY):
            return None
        if entry.until is not None:
            return duration(entry.until - entry.since)
        is_open = entry.type in self.watch.troubles and entry is self._history.latest(entry.type)
        return "still open" if is_open else "end not known"


@lru_cache(32)
def _excerpt(path: Path, until: float, channel: str) -> str | None:
    """The last seconds before an alarm, at one loudness, if its file is still there."""
    with suppress(OSError, ValueError, soundfile.SoundFileError), path.open("rb") as file:
        samples, rate = soundfile.read(file, dtype="float32", always_2d=True)
        samples = samples[round(max(until - _PLAYED_SECONDS, 0) * rate) :][: _PLAYED_SECONDS * rate]
        wave = Cut(0, samples - samples.mean(axis=0), rate, own_scale=True).wave(channel)
        return playable(0.9 * wave / max(np.abs(wave).max(), 1e-30), rate)
    return None


def _trends(history: History, end: float, period: float) -> Iterator[dict[str, object]]:
    """A picture for each scale that shows more than the one before, and not mostly pauses."""
    shown = 0.0
    for scale in [scale for scale in SCALES if scale.step >= period] or SCALES[-1:]:
        series = history.series(scale, end)
        if (heard := series.heard.sum()) > shown + 1.0:
            shown = heard
            yield {"scale": scale, **chart.draw_trend(series)}
