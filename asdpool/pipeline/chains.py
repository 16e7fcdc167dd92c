"""The order in which settings are scored, so that most need no distance products of their own."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from asdpool.common.threads import thread_map
from asdpool.pipeline.recipes import Recipe
from asdpool.pool import Pooling

A = TypeVar("A")
Group = list[Recipe]  # recipes that score the same vectors, and so share their distances
Chain = list[Group]  # groups that differ in one parameter of a pooling, by its rising value

# Mean and max pooling end these chains; the last one that is there takes them.
_ENDS = [Pooling("rdp", {"gamma": 0}), Pooling("gwrp", {"r": 0}), Pooling("gwrp", {"r": 1})]


class _Stretch(NamedTuple):
    """Groups of a chain that are `due`, between the anchors at `start` and `stop`."""

    chain: int
    start: int
    stop: int
    due: range


def chains_of(recipes: Iterable[Recipe]) -> list[Chain]:
    """All recipes, in chains along whichever parameter takes the most values in each family."""
    families: dict[object, dict[tuple[float, ...], Group]] = {}
    recipes = list(recipes)
    operators = {pooler.pooling.operator for recipe in recipes for pooler in recipe.poolers}
    ends = {end.simplest(): end for end in _ENDS if end.operator in operators}
    for recipe in recipes:
        poolers = [replace(p, pooling=ends.get(p.pooling, p.pooling)) for p in recipe.poolers]
        # The names count too, since an operator's parameters may be optional.
        family = tuple(
            (replace(pooler, pooling=Pooling(pooler.pooling.operator)), *pooler.pooling.parameters)
            for pooler in poolers
        )
        values = tuple(value for pooler in poolers for value in pooler.pooling.parameters.values())
        families.setdefault(family, {}).setdefault(values, []).append(recipe)
    chains: dict[object, Chain] = {}
    for kind, groups in families.items():
        counts = [len(set(column)) for column in zip(*groups, strict=False)]
        along = counts.index(max(counts)) if counts else 0
        for values in sorted(groups):
            chains.setdefault((kind, values[:along], values[along + 1 :]), []).append(
                groups[values]
            )
    return list(chains.values())


def along_chains(
    chains: Sequence[Chain],
    score: Callable[[Group, tuple[A, ...], int], A | None],
) -> None:
    """Call ``score(group, around, stretch)`` once for each group, on all threads.

    `score` returns an anchor if it took the group's products. `around` holds the anchors on both
    sides of the group, and `stretch` is the number of groups that its choice decides for. A chain's
    ends come first, and then the middle of each stretch: if it becomes an anchor, that is halved.
    """
    ends = [(n, at) for n, chain in enumerate(chains) for at in {0, len(chain) - 1}]
    anchors = dict(
        zip(ends, thread_map(lambda end: score(chains[end[0]][end[1]], (), 0), ends), strict=True)
    )
    stretches = [_Stretch(n, 0, len(c) - 1, range(1, len(c) - 1)) for n, c in enumerate(chains)]

    def score_middle(stretch: _Stretch) -> list[_Stretch]:
        n, start, stop, due = stretch
        middle = due[len(due) // 2]
        first, last = anchors[n, start], anchors[n, stop]
        around = () if first is None or last is None else (first, last)
        anchors[n, middle] = anchor = score(chains[n][middle], around, len(due))
        if anchor is None:
            return [_Stretch(n, start, stop, range(at, at + 1)) for at in due if at != middle]
        return [
            _Stretch(n, start, middle, range(due.start, middle)),
            _Stretch(n, middle, stop, range(middle + 1, due.stop)),
        ]

    while stretches := [stretch for stretch in stretches if stretch.due]:
        stretches = [rest for parts in thread_map(score_middle, stretches) for rest in parts]
