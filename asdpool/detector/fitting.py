"""Fitting a detector on recordings, adding recordings to it, and taking them out."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asdpool.common.errors import AsdpoolError, Note, some_of, warn
from asdpool.common.threads import serial_blas
from asdpool.detector.calibration.stretches import Grouping
from asdpool.detector.calibration.target import AlarmTarget
from asdpool.detector.fitted import FittedDetector, fit_detector
from asdpool.detector.references import Finding, Reference, audit_references
from asdpool.detector.sensitivity import Excerpts
from asdpool.detector.signal.frontend import FrontEnd
from asdpool.detector.signal.inputs import Audios, Input, each_audio, list_inputs, with_groups
from asdpool.detector.signal.loudness import FLAT_SHARE, LEVEL, NO_STANDSTILLS, Profile
from asdpool.detector.signal.stops import SLIGHT_DB, standstill


class Recordings(NamedTuple):
    """The arguments of `Detector.fit` and `Detector.update`."""

    normal: Audios
    sample_rate: int | None
    skip_bad: bool
    off: Audios | None
    groups: Iterable[object] | None
    force: bool


def learn(
    given: Recordings,
    front_end: FrontEnd,
    target: AlarmTarget,
    grouping: Grouping | None,
    before: FittedDetector | None = None,
) -> tuple[FittedDetector, list[Finding]]:
    """Audit the recordings and fit. Those added to a detector `before` are vouched for."""
    off = [] if given.off is None else list_inputs(given.off, given.sample_rate)
    force = given.force
    only_off = before and off and isinstance(given.normal, list | tuple) and not given.normal
    normal = [] if only_off else list_inputs(given.normal, given.sample_rate, normal=not force)
    normal, front_end = front_end.following(with_groups(normal, given.groups))
    block, window = target.block, front_end.windowing.window
    if block is not None and not window <= block < np.inf:
        raise AsdpoolError(f"a block is at least one window long ({window:g} s), not {block} s")
    known = before.references if before else []
    excerpts = Excerpts(before.excerpts if before else {})
    with serial_blas:  # once, and not anew for each window
        references, findings = audit_references(excerpts.tap(front_end.stream(normal)), known)
    unused = [str(finding) for finding in findings if finding.is_error]
    if unused and not given.skip_bad:
        raise AsdpoolError(some_of(unused))
    stopped = list(_hear_off(front_end, off))
    fingerprints = {fingerprint for _, fingerprint, _ in stopped}
    references = [kept for kept in references if kept.fingerprint not in fingerprints]
    if not before:
        drawn = front_end.recipe.sampling.draw([reference.target for reference in references])
        references = [references[number] for number in drawn]
    _check_enough(references, findings)
    profiles = [before.off if before else NO_STANDSTILLS, *(rows for *_, rows in stopped)]
    grouping = _regrouping(grouping, references)
    fitted = fit_detector(front_end, references, np.concatenate(profiles), target, grouping)
    old = {reference.fingerprint for reference in known}
    added = [reference for reference in references if reference.fingerprint not in old]
    doubts = [note for name, _, rows in stopped for note in _loud_standstill(fitted, name, rows)]
    doubts += _lost_bandwidth(fitted, added)
    doubts += _suspects(before, added) if before else []
    if doubts and not force:
        case = " if it was a false alarm" * (doubts[0].kind == "suspect")
        raise AsdpoolError(f"{some_of(doubts, 2)}; listen, and leave it out, or pass --force{case}")
    warn(*doubts)
    return replace(fitted, excerpts=excerpts), findings


def _check_enough(references: Sequence[Reference], findings: Sequence[Finding] = ()) -> None:
    if (count := sum(len(reference.spans) for reference in references)) < 2:
        why = f" ({some_of(list(map(str, findings)), 2)})" if findings else ""
        raise AsdpoolError(
            f"a detector needs at least two distinct windows of normal sound, and would have "
            f"{count}{why}; give more"
        )


def _suspects(before: FittedDetector, additions: Iterable[Reference]) -> Iterator[Note]:
    """Additions that lie twice as far from the usual score as any normal recording did."""
    old = before.calibration
    limit = 2 * old.held_out.max() - old.model.centre if old.rate else np.inf
    for added in additions:
        if (score := before.calibration_at(added.sample_rate).score(added)) > limit:
            text = f"it sounds like a fault, at {score:.1f} against {old.threshold:.1f}"
            yield Note(text, "suspect").about(added.name)


def _lost_bandwidth(fitted: FittedDetector, additions: Iterable[Reference]) -> Iterator[Note]:
    """One slow reference deafens a detector to all that lies higher. 44.1 beside 48 kHz is fine."""
    fastest = min(fitted.sample_rates[-1], fitted.front_end.sample_rate)
    for added in additions:
        if (rate := added.sample_rate) < FLAT_SHARE * fastest:
            text = f"at {rate} Hz it hides the others' faults above {FLAT_SHARE * rate / 2:.0f} Hz"
            yield Note(text, "mismatch").about(added.name)


def _hear_off(front_end: FrontEnd, off: Iterable[Input]) -> Iterator[tuple[str, str, Profile]]:
    """The name, fingerprint and profiles of each recording of the stopped machine."""
    for recording, windows in front_end.stream(off):
        usable = [standstill(window) for window in windows if window.signs.dead < 1]
        if recording.error or not usable:
            why = recording.error or "it is silent, so it cannot stand for a standstill"
            raise AsdpoolError(f"{recording.source.name}: {why}")
        yield recording.source.name, recording.fingerprint, np.stack(usable)


def _loud_standstill(fitted: FittedDetector, name: str, profiles: Profile) -> Iterator[Note]:
    if fitted.usual_level is None:
        raise AsdpoolError("--off needs the references' loudness, which this lacks; fit anew")
    if profiles[:, LEVEL].max() > fitted.usual_level - SLIGHT_DB:
        text = "it is about as loud as the running machine, which would then pass for off"
        yield Note(text, "off").about(name)


def _regrouping(old: Grouping | None, references: Sequence[Reference]) -> Grouping | None:
    """How to group after a change. A detector without a grouping gets one only from labels."""
    labelled = any(reference.group for reference in references)
    return Grouping(old.how) if old else Grouping() if labelled else None


def forget(before: FittedDetector, unwanted: Audios, sample_rate: int | None) -> FittedDetector:
    """Fit again without the references that `unwanted` names, or else whose samples it has."""
    front_end, gone = before.front_end, set[str]()
    known = {reference.fingerprint for reference in before.references}
    for audio in each_audio(unwanted):
        path = Path(audio) if isinstance(audio, str | os.PathLike) else None
        found = _named(before.references, path) if path else set()
        if not found and (path is None or path.exists()):
            sources = list_inputs(audio, sample_rate)
            found = known & {front_end.identify(source).fingerprint for source in sources}
        if not found:
            raise AsdpoolError(
                f"{path or 'an array'} is not among the detector's recordings, so nothing was "
                "removed; asdpool info lists them"
            )
        gone |= found
    kept = [reference for reference in before.references if reference.fingerprint not in gone]
    _check_enough(kept)
    target, grouping = before.calibration.target, _regrouping(before.calibration.grouping, kept)
    fitted = fit_detector(front_end, kept, before.off, target, grouping)
    return replace(fitted, excerpts=before.excerpts)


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
