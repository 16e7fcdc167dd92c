"""The cache that an extraction fills."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from humanize import naturalsize

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import free_bytes
from asdpool.extract.sources import Layer
from asdpool.storage import Provenance, cache_exists
from asdpool.storage.location import Address
from asdpool.storage.writer import LayerWriters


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
