"""The report of `detect`: a timeline, and each alarm beside its nearest normal recording."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from html import escape
from itertools import accumulate, chain
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asdpool.audio.waves import resample
from asdpool.common.units import duration
from asdpool.detector.alarms.events import Detection, Reason
from asdpool.detector.fitted import FittedDetector
from asdpool.detector.report.description import hearing, one_line
from asdpool.detector.report.listing import Row, rows_of
from asdpool.detector.report.pictures import mel_image, playable, spectrogram, timeline
from asdpool.detector.sensitivity import read_again
from asdpool.detector.signal.sensor import Wave
from asdpool.report.page import render
from asdpool.report.plots import label

_MOST_ALARMS, _MOST_SECONDS = 20, 10.0
# In bytes of the page. With the timeline they keep it under 4 MB.
_ALARMS_SIZE, _ROWS_SIZE, _NOTES_SIZE = 2_800_000, 800_000, 100_000


class _Place(NamedTuple):
    file: Path | None
    start: float
    is_normal: bool
    channel: int | None


def detections_page(
    detector: FittedDetector, name: str | None, detections: Sequence[Detection]
) -> str:
    """The page for these verdicts on the machine of that `name`."""
    rows = list(rows_of(detections))
    ranked = sorted(range(len(rows)), key=lambda number: _importance(rows[number]), reverse=True)
    listed = sorted(ranked[: _fitting(_ROWS_SIZE, (rows[number].cells() for number in ranked))])
    cells = [rows[number].cells() for number in listed]
    ordered = (rows[number] for number in ranked)
    alarms = [(row, row.event.reason) for row in ordered if row.event and row.event.reason]
    places = {place for alarm in alarms[:_MOST_ALARMS] for place in _places(*alarm)}
    waves, rate = _read_windows(detector, places), detector.front_end.sample_rate
    shown = [_alarm(*alarm, waves, rate) for alarm in alarms[:_MOST_ALARMS]]
    shown = shown[: _fitting(_ALARMS_SIZE, shown)]
    said = (note for found in detections for note in found.notes)
    notes: list[str] = list(dict.fromkeys([*detector.calibration.notes, *said]))
    if (count := _fitting(_NOTES_SIZE, notes)) < len(notes):
        notes[count:] = [f"and {len(notes) - count} more notes, which --csv and --json give"]
    heard = [found for found in detections if found.timeline]
    counts: dict[str, int] = {"alarm": 0, **Counter(str(found.status) for found in detections)}
    if detector.calibration.target.budget:  # an alarm may last through many recordings
        raised = sum(event.kind == "alarm" for found in heard for event in found.events)
        seconds = duration(sum(found.timeline[-1].end for found in heard))
        counts = {f"recordings: {status}": count for status, count in counts.items()}
        counts = {f"alarms raised in {seconds}": raised, **counts}
    return render(
        "detections.html",
        name=name and label(name, 200),
        detector=one_line(detector),
        hearing=hearing(detector),
        thresholds=sorted({f"{found.threshold:.3f}" for found in detections}, key=float),
        counts=counts.items(),
        judged=next((found.persistence for found in detections[::-1] if found.persistence), ""),
        notes=notes,
        timeline=heard and timeline(heard),
        alarms=shown,
        unshown=len(alarms) - len(shown),
        rows=cells,
        columns=[key for key in chain(*cells[:1]) if any(row[key] for row in cells)],
        unlisted=len(rows) - len(listed),
    )


def _importance(row: Row) -> tuple[bool, bool, float]:
    """Normal rows are the first to go, then those that repeat an alarm, then weak alarms."""
    score, repeats = (row.event or row.found).score, row.event and row.event.kind == "ongoing"
    return bool(row.found.alarm or row.found.error), not repeats, np.inf if score is None else score


def _fitting(size: int, items: Iterable[object]) -> int:
    """How many of the first items fit in `size` bytes. Their repr allows for the markup."""
    sizes = (len(escape(repr(item)).encode()) for item in items)
    return sum(total <= size for total in accumulate(sizes))


def _places(row: Row, reason: Reason) -> tuple[_Place, _Place]:
    heard = _Place(Path(row.found.path), reason.window_start, False, reason.channel)
    return heard, _Place(reason.nearest_file, reason.nearest_start, True, reason.channel)


def _read_windows(detector: FittedDetector, places: Collection[_Place]) -> dict[_Place, Wave]:
    """Those that can still be read, at the encoder's rate.

    Whatever else has come to lie at a reference's path must not be mailed with the page.
    """
    front_end, waves = detector.front_end, dict[_Place, Wave]()
    for file, is_normal in {(place.file, place.is_normal) for place in places}:
        wanted = [place for place in places if (place.file, place.is_normal) == (file, is_normal)]
        known = {kept.fingerprint for kept in detector.references if kept.file == file}
        fingerprint, cuts = read_again(front_end, file, {place.start for place in wanted})
        for place in wanted if not is_normal or known == {fingerprint} else ():
            channel = front_end.windowing.channel if place.channel is None else str(place.channel)
            if (cut := cuts.get(place.start)) and len(wave := cut.wave(channel)) > cut.rate // 20:
                # An offset such as gravity would drown the sound, in the player too.
                waves[place] = resample(wave - wave.mean(), cut.rate, front_end.sample_rate)
    return waves


def _alarm(row: Row, reason: Reason, waves: Mapping[_Place, Wave], rate: int) -> dict[str, object]:
    """The stretch around an alarm, and as much of the nearest normal recording."""
    spare = max(reason.window_end - reason.window_start - _MOST_SECONDS, 0)
    skips = float(np.clip(reason.start - reason.window_start - _MOST_SECONDS / 2, 0, spare)), 0.0
    excerpts, count = {}, round(_MOST_SECONDS * rate)
    for side, (place, skip) in enumerate(zip(_places(row, reason), skips, strict=True)):
        if place in waves:
            excerpts[side] = place.start + skip, waves[place][round(skip * rate) :][:count]
    found = [wave for _, wave in excerpts.values()]
    top = max((float(np.quantile(mel_image(wave, rate), 0.999)) for wave in found), default=0.0)
    peak = max((float(np.abs(wave).max()) for wave in found), default=0.0) or 1.0
    sides = [{"caption": "This recording"}, {"caption": f"Nearest normal one: {reason.nearest}"}]
    for side, (start, wave) in excerpts.items():
        sides[side]["image"] = spectrogram(wave, rate, start, top, reason, mark_time=not side)
        sides[side]["audio"] = playable(0.9 * wave / peak, rate)
    return {"cells": row.cells(), "sides": sides}
