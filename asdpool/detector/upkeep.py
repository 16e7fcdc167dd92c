"""Living with a detector: what it holds, what is taken out of it, and doubts about additions."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from asdpool.common.errors import AsdpoolError, Note, some_of
from asdpool.detector.calibration.calibrated import Calibrated
from asdpool.detector.calibration.stretches import Grouping
from asdpool.detector.references import Reference
from asdpool.detector.signal.inputs import Audio, Audios, each_audio
from asdpool.detector.signal.windows import Take, Window

Stream = Iterator[tuple[Take, Iterator[Window]]]


class Additions:
    """Scores what an update adds as the detector did before, while it streams past."""

    def __init__(self, before: Calibrated | None) -> None:
        self._before = before
        self._highest: dict[Take, float] = {}

    def watch(self, stream: Stream) -> Stream:
        for take, windows in stream:
            yield take, self._scored(take, windows)

    def _scored(self, take: Take, windows: Iterable[Window]) -> Iterator[Window]:
        for window in windows:
            if self._before and not window.fault:
                score = self._before.score(window)
                self._highest[take] = max(score, self._highest.get(take, score))
            yield window

    def notes(self, kept: Sequence[Reference]) -> Iterator[Note]:
        """Name those that lie twice as far from the usual score as any normal recording did."""
        before, fingerprints = self._before, {one.fingerprint for one in kept}
        if not before or not before.rate:
            return
        limit = 2 * before.held_out.max() - before.usual
        for take, score in self._highest.items():
            if take.fingerprint in fingerprints and score > limit:
                text = (
                    f"looks like a fault, not a false alarm: it scored {score:.1f} against a "
                    f"threshold of {before.threshold:.1f}. Such sound now counts as normal; unless "
                    "it is, take it out with fit --remove"
                )
                yield Note(text, "suspect").about(take.source.name)


def regrouping(before: Calibrated, references: Sequence[Reference]) -> Grouping | None:
    """How to group after a change. A detector of format 1 stays as it was, unless given groups."""
    if before.grouping:
        return Grouping(before.grouping.how)
    return Grouping() if any(one.group for one in references) else None


def without(
    references: Sequence[Reference], unwanted: Audios, hear: Callable[[Audio], Stream]
) -> list[Reference]:
    """The references less those that `unwanted` names, or else whose samples it has."""
    gone: set[str] = set()
    for audio in each_audio(unwanted):
        path = Path(audio) if isinstance(audio, str | os.PathLike) else None
        found = _named(references, path) if path else set()
        if not found and (path is None or path.exists()):
            for take, windows in hear(audio):
                for _ in windows:  # the fingerprint is known at the end
                    pass
                found |= {one.fingerprint for one in references} & {take.fingerprint}
        if not found:
            raise AsdpoolError(
                f"{path or 'an array'} is not among the detector's recordings, so nothing was "
                "removed; asdpool info lists them"
            )
        gone |= found
    kept = [one for one in references if one.fingerprint not in gone]
    if sum(len(one.spans) for one in kept) < 2:
        raise AsdpoolError("that would leave fewer than two windows of normal sound; fit anew")
    return kept


def _named(references: Sequence[Reference], path: Path) -> set[str]:
    """The recordings at or below `path`, or else the one whose name ends with it."""
    place = path.resolve()
    found = [one for one in references if one.file and one.file.resolve().is_relative_to(place)]
    if not found and not path.exists():
        found = [
            one for one in references if Path(one.name).parts[-len(path.parts) :] == path.parts
        ]
        if len(found) > 1:
            names = some_of([str(one.file or one.name) for one in found])
            raise AsdpoolError(f"{path} may mean {names}; give the whole path, or the sound itself")
    return {one.fingerprint for one in found}
