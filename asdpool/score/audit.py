"""Which references count: copies once, and isolated ones not at all."""

import math

import numpy as np

from asdpool.score.neighbours import Density
from asdpool.score.scan import NOBODY
from asdpool.score.space import Floats, Ints, Space

ISOLATED_RATIO = 2.0
FEWEST_TO_JUDGE = 5


def first_copies(spaces: list[Space]) -> Ints:
    """For each reference, the first one that is identical to it in all these spaces."""
    count = len(spaces[0].copies)
    labels = np.zeros(count, np.int64)
    for space in spaces:
        _, first, labels = np.unique(
            labels * count + space.copies, return_index=True, return_inverse=True
        )
        if len(first) == count:
            break
    return first[labels]


def remoteness(densities: list[Density], rows: Ints) -> Floats:
    """The mean over bands of the log distance from each row to the nearest other recording."""
    logs = [
        density.space.log_distance(density.distance[density.original[rows], 0])
        / density.space.power
        for density in densities
        if not density.constant
    ]
    mean: Floats = np.mean(logs, axis=0)
    return mean


def find_isolated(members: list[list[Density]], groups: Ints) -> Ints:
    """The references that lie far from every other recording, in any member."""
    rows = np.flatnonzero(groups != NOBODY)
    isolated = np.zeros(len(rows), bool)
    if len(np.unique(groups[rows])) >= FEWEST_TO_JUDGE:
        for densities in members:
            logs = remoteness(densities, rows)
            low, median, high = np.quantile(logs, [0.25, 0.5, 0.75])
            isolated |= logs > max(median + math.log(ISOLATED_RATIO), high + 3 * (high - low))
    return rows[isolated]
