"""The order in which settings are scored, so that most need no distance products of their own."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from asdpool.common.threads import thread_map
from asdpool.pipeline.recipes import Recipe
from asdpool.pool import Pooling

A = TypeVar("A")
Group = list[Recipe]  # recipes that score the same vectors, and so share their distances
Chain = list[Group]  # groups that differ in one parameter of a pooling, by its rising value


def chains_of(recipes: Iterable[Recipe]) -> list[Chain]:
    """All recipes, in chains along whichever parameter takes the most values in each family."""
    families: dict[object, dict[tuple[float, ...], Group]] = {}
    for recipe in recipes:
        poolers = recipe.poolers
        # The names count too, since an operator's parameters may be optional.
        family = tuple(
            (replace(one, pooling=Pooling(one.pooling.operator)), *one.pooling.parameters)
            for one in poolers
        )
        values = tuple(value for one in poolers for value in one.pooling.parameters.values())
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
    chains: Sequence[Chain], score: Callable[[Group, tuple[A, A, int] | None], A | None]
) -> None:
    """Call ``score(group, between)`` once for each group, on all threads.

    `score` returns an anchor if it took the group's products. `between` holds two anchors around
    the group, and how many groups its choice decides for. A chain's ends come first, and then
    the middle of each stretch: if it becomes an anchor, the stretch is halved.
    """
    ends = [(n, at) for n, chain in enumerate(chains) for at in {0, len(chain) - 1}]
    found = dict(
        zip(ends, thread_map(lambda end: score(chains[end[0]][end[1]], None), ends), strict=True)
    )
    stretches: list[tuple[Chain, A | None, A | None]] = [
        (chain[1:-1], found[n, 0], found[n, len(chain) - 1]) for n, chain in enumerate(chains)
    ]

    def score_middle(stretch: tuple[Chain, A | None, A | None]) -> A | None:
        groups, first, last = stretch
        between = None if first is None or last is None else (first, last, len(groups))
        return score(groups[len(groups) // 2], between)

    while stretches := [stretch for stretch in stretches if stretch[0]]:
        scored, stretches = zip(stretches, thread_map(score_middle, stretches), strict=True), []
        for (groups, first, last), anchor in scored:
            before, after = groups[: len(groups) // 2], groups[len(groups) // 2 + 1 :]
            if anchor is None:
                stretches += [([group], first, last) for group in before + after]
            else:
                stretches += [(before, first, anchor), (after, anchor, last)]
