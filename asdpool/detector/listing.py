"""Verdicts as rows, for people and for spreadsheets."""

from collections.abc import Iterator, Sequence

from asdpool.detector.events import Detection, Reason
from asdpool.report.tables import Cell, Table

CSV_COLUMNS = (
    *("path", "status", "alarm", "score", "p_value", "event", "start", "end"),
    *("listen_start", "listen_end", "low_hz", "high_hz", "nearest", "error"),
)


def span(start: float, end: float) -> str:
    """A stretch of time: in seconds, or beyond a minute as a media player shows it."""
    if end > 60:
        return f"{_clock(start)}-{_clock(end)}"
    return f"{start:.2f}-{end:.2f} s" if end - start < 1 else f"{start:.1f}-{end:.1f} s"


def _clock(seconds: float) -> str:
    minutes, tenths = divmod(round(10 * seconds), 600)
    return f"{minutes // 60}:{minutes % 60:02d}:{tenths / 10:04.1f}"


def describe_reason(reason: Reason) -> str:
    """When and in which band to listen."""
    band = "" if reason.low_hz is None else f", {reason.low_hz:.0f}-{reason.high_hz:.0f} Hz"
    return span(reason.start, reason.end) + band


def detections_table(detections: Sequence[Detection]) -> Table:
    """One row for each event, and one for each recording that has none."""
    rows: list[list[Cell]] = []
    for one in detections:
        if not one.events:
            rows.append([one.path, one.status, *_figures(one.score, one.p_value), None, None, None])
        for event in one.events:
            reason = event.reason
            rows.append(
                [
                    one.path,
                    event.kind if event.kind == "alarm" else f"sensor-fault: {event.kind}",
                    *_figures(event.score, event.p_value),
                    span(event.start, event.end),
                    describe_reason(reason) if reason else None,
                    reason.nearest if reason else None,
                ]
            )
    columns = ["recording", "status", "score", "p-value", "during", "listen at", "nearest normal"]
    caption = "The p-value is about the share of normal recordings that score at least as high."
    return Table("Recordings", columns, rows, caption).without_empty_columns()


def _figures(score: float | None, p_value: float | None) -> list[Cell]:
    return [None, None] if score is None else [f"{score:.3f}", f"{p_value:.3f}"]


def csv_rows(one: Detection) -> Iterator[list[str | float | None]]:
    """The rows of `CSV_COLUMNS`. The first five describe the whole recording."""
    whole: list[str | float | None] = [one.path, one.status, int(one.alarm), one.score, one.p_value]
    if not one.events:
        yield [*whole, *[None] * 8, one.error]
    for event in one.events:
        why = event.reason
        reason = [why.start, why.end, why.low_hz, why.high_hz, why.nearest] if why else [None] * 5
        yield [*whole, event.kind, event.start, event.end, *reason, one.error]
