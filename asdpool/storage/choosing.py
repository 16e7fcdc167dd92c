"""Open the caches and layers that a user names, each layer as a cache."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import StrPath
from asdpool.common.layers import LayerChoice, Layers, parse_layers
from asdpool.storage.model import Provenance
from asdpool.storage.reader import Cache, no_such_layer, open_cache, peek

CacheLike = StrPath | Cache


class CacheSet(ExitStack):
    """The caches that a user names. Layers of those that are paths are opened once, on demand."""

    def __init__(self, caches: CacheLike | Sequence[CacheLike]) -> None:
        super().__init__()
        self._given = [caches] if isinstance(caches, str | os.PathLike | Cache) else list(caches)
        if not self._given:
            raise AsdpoolError("no cache was given")
        self._described = list(map(_describe, self._given))
        self._opened: dict[tuple[int, int | None], Cache] = {}

    def choose(
        self, layer: LayerChoice = None, default: Callable[[str], Layers] = lambda encoder: ()
    ) -> list[Cache]:
        """The chosen layers of each cache that it holds. One without layers is taken as it is.

        Without a choice, a cache of several layers gives the `default` for its encoder, or else
        all the views that it holds.
        """
        chosen = parse_layers(layer)
        for wanted in () if chosen == "all" else chosen:
            if not any(wanted in held for _, _, held in self._described):
                fullest = max(range(len(self._given)), key=lambda n: len(self._described[n][2]))
                raise self._lacks(fullest, wanted)
        opened = []
        for index, (_, made, held) in enumerate(self._described):
            wanted_layers = chosen
            if not chosen and len(held) > 1:
                wanted_layers = default(made.encoder) or ("all" if made.views else ())
            numbers = set(held if wanted_layers == "all" else wanted_layers)
            layers: list[int | None] = [number for number in held if number in numbers]
            # Chosen layers may be spread over the caches, but a default must be held whole.
            if held and (missing := numbers.difference(held)) and not (chosen and layers):
                raise self._lacks(index, min(missing))
            opened += [self._open(index, n) for n in layers or (held if len(held) == 1 else [None])]
        return opened

    def _lacks(self, index: int, layer: int) -> AsdpoolError:
        place, _, held = self._described[index]
        if held and isinstance(cache := self._given[index], Cache):
            return AsdpoolError(
                f"{cache.location} was opened at layer {held[0]}; for layer {layer}, give its path "
                f"or open it with layer={layer}"
            )
        return no_such_layer(place, layer, held)

    def _open(self, index: int, layer: int | None) -> Cache:
        if isinstance(cache := self._given[index], Cache):
            return cache
        if (index, layer) not in self._opened:
            self._opened[index, layer] = self.enter_context(open_cache(cache, layer=layer))
        return self._opened[index, layer]


def _describe(cache: CacheLike) -> tuple[str, Provenance, list[int]]:
    """A cache's location, its provenance, and the layers that it can give."""
    if not isinstance(cache, Cache):
        made, held = peek(cache)
        return os.fspath(cache), made, held
    made = cache.provenance
    return cache.name, made, [] if made.layer is None else [made.layer]
