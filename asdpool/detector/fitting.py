"""Fitting a detector on recordings, adding recordings to it, and taking them out."""

import os
from collections.abc import Iterable, Iterator, Sequence
from operator import length_hint
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asdpool.common.errors import AsdpoolError, Note, some_of, warn
from asdpool.common.progress import progress
from asdpool.detector import notes
from asdpool.detector.calibration.calibration import Calibration
from asdpool.detector.calibration.outliers import find_outliers
from asdpool.detector.calibration.stretches import Grouping
from asdpool.detector.calibration.target import AlarmTarget
from asdpool.detector.fitted import FittedDetector, fit_detector
from asdpool.detector.references import Finding, Reference, all_rows, audit_references
from asdpool.detector.signal.frontend import FrontEnd, RecordingInfo
from asdpool.detector.signal.inputs import Audios, Input, each_audio, list_inputs
from asdpool.detector.signal.loudness import LEVEL, NO_PROFILES, Profile
from asdpool.detector.signal.stops import SLIGHT_DB
from asdpool.detector.signal.windows import Window


class FitResult(NamedTuple):
    """A detector, what the audit found, and what else the user should be told."""

    detector: FittedDetector
    findings: list[Finding]
    notes: list[Note]


def learn(
    front_end: FrontEnd,
    target: AlarmTarget,
    grouping: Grouping,
    normal: Iterable[Input],
    off: Iterable[Input] | None,
    *,
    before: FittedDetector | None,
    skip_bad: bool,
) -> FitResult:
    """Audit the recordings and fit. Those added to a detector `before` are vouched for."""
    known, stream = before.references if before else [], front_end.stream(normal)
    highest: dict[RecordingInfo, float] = {}
    if before:
        old = before.calibration
        stream = ((info, _scored(old, info, windows, highest)) for info, windows in stream)
    with progress("Listening", length_hint(normal) or None) as advance:
        references, findings = audit_references(stream, known, advance)
    unreadable = [finding for finding in findings if finding.issue == "unreadable"]
    if unreadable and not skip_bad:
        raise AsdpoolError(some_of([f"{bad.recording}: {bad.detail}" for bad in unreadable]))
    stopped = [before.off if before else NO_PROFILES]
    if off is not None:
        profiles, references = _hear_off(front_end, off, references)
        stopped += profiles
    if not before:
        drawn = front_end.recipe.sampling.draw([reference.target for reference in references])
        references = [references[number] for number in drawn]
    if (count := sum(len(reference.spans) for reference in references)) < 2:
        why = f" ({some_of(list(map(str, findings)), 2)})" if findings else ""
        raise AsdpoolError(
            f"a detector needs at least two distinct references, and has {count} usable "
            f"windows of {front_end.windowing.window:g} s{why}; give more normal sound"
        )
    regrouped = _regrouping(before, references) if before else grouping
    fitted = fit_detector(front_end, references, np.concatenate(stopped), target, regrouped)
    findings += find_outliers(fitted.calibration, front_end.recipe)
    suspects = _suspects(before.calibration, highest, references) if before else ()
    doubts = [*suspects, *notes.slow_sensor(fitted), *notes.mixed_references(fitted)]
    return FitResult(fitted, findings, [*fitted.calibration.notes, *doubts])


def _scored(
    calibration: Calibration,
    recording: RecordingInfo,
    windows: Iterable[Window],
    highest: dict[RecordingInfo, float],
) -> Iterator[Window]:
    """Pass the windows on, and keep the recording's `highest` score."""
    for window in windows:
        if not window.fault:
            highest[recording] = max(calibration.score(window), highest.get(recording, -np.inf))
        yield window


def _suspects(
    before: Calibration, highest: dict[RecordingInfo, float], kept: Sequence[Reference]
) -> Iterator[Note]:
    """Name additions that lie twice as far from the usual score as any normal recording did."""
    limit = 2 * before.held_out.max() - before.model.centre if before.rate else np.inf
    fingerprints = {reference.fingerprint for reference in kept}
    for recording, score in highest.items():
        if recording.fingerprint in fingerprints and score > limit:
            text = (
                f"looks like a fault, not a false alarm: it scored {score:.1f} against a "
                f"threshold of {before.threshold:.1f}. Such sound now counts as normal; unless "
                "it is, take it out with fit --remove"
            )
            yield Note(text, "suspect").about(recording.source.name)


def _hear_off(
    front_end: FrontEnd, off: Iterable[Input], references: Sequence[Reference]
) -> tuple[list[Profile], list[Reference]]:
    """The profiles of recordings of the stopped machine, and the references that are not those."""
    if not all(len(reference.profiles) for reference in references):
        raise AsdpoolError(
            "this detector does not know how loud its references are, which --off needs; fit anew"
        )
    stopped: dict[RecordingInfo, Profile] = {}
    for recording, windows in front_end.stream(off):
        usable = [window.loudness.profile() for window in windows if not window.fault]
        if recording.error:
            raise AsdpoolError(f"{recording.source.name}: {recording.error}")
        if usable:
            stopped[recording] = np.stack(usable)
        else:
            text = "it is silent or clipped, as a failed sensor is, so it does not count as off"
            warn(Note(text, "off").about(recording.source.name))
    fingerprints = {recording.fingerprint for recording in stopped}
    running = [reference for reference in references if reference.fingerprint not in fingerprints]
    levels = [reference.profiles[:, LEVEL] for reference in running]
    usual = float(np.median(all_rows(levels))) if running else np.inf
    for recording, profiles in stopped.items():
        if profiles[:, LEVEL].max() > usual - SLIGHT_DB:
            text = (
                "it is about as loud as the running machine, and whatever sounds like it will "
                "count as off and raise no alarm; check that the machine was off"
            )
            warn(Note(text, "off").about(recording.source.name))
    return list(stopped.values()), running


def _regrouping(before: FittedDetector, references: Sequence[Reference]) -> Grouping | None:
    """How to group after a change. A detector without a grouping gets one only from labels."""
    if grouping := before.calibration.grouping:
        return Grouping(grouping.how)
    return Grouping() if any(reference.group for reference in references) else None


def forget(before: FittedDetector, unwanted: Audios, sample_rate: int | None) -> FitResult:
    """Fit again without the references that `unwanted` names, or else whose samples it has."""
    front_end, gone = before.front_end, set[str]()
    known = {reference.fingerprint for reference in before.references}
    for audio in each_audio(unwanted):
        path = Path(audio) if isinstance(audio, str | os.PathLike) else None
        found = _named(before.references, path) if path else set()
        if not found and (path is None or path.exists()):
            inputs = list_inputs(audio, sample_rate, default_rate=front_end.sample_rate)
            for recording, windows in front_end.stream(inputs):
                for _ in windows:  # the fingerprint is known at the end
                    pass
                found |= known & {recording.fingerprint}
        if not found:
            raise AsdpoolError(
                f"{path or 'an array'} is not among the detector's recordings, so nothing was "
                "removed; asdpool info lists them"
            )
        gone |= found
    kept = [reference for reference in before.references if reference.fingerprint not in gone]
    if sum(len(reference.spans) for reference in kept) < 2:
        raise AsdpoolError("that would leave fewer than two windows of normal sound; fit anew")
    target, grouping = before.calibration.target, _regrouping(before, kept)
    fitted = fit_detector(front_end, kept, before.off, target, grouping)
    findings = list(find_outliers(fitted.calibration, front_end.recipe))
    return FitResult(fitted, findings, list(fitted.calibration.notes))


def _named(references: Sequence[Reference], path: Path) -> set[str]:
    """The recordings at or below `path`, or else the one whose name ends with it."""
    place, depth = path.resolve(), len(path.parts)
    found = [kept for kept in references if kept.file and kept.file.resolve().is_relative_to(place)]
    if not found and not path.exists():
        found = [kept for kept in references if Path(kept.name).parts[-depth:] == path.parts]
        if len(found) > 1:
            names = some_of([str(match.file or match.name) for match in found])
            raise AsdpoolError(f"{path} may mean {names}; give the whole path, or the sound itself")
    return {match.fingerprint for match in found}
