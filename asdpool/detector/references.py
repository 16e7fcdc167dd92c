"""A detector's normal windows, and the audit that decides which are kept."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from asdpool.common.progress import Advance
from asdpool.detector.signal.loudness import Profile
from asdpool.detector.signal.sketch import SKETCH_SIZE, Sketch, Sketches
from asdpool.detector.signal.summary import Summary
from asdpool.detector.signal.windows import Take, Window
from asdpool.pipeline.vectors import Vectors

_CODEC_PADDING = 0.25  # seconds

Issue = Literal["unreadable", "incomplete", "silent", "clipped", "duplicate", "outlier"]


@dataclass(frozen=True)
class Finding:
    """Something wrong with a reference recording, and what was done about it."""

    recording: str
    issue: Issue
    detail: str
    action: str

    def __str__(self) -> str:
        return f"{self.recording}: {self.issue} ({self.detail}); {self.action}"


@dataclass(frozen=True)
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
    profiles: Profile | None = None  # each window's loudness; format 1 has none
    summaries: Summary | None = None  # a row for each window; format 1 has none
    group: str | None = None  # as the user named it


def audit_references(
    stream: Iterable[tuple[Take, Iterable[Window]]],
    known: Sequence[Reference],
    advance: Advance,
    *,
    vouched: bool,
) -> tuple[list[Reference], list[Finding]]:
    """The `known` references followed by the new ones that are sound, and what was found."""
    kept = _Kept(known)
    findings: list[Finding] = []
    for take, windows in stream:
        spans, vectors, faults, summaries = [], [], [], []
        profiles = []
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
        name = take.source.name
        twin = kept.twin(take.fingerprint, sketch, spans)
        if take.error:
            findings.append(Finding(name, "unreadable", take.error, "left out"))
        elif twin and (twin.vouched or not vouched):
            findings.append(
                Finding(name, "duplicate", f"same sound as {twin.name}", "counted once")
            )
        else:
            findings += _window_findings(take, faults, len(spans))
            if spans:
                reference = Reference(
                    name=name,
                    file=take.source.file,
                    fingerprint=take.fingerprint,
                    sketch=sketch,
                    sample_rate=take.sample_rate,
                    vouched=vouched,
                    target=take.source.target,
                    group=take.source.group,
                    spans=np.array(spans),
                    lossy=take.lossy,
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
        """Held out, a copy would find its twin, and make the threshold far too low."""
        if fingerprint in self.references or not spans:
            return self.references.get(fingerprint)
        for one in map(self._sketched.__getitem__, self._sketches.alike(sketch)):
            as_long = abs(one.spans[-1, 1] - spans[-1][1]) < _CODEC_PADDING
            if as_long and self.references.get(one.fingerprint) is one:
                return one
        return None


def _window_findings(take: Take, faults: Sequence[Issue], sound: int) -> list[Finding]:
    name, windows = take.source.name, sound + len(faults)
    findings = [Finding(name, "incomplete", take.note, "kept")] if take.note else []
    for fault in dict.fromkeys(faults):
        count = faults.count(fault)
        extent = "throughout" if count == windows else f"in {count} of {windows} windows"
        action = "those windows left out" if sound else "left out"
        findings.append(Finding(name, fault, extent, action))
    return findings
