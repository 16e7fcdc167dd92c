"""The cache that an extraction fills, and how its tasks reach it from here or from workers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from humanize import naturalsize

from asdpool.common.cluster import run_tasks, worker_count
from asdpool.common.errors import AsdpoolError
from asdpool.common.files import free_bytes
from asdpool.common.progress import progress
from asdpool.extract.sources import Item, Layer, Source
from asdpool.extract.tasks import Report, Writers
from asdpool.storage import Provenance, cache_exists
from asdpool.storage.location import Address
from asdpool.storage.opening import LayerWriters

if TYPE_CHECKING:
    from distributed import Client

Task = Callable[..., dict[Layer, Report]]

_TASKS_PER_WORKER = 4


@dataclass(frozen=True)
class Destination:
    """The cache to fill, in a form that can be sent to workers.

    `layers` may be added to a cache of other layers. Without any, the cache must be of the
    provenance's own layer.
    """

    address: Address
    provenance: Provenance
    layers: Sequence[int] = ()

    @property
    def location(self) -> str:
        return self.address.location

    @property
    def chosen(self) -> Sequence[Layer]:
        return self.layers or [self.provenance.layer]

    def open(self, *, shared: bool) -> LayerWriters:
        first = self.provenance.at_layer(self.chosen[0])
        return LayerWriters(self.address, first, shared=shared, any_layer=bool(self.layers))

    def exists(self) -> bool:
        return cache_exists(self.location, storage_options=self.address.options)

    def check_space(self, steps: Mapping[Layer, int]) -> None:
        """Refuse if so many frames cannot fit on the disk."""
        needed, rate = 0.0, self.provenance.frame_rate or 1
        for layer, count in steps.items():  # counted at the frame rate of the provenance's layer
            made = self.provenance.at_layer(layer)
            needed += count * made.frame_bytes * (made.frame_rate or 1) / rate
        if "://" not in self.location and needed > (free := free_bytes(Path(self.location))):
            raise AsdpoolError(
                f"{self.location}: the new frames need about {naturalsize(needed)}, but only "
                f"{naturalsize(free)} are free; make room, choose fewer layers or another disk, "
                "or use --dtype float16 for half the size"
            )


def distribute(
    task: Task,
    writers: Writers,
    items: Sequence[Item],
    description: str,
    most: int,
    *,
    source: Source,
    target: Destination,
    client: "Client | None",
) -> Iterator[dict[Layer, Report]]:
    """Run `task` on all items here, or on batches of at most `most` on the workers."""
    with progress(description, len(items)) as advance:
        if client is None:
            yield task(source, writers, items, advance)
            return
        size = min(most, -(-len(items) // (_TASKS_PER_WORKER * max(1, worker_count(client))))) or 1
        batches = [items[start : start + size] for start in range(0, len(items), size)]
        remote = partial(_on_worker, task, source, target, list(writers))
        for batch, result in run_tasks(client, remote, batches):
            advance(len(batch))
            yield result


def _on_worker(
    task: Task, source: Source, target: Destination, layers: list[Layer], items: Sequence[Item]
) -> dict[Layer, Report]:
    if not layers:
        return task(source, {}, items, lambda steps: None)
    if not target.exists():
        raise AsdpoolError(
            f"a Dask worker cannot see the cache {target.location}; put it on storage that all "
            "machines share, under the same name"
        )
    # The worker's provenance, so that one with other weights is refused.
    with replace(target, provenance=source.provenance()).open(shared=True) as cache:
        return task(source, {layer: cache[layer] for layer in layers}, items, lambda steps: None)
