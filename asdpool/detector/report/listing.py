"""Verdicts as rows. The table, the CSV and the page are all made from these."""

import textwrap
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, get_args

from rich.cells import cell_len

from asdpool.detector.alarms.events import Detection, Event
from asdpool.detector.signal.sensor import Fault
from asdpool.report.tables import Cell, Table


class Row(NamedTuple):
    """One event, or a recording without any. The first five fields describe the recording."""

    path: str
    status: str
    alarm: int
    score: float | None
    p_value: float | None
    event: str | None = None
    start: float | None = None
    end: float | None = None
    listen_start: float | None = None
    listen_end: float | None = None
    low_hz: float | None = None
    high_hz: float | None = None
    nearest: str | None = None
    error: str | None = None
    threshold: float | None = None
    event_score: float | None = None
    event_p_value: float | None = None
    reason: str | None = None
    reason_kind: str | None = None
    reason_db: float | None = None
    reason_hz: float | None = None
    reason_seconds: float | None = None
    reason_count: int | None = None
    notes: str | None = None
    level_db: float | None = None


WIDTH = 100  # of the terminal's listing
CSV_COLUMNS = Row._fields
_FIGURES = {"status": "<", "score": ">", "p-value": ">", "level": ">", "during": "<"}
_DETAILS = {
    "what happened": "",
    "listen at": "listen at ",
    "nearest normal": "nearest normal: ",
    "error": "",
}
_WRAPPER = textwrap.TextWrapper(
    WIDTH, "    ", "      ", break_long_words=False, break_on_hyphens=False
)
_BRIEF = "above the threshold, but too briefly for an alarm"
_UNDECIDED = "abnormal, but the sound is too short to tell if it lasts; listen to it"


def rows_of(found: Detection) -> Iterator[Row]:
    """One row for each event, and one for a recording that is normal or has none."""
    whole = Row(found.path, found.status, int(found.alarm), found.score, found.p_value)._replace(
        error=found.error,
        threshold=found.threshold,
        notes=" | ".join(found.notes) or None,
        level_db=found.level_db,
    )
    if not found.events or found.status in ("normal", "undecided"):
        # A standstill must not hide that the rest ran.
        high = (
            found.score is not None
            and found.threshold is not None
            and found.score > found.threshold
        )
        brief = _BRIEF if high and not found.alarm else None
        yield whole._replace(reason=_UNDECIDED if found.status == "undecided" else brief)
    for event in found.events:
        yield _with_event(whole, event)


def _with_event(whole: Row, event: Event) -> Row:
    row = whole._replace(
        event=event.kind,
        start=event.start,
        end=event.end,
        event_score=event.score,
        event_p_value=event.p_value,
        reason=event.text,
    )
    if not (why := event.reason):
        return row
    return row._replace(
        listen_start=why.start,
        listen_end=why.end,
        low_hz=why.low_hz,
        high_hz=why.high_hz,
        nearest=why.nearest,
        reason_kind=why.kind,
        reason_db=why.db,
        reason_hz=why.hz,
        reason_seconds=why.seconds,
        reason_count=why.count,
    )


def span(start: float, end: float) -> str:
    """A stretch of time: in seconds, or beyond a minute as a media player shows it."""
    if end > 60:
        return f"{_clock(start)}-{_clock(end)}"
    return f"{start:.2f}-{end:.2f} s" if end - start < 1 else f"{start:.1f}-{end:.1f} s"


def _clock(seconds: float) -> str:
    minutes, tenths = divmod(round(10 * seconds), 600)
    return f"{minutes // 60}:{minutes % 60:02d}:{tenths / 10:04.1f}"


def cells(row: Row) -> dict[str, Cell]:
    """A row as people read it. Beside an event stand that event's own status and figures."""
    status, score, p_value, during, listen = row.status, row.score, row.p_value, None, None
    if row.start is not None and row.end is not None:
        status = f"sensor-fault: {row.event}" if row.event in get_args(Fault) else str(row.event)
        score, p_value, during = row.event_score, row.event_p_value, span(row.start, row.end)
    if row.status == "sensor-fault":  # its events have no scores of their own
        score, p_value = row.score, row.p_value
    if row.listen_start is not None and row.listen_end is not None:
        band = "" if row.low_hz is None else f", {row.low_hz:.0f}-{row.high_hz:.0f} Hz"
        listen = span(row.listen_start, row.listen_end) + band
    return {
        "recording": row.path,
        "status": status,
        "score": _figure(score),
        "p-value": _figure(p_value),
        "during": during,
        "listen at": listen,
        "nearest normal": row.nearest,
        "threshold": _figure(row.threshold),
        "what happened": row.reason,
        "level": None if row.level_db is None else f"{row.level_db:+.1f} dB",
        "error": row.error,
    }


def detections_table(rows: Iterable[Row], *, lasting: bool = False) -> Table:
    """The rows for people, without the columns that none of them fills."""
    columns = list(cells(Row("", "", 0, None, None)))
    caption = (
        f"A score above the threshold is an alarm{' if it lasts' * lasting}. The p-value is about "
        "the share of normal recordings that score at least as high."
    )
    body = [list(cells(row).values()) for row in rows]
    return Table("Recordings", columns, body, caption).without_empty_columns()


def terminal_lines(
    rows: Iterable[Row], threshold: float, clean: Callable[[str], str]
) -> Iterator[str]:
    """The rows within `WIDTH` columns, each with its reason beneath it. `clean` escapes a text.

    A path is never cut, so a long one gets a line to itself.
    """
    shown = [{key: clean(str(cell)) for key, cell in cells(row).items() if cell} for row in rows]
    columns = [key for key in _FIGURES if any(key in row for row in shown)]
    shown.insert(0, {key: key for key in ("recording", *columns)})
    widths = [max(len(row.get(key, "-")) for row in shown) for key in columns]
    room = WIDTH - sum(widths) - 2 * len(widths)
    lengths = [cell_len(row["recording"]) for row in shown]
    first = max(length for length in lengths if length <= room)
    yield f"threshold {threshold:.3f}"
    for row, length in zip(shown, lengths, strict=True):
        path = row["recording"] + " " * (first - length)
        if length > first:
            yield path
            path = " " * first
        figures = (
            f"{row.get(key, '-'):{_FIGURES[key]}{n}}"
            for key, n in zip(columns, widths, strict=True)
        )
        yield "  ".join([path, *figures]).rstrip()
        for key, prefix in _DETAILS.items():
            text = prefix + row[key] if key in row else ""
            yield from _WRAPPER.wrap(text)


def _figure(value: float | None) -> str | None:
    return None if value is None else f"{value:.3f}"
