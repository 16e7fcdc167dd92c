"""Verdicts as rows. The table, the CSV and the page are all made from these."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, get_args

from asdpool.detector.alarms.events import Detection, Event
from asdpool.detector.signal.sensor import Fault
from asdpool.report.tables import Cell, Table


class Line(NamedTuple):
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


CSV_COLUMNS = Line._fields
_BRIEF = "above the threshold, but too briefly for an alarm"
_UNDECIDED = "abnormal, but the sound is too short to tell if it lasts; listen to it"


def rows_of(one: Detection) -> Iterator[Line]:
    """One row for each event, and one for a recording that is normal or has none."""
    whole = Line(one.path, one.status, int(one.alarm), one.score, one.p_value)._replace(
        error=one.error,
        threshold=one.threshold,
        notes=" | ".join(one.notes) or None,
        level_db=one.level_db,
    )
    if not one.events or one.status in ("normal", "undecided"):
        # A standstill must not hide that the rest ran.
        high = one.score is not None and one.threshold is not None and one.score > one.threshold
        brief = _BRIEF if high and not one.alarm else None
        yield whole._replace(reason=_UNDECIDED if one.status == "undecided" else brief)
    for event in one.events:
        yield _with_event(whole, event)


def _with_event(whole: Line, event: Event) -> Line:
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


def cells(row: Line) -> dict[str, Cell]:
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


def detections_table(rows: Iterable[Line], *, lasting: bool = False) -> Table:
    """The rows for people, without the columns that none of them fills."""
    columns = list(cells(Line("", "", 0, None, None)))
    caption = (
        f"A score above the threshold is an alarm{' if it lasts' * lasting}. The p-value is about "
        "the share of normal recordings that score at least as high."
    )
    body = [list(cells(row).values()) for row in rows]
    return Table("Recordings", columns, body, caption).without_empty_columns()


def _figure(value: float | None) -> str | None:
    return None if value is None else f"{value:.3f}"
