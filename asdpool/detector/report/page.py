"""The report of `detect`: a timeline, and each alarm beside its nearest normal recording."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import TypeVar

import numpy as np

from asdpool.common.errors import some_of
from asdpool.common.units import duration
from asdpool.detector.alarms.events import Detection, Reason
from asdpool.detector.fitted import FittedDetector
from asdpool.detector.report.chart import timeline_picture
from asdpool.detector.report.description import one_line
from asdpool.detector.report.excerpts import (
    Excerpt,
    Wave,
    mel_image,
    playable,
    read_excerpts,
    spectrogram,
)
from asdpool.detector.report.listing import Row, cells, detections_table, rows_of
from asdpool.report.page import render
from asdpool.report.plots import label

_MOST_ALARMS, _MOST_SECONDS = 20, 10.0
# In bytes of the page. With the timeline they keep it under 4 MB.
_ALARMS_SIZE, _ROWS_SIZE, _NOTES_SIZE = 2_800_000, 600_000, 100_000
_CELL_MARKUP = 12
_COLUMNS = (
    *("recording", "status", "score", "threshold", "p-value", "level", "what happened", "error"),
    *("during", "listen at", "nearest normal"),
)

Item = TypeVar("Item")


@dataclass(frozen=True)
class _Side:
    caption: str
    image: str | None = None
    audio: str | None = None


def detections_page(
    detector: FittedDetector, name: str | None, detections: Sequence[Detection]
) -> str:
    """The page for these verdicts on the machine of that `name`."""
    front_end, calibration = detector.front_end, detector.calibration
    rate, threshold = front_end.sample_rate, calibration.threshold
    budget = calibration.target.budget
    alarms = [
        (row, event.reason)
        for found in detections
        if found.status == "alarm"
        for row, event in zip(rows_of(found), found.events, strict=True)
        if event.reason
    ]
    alarms.sort(key=lambda pair: -(pair[0].event_score or 0.0))
    # Each alarm is shown once before any is shown again in a later recording.
    alarms.sort(key=lambda pair: pair[0].event == "ongoing")
    strongest = alarms[:_MOST_ALARMS]
    places = [place for row, reason in strongest for place in _places(row, reason)]
    waves = read_excerpts(places, front_end.windowing.channel, rate, front_end.csv_rate)
    shown = list(_within(_ALARMS_SIZE, (_alarm(*pair, waves, rate) for pair in strongest)))
    rows = [row for found in detections for row in rows_of(found)]
    listed, said = _listed(rows), _notes(detections, calibration.notes)
    kept = list(_within(_NOTES_SIZE, said))
    if len(kept) < len(said):
        kept.append(f"and {len(said) - len(kept)} more notes, which --csv and --json give")
    table = detections_table(listed, lasting=bool(budget))
    # The verdicts may come from calls with different rates.
    thresholds = [*dict.fromkeys(found.threshold for found in detections if found.threshold)]
    statuses = Counter(found.status for found in detections)
    order = dict.fromkeys(["alarm", "sensor-fault", "undecided", "error", *statuses])
    counts = [(str(kind), statuses[kind]) for kind in order if statuses[kind] or kind == "alarm"]
    if budget:  # an alarm may last through many recordings
        raised = sum(row.event == "alarm" for row in rows)
        heard = duration(sum(found.seconds or 0 for found in detections))
        counts = [(f"recordings: {status}", count) for status, count in counts]
        counts.insert(0, (f"alarms raised in {heard}", raised))
    return render(
        "detections.html",
        name=name and label(name, 200),
        detector=one_line(detector),
        threshold=" or ".join(f"{level:.3f}" for level in thresholds[:3] or [threshold]),
        counts=counts,
        notes=kept,
        timeline=timeline_picture(detections, threshold),
        alarms=shown,
        unshown=len(alarms) - len(shown),
        table=table.arranged({column: column for column in (*_COLUMNS, *table.columns)}),
        unlisted=len(rows) - len(listed),
    )


def _within(size: int, items: Iterable[Item]) -> Iterator[Item]:
    """The first items, as many as take `size` bytes on the page."""
    for item in items:
        size -= len(escape(str(item)).encode(errors="replace"))
        if size < 0:
            return
        yield item


def _listed(rows: Sequence[Row]) -> list[Row]:
    """The rows that fit, in their order. Normal ones are the first to go, then weak alarms."""

    def rank(number: int) -> tuple[bool, float]:
        row = rows[number]
        score = row.event_score if row.event else row.score
        return not (row.alarm or row.error), -np.inf if score is None else -score

    ranked = sorted(range(len(rows)), key=rank)
    texts = ((" " * _CELL_MARKUP).join(map(str, cells(rows[n]).values())) for n in ranked)
    return [rows[n] for n in sorted(ranked[: sum(1 for _ in _within(_ROWS_SIZE, texts))])]


def _notes(detections: Sequence[Detection], general: Sequence[str]) -> list[str]:
    """Each note once, with the recordings that it is about unless that is all or it names them."""
    about: dict[str, list[str]] = {}
    for found in detections:
        for note in found.notes:
            about.setdefault(note, []).append(found.path)
    particular = [
        note
        if len(paths) == len(detections) or note.startswith(paths[0]) or note in general
        else f"{note} ({some_of(paths)})"
        for note, paths in about.items()
    ]
    return list(dict.fromkeys([*general, *particular]))


def _places(row: Row, reason: Reason) -> tuple[Excerpt, Excerpt]:
    """The stretch around an alarm, and as much of the nearest normal recording."""
    seconds = min(reason.window_end - reason.window_start, _MOST_SECONDS)
    start = max(reason.window_start, min(reason.start - seconds / 2, reason.window_end - seconds))
    nearest = Excerpt(reason.nearest_file, reason.nearest_start, seconds)
    return Excerpt(Path(row.path), start, seconds), nearest


def _alarm(
    row: Row, reason: Reason, excerpts: Mapping[Excerpt, Wave], rate: int
) -> dict[str, object]:
    places = _places(row, reason)
    captions = ["This recording", f"Nearest normal recording: {reason.nearest}"]
    waves = [excerpts.get(place) for place in places]
    found = [wave for wave in waves if wave is not None]
    top = max((np.quantile(mel_image(wave, rate), 0.999) for wave in found), default=0.0)
    peak = max((float(np.abs(wave).max()) for wave in found), default=0.0) or 1.0
    sides = [
        _Side(f"{caption} (its file is not available, so it cannot be shown)")
        if wave is None
        else _Side(
            caption,
            spectrogram(wave, rate, place.start, float(top), reason, mark_time=number == 0),
            playable(0.9 * wave / peak, rate),
        )
        for number, (caption, place, wave) in enumerate(zip(captions, places, waves, strict=True))
    ]
    return {"cells": cells(row), "sides": sides}
