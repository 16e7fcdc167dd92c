"""A member's pooled vectors, checked, with the work that all settings can share."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from asdpool.common.errors import AsdpoolError
from asdpool.score.arrays import Flags, Ints, Vectors
from asdpool.score.neighbours import bounds
from asdpool.score.neighbours.bounds import Anchor, Between
from asdpool.score.neighbours.space import Points, Space
from asdpool.score.scorers.band import Band
from asdpool.score.settings import Backend, Bands, Metric, Scoring

MAX_VALUES = 1 << 20  # in one vector; the bound on float32's rounding holds up to here


Arrangement = tuple[Bands, Metric, Backend]
Anchors = dict[tuple[Arrangement, int], Anchor]  # by band


def _arrangement(scoring: Scoring) -> Arrangement:
    """With a transform, the metric applies only to what the transform gives."""
    metric = scoring.metric if scoring.transform == "none" else "euclidean"
    return scoring.bands, metric, scoring.backend


class Pooled:
    """Vectors (N, bands, channels) of a member. All `members` share the memory for products."""

    def __init__(self, vectors: Vectors, members: int) -> None:
        self.vectors, self._members = vectors, members
        self._spaces: dict[Arrangement, list[Space]] = {}
        self._bands: dict[tuple[Space, bytes], Band] = {}
        self._points: dict[Space, list[Points]] = {}
        self._placed: dict[tuple[Arrangement, int], tuple[Points, Space]] = {}
        #: The same clips under two neighbouring settings, and the number of settings between them.
        self.between: tuple[Anchors, Anchors, int] = {}, {}, 0
        self.swept = False  # see `Space`

    def spaces(self, scoring: Scoring) -> list[Space]:
        """As references: one space for each part of the vectors that is scored apart."""
        if (key := _arrangement(scoring)) not in self._spaces:
            parts = _arrange(self.vectors, scoring.bands)
            share = len(parts) * self._members
            spaces = [Space(part, key[1], scoring.backend, share, self.swept) for part in parts]
            self._spaces[key] = spaces
            self._place(key, [space.references for space in spaces], spaces)
        return self._spaces[key]

    def _place(self, key: Arrangement, points: list[Points], spaces: list[Space]) -> None:
        first, second, stretch = self.between
        for band, (placed, space) in enumerate(zip(points, spaces, strict=True)):
            self._placed[key, band] = placed, space
            # A user's operator may change the width along with a parameter.
            if space.width >= bounds.FEWEST_VALUES and all(
                (key, band) in side and side[key, band].vectors.shape == placed.exact.shape
                for side in (first, second)
            ):
                placed.shortcut = Between(first[key, band], second[key, band], stretch)

    @property
    def is_bounded(self) -> bool:
        """Whether bounds stood in for any products."""
        return any(points.is_bounded for points, _ in self._placed.values())

    def anchors(self) -> Anchors:
        """What other settings need of these vectors for `between`."""
        return {key: Anchor.of(*placed) for key, placed in self._placed.items()}

    def bands(self, scoring: Scoring, groups: Ints, targets: Flags) -> list[Band]:
        """As references: those spaces, with the references that `groups` keeps."""
        keys = [(space, groups.tobytes() + targets.tobytes()) for space in self.spaces(scoring)]
        for key in keys:
            if key not in self._bands:
                whole = next((b for b in self._bands.values() if b.space is key[0]), None)
                self._bands[key] = Band(key[0], groups, targets, whole)
        return [self._bands[key] for key in keys]

    def points(self, references: "Pooled", scoring: Scoring) -> list[Points]:
        """As tests: these vectors in each of the references' spaces."""
        if self.vectors.shape[1:] != references.vectors.shape[1:]:
            test, ours = (" x ".join(map(str, v.vectors.shape[1:])) for v in (self, references))
            raise AsdpoolError(
                f"the test vectors have {test} values (bands x channels) and the references "
                f"{ours}; use the same encoder and pooling for both"
            )
        spaces = references.spaces(scoring)
        if spaces[0] not in self._points:
            parts = zip(spaces, _arrange(self.vectors, scoring.bands), strict=True)
            self._points[spaces[0]] = [space.queries(part) for space, part in parts]
            self._place(_arrangement(scoring), self._points[spaces[0]], spaces)
        return self._points[spaces[0]]


Members = Sequence[ArrayLike | Pooled]


def as_pooled(members: Members, role: str, *, copy: bool = False) -> list[Pooled]:
    """Each member's vectors, checked. Those that are `Pooled` already are used as they are."""
    if isinstance(members, np.ndarray) or len(members) == 0:
        raise AsdpoolError(f"give the {role} vectors as a list with one array for each member")
    pooled = []
    for member in members:
        if isinstance(member, Pooled):
            pooled.append(member)
            continue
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
        pooled.append(Pooled(array if array.ndim == 3 else array[:, None], len(members)))
    if len(counts := {len(member.vectors) for member in pooled}) > 1:
        raise AsdpoolError(
            f"the members hold different numbers of {role} clips ({sorted(counts)}); "
            "give the same clips to each"
        )
    return pooled


def _arrange(vectors: Vectors, bands: Bands) -> list[Vectors]:
    """The contiguous (N, D) arrays that are scored apart."""
    if bands == "each":
        return list(np.ascontiguousarray(vectors.transpose(1, 0, 2)))
    if bands == "mean" and vectors.shape[1] > 1:
        with np.errstate(over="ignore", invalid="ignore"):  # refused when the points are made
            return [vectors.mean(axis=1, dtype=np.float64)]
    return [vectors.reshape(len(vectors), math.prod(vectors.shape[1:]))]
