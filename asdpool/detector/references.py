"""A detector's normal windows, and the audit that decides which are kept."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from asdpool.detector.signal.frontend import RecordingInfo, WindowStream
from asdpool.detector.signal.loudness import NO_PROFILES, Profile
from asdpool.detector.signal.sensor import CLIPPED_SHARE, NO_SIGNS, Signs, worst
from asdpool.detector.signal.sketch import Sketch, alike, packed
from asdpool.detector.signal.summary import NO_SUMMARIES, Summary
from asdpool.detector.signal.windows import Window
from asdpool.pipeline.vectors import Vectors

_CODEC_PADDING = 0.25  # seconds

Issue = Literal["unreadable", "unusable", "incomplete", "silent", "clipped", "duplicate", "outlier"]
Value = TypeVar("Value", bound=np.generic)


@dataclass(frozen=True)
class Finding:
    """Something wrong with a reference recording, and what was done about it."""

    recording: str
    issue: Issue
    detail: str
    action: str

    @property
    def is_error(self) -> bool:
        return self.issue in ("unreadable", "unusable")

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
    signs: Signs = NO_SIGNS  # of its worst windows


def all_rows(arrays: Sequence[NDArray[Value]]) -> NDArray[Value]:
    """The references' rows together. There are none if any reference lacks them."""
    return np.concatenate(arrays) if all(map(len, arrays)) else arrays[0][:0]


class ReferenceSet:
    """References by their fingerprints, and the search for a copy among them."""

    def __init__(self, known: Iterable[Reference]) -> None:
        self.references: dict[str, Reference] = {}
        self._sketches, self._sketched = bytearray(), list[Reference]()  # replaced ones too
        for reference in known:
            self.add(reference)

    def add(self, reference: Reference) -> None:
        self.references[reference.fingerprint] = reference
        self._sketches += packed(reference.sketch)
        self._sketched.append(reference)

    def twin(self, fingerprint: str, sketch: Sketch, seconds: float) -> Reference | None:
        """The reference with the same sound. Held out, a copy would score far too low."""
        like = map(self._sketched.__getitem__, alike(self._sketches, sketch))
        as_long = (other for other in like if abs(other.spans[-1, 1] - seconds) < _CODEC_PADDING)
        kept = (other for other in as_long if self.references.get(other.fingerprint) is other)
        return self.references.get(fingerprint) or next(kept, None)


def audit_references(
    stream: WindowStream, known: Sequence[Reference]
) -> tuple[list[Reference], list[Finding]]:
    """The `known` references followed by the usable new ones, and what was found.

    A window is left out if it shows a failed sensor, against a typical window that clips a little.
    Recordings that are added to known ones are vouched for, so only their dead windows are.
    """
    heard = [_hear(recording, windows, vouched=bool(known)) for recording, windows in stream]
    live = [window for *_, signs in heard for window in signs if window.dead < 1] or [NO_SIGNS]
    usual = Signs(*np.quantile(live, 1 if known else 0.5, axis=0, method="lower"))
    usual = worst([usual, Signs(clipped=CLIPPED_SHARE)])
    kept, findings = ReferenceSet(known), list[Finding]()
    for recording, whole, signs in heard:
        name, faults = recording.source.name, [window.fault(usual) for window in signs]
        sound, new = np.array([not fault for fault in faults], bool), None
        if whole and sound.any():
            rows = {key: getattr(whole, key)[sound] for key in ("spans", "profiles", "summaries")}
            vectors = [member if sound.all() else member[sound] for member in whole.vectors]
            new = replace(whole, vectors=vectors, signs=worst(compress(signs, sound)), **rows)
        twin = new and kept.twin(new.fingerprint, new.sketch, new.spans[-1, 1])
        if recording.error:
            findings.append(Finding(name, recording.issue, recording.error, "left out"))
        elif twin and (twin.vouched or not known):
            findings += [Finding(name, "duplicate", f"same sound as {twin.name}", "counted once")]
        else:
            if recording.note:
                findings.append(Finding(name, "incomplete", recording.note, "kept"))
            action = "left out" if all(faults) else "those windows left out"
            for fault, count in Counter(filter(None, faults)).items():
                findings += [Finding(name, fault, f"in {count} of {len(faults)} windows", action)]
            if twin:
                del kept.references[twin.fingerprint]
            if new:
                kept.add(new)
    return list(kept.references.values()), findings


def _hear(
    recording: RecordingInfo, windows: Iterable[Window], *, vouched: bool
) -> tuple[RecordingInfo, Reference | None, list[Signs]]:
    """The recording less its samples, the reference of all its windows, and each one's signs."""
    rows, signs, source = [], [], recording.source
    for window in windows:
        measures = window.loudness.profile(), window.summary()
        rows.append(((window.start, window.end), *measures, *(v[0] for v in window.vectors)))
        signs.append(window.signs)
    if recording.error or not rows:
        return replace(recording, opening=None), None, []
    spans, profiles, summaries, *vectors = map(np.array, zip(*rows, strict=True))
    identity = source.name, source.file, recording.fingerprint, recording.sketch()
    reference = Reference(
        *(*identity, recording.sample_rate, vouched, spans, vectors),
        *(source.target, recording.lossy, profiles, summaries, source.group or None),
    )
    return replace(recording, opening=None), reference, signs
