"""What a watch has heard over hours, days and months, in a fixed amount of memory."""

import json
import math
import zlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asdpool.report.plots import label
from asdpool.watch.events import ENDED_BY, WatchEvent

Row = NDArray[np.float64]


class Scale(NamedTuple):
    """Time in `slots` steps of `step` seconds."""

    name: str
    step: int
    slots: int


HOURS = Scale("3 hours", 60, 180)
DAYS = Scale("3 days", 900, 288)
MONTHS = Scale("90 days", 10_800, 720)
SCALES = (HOURS, DAYS, MONTHS)

STATUSES = ("normal", "abnormal", "alarm", "sensor-fault", "off")
# A slot's row holds the seconds of each status, the highest score, the number of judged windows,
# and sums over those windows. The bands' sums follow, with a number of their own.
PEAK, JUDGED, SCORE, THRESHOLD, LEVEL, BANDED, BANDS = range(len(STATUSES), len(STATUSES) + 7)
AVERAGED = ((JUDGED, slice(SCORE, BANDED)), (BANDED, slice(BANDS, None)))

#: How many of the latest are kept, of each type apart, so that no type crowds out another.
MOST_ALARMS, MOST_OTHERS = 200, 50
_OPENED_BY = {end: start for start, end in ENDED_BY.items()}
_MOST_CHARACTERS, _MOST_WINDOWS = 400, 1000
_COMPRESSION = 0.99
_CLOCK_STEP = 1800.0  # seconds; a longer jump back in time means that the clock was set


@dataclass
class LogEntry:
    """An alarm, an outage or another event. Times are seconds since 1970."""

    type: str
    since: float
    text: str
    until: float | None = None
    alarm: str | None = None
    kept: str | None = None  # the name of its file of sound
    raised_at: float = 0.0  # seconds into that
    current: str | None = None  # the latest reason, where `text` is the first
    dated: bool = True


@dataclass(frozen=True)
class Series:
    """Consecutive steps from `start`, with a history's rows as means. No sound gives NaN."""

    start: float
    step: float
    rows: Row

    @property
    def heard(self) -> Row:
        """In seconds."""
        return np.asarray(self.rows[:, :PEAK].sum(axis=1))


@dataclass
class History:
    """Each minute's windows are reduced to their medians, so that one bang moves no trend."""

    bands: list[str] = field(default_factory=list)
    #: For each scale, the rows by slot number, with the one that was filled last at the end.
    slots: list[dict[int, Row]] = field(default_factory=lambda: [{} for _ in SCALES])
    entries: list[LogEntry] = field(default_factory=list)
    heard: float | None = None  # the end of the latest window
    lead: float = 0.0  # seconds by which `heard` is ahead of the latest window's time
    dated: bool = True  # whether the latest window has a time of recording
    _minute: list[Row] = field(default_factory=list)
    _minute_start: float = 0.0
    _kept: WatchEvent | None = None

    def add_window(self, event: WatchEvent) -> float:
        """Add a window, and return the seconds of new sound in it."""
        values, self.dated = event.fields, event.dated
        seconds = values["end"] - (event.start or 0.0)
        seconds -= (event.overlap or 0) / event.cut.rate if event.cut else 0.0
        bands = values["bands"] or {}
        if bands and list(bands) != self.bands:  # another detector's bands start their history anew
            self._close_minute()
            self.bands, empty = list(bands), np.zeros(1 + len(bands))
            self.slots = [{n: np.r_[rows[n][:BANDED], empty] for n in rows} for rows in self.slots]
        self.heard = end = self._drawn_end(event, seconds)
        start = end - seconds
        if start // 60 != self._minute_start // 60 or len(self._minute) >= _MOST_WINDOWS:
            self._close_minute()
        self._minute_start = self._minute_start if self._minute else start
        row = np.full(BANDS + len(self.bands), np.nan)
        counted = "sensor-fault" if values["status"] == "quiet" else values["status"]
        row[:PEAK] = [seconds * (counted == status) for status in STATUSES]
        if values["score"] is not None:  # also if it clips, as the end of a rise may
            row[SCORE:BANDED] = values["score"], values["threshold"], values["level"]
            row[BANDS:] = list(bands.values()) or np.nan
        self._minute.append(row)
        if event.current and (alarm := self.latest("raised")):
            alarm.current = label(event.current, _MOST_CHARACTERS)
        return float(seconds)

    def _drawn_end(self, event: WatchEvent, seconds: float) -> float:
        """Where a window ends in the pictures.

        Sound that comes faster than real time, as from a file in a pipe, is laid out by its length.
        It is compressed slightly, so that the clock catches up after a burst or with a
        recorder that runs fast.
        """
        lead = 0.0
        if event.overlap is not None and self.heard is not None:
            lead = self.heard + _COMPRESSION * seconds - event.time
        self.lead = lead if 0 < lead < self.lead + _CLOCK_STEP + seconds else 0.0
        return event.time + self.lead

    def add_event(self, event: WatchEvent) -> None:
        event = WatchEvent.from_json(event["event"]) if event.type == "open" else event
        kind, values = event.type, event.fields
        if kind == "kept":
            self._kept = event  # after a kill, it comes before its alarm does
        elif kind in _OPENED_BY:
            if (ended := self.latest(_OPENED_BY[kind])) and ended.until is None:
                when = (self.heard or 0.0) if values.get("reset") else event.time
                ended.until = max(when, ended.since + values.get("seconds", 0.0))
        else:
            text = label(values["text"], _MOST_CHARACTERS)
            new = LogEntry(kind, event.began, text, alarm=values.get("alarm"), dated=event.dated)
            if kind == "gap":  # its time is when it was noticed, which in a backlog is much later
                seconds = max(values.get("seconds") or 0.0, 0.0)
                new.since = event.time - seconds if self.heard is None else self.heard
                new.until, new.dated = new.since + seconds, self.dated
            self._add_entry(new)
        if (kept := self._kept) and (entry := self.latest("raised", kept["alarm"])):
            entry.kept, entry.raised_at = Path(kept.path or "").name, kept["raised_at"]

    def latest(self, kind: str, alarm: str | None = None) -> LogEntry | None:
        found = (entry for entry in reversed(self.entries) if entry.type == kind)
        return next((entry for entry in found if alarm in (None, entry.alarm)), None)

    def rows(self, scale: Scale) -> dict[int, Row]:
        """The slots of a scale, with the minute that is not over yet shared among its slots."""
        rows = dict(self.slots[SCALES.index(scale)])
        if not self._minute:
            return rows
        summary = self._summary()
        seconds = max(float(summary[:PEAK].sum()), 1e-3)
        start, end = self._minute_start / scale.step, (self._minute_start + seconds) / scale.step
        for slot in range(math.floor(start), math.ceil(end)):
            row = summary * ((min(end, slot + 1) - max(start, slot)) / (end - start))
            peak = summary[PEAK] if slot == math.floor((start + end) / 2) else -np.inf
            if (old := rows.pop(slot, None)) is not None:
                row, peak = row + old, max(peak, old[PEAK])
            rows[slot], row[PEAK] = row, peak
        # Drop the slots filled longest ago, not the earliest: a wrong date must not wipe out all.
        while len(rows) > scale.slots:
            del rows[next(iter(rows))]
        return rows

    def series(self, scale: Scale, end: float) -> Series:
        first = math.ceil(end / scale.step) - scale.slots
        rows = np.zeros((scale.slots, BANDS + len(self.bands)))
        for slot, row in self.rows(scale).items():
            if 0 <= slot - first < scale.slots:
                rows[slot - first] = row
        for count, columns in AVERAGED:
            rows[:, columns] /= np.where(rows[:, count, None] > 0, rows[:, count, None], np.nan)
        rows[(rows[:, JUDGED] == 0) | np.isinf(rows[:, PEAK]), PEAK] = np.nan
        return Series(first * scale.step, scale.step, rows)

    def pack(self) -> bytes:
        """A line of JSON and then all rows as 32-bit floats, compressed."""
        scales = [self.rows(scale) for scale in SCALES]
        head = {"version": 1, "bands": self.bands, "heard": self.heard, "dated": self.dated}
        head |= {"entries": list(map(vars, self.entries)), "slots": list(map(list, scales))}
        table = np.array([row for rows in scales for row in rows.values()], "<f4")
        return zlib.compress(json.dumps(head).encode() + b"\n" + table.tobytes(), 1)

    @classmethod
    def unpack(cls, packed: bytes) -> "History":
        """Raises `zlib.error` if it is damaged."""
        line, _, floats = zlib.decompress(packed).partition(b"\n")
        head = json.loads(line)
        table = np.frombuffer(floats, "<f4").reshape(-1, BANDS + len(head["bands"])).astype(float)
        rows = iter(table)
        slots = [{slot: next(rows) for slot in numbers} for numbers in head["slots"]]
        entries = [LogEntry(**entry) for entry in head["entries"]]
        for entry in entries:  # earlier releases stored an absolute path
            entry.kept = entry.kept and Path(entry.kept).name
        return cls(head["bands"], slots, entries, head["heard"], dated=head.get("dated", True))

    def _add_entry(self, new: LogEntry) -> None:
        """One that is reported again after a restart stays as it was first, but has not ended."""
        alike = [entry for entry in self.entries if entry.type == new.type]
        at_once = (old for old in alike if abs(old.since - new.since) < 0.01)
        same = [old for old in at_once if (old.alarm or old.text) == (new.alarm or new.text)]
        if same or len(alike) >= (MOST_ALARMS if new.type == "raised" else MOST_OTHERS):
            self.entries.remove((same or alike)[0])
        self.entries.append(replace(same[0], until=new.until) if same else new)

    def _close_minute(self) -> None:
        self.slots, self._minute = [self.rows(scale) for scale in SCALES], []

    def _summary(self) -> Row:
        windows = np.array(self._minute)
        row = np.zeros(windows.shape[1])
        row[:PEAK], row[PEAK] = windows[:, :PEAK].sum(axis=0), -np.inf
        for count, columns in AVERAGED:
            values = windows[:, columns]
            if (values := values[np.isfinite(values).all(axis=1)]).size:
                row[count], row[columns] = len(values), len(values) * np.median(values, axis=0)
        if row[JUDGED]:
            row[PEAK] = np.nanmax(windows[:, SCORE])
        return row
