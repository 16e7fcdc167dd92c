"""The caches that are scored, with their labels and their open sections."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from asdpool.common.clips import PART_NAMES
from asdpool.common.errors import AsdpoolError, Note
from asdpool.common.files import StrPath
from asdpool.common.layers import LayerChoice, Layers
from asdpool.evaluation import load_truth
from asdpool.experiment.matching import check_same_clips
from asdpool.experiment.sections import listing, plan_sections
from asdpool.pipeline.memory import Memory
from asdpool.pipeline.open_section import OpenSection
from asdpool.storage import Cache
from asdpool.storage.choosing import CacheLike, CacheSet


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
        self._plans: dict[tuple[Cache, ...], tuple[list[OpenSection], list[Note]]] = {}

    def sections(
        self, layer: LayerChoice, default: Callable[[str], Layers], part: str | Sequence[str] | None
    ) -> tuple[list[OpenSection], list[Note]]:
        """The sections of `part` under the chosen layers, and the notes on the data."""
        caches = tuple(self.caches.choose(layer, default))
        if caches not in self._plans:
            check_same_clips(caches)
            sections, notes = plan_sections(caches[0], self.labels)
            notes += self.labels.notes([listing(caches[0])])
            self._plans[caches] = [OpenSection(caches, s, self.memory) for s in sections], notes
        opened, notes = self._plans[caches]
        return _of_parts(opened, part), list(notes)

    def __exit__(self, *_: object) -> None:
        self.caches.close()


def _of_parts(sections: list[OpenSection], part: str | Sequence[str] | None) -> list[OpenSection]:
    if part is None:
        return sections
    wanted = list(map(str, part if isinstance(part, list | tuple) else [part]))
    if unknown := [name for name in wanted if name not in PART_NAMES]:
        raise AsdpoolError(f"there is no part {unknown[0]!r}; choose from {', '.join(PART_NAMES)}")
    parts = [opened.section.tests[0].part for opened in sections]
    if not set(parts) & set(wanted):
        raise AsdpoolError(
            f"{sections[0].caches[0].location} has no section of the part {' or '.join(wanted)}; "
            f'give part="{parts[0]}"'
        )
    return [opened for opened, name in zip(sections, parts, strict=True) if name in wanted]
