"""Nearest references through any backend, and the references' own density."""

import numpy as np

from asdpool.common.threads import cached_attribute, even_slices, thread_map
from asdpool.score.arrays import Floats, Ints
from asdpool.score.neighbours.rows import TASK_VALUES
from asdpool.score.neighbours.scan import NOBODY, Neighbours, Ranking, Search
from asdpool.score.neighbours.space import Points, Space


def nearest(
    space: Space,
    points: Points,
    ranking: Ranking,
    *,
    rows: Ints | None = None,
    barred: tuple[Ints, ...] = (),
    k: int = 1,
    among: Ints | None = None,
) -> Neighbours:
    """The `k` best references for `rows` of `points` (default: all).

    `barred` holds up to two arrays of owners, whose references each row ignores. `among` limits
    the search to a few references.
    """
    rows = np.arange(len(points)) if rows is None else rows
    bars = np.full((len(rows), 2), NOBODY)
    for column, owners in enumerate(barred):
        bars[:, column] = owners
    search = Search(space, points, ranking, rows, bars, Neighbours.none(len(rows), k))
    if len(rows) == 0:
        return search.found
    if among is not None:
        tasks = even_slices(len(rows), 4 * TASK_VALUES // len(among))
    elif ranking.offsets is not None:  # FAISS cannot rank by them, and they need more memory
        points.row_blocks(space, len(rows))
        tasks = even_slices(len(rows), TASK_VALUES // len(ranking.owners))
    elif space.backend == "dense":
        tasks = points.row_blocks(space, len(rows))
    else:
        from asdpool.score.neighbours.faiss_search import search_approximately, search_exactly

        (search_exactly if space.backend == "faiss" else search_approximately)(search)
        return search.found
    thread_map(lambda block: search.scan(np.arange(block.start, block.stop), among), tasks)
    return search.found


def log_mean(space: Space, distances: Floats) -> Floats:
    """The log of each row's mean under the metric. Missing neighbours, at infinity, don't count."""
    found = np.isfinite(distances)
    with np.errstate(invalid="ignore"):
        total = (np.where(found, distances, 0) ** space.power).sum(axis=1)
        return space.log_distance((total / found.sum(axis=1)) ** (1 / space.power))


def distinct(space: Space, groups: Ints) -> tuple[Ints, Ints]:
    """The copy that stands for each reference, and the recording of each such copy, or NOBODY."""
    kept = np.flatnonzero(groups != NOBODY)
    _, first, inverse = np.unique(space.copies[kept], return_index=True, return_inverse=True)
    original = np.full(len(groups), NOBODY)
    original[kept] = kept[first][inverse]
    owners = np.full(len(groups), NOBODY)
    owners[kept[first]] = groups[kept[first]]
    # A value that several recordings share, such as silence in a band, stays when any is held out.
    shared = original[kept[groups[kept] != groups[original[kept]]]]
    owners[shared] = len(groups) + shared
    return original, owners


class Density:
    """The distinct references of a space, and how far each lies from those of other recordings.

    Windows of one recording are near copies, whose distances say nothing about how far a new
    recording will fall; so they are never each other's neighbours.

    `groups` gives each reference's recording, or NOBODY for one that is left out. `earlier` is the
    density of a superset or for a larger `k`, most of whose neighbours still hold.
    """

    def __init__(
        self, space: Space, groups: Ints, k: int, earlier: "Density | None" = None
    ) -> None:
        self.space, self.groups, self.k = space, groups, k
        self.original, self.owners = distinct(space, groups)
        self.active = np.flatnonzero(self.owners != NOBODY)

        # One more than K, so that holding out a neighbour rarely needs another search. Not so
        # in a sweep, which holds nothing out, and whose bounds make each neighbour costly.
        spare = int(not space.in_sweep)
        self.index = np.full((len(groups), k + spare), -1)
        self.distance = np.full(self.index.shape, np.inf)
        rows = self.active
        if earlier is not None and (earlier.owners[rows] == self.owners[rows]).all():
            known = rows, slice(k + spare)
            self.index[rows], self.distance[rows] = earlier.index[known], earlier.distance[known]
            rows = rows[(self.owners[self.index[rows]] == NOBODY).any(axis=1)]
        found = self._search(rows, k + spare)
        self.index[rows], self.distance[rows] = found.index, found.distance

    def _search(self, rows: Ints, k: int, *barred: Ints) -> Neighbours:
        space, bars = self.space, (self.owners[rows], *barred)
        return nearest(space, space.references, Ranking(self.owners), rows=rows, barred=bars, k=k)

    @cached_attribute
    def log_radii(self) -> Floats:
        """``b(Y)``: the log of the mean distance from Y to its K nearest other references.

        NaN for a reference that takes no part, or has no neighbour.
        """
        return log_mean(self.space, self.distance[:, : self.k])

    def without_neighbours(self, wanted: Ints) -> tuple[Ints, Ints, Floats]:
        """How radii grow when one of the `wanted` recordings is held out.

        Returns triples of a recording, a reference that has it among its K neighbours, and that
        reference's ``b`` without it.
        """
        index, distance = self.index[self.active], self.distance[self.active]
        owners = np.where(index < 0, NOBODY, self.owners[index])
        triples = []
        for place in range(self.k):
            group = owners[:, place]
            gone = owners == group[:, None]
            chosen = np.flatnonzero(np.isin(group, wanted) & ~gone[:, :place].any(axis=1))
            group, rows, gone = group[chosen], self.active[chosen], gone[chosen]
            rest = np.sort(np.where(gone, np.inf, distance[chosen]), axis=1)[:, : self.k]
            short = gone.sum(axis=1) > index.shape[1] - self.k
            rest[short] = self._search(rows[short], self.k, group[short]).distance
            triples.append((group, rows, log_mean(self.space, rest)))
        groups, references, log_radii = map(np.concatenate, zip(*triples, strict=True))
        known = ~np.isnan(log_radii)
        return groups[known], references[known], log_radii[known]
