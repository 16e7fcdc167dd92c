"""What a watch has heard over hours, days and months, in a fixed amount of memory."""

import json
import math
import zlib
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import NamedTuple

import msgspec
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
    step_name: str


HOURS = Scale("3 hours", 60, 180, "minute")
DAYS = Scale("3 days", 900, 288, "quarter of an hour")
MONTHS = Scale("90 days", 10_800, 720, "three hours")
SCALES = (HOURS, DAYS, MONTHS)

STATUSES = ("normal", "abnormal", "alarm", "sensor-fault", "off")
# A slot's row holds the seconds of each status, the highest score, the number of judged windows,
# and sums over those windows. The bands' sums follow, with a number of their own.
PEAK, JUDGED, SCORE, THRESHOLD, LEVEL, BANDED, BANDS = range(len(STATUSES), len(STATUSES) + 7)
AVERAGED = ((JUDGED, slice(SCORE, BANDED)), (BANDED, slice(BANDS, None)))

#: How many of the latest entries are kept of each kind, so that no kind crowds out another.
MOST_ENTRIES = {"raised": 200, "silence": 50, "sensor-fault": 50, "gap": 50, "other": 50}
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
    kept: str | None = None


@dataclass
class _Head:
    version: int
    bands: list[str]
    heard: float | None
    entries: list[LogEntry]
    slots: list[list[int]]


@dataclass
class History:
    """Each minute's windows are reduced to their medians, so that one bang moves no trend."""

    bands: list[str] = field(default_factory=list)
    #: For each scale, the rows by slot number, with the one that was filled last at the end.
    slots: list[dict[int, Row]] = field(default_factory=lambda: [{} for _ in SCALES])
    entries: list[LogEntry] = field(default_factory=list)
    heard: float | None = None  # the end of the latest window
    #: The entries of open alarms and outages, by type. They are not stored.
    open: dict[str, LogEntry] = field(default_factory=dict)
    lead: float = 0.0  # seconds by which `heard` is ahead of the latest window's time
    _minute: list[Row] = field(default_factory=list)
    _minute_start: float = 0.0

    def add_window(self, event: WatchEvent) -> float:
        """Add a window, and return the seconds of new sound in it."""
        values = event.fields
        seconds = values["end"] - (event.start or 0.0)
        seconds -= (event.overlap or 0) / event.cut.rate if event.cut else 0.0
        bands = values["bands"] or {}
        if bands and list(bands) != self.bands:
            self._change_bands(list(bands))
        self.heard = end = self._drawn_end(event, seconds)
        start = end - seconds
        if self._minute and (
            start // 60 != self._minute_start // 60 or len(self._minute) >= _MOST_WINDOWS
        ):
            self._close_minute()
        row = np.full(BANDS + len(self.bands), np.nan)
        row[:PEAK] = [seconds * (values["status"] == status) for status in STATUSES]
        if values["score"] is not None and values["status"] not in ("sensor-fault", "off"):
            row[SCORE:BANDED] = values["score"], values["threshold"], values["level"]
            row[BANDS:] = list(bands.values()) or np.nan
        if not self._minute:
            self._minute_start = start
        self._minute.append(row)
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
        if event.type == "open":
            event = WatchEvent.from_json(event["event"])
        kind, values = event.type, event.fields
        text = label(str(values.get("text", "")), _MOST_CHARACTERS)
        if kind == "kept":
            for entry in self.entries:
                if entry.alarm == str(values["alarm"]):
                    entry.kept = label(event.path or "", _MOST_CHARACTERS)
        elif kind in _OPENED_BY:
            if ended := self.open.pop(_OPENED_BY[kind], None):
                ended.until = max(event.time, ended.since + values.get("seconds", 0.0))
        elif kind == "raised":
            since = datetime.fromisoformat(values["since"]).timestamp()
            self.open[kind] = self._add_entry(
                LogEntry(kind, since, text, alarm=str(values["alarm"]))
            )
        elif kind == "gap":  # its time is when it was noticed, which in a backlog is much later
            seconds = max(values.get("seconds") or 0.0, 0.0)
            since = event.time - seconds if self.heard is None else self.heard
            self._add_entry(LogEntry(kind, since, text, since + seconds))
        else:
            since = event.time - (values["seconds"] if kind == "silence" else 0.0)
            entry = self._add_entry(
                LogEntry(kind, since, text, None if kind in ENDED_BY else event.time)
            )
            if kind in ENDED_BY:
                self.open[kind] = entry

    def rows(self, scale: Scale) -> dict[int, Row]:
        """The slots of a scale, with the minute that is not over yet."""
        rows = dict(self.slots[SCALES.index(scale)])
        if self._minute:
            self._spread(self._summary(), rows, scale)
        return rows

    def pack(self) -> bytes:
        """A line of JSON and then all rows as 32-bit floats, compressed."""
        scales = [self.rows(scale) for scale in SCALES]
        head = _Head(1, self.bands, self.heard, self.entries, list(map(list, scales)))
        table = np.array([row for rows in scales for row in rows.values()], "<f4")
        line = json.dumps(asdict(head)).encode()
        return zlib.compress(line + b"\n" + table.tobytes(), 1)

    @classmethod
    def unpack(cls, packed: bytes) -> "History":
        """Raises `ValueError` for anything that `pack` did not give."""
        try:
            line, _, floats = zlib.decompress(packed).partition(b"\n")
        except zlib.error as error:
            raise ValueError(error) from error
        head = msgspec.convert(json.loads(line), _Head)
        shape = sum(map(len, head.slots)), BANDS + len(head.bands)
        table = iter(np.frombuffer(floats, "<f4").astype(np.float64).reshape(shape))
        slots = [{slot: next(table) for slot in numbers} for numbers in head.slots]
        return cls(head.bands, slots, head.entries, head.heard)

    def _add_entry(self, new: LogEntry) -> LogEntry:
        """Log an entry. One that is reported again after a restart is not logged twice."""
        alike = [entry for entry in self.entries if _group(entry) == _group(new)]
        for entry in alike:
            if (entry.type, entry.text) == (new.type, new.text) and abs(
                entry.since - new.since
            ) < 0.01:
                entry.alarm, entry.until = new.alarm, new.until
                return entry
        if len(alike) >= MOST_ENTRIES[_group(new)]:
            self.entries.remove(alike[0])
        self.entries.append(new)
        return new

    def _change_bands(self, bands: list[str]) -> None:
        """A detector with other bands starts their history anew."""
        self._close_minute()
        self.bands = bands
        for rows in self.slots:
            for slot, row in rows.items():
                rows[slot] = np.r_[row[:BANDED], np.zeros(1 + len(bands))]

    def _close_minute(self) -> None:
        if self._minute:
            summary = self._summary()
            for rows, scale in zip(self.slots, SCALES, strict=True):
                self._spread(summary, rows, scale)
            self._minute.clear()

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

    def _spread(self, summary: Row, rows: dict[int, Row], scale: Scale) -> None:
        """Share a summary among the slots that it covers. Long windows cover several."""
        seconds = max(float(summary[:PEAK].sum()), 1e-3)
        start, end = self._minute_start / scale.step, (self._minute_start + seconds) / scale.step
        for slot in range(math.floor(start), math.ceil(end)):
            share = (min(end, slot + 1) - max(start, slot)) / (end - start)
            row = summary * share
            peak = summary[PEAK] if slot == math.floor((start + end) / 2) else -np.inf
            if (old := rows.pop(slot, None)) is not None:
                row, peak = row + old, max(peak, old[PEAK])
            rows[slot], row[PEAK] = row, peak
        # Drop the slots filled longest ago, not the earliest: a wrong date must not wipe out all.
        while len(rows) > scale.slots:
            del rows[next(iter(rows))]


def _group(entry: LogEntry) -> str:
    return entry.type if entry.type in MOST_ENTRIES else "other"
