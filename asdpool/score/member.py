"""One pooling or encoder: its vectors as each setting arranges them, and its score."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from asdpool.common.errors import AsdpoolError
from asdpool.score.band import BandModel
from asdpool.score.neighbours import Density
from asdpool.score.settings import Backend, Bands, Metric, Scoring
from asdpool.score.space import Floats, Ints, Points, Space, Vectors

MAX_VALUES = 1 << 20  # in one vector; the bound on float32's rounding holds up to here


def as_members(members: Sequence[ArrayLike], role: str, *, copy: bool = False) -> list[Vectors]:
    """Contiguous float32 or float64 arrays (N, bands, channels) with the same N."""
    if isinstance(members, np.ndarray) or len(members) == 0:
        raise AsdpoolError(f"give the {role} vectors as a list with one array for each member")
    arrays = []
    for member in members:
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
        arrays.append(array if array.ndim == 3 else array[:, None])
    if len(counts := {len(array) for array in arrays}) > 1:
        raise AsdpoolError(
            f"the members hold different numbers of {role} clips ({sorted(counts)}); "
            "give the same clips to each"
        )
    return arrays


def _arrange(vectors: Vectors, bands: Bands) -> list[Vectors]:
    """The contiguous (N, D) arrays that are scored apart."""
    if bands == "each":
        return list(np.ascontiguousarray(vectors.transpose(1, 0, 2)))
    if bands == "mean" and vectors.shape[1] > 1:
        with np.errstate(over="ignore", invalid="ignore"):  # refused when the points are made
            return [vectors.mean(axis=1, dtype=np.float64)]
    return [vectors.reshape(len(vectors), math.prod(vectors.shape[1:]))]


class Member:
    """A member's reference vectors, and the distances that its scorings share."""

    def __init__(self, vectors: Vectors, members: int) -> None:
        self.vectors, self._members = vectors, members
        self._spaces: dict[tuple[Bands, Metric, Backend], list[Space]] = {}
        self._densities: dict[tuple[Space, int, bytes], Density] = {}

    def spaces(self, scoring: Scoring) -> list[Space]:
        key = scoring.bands, scoring.metric, scoring.backend
        if key not in self._spaces:
            parts = _arrange(self.vectors, scoring.bands)
            share = len(parts) * self._members
            self._spaces[key] = [Space(p, scoring.metric, scoring.backend, share) for p in parts]
        return self._spaces[key]

    def densities(self, scoring: Scoring, groups: Ints) -> list[Density]:
        densities = []
        for space in self.spaces(scoring):
            key = space, scoring.k, groups.tobytes()
            if key not in self._densities:
                # The first of its kind has all references; later ones only drop some.
                kind = (d for other, d in self._densities.items() if other[:2] == key[:2])
                self._densities[key] = Density(space, groups, scoring.k, next(kind, None))
            densities.append(self._densities[key])
        return densities

    def queries(self, scoring: Scoring, vectors: Vectors) -> list[Points]:
        """Test vectors (M, bands, channels) in each of `spaces`."""
        if vectors.shape[1:] != self.vectors.shape[1:]:
            test, ours = (" x ".join(map(str, v.shape[1:])) for v in (vectors, self.vectors))
            raise AsdpoolError(
                f"the test vectors have {test} values (bands x channels) and the references "
                f"{ours}; use the same encoder and pooling for both"
            )
        parts = zip(self.spaces(scoring), _arrange(vectors, scoring.bands), strict=True)
        return [space.queries(part) for space, part in parts]


class MemberModel:
    """A member's score: that of its whole vectors, or an average of its bands' scores.

    Scoring bands apart follows BEAM (Saengthong and Shinozaki, arXiv 2603.13749).
    """

    def __init__(self, densities: list[Density], scoring: Scoring) -> None:
        fitted = [None if d.constant else BandModel(d, scoring, []) for d in densities]
        self.varying = [band for band in fitted if band is not None]
        self.bands = [
            band or BandModel(density, scoring, self.varying)
            for band, density in zip(fitted, densities, strict=True)
        ]

    def evidence(self, queries: list[Points]) -> Floats:
        """(M, bands): by how much each band's score exceeds its usual one."""
        return np.stack(
            [
                band.match(points).scores - band.typical
                for band, points in zip(self.bands, queries, strict=True)
            ],
            axis=1,
        )

    def score(self, queries: list[Points]) -> Floats:
        pairs = zip(self.bands, queries, strict=True)
        return self._average(band.match(points).scores for band, points in pairs)

    @cached_property
    def own(self) -> Floats:
        return self._average(band.own.scores for band in self.bands)

    def held_out(self, rows: Ints, groups: Ints) -> Floats:
        return self._average(band.held_out(rows, groups) for band in self.bands)

    def _average(self, scores: Iterable[Floats]) -> Floats:
        """The log of the root mean square of the bands' distances, each over its usual one.

        A plain mean of the logs would divide a loud fault in one band among all of them, and let
        an exact match in one band outweigh faults in all others.
        """
        if len(self.bands) == 1:
            return next(iter(scores))
        usual = np.array([band.typical for band in self.bands])
        log_squares = 2 * (np.array(list(scores)) - usual[:, None])
        log_mean = np.logaddexp.reduce(log_squares, axis=0) - math.log(len(usual))
        return np.asarray(log_mean / 2 + usual.mean())
