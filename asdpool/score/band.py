"""The references as a scorer sees them: one band of them, or their whole vectors."""

from functools import cached_property
from types import SimpleNamespace

import numpy as np

from asdpool.score.neighbours import Density
from asdpool.score.scan import NOBODY
from asdpool.score.space import Ints, Space, Vectors, sample

BandModel = Matches = SimpleNamespace  # named in older pickles; see ReferenceModel.__setstate__


class Band:
    """The references in `space`. `groups` numbers each one's recording, or is NOBODY to omit it.

    `whole` is the same band with fewer references left out, whose neighbours can be reused.
    """

    def __init__(self, space: Space, groups: Ints, whole: "Band | None" = None) -> None:
        self.space, self.groups, self._whole = space, groups, whole
        self.kept = np.flatnonzero(groups != NOBODY)
        self._densities: dict[int, Density] = {}

    @property
    def vectors(self) -> Vectors:
        """The references that count, (N, D). Under the cosine metric they have length 1."""
        return self.space.references.vectors[self.kept]

    @cached_property
    def own_rows(self) -> Ints:
        """The references whose own scores are taken: all, or a sample of a very large set."""
        return sample(self.kept)

    @cached_property
    def constant(self) -> bool:
        """Whether all references are identical here, as in digital silence."""
        return not np.ptp(self.space.copies[self.kept])

    def density(self, k: int) -> Density:
        """Each reference's `k` nearest neighbours. All scorers share the search."""
        if k not in self._densities:
            earlier = self._whole._densities.get(k) if self._whole else None
            self._densities[k] = Density(self.space, self.groups, k, earlier)
        return self._densities[k]
