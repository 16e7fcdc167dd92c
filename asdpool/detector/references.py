"""A detector's normal windows, and the audit that decides which are kept."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from asdpool.common.progress import Advance
from asdpool.detector.sketch import SKETCH_SIZE, Sketch, are_alike
from asdpool.detector.windows import End, Window
from asdpool.experiment.engine import Vectors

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


def audit_references(
    stream: Iterable[Window | End],
    known: Sequence[Reference],
    advance: Advance,
    *,
    vouched: bool,
) -> tuple[list[Reference], list[Finding]]:
    """The `known` references followed by the new ones that are sound, and what was found."""
    kept = {reference.fingerprint: reference for reference in known}
    findings: list[Finding] = []
    spans: list[tuple[float, float]] = []
    vectors: list[list[Vectors]] = []
    faults: list[Issue] = []
    sketch = np.zeros(SKETCH_SIZE, np.int8)
    for item in stream:
        if isinstance(item, Window):
            sketch = sketch if item.sketch is None else item.sketch
            if item.fault:
                faults.append(item.fault)
            else:
                spans.append((item.start, item.end))
                vectors.append(item.vectors)
            continue
        name = item.source.name
        twin = kept.get(item.fingerprint) or _near_copy(kept.values(), sketch, spans)
        if item.error:
            findings.append(Finding(name, "unreadable", item.error, "left out"))
        elif twin and (twin.vouched or not vouched):
            findings.append(
                Finding(name, "duplicate", f"same sound as {twin.name}", "counted once")
            )
        else:
            findings += _window_findings(item, faults, len(spans))
            if spans:
                kept.pop(twin.fingerprint if twin else "", None)
                kept[item.fingerprint] = Reference(
                    name=name,
                    file=item.source.file,
                    fingerprint=item.fingerprint,
                    sketch=sketch,
                    sample_rate=item.sample_rate,
                    vouched=vouched,
                    spans=np.array(spans),
                    vectors=[np.concatenate(member) for member in zip(*vectors, strict=True)],
                )
        spans, vectors, faults = [], [], []
        advance(1)
    return list(kept.values()), findings


def _near_copy(
    references: Iterable[Reference], sketch: Sketch, spans: Sequence[tuple[float, float]]
) -> Reference | None:
    """Held out, a copy would find its twin, and make the threshold far too low."""
    for one in references if spans else []:
        if abs(one.spans[-1, 1] - spans[-1][1]) < _CODEC_PADDING and are_alike(one.sketch, sketch):
            return one
    return None


def _window_findings(end: End, faults: Sequence[Issue], sound: int) -> list[Finding]:
    name, windows = end.source.name, sound + len(faults)
    findings = [Finding(name, "incomplete", end.caveat, "kept")] if end.caveat else []
    for fault in dict.fromkeys(faults):
        count = faults.count(fault)
        extent = "throughout" if count == windows else f"in {count} of {windows} windows"
        action = "those windows left out" if sound else "left out"
        findings.append(Finding(name, fault, extent, action))
    return findings
