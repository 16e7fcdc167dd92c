"""Vectors made ready for a search, which shortlists in float32 and then measures in float64."""

import math
import sys
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asdpool.common.errors import AsdpoolError
from asdpool.common.threads import cached_attribute, even_slices, thread_map
from asdpool.score import neighbours
from asdpool.score.arrays import Floats, Ints, Vectors
from asdpool.score.neighbours.bounds import Distances, Products
from asdpool.score.neighbours.rows import BLOCK, TASK_VALUES, Rows, probe, read_only
from asdpool.score.settings import Backend, Metric

MAX_MAGNITUDE = 1e250
DENSE_REFERENCES = 8192  # above this, "auto" goes through FAISS
KEPT_PRODUCTS = DENSE_REFERENCES**2  # float32 products that one model may keep: 256 MB
TILE = 512
EXACT_MATCH = -60 * math.log(2)  # distance 0 counts as 2^-60 of a radius, so its log is finite
SHORT_VECTOR = 64  # below this, computing again is as quick as looking up


def check_values(vectors: Vectors, role: str) -> None:
    """Refuse NaN, infinity, and magnitudes whose distances would overflow float64."""
    largest = np.maximum(vectors.max(axis=1), -vectors.min(axis=1)).astype(np.float64)
    if (bad := np.flatnonzero(~(largest <= MAX_MAGNITUDE))).size:
        raise AsdpoolError(
            f"{role} vector {bad[0]} holds NaN, infinity or a value beyond {MAX_MAGNITUDE:g}; "
            "remove that clip or correct its embedding"
        )


def _with_factors(vectors: Vectors, metric: Metric) -> tuple[Vectors, Floats]:
    """The vectors and the factor of each, which under the cosine metric gives it length 1.

    Between unit vectors ``1 - cos = |x - y|^2 / 2``. A vector of zeros gets the factor 0: it is at
    distance 1 from all others, and 0 from its like.
    """
    if metric == "cosine" and vectors.dtype == np.float64:  # whose squares may not exist
        largest = np.abs(vectors).max(axis=1, keepdims=True)
        vectors = np.ldexp(vectors, -np.frexp(np.where(largest > MAX_MAGNITUDE, 0, largest))[1])
    factors, source = np.ones(len(vectors)), read_only(vectors)
    if metric == "cosine":
        blocks = even_slices(len(vectors), TASK_VALUES // vectors.shape[1])
        thread_map(
            lambda block: neighbours.kernels.inverse_lengths(source[block], factors[block]), blocks
        )
    return vectors, factors


def _origin_and_scale(vectors: Vectors, factors: Floats, metric: Metric) -> tuple[Vectors, float]:
    """Any choice gives the same scores; the bulk's mean and spread give the fewest candidates.

    The origin is float32 where subtracting and scaling in float32 round only once.
    """
    rows = slice(None, None, -(-len(vectors) // 64))
    with np.errstate(invalid="ignore"):
        sample = vectors[rows] * factors[rows, None] if metric == "cosine" else vectors[rows]
    sizes = np.maximum(sample.max(axis=1), -sample.min(axis=1)).astype(np.float64)
    if not sizes.max() <= MAX_MAGNITUDE:
        check_values(vectors, "reference")
    bulk = sizes <= 1000 * np.median(sizes)
    sample = sample if bulk.all() else sample[bulk]
    origin = sample.mean(axis=0, dtype=np.float64)
    spread = max((sample.max(axis=0) - origin).max(), 0) or sizes.max()
    power = min(-math.frexp(spread)[1], 1000)
    return origin.astype(sample.dtype if abs(power) < 100 else np.float64), 2.0**power


def _choose_backend(backend: Backend, count: int) -> Backend:
    """On macOS, FAISS and torch each bring their own OpenMP, and the two crash in one process."""
    on_mac = sys.platform == "darwin"
    if backend == "auto":
        return "dense" if on_mac or count <= DENSE_REFERENCES else "faiss"
    if backend != "dense" and on_mac and "torch" in sys.modules:
        raise AsdpoolError(
            f"on macOS, backend {backend} crashes beside torch; use backend auto, or score a cache "
            "in a process of its own"
        )
    return backend


class Space:
    """The references of one band, or of whole vectors, and their common origin and scale."""

    def __init__(
        self,
        vectors: Vectors,
        metric: Metric,
        backend: Backend,
        spaces: int,
        known: Distances | None = None,
    ) -> None:
        """`vectors` is (N, D) and contiguous; `spaces` of this size share KEPT_PRODUCTS.

        A sweep gives `known`, in which the distances among the references are kept or bounded.
        """
        self.metric, self.width, self.spaces = metric, vectors.shape[1], spaces
        self.backend = _choose_backend(backend, len(vectors))
        self.kept_products = KEPT_PRODUCTS // spaces if self.backend == "dense" else 0
        self.in_sweep = known is not None and len(vectors) ** 2 <= self.kept_products
        self.cells: Any = None  # the approximate search's inverted file
        # Multiples of one vector differ in direction by their rounding alone.
        self._resolution = max(float(np.finfo(vectors.dtype).eps), 2.0**-50) * (metric == "cosine")
        vectors, factors = _with_factors(vectors, metric)
        self.origin, self.scale = _origin_and_scale(vectors, factors, metric)
        # The worst rounding of a float32 product of this length, of the centring and of the norms.
        self.slack = (1.1 * (self.width + 8) + min(self.width, BLOCK)) * 2.0**-24
        self.references = Points(self, vectors, factors, "reference", known)

    def queries(self, vectors: Vectors, known: Distances | None = None) -> "Points":
        """Test vectors (M, D), contiguous, in this space."""
        if self.references.exact.dtype == np.float64:
            vectors = vectors.astype(np.float64, copy=False)
        return Points(self, *_with_factors(vectors, self.metric), "test", known)

    @property
    def power(self) -> int:
        """The metric is proportional to this power of the Euclidean distance."""
        return 2 if self.metric == "cosine" else 1

    def distance(self, euclidean: Floats) -> Floats:
        """The metric, for Euclidean distances between this space's points."""
        return euclidean**2 / 2 if self.metric == "cosine" else euclidean

    def log_distance(self, euclidean: Floats) -> Floats:
        """The log of the metric, for Euclidean distances between this space's points."""
        with np.errstate(divide="ignore"):
            logs: Floats = np.log(euclidean)
        return 2 * logs - math.log(2) if self.metric == "cosine" else logs

    def bounds(self, norms: Floats, most: Vectors, least: Vectors) -> tuple[Floats, Floats]:
        """Bounds on Euclidean distances, from the pairs' summed norms and bounds on products."""
        error = self.slack * norms + neighbours.kernels.UNDERFLOW
        low, high = np.fmax(norms - 2 * most - error, 0), np.fmin(norms - 2 * least + error, np.inf)
        return np.sqrt(low) / self.scale, np.sqrt(high) / self.scale

    def log_or_floor(self, distances: Floats) -> Floats:
        """The logs of distances in this space's units, with 0 replaced by a tiny distance."""
        return np.log(np.maximum(distances, math.exp(EXACT_MATCH) / self.scale))

    @cached_attribute
    def log_diameter(self) -> float:
        """Above the log of every distance among the references. NaN if that is unknown."""
        radius = np.sqrt(self.references.norms.max(keepdims=True) + 1) / self.scale
        return float(self.log_distance(3 * radius)[0])

    @cached_attribute
    def copies(self) -> Ints:
        """A number for each reference, the same for those that are identical."""
        keys = self.references.keys
        order = np.argsort(keys, kind="stable")
        ordered, reach = keys[order], 2 * self._resolution * self.scale
        copies = np.arange(len(keys))
        # Only rows with equal keys can be copies. Each round measures them against the first.
        places = np.arange(len(keys))
        while True:
            follows = np.diff(ordered[places]) <= reach
            if not follows.any():
                return copies
            heads = np.maximum.accumulate(np.where(follows, 0, np.arange(1, len(places))))
            rows, columns = order[places[1:][follows]], order[places[heads[follows]]]
            same = self.references.distances(self, rows, columns) <= self._resolution
            copies[rows[same]] = columns[same]
            places = places[1:][follows][~same]


class Points:
    """Vectors of a space, with what has been computed between them and its references."""

    def __init__(
        self, space: Space, vectors: Vectors, factors: Floats, role: str, known: Distances | None
    ) -> None:
        self.exact, self._is_cosine = vectors, space.metric == "cosine"
        self._known = known = known or Distances()
        dtype = space.origin.dtype
        known.rows = Rows(vectors, factors.astype(dtype), space.origin, dtype.type(space.scale))
        if not known.bound(known if role == "reference" else space.references._known, space.slack):
            self.centred, known.norms, known.keys = self._centre()
        self.norms, self.keys = known.norms, known.keys
        if np.isnan(self.norms).any():
            check_values(vectors, role)

    def _centre(self) -> tuple[NDArray[np.float32], Floats, Floats]:
        rows, (count, size) = self._known.rows, self.exact.shape
        results = np.empty((count, size), np.float32), np.empty(count), np.empty(count)
        direction = probe(size, rows.origin.dtype)
        thread_map(
            lambda block: neighbours.kernels.centre(
                rows.part(block), direction, *(r[block] for r in results)
            ),
            even_slices(count, TASK_VALUES // size),
        )
        return results

    @cached_attribute
    def centred(self) -> NDArray[np.float32]:
        return self._centre()[0]

    @cached_attribute
    def vectors(self) -> Vectors:
        """(M, D), as they were given. Under the cosine metric they are scaled to length 1."""
        return self.exact * self._known.rows.factors[:, None] if self._is_cosine else self.exact

    def __len__(self) -> int:
        return len(self.exact)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_memo"}

    @cached_attribute
    def _memo(self) -> Ints:
        return np.zeros((len(self), 1 + self.exact.shape[1] // SHORT_VECTOR, 2), np.int64)

    def distances(self, space: Space, rows: Ints, columns: Ints) -> Floats:
        """The exact Euclidean distance from each of `rows` to its reference in `columns`."""
        out = np.empty(len(rows))
        ours, theirs = self._known.rows, space.references._known.rows
        factors = (ours.factors, theirs.factors) if self._is_cosine else None
        sides = read_only(ours.vectors), read_only(theirs.vectors), factors
        mirrored, due = self is space.references, np.zeros((3, neighbours.simd.PAIRS), np.int64)
        neighbours.kernels.measure(*sides, rows, columns, self._memo, mirrored, due, out)
        return out

    def row_blocks(self, space: Space, count: int) -> list[slice]:
        """Cut `count` rows into tasks for `products`, and do first what the tasks share."""
        width, size = space.references.exact.shape
        if size >= SHORT_VECTOR and len(self) * width <= space.kept_products:
            if self._known.products is None:
                self._known.products = (multiply(self.centred, space.references.centred),) * 2
            return even_slices(count, 4 * TASK_VALUES // (width + 2 * size))
        # Long vectors need many rows to keep BLAS busy; short ones, products that stay in cache.
        rows = max(min(size, TILE), SHORT_VECTOR, TASK_VALUES // 4 // width)
        return even_slices(count, min(rows, 16 * TASK_VALUES // width))

    def products(self, space: Space, rows: Ints) -> tuple[Products, Ints]:
        """The products with all references, and where `rows` stand among them."""
        if self._known.products is not None:
            return self._known.products, rows
        return (self.centred[rows] @ space.references.centred.T,) * 2, np.arange(len(rows))


def multiply(left: NDArray[Any], right: NDArray[Any]) -> NDArray[Any]:
    """``left @ right.T`` in tiles, of which a symmetric product computes only half."""
    out = np.empty((len(left), len(right)), left.dtype)
    symmetric = left is right
    tiles = list(product(even_slices(len(left), TILE), even_slices(len(right), TILE)))
    if symmetric:  # NumPy hands those on the diagonal to BLAS's syrk; they are half the work
        tiles = sorted((t for t in tiles if t[0].start <= t[1].start), key=lambda t: t[0] == t[1])

    def fill(tile: tuple[slice, slice]) -> None:
        rows, columns = tile
        np.matmul(left[rows], right[columns].T, out=out[rows, columns])
        if symmetric and rows != columns:
            out[columns, rows] = out[rows, columns].T

    thread_map(fill, tiles)
    return out
