"""From recordings to the references that a detector keeps."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import length_hint

from asdpool.common.errors import AsdpoolError, Note, some_of
from asdpool.common.progress import progress
from asdpool.detector import notes
from asdpool.detector.calibration.calibrated import Calibrated
from asdpool.detector.references import Finding, Reference, audit_references
from asdpool.detector.signal.inputs import Input
from asdpool.detector.signal.loudness import Profile
from asdpool.detector.stops import hear_off
from asdpool.detector.upkeep import Additions, Stream
from asdpool.pipeline.recipes import Recipe


@dataclass(frozen=True)
class Lesson:
    """The references, old and new, with what the audit found and the new profiles of `off`."""

    references: Sequence[Reference]
    findings: list[Finding]
    off: list[Profile]
    added: Additions

    def notes(self, fitted: Calibrated, encoder_rate: int) -> Iterator[Note]:
        """What there is to say once they are `fitted`, beside the findings."""
        yield from fitted.notes
        yield from self.added.notes(self.references)
        yield from notes.slow_sensor(self.references, encoder_rate)
        yield from notes.mixed_references(fitted, encoder_rate)


def learn(
    normal: Iterable[Input],
    off: Iterable[Input] | None,
    before: Calibrated | None,
    stream: Callable[[Iterable[Input]], Stream],
    *,
    recipe: Recipe,
    window: float,
    skip_bad: bool,
) -> Lesson:
    """Hear and audit the recordings. Those added to a detector `before` are vouched for."""
    added, known = Additions(before), before.references if before else []
    with progress("Listening", length_hint(normal) or None) as advance:
        references, findings = audit_references(
            added.watch(stream(normal)), known, advance, vouched=bool(known)
        )
    unreadable = [one for one in findings if one.issue == "unreadable"]
    if unreadable and not skip_bad:
        raise AsdpoolError(some_of([f"{one.recording}: {one.detail}" for one in unreadable]))
    stopped: list[Profile] = []
    if off is not None:
        stopped, references = hear_off(stream(off), references)
    if not known:
        drawn = recipe.sampling.draw([one.target for one in references])
        references = [references[number] for number in drawn]
    if (windows := sum(len(one.spans) for one in references)) < 2:
        why = f" ({some_of([str(one) for one in findings], 2)})" if findings else ""
        raise AsdpoolError(
            f"a detector needs at least two distinct references, and has {windows} usable "
            f"windows of {window:g} s{why}; give more normal sound"
        )
    return Lesson(references, findings, stopped, added)
