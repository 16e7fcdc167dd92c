"""Open the caches and layers that a user names, each layer as a cache."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import StrPath
from asdpool.common.layers import LayerChoice, Layers, parse_layers
from asdpool.storage.model import Provenance
from asdpool.storage.reader import Cache, no_such_layer, open_cache, peek

CacheLike = StrPath | Cache


@contextmanager
def open_caches(
    caches: CacheLike | Sequence[CacheLike],
    layer: LayerChoice = None,
    default: Callable[[str], Layers] = lambda encoder: (),
) -> Iterator[list[Cache]]:
    """Open the chosen layers of those caches that are paths, and close only those afterwards.

    Each cache gives those of the layers that it holds. One whose encoder has no layers is taken
    as it is. Without a choice, a cache of several layers gives the `default` for its encoder,
    or else all the views that it holds.
    """
    given = [caches] if isinstance(caches, str | os.PathLike | Cache) else list(caches)
    if not given:
        raise AsdpoolError("no cache was given")
    chosen = parse_layers(layer)
    described = list(map(_describe, given))
    for wanted in () if chosen == "all" else chosen:
        if not any(wanted in held for _, _, held in described):
            place, _, held = max(described, key=lambda entry: len(entry[2]))
            raise no_such_layer(place, wanted, held)
    with ExitStack() as stack:
        opened = []
        for cache, (place, made, held) in zip(given, described, strict=True):
            wanted_layers = chosen
            if not chosen and len(held) > 1:
                wanted_layers = default(made.encoder) or ("all" if made.views else ())
            numbers = set(held if wanted_layers == "all" else wanted_layers)
            layers: list[int | None] = [number for number in held if number in numbers]
            # Chosen layers may be spread over the caches, but a default must be held whole.
            if held and (missing := numbers.difference(held)) and not (chosen and layers):
                raise no_such_layer(place, min(missing), held)
            if isinstance(cache, Cache):
                opened.append(cache)
                continue
            opened += [stack.enter_context(open_cache(cache, layer=n)) for n in layers or [None]]
        yield opened


def _describe(cache: CacheLike) -> tuple[str, Provenance, list[int]]:
    """A cache's location, its provenance, and the layers that it can give."""
    if not isinstance(cache, Cache):
        made, held = peek(cache)
        return os.fspath(cache), made, held
    made = cache.provenance
    return cache.name, made, [] if made.layer is None else [made.layer]
