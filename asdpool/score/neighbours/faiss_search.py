"""Searches for sets too large for an N x N matrix. The only module that imports FAISS."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import faiss
import numpy as np
from numpy.typing import NDArray

from asdpool.common.threads import even_slices, thread_map
from asdpool.score.arrays import Ints, sample
from asdpool.score.neighbours.kernels import UNDERFLOW
from asdpool.score.neighbours.rows import TASK_VALUES
from asdpool.score.neighbours.scan import Neighbours, Ranking, Search
from asdpool.score.neighbours.space import Space

QUERY_BLOCK = 2048
SPARE_CANDIDATES = 16
LARGEST_WEIGHT = 2.0**40
PROBED_SHARE = 1 / 14
FEWEST_PROBES = 8
REACH_SAMPLE, REACH_QUANTILE = 256, 0.98


@contextmanager
def _serial_faiss() -> Iterator[None]:
    """Our threads divide the work, so FAISS starts none. Its setting is per thread."""
    before = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(before)


def _weighted_table(space: Space, ranking: Ranking) -> NDArray[np.float32]:
    """Rows ``w [2Y, -1, -|Y|^2]``, whose product with ``[X, |X|^2, 1]`` is ``-w D(X, Y)^2``.

    So FAISS ranks by the normalised score itself. The norms are shrunk by the worst rounding,
    which makes each product a bound.
    """
    references = space.references
    table = np.empty((len(ranking.active), references.centred.shape[1] + 2), np.float32)
    for block in even_slices(len(table), TASK_VALUES // table.shape[1]):
        columns, part = ranking.active[block], table[block]
        part[:, :-2] = 2 * references.centred[columns]
        part[:, -2] = 2 * space.slack - 1
        part[:, -1] = (2 * space.slack - 1) * references.norms[columns] + UNDERFLOW
        part *= np.fmin(ranking.weights[columns], LARGEST_WEIGHT).astype(np.float32)[:, None]
        part[np.isnan(references.norms[columns])] = 0  # of unknown distance: 0 is a bound
    return table


def search_exactly(search: Search) -> None:
    """Measure FAISS's shortlist, and scan the rows for which it may have missed a better one."""
    space, points, ranking, found = search.space, search.points, search.ranking, search.found
    if ranking.index is None:
        ranking.index = _weighted_table(space, ranking)
    table = ranking.index
    largest_group = min(int(np.bincount(ranking.owners[ranking.active]).max()), 128)
    width = min(found.index.shape[1] + 2 * largest_group + SPARE_CANDIDATES, len(table))

    def settle(block: slice) -> Ints:
        places, rows = np.arange(block.start, block.stop), search.rows[block]
        queries = np.ones((len(rows), table.shape[1]), np.float32)
        queries[:, :-2], queries[:, -2] = points.centred[rows], np.nan_to_num(points.norms[rows])
        with _serial_faiss():
            products, listed = faiss.knn(queries, table, width, faiss.METRIC_INNER_PRODUCT)
        columns = ranking.active[listed]
        allowed = (ranking.owners[columns][:, :, None] != search.barred[block, None]).all(axis=2)
        row, column = np.nonzero(allowed)
        search.offer(places[row], columns[row, column])
        with np.errstate(divide="ignore"):
            unlisted = np.log(np.maximum(-products[:, -1].astype(np.float64), 0)) / 2
        proven = found.key[block, -1] + math.log(space.scale) < unlisted
        proven &= ~np.isnan(points.norms[rows])
        return places[~proven] if width < len(table) else places[:0]

    unproven = thread_map(settle, even_slices(len(search.rows), QUERY_BLOCK))
    _scan_again(search, np.concatenate(unproven))


def _scan_again(search: Search, places: Ints) -> None:
    if len(places):
        found = search.found
        found.index[places], found.distance[places], found.key[places] = -1, np.inf, np.inf
        tasks = search.points.row_blocks(search.space, len(places))
        thread_map(lambda block: search.scan(places[block]), tasks)


@dataclass(frozen=True)
class Cells:
    """An inverted file: FAISS's k-means centres, and the cell of each reference.

    Cells are chosen and searched exactly, so even an approximate score is independent of the
    batch, which FAISS's own float32 probing would not ensure. Nearly all references have their
    true neighbour within `reach`.
    """

    centres: Space
    cell: Ints
    reach: float

    @classmethod
    def of(cls, space: Space, owners: Ints) -> "Cells":
        ranking = Ranking(owners)
        rows = sample(ranking.active, REACH_SAMPLE)
        barred, found = np.tile(owners[rows, None], 2), Neighbours.none(len(rows), 1)
        search = Search(space, space.references, ranking, rows, barred, found)
        _scan_again(search, np.arange(len(rows)))
        reach = float(np.quantile(found.distance, REACH_QUANTILE, method="higher"))

        vectors = space.references.centred
        count = min(2 * math.isqrt(len(vectors)), len(vectors))
        means = faiss.Kmeans(
            vectors.shape[1], count, niter=5, min_points_per_centroid=1, max_points_per_centroid=24
        )
        with _serial_faiss():
            means.train(vectors)
        centres = Space(np.asarray(means.centroids), "euclidean", "dense", 1)
        cell = thread_map(
            lambda block: _nearest_cells(centres, vectors[block], 1).index[:, 0],
            even_slices(len(vectors), QUERY_BLOCK),
        )
        return cls(centres, np.concatenate(cell), reach)


def _nearest_cells(centres: Space, vectors: NDArray[np.float32], count: int) -> Neighbours:
    places, barred = np.arange(len(vectors)), np.full((len(vectors), 2), -1)
    ranking = Ranking(np.arange(len(centres.references)))
    found = Neighbours.none(len(vectors), count)
    Search(centres, centres.queries(vectors), ranking, places, barred, found).scan(places)
    return found


def search_approximately(search: Search) -> None:
    """Search only the cells nearest to each row, and the references of widest radius.

    The latter can win from far away. A row that finds nothing within the usual reach is searched
    exactly: if it had missed its cluster, it would be a false alarm or get too wide a radius.
    """
    space, ranking = search.space, search.ranking
    if space.cells is None:
        space.cells = Cells.of(space, ranking.owners)
    cells: Cells = space.cells
    count = len(cells.centres.references)
    probes = min(count, max(FEWEST_PROBES, round(count * PROBED_SHARE)))
    sizes = np.bincount(cells.cell, minlength=count)
    if ranking.index is None:
        cell = cells.cell[ranking.active]
        if ranking.penalties.any():
            order = np.argsort(ranking.penalties[ranking.active], kind="stable")
            cell[order[: round(len(cell) * PROBED_SHARE)]] = count
        ranking.index = [ranking.active[cell == number] for number in range(count + 1)]

    def probe(block: slice) -> None:
        places, rows = np.arange(block.start, block.stop), search.rows[block]
        probed = np.zeros((count + 1, len(rows)), bool)
        nearest = _nearest_cells(cells.centres, search.points.centred[rows], probes)
        # The largest cells have the most central means, and would be probed for every row.
        within = np.cumsum(sizes[nearest.index], axis=1) <= probes * sizes.mean()
        within &= nearest.distance <= nearest.distance[:, :1] + cells.reach * space.scale
        within[:, 0] = probed[count] = True
        probed[nearest.index.T, np.arange(len(rows))] = within.T
        for chosen, columns in zip(probed, ranking.index, strict=True):
            if len(columns) and len(visitors := places[chosen]):
                for part in even_slices(len(visitors), 4 * TASK_VALUES // len(columns)):
                    search.scan(visitors[part], columns)

    thread_map(probe, even_slices(len(search.rows), 4 * QUERY_BLOCK))
    doubtful = (search.found.index[:, -1] < 0) | (search.found.distance[:, 0] > cells.reach)
    _scan_again(search, np.flatnonzero(doubtful))
