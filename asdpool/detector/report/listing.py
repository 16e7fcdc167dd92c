"""Verdicts as rows. The table, the CSV and the page are all made from these."""

import textwrap
from collections.abc import Callable, Iterable, Iterator
from statistics import mode
from typing import Any, NamedTuple, get_args

from rich.cells import cell_len

from asdpool.detector.alarms.events import Detection, Event
from asdpool.detector.signal.sensor import Fault

WIDTH = 100  # of the terminal's listing
CSV_COLUMNS = (
    *("path", "status", "alarm", "score", "p_value", "event", "start", "end"),
    *("listen_start", "listen_end", "low_hz", "high_hz", "nearest", "error", "threshold"),
    *("event_score", "event_p_value", "reason", "reason_kind", "reason_db", "reason_hz"),
    *("reason_seconds", "reason_count", "notes", "level_db"),
    *("reason_per_second", "reason_percent", "reason_channel"),
)
_FIGURES = ("status", "score", "threshold", "p-value", "level", "during")
_ALIGNED = {"status": "<", "during": "<"}
_DETAILS = {"what happened": "{}", "listen at": "listen at {}"}
_DETAILS |= {"nearest normal": "nearest normal: {}", "error": "{}"}


class Row(NamedTuple):
    """One event of a recording, or the recording itself."""

    found: Detection
    event: Event | None

    @property
    def text(self) -> str | None:
        found = self.found
        if self.event:
            return self.event.text
        if found.status == "undecided":
            return "abnormal, but the sound is too short to tell if it lasts; listen to it"
        high = found.score is not None and found.score > found.threshold
        return "above the threshold, but too briefly for an alarm" if high else None

    def csv(self) -> list[str | float | None]:
        """The values of the `CSV_COLUMNS`."""
        found, event = self
        values: dict[str, Any] = vars(found) | {"alarm": int(found.alarm), "reason": self.text}
        values["notes"] = " | ".join(found.notes)
        if event:
            values |= {f"event_{name}": value for name, value in vars(event).items()}
            values |= {"event": event.kind, "start": event.start, "end": event.end}
        if why := event and event.reason:
            values |= {f"reason_{name}": value for name, value in vars(why).items()}
            values |= {"listen_start": why.start, "listen_end": why.end, "nearest": why.nearest}
            values |= {"low_hz": why.low_hz, "high_hz": why.high_hz}
        return [values.get(column) for column in CSV_COLUMNS]

    def cells(self) -> dict[str, str | None]:
        """As people read it. An event shows its own figures, if its kind has any."""
        found, event = self
        why = event.reason if event else None
        scored = event if event and found.status not in ("sensor-fault", "quiet") else found
        status = event.kind if event else found.status
        band = f", {why.low_hz:.0f}-{why.high_hz:.0f} Hz" if why and why.high_hz else ""
        return {
            "recording": found.path,
            "status": f"sensor-fault: {status}" if status in get_args(Fault) else status,
            "score": _figure(scored.score),
            "threshold": _figure(found.threshold),
            "p-value": _figure(scored.p_value),
            "level": None if found.level_db is None else f"{found.level_db:+.1f} dB",
            "what happened": self.text,
            "error": found.error,
            "during": _span(event.start, event.end) if event else None,
            "listen at": _span(why.start, why.end) + band if why else None,
            "nearest normal": why.nearest if why else None,
        }


def rows_of(detections: Iterable[Detection]) -> Iterator[Row]:
    """One row for each event, and one for a recording that is normal or has none."""
    for found in detections:
        # A standstill must not hide that the rest ran.
        if not found.events or found.status in ("normal", "undecided"):
            yield Row(found, None)
        yield from (Row(found, event) for event in found.events)


def terminal_lines(rows: Iterable[Row], clean: Callable[[str], str]) -> Iterator[str]:
    """The rows within `WIDTH` columns, each with its reason beneath it. `clean` escapes a text.

    A path is never cut, so a long one gets a line to itself.
    """
    shown = [{key: clean(cell) for key, cell in row.cells().items() if cell} for row in rows]
    usual = "threshold", mode(row["threshold"] for row in shown)  # a long recording has its own
    yield " ".join(usual)
    shown = [dict(cell for cell in row.items() if cell != usual) for row in shown]
    columns = [key for key in _FIGURES if any(key in row for row in shown)]
    shown.insert(0, {key: key for key in ("recording", *columns)})
    widths = {key: max(len(row.get(key, "-")) for row in shown) for key in columns}
    room = WIDTH - sum(widths.values()) - 2 * len(widths)
    lengths = [cell_len(row["recording"]) for row in shown]
    first = max(length for length in lengths if length <= room)
    for row, length in zip(shown, lengths, strict=True):
        path = row["recording"] + " " * (first - length)
        if length > first:
            yield path
            path = " " * first
        figures = (f"{row.get(key, '-'):{_ALIGNED.get(key, '>')}{n}}" for key, n in widths.items())
        yield "  ".join([path, *figures]).rstrip()
        for text in (form.format(row[key]) for key, form in _DETAILS.items() if key in row):
            lines = textwrap.wrap(text, WIDTH - 4, break_long_words=False, break_on_hyphens=False)
            yield from (f"    {line}" for line in lines)


def _span(start: float, end: float) -> str:
    """A stretch of time: in seconds, or beyond a minute as a media player shows it."""
    if end > 60:
        return f"{_clock(start)}-{_clock(end)}"
    return f"{start:.2f}-{end:.2f} s" if end - start < 1 else f"{start:.1f}-{end:.1f} s"


def _clock(seconds: float) -> str:
    minutes, tenths = divmod(round(10 * seconds), 600)
    return f"{minutes // 60}:{minutes % 60:02d}:{tenths / 10:04.1f}"


def _figure(value: float | None) -> str | None:
    return None if value is None else f"{value:.3f}"
