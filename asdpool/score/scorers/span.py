"""The principal axes of a set of references, from whichever matrix of products is smaller."""

import numpy as np

from asdpool.common.errors import AsdpoolError
from asdpool.common.threads import cached_attribute
from asdpool.score.arrays import Floats, Vectors
from asdpool.score.neighbours.space import multiply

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
