"""A member's pooled vectors, checked, with the work that all settings can share."""

import math
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from asdpool.common.errors import AsdpoolError
from asdpool.common.threads import cached_attribute
from asdpool.score.arrays import Flags, Ints, Vectors
from asdpool.score.neighbours.bounds import DistanceCache, Distances
from asdpool.score.neighbours.space import Points, Space
from asdpool.score.scorers.band import Band
from asdpool.score.settings import Backend, Bands, Metric, Scoring
from asdpool.score.stacked import STANDARDISED, can_stack

MAX_VALUES = 1 << 20  # in one vector; the bound on float32's rounding holds up to here


Arrangement = tuple[Bands, Metric, Backend]


def _arrangement(scoring: Scoring) -> Arrangement:
    """With a transform, the metric applies only to what the transform gives."""
    metric = scoring.metric if scoring.transform == "none" else "euclidean"
    return scoring.bands, metric, scoring.backend


class Pooled:
    """Vectors (N, bands, channels) of a member. All `members` share the memory for products.

    In a sweep, their distances are kept in `cache`, under a `name` that all settings share.
    """

    def __init__(
        self,
        vectors: Vectors,
        members: int,
        cache: DistanceCache | None = None,
        name: Hashable = None,
    ) -> None:
        self.vectors, self._members, self._cache, self._name = vectors, members, cache, name
        self._spaces: dict[Arrangement, list[Space]] = {}
        self._bands: dict[tuple[Space, bytes], Band] = {}
        self._points: dict[Space, list[Points]] = {}

    def _parts(self, scoring: Scoring) -> list[tuple[Vectors, Distances | None]]:
        """The contiguous (N, D) arrays that are scored apart, each with its entry in the cache."""
        return [
            (
                part,
                self._cache.add((self._name, _arrangement(scoring), band)) if self._cache else None,
            )
            for band, part in enumerate(_arrange(self.vectors, scoring.bands))
        ]

    def spaces(self, scoring: Scoring) -> list[Space]:
        """As references: one space for each part of the vectors that is scored apart."""
        if (key := _arrangement(scoring)) not in self._spaces:
            parts = self._parts(scoring)
            share = len(parts) * self._members
            self._spaces[key] = [Space(part, *key[1:], share, known) for part, known in parts]
        return self._spaces[key]

    def bands(self, scoring: Scoring, groups: Ints, targets: Flags) -> list[Band]:
        """As references: those spaces, with the references that `groups` keeps."""
        keys = [(space, groups.tobytes() + targets.tobytes()) for space in self.spaces(scoring)]
        for key in keys:
            if key not in self._bands:
                whole = next((b for b in self._bands.values() if b.space is key[0]), None)
                self._bands[key] = Band(key[0], groups, targets, whole)
        return [self._bands[key] for key in keys]

    @cached_attribute
    def _can_stack(self) -> bool:
        return can_stack(self.vectors)

    def stacks(self, scoring: Scoring) -> bool:
        """As references: whether a `Stack` can score them. If so, no two are the same."""
        return scoring == STANDARDISED and self._can_stack

    def check_shape(self, references: "Pooled") -> None:
        if self.vectors.shape[1:] != references.vectors.shape[1:]:
            test, ours = (" x ".join(map(str, v.vectors.shape[1:])) for v in (self, references))
            raise AsdpoolError(
                f"the test vectors have {test} values (bands x channels) and the references "
                f"{ours}; use the same encoder and pooling for both"
            )

    def points(self, references: "Pooled", scoring: Scoring) -> list[Points]:
        """As tests: these vectors in each of the references' spaces."""
        self.check_shape(references)
        spaces = references.spaces(scoring)
        if spaces[0] not in self._points:
            parts = zip(spaces, self._parts(scoring), strict=True)
            self._points[spaces[0]] = [space.queries(*part) for space, part in parts]
        return self._points[spaces[0]]


Members = Sequence[ArrayLike | Pooled]


def as_pooled(members: Members, role: str, *, copy: bool = False) -> list[Pooled]:
    """Each member's vectors, checked. Those that are `Pooled` already are used as they are."""
    if isinstance(members, np.ndarray) or len(members) == 0:
        raise AsdpoolError(f"give the {role} vectors as a list with one array for each member")
    pooled = [
        m if isinstance(m, Pooled) else Pooled(checked_vectors(m, role, copy=copy), len(members))
        for m in members
    ]
    if len(counts := {len(member.vectors) for member in pooled}) > 1:
        raise AsdpoolError(
            f"the members hold different numbers of {role} clips ({sorted(counts)}); "
            "give the same clips to each"
        )
    return pooled


def checked_vectors(member: ArrayLike, role: str, *, copy: bool = False) -> Vectors:
    """A contiguous float32 or float64 array (clips, bands, channels)."""
    try:
        array = np.asarray(member)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"they are {array.dtype}")
        narrow = array.dtype.kind == "f" and array.dtype.itemsize <= 4
        array = array.astype(np.float32 if narrow else np.float64, order="C", copy=copy)
    except (TypeError, ValueError) as error:
        raise AsdpoolError(
            f"the {role} vectors must be one array of real numbers: {error}"
        ) from error
    if array.ndim not in (2, 3) or not 0 < math.prod(array.shape[1:]) <= MAX_VALUES:
        raise AsdpoolError(
            f"the {role} vectors have shape {array.shape}; give (clips, values) or "
            f"(clips, bands, channels), with 1 to {MAX_VALUES} values for each clip"
        )
    return array if array.ndim == 3 else array[:, None]


def _arrange(vectors: Vectors, bands: Bands) -> list[Vectors]:
    if bands == "each":
        return list(np.ascontiguousarray(vectors.transpose(1, 0, 2)))
    if bands == "mean" and vectors.shape[1] > 1:
        with np.errstate(over="ignore", invalid="ignore"):  # refused when the points are made
            return [vectors.mean(axis=1, dtype=np.float64)]
    return [vectors.reshape(len(vectors), math.prod(vectors.shape[1:]))]
