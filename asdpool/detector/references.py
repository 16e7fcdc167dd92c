"""A detector's normal windows, and the audit that decides which are kept."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from asdpool.common.progress import Advance
from asdpool.detector.signal.frontend import RecordingInfo, WindowStream
from asdpool.detector.signal.loudness import NO_PROFILES, Profile
from asdpool.detector.signal.sketch import SKETCH_SIZE, Sketch, Sketches
from asdpool.detector.signal.summary import NO_SUMMARIES, Summary
from asdpool.pipeline.vectors import Vectors

_CODEC_PADDING = 0.25  # seconds

Issue = Literal["unreadable", "incomplete", "silent", "clipped", "duplicate", "outlier"]
Value = TypeVar("Value", bound=np.generic)


@dataclass(frozen=True)
class Finding:
    """Something wrong with a reference recording, and what was done about it."""

    recording: str
    issue: Issue
    detail: str
    action: str

    def __str__(self) -> str:
        return f"{self.recording}: {self.issue} ({self.detail}); {self.action}"


@dataclass(frozen=True, eq=False)
class Reference:
    """A normal recording. One that is `vouched` for was added on purpose and is no outlier."""

    name: str
    file: Path | None
    fingerprint: str
    sketch: Sketch
    sample_rate: int
    vouched: bool
    spans: NDArray[np.float64]  # (windows, 2): start and end in seconds
    vectors: list[Vectors]  # for each fused pooling, (windows, bands, channels)
    target: bool = False  # of the target domain
    lossy: bool = False
    # A row for each window, or none if the detector's file lacks them.
    profiles: Profile = field(default_factory=NO_PROFILES.copy)
    summaries: Summary = field(default_factory=NO_SUMMARIES.copy)
    group: str | None = None  # as the user named it


def all_rows(arrays: Sequence[NDArray[Value]]) -> NDArray[Value]:
    """The references' rows together. There are none if any reference lacks them."""
    return np.concatenate(arrays) if all(map(len, arrays)) else arrays[0][:0]


def audit_references(
    stream: WindowStream, known: Sequence[Reference], advance: Advance
) -> tuple[list[Reference], list[Finding]]:
    """The `known` references followed by the usable new ones, and what was found.

    Recordings that are added to known ones are vouched for.
    """
    kept, vouched = _Kept(known), bool(known)
    findings: list[Finding] = []
    for recording, windows in stream:
        spans, vectors, faults, summaries, profiles = [], [], [], [], []
        sketch = np.zeros(SKETCH_SIZE, np.int8)
        for window in windows:
            sketch = sketch if window.sketch is None else window.sketch
            if window.fault:
                faults.append(window.fault)
            else:
                spans.append((window.start, window.end))
                vectors.append(window.vectors)
                profiles.append(window.loudness.profile())
                summaries.append(window.sound().summary())
        name = recording.source.name
        twin = kept.twin(recording.fingerprint, sketch, spans)
        if recording.error:
            findings.append(Finding(name, "unreadable", recording.error, "left out"))
        elif twin and (twin.vouched or not vouched):
            findings.append(
                Finding(name, "duplicate", f"same sound as {twin.name}", "counted once")
            )
        else:
            findings += _window_findings(recording, faults, len(spans))
            if spans:
                reference = Reference(
                    name=name,
                    file=recording.source.file,
                    fingerprint=recording.fingerprint,
                    sketch=sketch,
                    sample_rate=recording.sample_rate,
                    vouched=vouched,
                    target=recording.source.target,
                    group=recording.source.group,
                    spans=np.array(spans),
                    lossy=recording.lossy,
                    profiles=np.stack(profiles),
                    summaries=np.stack(summaries),
                    vectors=[np.concatenate(member) for member in zip(*vectors, strict=True)],
                )
                kept.add(reference, replacing=twin)
        advance(1)
    return list(kept.references.values()), findings


class _Kept:
    """The references so far, by their fingerprints, and the search for a copy among them."""

    def __init__(self, known: Iterable[Reference]) -> None:
        self.references: dict[str, Reference] = {}
        self._sketches = Sketches()
        self._sketched: list[Reference] = []  # those that were replaced too
        for reference in known:
            self.add(reference)

    def add(self, reference: Reference, *, replacing: Reference | None = None) -> None:
        if replacing:
            del self.references[replacing.fingerprint]
        self.references[reference.fingerprint] = reference
        self._sketches.add(reference.sketch)
        self._sketched.append(reference)

    def twin(
        self, fingerprint: str, sketch: Sketch, spans: Sequence[tuple[float, float]]
    ) -> Reference | None:
        """The reference with the same sound. Held out, a copy would score far too low."""
        if fingerprint in self.references or not spans:
            return self.references.get(fingerprint)
        for other in map(self._sketched.__getitem__, self._sketches.alike(sketch)):
            as_long = abs(other.spans[-1, 1] - spans[-1][1]) < _CODEC_PADDING
            if as_long and self.references.get(other.fingerprint) is other:
                return other
        return None


def _window_findings(
    recording: RecordingInfo, faults: Sequence[Issue], usable: int
) -> list[Finding]:
    name, windows = recording.source.name, usable + len(faults)
    findings = [Finding(name, "incomplete", recording.note, "kept")] if recording.note else []
    for fault in dict.fromkeys(faults):
        count = faults.count(fault)
        extent = "throughout" if count == windows else f"in {count} of {windows} windows"
        action = "those windows left out" if usable else "left out"
        findings.append(Finding(name, fault, extent, action))
    return findings
