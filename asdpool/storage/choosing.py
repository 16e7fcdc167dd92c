"""From the caches and layers that a user names to one open cache for each source."""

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
    facts = list(map(_facts, given))
    for wanted in () if chosen == "all" else chosen:
        if not any(wanted in held for _, _, held in facts):
            place, _, held = max(facts, key=lambda one: len(one[2]))
            raise no_such_layer(place, wanted, held)
    with ExitStack() as stack:
        opened = []
        for cache, (place, made, held) in zip(given, facts, strict=True):
            own = chosen
            if not own and len(held) > 1:
                own = default(made.encoder) or ("all" if made.views else ())
            layers: list[int | None] = [one for one in held if own == "all" or one in own]
            if held and own != "all" and own and not (layers if chosen else set(own) <= set(held)):
                raise no_such_layer(place, min(set(own) - set(held)), held)
            if isinstance(cache, Cache):
                opened.append(cache)
                continue
            opened += [
                stack.enter_context(open_cache(cache, layer=one)) for one in layers or [None]
            ]
        yield opened


def _facts(cache: CacheLike) -> tuple[str, Provenance, list[int]]:
    """A cache's location, its provenance, and the layers that it can give."""
    if not isinstance(cache, Cache):
        made, held = peek(cache)
        return os.fspath(cache), made, held
    made = cache.provenance
    return cache.name, made, [] if made.layer is None else [made.layer]
