"""The references as a scorer sees them: one band of them, or their whole vectors."""

from typing import Any

import numpy as np

from asdpool.common.threads import cached_attribute
from asdpool.score.arrays import Flags, Ints, Vectors, sample
from asdpool.score.neighbours.density import Density
from asdpool.score.neighbours.scan import NOBODY
from asdpool.score.neighbours.space import Points, Space
from asdpool.score.scorers.span import Span
from asdpool.score.settings import Metric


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
