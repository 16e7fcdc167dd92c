"""The references as a scorer sees them: one band or their whole vectors, and its principal axes."""

from typing import Any

import numpy as np

from asdpool.common.errors import AsdpoolError
from asdpool.common.threads import cached_attribute
from asdpool.score.arrays import Flags, Floats, Ints, Vectors, sample
from asdpool.score.neighbours.density import Density
from asdpool.score.neighbours.scan import NOBODY
from asdpool.score.neighbours.space import Points, Space, multiply
from asdpool.score.settings import Metric

MAX_RANK = 8192


class Span:
    """The subspace that N vectors of D values span around their mean.

    With D > N the covariance is singular and large, but its nonzero eigenvalues are those of the
    N x N products between the vectors. `variances` are those eigenvalues, largest first.
    """

    def __init__(self, vectors: Vectors) -> None:
        self.count, self.width = vectors.shape
        if min(vectors.shape) > MAX_RANK:
            raise AsdpoolError(
                f"principal axes need at most {MAX_RANK} references or values, and there are "
                f"{self.count} of {self.width}; use --bands each, or fewer references"
            )
        self._mean = vectors.mean(axis=0, dtype=np.float64)
        centred = vectors - self._mean
        self.square_norms: Floats = np.vecdot(centred, centred)
        self._centred = centred if self.width > self.count else None
        side = centred.T if self._centred is None else centred
        self.products = multiply(side, side)

    @property
    def is_wide(self) -> bool:
        """Whether `products` are between the vectors, and not between their values."""
        return self._centred is not None

    @cached_attribute
    def _principal(self) -> tuple[Floats, Floats]:
        values, axes = np.linalg.eigh(self.products)
        rank = np.count_nonzero(values > values[-1] * len(values) * np.finfo(float).eps)
        values, axes = values[::-1][:rank], axes[:, ::-1][:, :rank]
        return values / self.count, axes / np.sqrt(values) if self.is_wide else axes.copy()

    @property
    def variances(self) -> Floats:
        return self._principal[0]

    @property
    def rank(self) -> int:
        return len(self.variances)

    def relate(self, vectors: Vectors) -> tuple[Floats, Floats]:
        """Centred vectors, as products with the references if wide, and their squared lengths."""
        centred = vectors - self._mean
        products = centred if self._centred is None else multiply(centred, self._centred)
        return products, np.vecdot(centred, centred)

    def project(self, vectors: Vectors, axes: int | None = None) -> tuple[Floats, Floats]:
        """Coordinates on the first `axes` (default: all), and the squared length left over."""
        products, squares = self.relate(vectors)
        coordinates = products @ self._principal[1][:, :axes]
        if coordinates.shape[1] == self.width:
            return coordinates, np.zeros(len(vectors))
        return coordinates, np.maximum(squares - np.vecdot(coordinates, coordinates), 0)


class Band:
    """The references in `space`. `groups` numbers each one's recording, or is NOBODY to omit it.

    `targets` marks the references of the target domain. `whole` is the same band with fewer
    references left out, whose neighbours can be reused.
    """

    def __init__(
        self, space: Space, groups: Ints, targets: Flags, whole: "Band | None" = None
    ) -> None:
        self.space, self.groups, self.targets, self._whole = space, groups, targets, whole
        self.kept = np.flatnonzero(groups != NOBODY)
        self._densities: dict[int, Density] = {}
        self.transformed: dict[object, Any] = {}  # fitted transforms, which all scorers share

    def only(self, mask: Flags) -> "Band":
        """The band without the references where `mask` is false."""
        return Band(self.space, np.where(mask, self.groups, NOBODY), self.targets, self)

    def derived(self, vectors: Vectors, metric: Metric, parents: Ints) -> "Band":
        """A band of other vectors, each with the recording and domain of its row in `parents`."""
        space = Space(np.ascontiguousarray(vectors), metric, self.space.backend, self.space.spaces)
        return Band(space, self.groups[parents], self.targets[parents])

    def points(self, rows: Ints) -> Points:
        """Some of the references, as if they were tests."""
        return self.space.queries(self.space.references.exact[rows])

    @cached_attribute
    def span(self) -> Span:
        return Span(self.vectors)

    @property
    def vectors(self) -> Vectors:
        """The references that count, (N, D). Under the cosine metric they have length 1."""
        return self.space.references.vectors[self.kept]

    @cached_attribute
    def own_rows(self) -> Ints:
        """The references whose own scores are taken: all, or a sample of a very large set."""
        return sample(self.kept)

    @cached_attribute
    def constant(self) -> bool:
        """Whether all references are identical here, as in digital silence."""
        return not np.ptp(self.space.copies[self.kept])

    def density(self, k: int) -> Density:
        """Each reference's `k` nearest neighbours. All scorers share the search."""
        if k not in self._densities:
            wider = next((known for known in self._densities.values() if known.k > k), None)
            if self.space.backend == "faiss-approx":  # whose first k may differ under a larger k
                wider = None
            earlier = wider or (self._whole._densities.get(k) if self._whole else None)
            self._densities[k] = Density(self.space, self.groups, k, earlier)
        return self._densities[k]
