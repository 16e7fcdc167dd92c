"""Vectors made ready for a search, which shortlists in float32 and then measures in float64."""

import math
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asdpool.common.errors import AsdpoolError
from asdpool.common.threads import cached_attribute, even_slices, thread_map
from asdpool.score.arrays import Floats, Ints, Vectors
from asdpool.score.settings import Backend, Metric

Products = tuple[NDArray[np.float32], NDArray[np.float32]]  # upper and lower bounds

MAX_MAGNITUDE = 1e250
DENSE_REFERENCES = 8192  # above this, "auto" goes through FAISS
KEPT_PRODUCTS = DENSE_REFERENCES**2  # float32 products that one model may keep: 256 MB
TASK_VALUES = 1 << 20  # a thread is worth starting for about this many values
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


def _directions(vectors: Vectors, role: str) -> Floats:
    """Unit vectors, between which ``1 - cos = |x - y|^2 / 2``.

    A zero vector points along an extra axis: at distance 1 from all others, and 0 from its like.
    """
    check_values(vectors, role)
    units = np.empty((len(vectors), vectors.shape[1] + 1))
    for block in even_slices(len(vectors), TASK_VALUES // 16 // vectors.shape[1]):
        part = units[block]
        largest = np.abs(vectors[block]).max(axis=1, keepdims=True)
        part[:, :-1], part[:, -1:] = vectors[block], largest == 0
        part /= np.where(largest == 0, 1, largest)
        part /= np.sqrt(np.square(part).sum(axis=1, keepdims=True))
    return units


def read_only(vectors: Vectors) -> Vectors:
    """Numba compiles for writable and read-only arrays apart, so it gets only one kind."""
    view = vectors.view()
    view.flags.writeable = False
    return view


@lru_cache(maxsize=8)
def _probe(size: int) -> Floats:
    """A fixed unit vector in general position."""
    direction = np.sin(np.arange(1.0, size + 1) ** 2)
    return direction / math.sqrt(np.square(direction).sum())


def _origin_and_scale(vectors: Vectors) -> tuple[Floats, float]:
    """Any choice gives the same scores; the bulk's mean and spread give the fewest candidates."""
    sample = vectors[:: -(-len(vectors) // 64)]
    sizes = np.abs(sample).max(axis=1).astype(np.float64)
    if not sizes.max() <= MAX_MAGNITUDE:
        check_values(vectors, "reference")
    sample = sample[sizes <= 1000 * np.median(sizes)]
    origin = sample.mean(axis=0, dtype=np.float64)
    spread = max((sample.max(axis=0) - origin).max(), 0) or sizes.max()
    return origin, 2.0 ** min(-math.frexp(spread)[1], 1000)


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

    #: Whether this is one of a sweep's many settings, most of which take no products.
    swept = False

    def __init__(
        self, vectors: Vectors, metric: Metric, backend: Backend, spaces: int, swept: bool = False
    ) -> None:
        """`vectors` is (N, D) and contiguous; `spaces` of this size share KEPT_PRODUCTS."""
        self.metric, self.width, self.spaces = metric, vectors.shape[1], spaces
        self.backend = _choose_backend(backend, len(vectors))
        self.kept_products = KEPT_PRODUCTS // spaces if self.backend == "dense" else 0
        self.swept = swept and len(vectors) ** 2 <= self.kept_products
        self.cells: Any = None  # the approximate search's inverted file
        self._resolution = 0.0
        if metric == "cosine":
            # Multiples of one vector differ in direction by their rounding alone.
            self._resolution = max(float(np.finfo(vectors.dtype).eps), 2.0**-50)
            vectors = _directions(vectors, "reference")
        self.origin, self.scale = _origin_and_scale(vectors)
        # The worst rounding of a float32 product of this length, and of the centring.
        self.slack = 1.1 * (vectors.shape[1] + 8) * 2.0**-24
        self.references = Points(self, vectors, "reference")

    def queries(self, vectors: Vectors) -> "Points":
        """Test vectors (M, D), contiguous, in this space."""
        if self.metric == "cosine":
            vectors = _directions(vectors, "test")
        if self.references.exact.dtype == np.float64:
            vectors = vectors.astype(np.float64, copy=False)
        return Points(self, vectors, "test")

    @property
    def power(self) -> int:
        """The metric is proportional to this power of the Euclidean distance."""
        return 2 if self.metric == "cosine" else 1

    def log_distance(self, euclidean: Floats) -> Floats:
        """The log of the metric, for Euclidean distances between this space's points."""
        with np.errstate(divide="ignore"):
            logs: Floats = np.log(euclidean)
        return 2 * logs - math.log(2) if self.metric == "cosine" else logs

    def log_or_floor(self, distances: Floats) -> Floats:
        """The logs of distances in this space's units, with 0 replaced by a tiny distance."""
        return np.log(np.maximum(distances, math.exp(EXACT_MATCH) / self.scale))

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

    #: May give bounds on the products with the references, for less work than the products take.
    shortcut: "Callable[[Points, Space], Products | None] | None" = None

    def __init__(self, space: Space, vectors: Vectors, role: str) -> None:
        self.exact, self._width = vectors, space.width
        self._origin, self._scale = space.origin, space.scale
        self._products: Products | None = None
        centred, self.norms, self.keys = self._centre(keep=not space.swept)
        if not space.swept:
            self.centred = centred
        if np.isnan(self.norms).any():
            check_values(vectors, role)

    def _centre(self, *, keep: bool) -> tuple[NDArray[np.float32], Floats, Floats]:
        from asdpool.score.neighbours import kernels

        count, size = self.exact.shape
        centred = np.empty((count if keep else 0, size), np.float32)
        norms, keys = np.empty(count), np.empty(count)
        source, probe = read_only(self.exact), _probe(size)

        def centre(block: slice) -> None:
            out = centred[block] if keep else np.empty((1, size), np.float32)
            results = out, norms[block], keys[block]
            kernels.centre(source[block], self._origin, self._scale, probe, *results)

        thread_map(centre, even_slices(count, TASK_VALUES // size))
        return centred, norms, keys

    @cached_attribute
    def centred(self) -> NDArray[np.float32]:
        return self._centre(keep=True)[0]

    @property
    def vectors(self) -> Vectors:
        """(M, D), as they were given. Under the cosine metric they are scaled to length 1."""
        return self.exact[:, : self._width]

    def __len__(self) -> int:
        return len(self.exact)

    def __getstate__(self) -> dict[str, Any]:
        state = {**vars(self), "_products": None}
        state.pop("_memo", None)
        return state

    @cached_attribute
    def _memo(self) -> Ints:
        return np.zeros((len(self), 1 + self.exact.shape[1] // SHORT_VECTOR, 2), np.int64)

    def distances(self, space: Space, rows: Ints, columns: Ints) -> Floats:
        """The exact Euclidean distance from each of `rows` to its reference in `columns`."""
        from asdpool.score.neighbours import kernels, simd

        out = np.empty(len(rows))
        queries, references = read_only(self.exact), read_only(space.references.exact)
        mirrored, due = self is space.references, np.zeros((3, simd.PAIRS), np.int64)
        kernels.measure(queries, references, rows, columns, self._memo, mirrored, due, out)
        return out

    def row_blocks(self, space: Space, count: int) -> list[slice]:
        """Cut `count` rows into tasks for `products`, and do first what the tasks share."""
        width, size = space.references.exact.shape
        if size >= SHORT_VECTOR and len(self) * width <= space.kept_products:
            if self._products is None:
                self._products = self.shortcut(self, space) if self.shortcut else None
            if self._products is None:
                self._products = (multiply(self.centred, space.references.centred),) * 2
            return even_slices(count, 4 * TASK_VALUES // (width + 2 * size))
        # Long vectors need many rows to keep BLAS busy; short ones, products that stay in cache.
        rows = max(min(size, TILE), SHORT_VECTOR, TASK_VALUES // 4 // width)
        return even_slices(count, min(rows, 16 * TASK_VALUES // width))

    @property
    def is_bounded(self) -> bool:
        return self._products is not None and self.known_products is None

    @property
    def known_products(self) -> NDArray[np.float32] | None:
        """The products with all references, if they have been computed and not just bounded."""
        most, least = self._products or (None, None)
        return most if most is least else None

    def products(self, space: Space, rows: Ints) -> tuple[Products, Ints]:
        """The products with all references, and where `rows` stand among them."""
        if self._products is not None:
            return self._products, rows
        return (self.centred[rows] @ space.references.centred.T,) * 2, np.arange(len(rows))


def multiply(left: NDArray[Any], right: NDArray[Any]) -> NDArray[Any]:
    """``left @ right.T`` in tiles, of which a symmetric product computes only half."""
    out = np.empty((len(left), len(right)), left.dtype)
    symmetric = left is right
    tiles = []
    for columns in even_slices(len(right), TILE):
        if symmetric:
            tiles.append((columns, columns))  # NumPy hands these to BLAS's syrk
        above = columns.start if symmetric else len(left)
        tiles += [(rows, columns) for rows in even_slices(above, TILE // 2) if above]

    def fill(tile: tuple[slice, slice]) -> None:
        rows, columns = tile
        np.matmul(left[rows], right[columns].T, out=out[rows, columns])
        if symmetric and rows != columns:
            out[columns, rows] = out[rows, columns].T

    thread_map(fill, tiles)
    return out
