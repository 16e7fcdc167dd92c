"""The page of ``watch --report``.

Its history is kept in the state. The page carries a copy, from which a watch goes on if it has no
state, or one without a history.
"""

import base64
import hashlib
import math
import re
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from asdpool.common.files import write_file
from asdpool.common.units import duration
from asdpool.report.page import check_replaceable, render
from asdpool.report.plots import label
from asdpool.report.tables import Cell, Table
from asdpool.watch.events import ENDED_BY, WatchEvent
from asdpool.watch.outputs import chart
from asdpool.watch.outputs.dispatch import WatchContext, WatchOutput
from asdpool.watch.outputs.history import MONTHS, MOST_ENTRIES, SCALES, History, LogEntry
from asdpool.watch.outputs.trend import Series, find_rise
from asdpool.watch.outputs.wording import HEADLINES, TROUBLES, clock

RENEW_SECONDS, STALE_SECONDS = 60.0, 180
SOONEST_SECONDS = 2.0  # the least time between two pages
_UNSAVED_SECONDS = 3600.0  # of sound between two pages, which matters in a backlog
_OLD_SECONDS = 3600.0
_FEWEST_STEPS = 15
_STORED = re.compile(rb'<template id="history">([^<]*)')
_EARLIER_DAYS = {"last 24 hours": 0, "the day before": 1, "2 days before": 2}
_EARLIER_DAYS |= {"a week before": 7, "2 weeks before": 14, "30 days before": 30}

# Marks the page as out of date by the browser's clock, since a dead watch cannot do so.
_SCRIPT = """
function check() {
  const top = document.getElementById("now"), age = Date.now() / 1000 - top.dataset.written;
  top.className = age > top.dataset.limit ? "stale" : "fresh";
  document.getElementById("age").textContent = age < 7200 ? Math.round(age / 60) + " minutes"
    : age < 172800 ? Math.round(age / 3600) + " hours" : Math.round(age / 86400) + " days";
  if (age > top.dataset.limit) document.title = "OUT OF DATE: " + top.dataset.name;
}
check();
setInterval(check, 5000);
"""
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()


class _Banner(NamedTuple):
    tone: str  # good, bad or unknown
    headline: str
    text: str


class TrendPage(WatchOutput):
    """Writes the page after each event and once a minute, on a thread of its own."""

    name = "--report"

    def __init__(self, path: Path) -> None:
        self._path, self.writes = path, [path]
        self._history, self._packed = History(), b""  # packed as of the latest page
        self._window: WatchEvent | None = None
        self._stopped: WatchEvent | None = None
        self._budget: str | None = None
        self._written, self._due, self._unsaved = -math.inf, -math.inf, 0.0
        self._writer = ThreadPoolExecutor(1, "asdpool-report")
        self._writing: Future[None] | None = None

    def open(self, context: WatchContext) -> None:
        self._machine, self._state = context.machine, context.state
        check_replaceable(self._path, "watch")
        packed = self._state.get("history", bytes, b"") if self._state else b""
        try:
            if packed := packed or _history_in(self._path):
                self._history, self._packed = History.unpack(packed), packed
        except ValueError:
            text = f"{self._path}: its history is damaged, and starts anew"
            context.emit("problem", text=text)

    def state_parts(self, coming: Sequence[WatchEvent]) -> dict[str, Any]:
        return {"history": self._packed}

    def take(self, event: WatchEvent) -> None:
        self._machine = event.machine
        if event.type == "window":
            self._unsaved += self._history.add_window(event)
            changed = not self._window or self._window.fields["status"] != event.fields["status"]
            self._window, urgent = event, changed or self._unsaved >= _UNSAVED_SECONDS
        else:
            self._history.add_event(event)
            urgent = event.type != "gap"
        self._budget = event.fields.get("budget", self._budget)
        if event.type == "stopped":
            self._stopped = event
        if urgent:
            self._due = min(self._due, self._written + SOONEST_SECONDS)

    def tick(self) -> None:
        if self._writing and self._writing.done():
            writing, self._writing = self._writing, None
            writing.result()
        if not self._writing and (now := time.monotonic()) >= self._due:
            self._written, self._due, self._unsaved = now, now + RENEW_SECONDS, 0.0
            self._writing = self._writer.submit(write_file, self._path, self._page(running=True))

    def close(self) -> None:
        self._writer.shutdown()
        page = self._page(running=False)
        try:
            if self._state:
                self._state.save(self.state_parts(()))
        finally:
            write_file(self._path, page)

    def _page(self, *, running: bool) -> str:
        now, history, self._packed = time.time(), self._history, self._history.pack()
        # A silence is drawn up to the present. An archive's trend ends where its sound does.
        end = now if history.heard is None else history.heard
        end = max(end, now) if "silence" in history.open else end
        return render(
            "watch.html",
            name=self._machine and label(self._machine, 200),
            banners=list(self._banners(now, running)),
            running=running,
            now=round(now),
            stale=STALE_SECONDS,
            heard=history.heard and history.heard - history.lead,
            lead=history.lead > RENEW_SECONDS and duration(history.lead),
            budget=self._budget,
            rise=find_rise(history),
            trends=list(_trends(history, end)),
            bands=history.bands[::-1],
            tables=[table for table in (_days(history, end), *_logs(history)) if table.rows],
            alarms=any(entry.type == "raised" for entry in history.entries),
            chart=chart,
            clock=clock,
            history=base64.b64encode(self._packed).decode(),
            script=_SCRIPT,
            script_hash=_SCRIPT_HASH,
        )

    def _banners(self, now: float, running: bool) -> Iterator[_Banner]:
        troubles, window = self._history.open, self._window
        if not running:
            stopped = self._stopped
            why = f": {stopped['text'].rstrip('.')}" if stopped else ""
            tone = "unknown" if stopped and stopped["why"] in ("signal", "done") else "bad"
            yield _Banner(tone, "Not watching", f"The watch ended at {clock(now)} UTC{why}.")
        for kind, entry in troubles.items():
            yield _Banner("bad", TROUBLES[kind], f"Since {clock(entry.since)} UTC: {entry.text}")
        if troubles or not running:
            return
        if not window:
            yield _Banner("unknown", "Waiting for sound", "None was judged since the start.")
            return
        status, score = window.fields["status"], window.fields["score"]
        text = "" if score is None else f"Score {score:.2f}, threshold {window['threshold']:.2f}."
        headline = HEADLINES[status]
        if (age := now - window.time) > _OLD_SECONDS:
            yield _Banner("unknown", f"{headline}, {duration(age)} ago", text)
        else:
            yield _Banner("good" if status == "normal" else "unknown", headline, text)


def _history_in(page: Path) -> bytes:
    found = _STORED.search(page.read_bytes()) if page.exists() else None
    return base64.b64decode(found[1]) if found else b""


def _trends(history: History, end: float) -> Iterator[dict[str, object]]:
    """A picture for each scale that shows more than the one before."""
    shown = 0.0
    for scale in SCALES:
        series = Series.of(history, scale, end)
        if (heard := series.heard.sum()) > shown + 1.0:
            shown, drawn = heard, series.since_first_sound(_FEWEST_STEPS)
            picture = chart.draw_trend(drawn, history.entries)
            yield {"scale": scale, "start": drawn.start, "end": end, "picture": picture}


def _days(history: History, end: float) -> Table:
    days = Series.of(history, MONTHS, end).joined(86_400)
    rows: list[list[Cell]] = []
    for name, back in _EARLIER_DAYS.items():
        if heard := days.heard[at := -1 - back]:
            figures = [days.score[at], days.threshold[at], days.level[at]]
            texts = [None if math.isnan(figure) else f"{figure:.2f}" for figure in figures]
            change = dict(zip(history.bands, days.bands[:, at].tolist(), strict=True))
            band = max(change, key=lambda name: abs(change[name]), default=None)
            known = band is not None and not math.isnan(change[band])
            furthest = f"{band} Hz, {change[band]:+.1f} dB" if band and known else None
            rows.append([name, duration(min(heard, 86_400)), *texts, furthest])
    columns = ["day", "heard", "typical score", "threshold", "level (dBFS)", "furthest from normal"]
    caption = (
        "Of the means of each three hours in which the machine ran, the middle one. A day ends "
        "with the three hours now running."
    )
    return Table("Day by day", columns, rows, caption).without_empty_columns()


def _logs(history: History) -> Iterator[Table]:
    """The alarms, the outages and the other events, each with the newest first."""

    def lasted(entry: LogEntry) -> str:
        if entry.until is not None:
            return duration(entry.until - entry.since)
        return "still open" if history.open.get(entry.type) is entry else "end not known"

    entries = sorted(history.entries, key=lambda entry: -entry.since)
    alarms = [entry for entry in entries if entry.type == "raised"]
    outages = [
        entry for entry in entries if entry.type in ("gap", *ENDED_BY) and entry.type != "raised"
    ]
    others = [entry for entry in entries if entry.type not in ("gap", *ENDED_BY)]
    yield Table(
        "Alarms",
        ["from (UTC)", "lasted", "what happened", "kept sound"],
        [[clock(entry.since), lasted(entry), entry.text, entry.kept] for entry in alarms],
        f"The latest {MOST_ENTRIES['raised']} at most.",
    ).without_empty_columns()
    yield Table(
        "Silences, sensor faults and gaps",
        ["from (UTC)", "lasted", "kind", "what happened"],
        [[clock(entry.since), lasted(entry), entry.type, entry.text] for entry in outages],
        f"The machine was not judged then. The latest {MOST_ENTRIES['gap']} of each kind at most.",
    )
    yield Table(
        "The watch itself",
        ["at (UTC)", "kind", "what happened"],
        [[clock(entry.since), entry.type, entry.text] for entry in others],
        f"The latest {MOST_ENTRIES['other']} at most.",
    )
