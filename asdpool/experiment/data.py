"""The caches that are scored, with their labels and their open sections."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from asdpool.common.clips import PART_NAMES
from asdpool.common.errors import AsdpoolError, Note, some_of
from asdpool.common.files import StrPath
from asdpool.common.layers import LayerChoice, Layers
from asdpool.evaluation import load_truth
from asdpool.experiment.matching import check_same_clips
from asdpool.experiment.sections import listing, plan_sections
from asdpool.pipeline.memory import Memory
from asdpool.pipeline.open_section import OpenSection
from asdpool.storage import Cache
from asdpool.storage.choosing import CacheLike, CacheSet

Names = str | Sequence[str] | None


class OpenData(AbstractContextManager["OpenData"]):
    """Caches of the same recordings, divided into sections once for each choice of layers."""

    def __init__(
        self,
        caches: CacheLike | Sequence[CacheLike],
        truth: StrPath | Sequence[StrPath],
        memory: Memory | None = None,
    ) -> None:
        self.labels, self.has_truth, self.memory = load_truth(truth), bool(truth), memory
        self.caches = CacheSet(caches)
        self.notes: list[Note] = []  # for every result
        self._plans: dict[tuple[Cache, ...], tuple[list[OpenSection], list[Note]]] = {}

    def sections(
        self,
        layer: LayerChoice,
        default: Callable[[str], Layers],
        part: Names,
        machines: Names = None,
    ) -> tuple[list[OpenSection], list[Note]]:
        """The chosen sections under the chosen layers, and the notes on the data."""
        caches = tuple(self.caches.choose(layer, default))
        if caches not in self._plans:
            check_same_clips(caches)
            sections, notes = plan_sections(caches[0], self.labels, caches)
            notes += self.labels.notes([listing(caches[0])])
            self._plans[caches] = [OpenSection(caches, s, self.memory) for s in sections], notes
        opened, notes = self._plans[caches]
        return _having(_having(opened, "machine", machines), "part", part), [*self.notes, *notes]

    def __exit__(self, *_: object) -> None:
        self.caches.close()


def _having(sections: list[OpenSection], field: str, names: Names) -> list[OpenSection]:
    """The sections whose machine or part is one of these. A part need not be in the data."""
    if not names:
        return sections
    wanted = [str(name) for name in (names if isinstance(names, list | tuple) else [names])]
    values = [getattr(opened.section.tests[0], field) for opened in sections]
    held = list(dict.fromkeys(values))
    known = {name.casefold() for name in (PART_NAMES if field == "part" else held)}
    unknown = [name for name in wanted if name.casefold() not in known]
    folded = {name.casefold() for name in wanted}
    chosen = [s for s, value in zip(sections, values, strict=True) if value.casefold() in folded]
    if unknown or not chosen:
        raise AsdpoolError(
            f"{sections[0].caches[0].location} has no {field} {(unknown or wanted)[0]!r} to score; "
            f"give {field} as one of {some_of(held, 20)}"
        )
    return chosen
