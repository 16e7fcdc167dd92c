"""Which kernel computes each setting, and what the settings share.

The choice depends on the setting alone, never on the others, so neither do its vectors.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from asdpool.pool.batch import Batch, Deviations
from asdpool.pool.inputs import ClipReader, Doubles, Floats, Run
from asdpool.pool.kernels import gem, gwrp, rdp
from asdpool.pool.kernels.single import pool_alone
from asdpool.pool.kernels.tiles import Output
from asdpool.pool.operators import Pooling
from asdpool.pool.preprocessing import Preprocessing


@dataclass(frozen=True)
class Group:
    """Settings that one call computes, by rising p. A parameter that they lack is 0."""

    method: "Method"
    deviations: Deviations
    poolings: list[Pooling]
    rows: NDArray[np.int64]
    r: Doubles
    p: Doubles
    gamma: Doubles


# Frame t has the weight 2^(gamma * emphasis[t]); the emphasis is 0 for a clip's heaviest frame.
Method = Callable[[Batch, Group, Doubles, Output], None]


def _mean_and_max(batch: Batch, group: Group, emphasis: Doubles, target: Output) -> None:
    names = ("means" if pooling.operator == "mean" else "maxima" for pooling in group.poolings)
    outputs = (target.vectors[row, target.first :][: len(batch)] for row in target.rows)
    batch.summarise(**dict(zip(names, outputs, strict=True)))


def _gwrp(batch: Batch, group: Group, emphasis: Doubles, target: Output) -> None:
    batch.check(gwrp.gwrp(batch.clips, group.r, target))


def _rdp(batch: Batch, group: Group, emphasis: Doubles, target: Output) -> None:
    weights = rdp.frame_weights(batch.clips.starts, emphasis, group.gamma)
    rdp.rdp(batch.clips, weights, target)


def _gem_by_products(batch: Batch, group: Group, emphasis: Doubles, target: Output) -> None:
    if group.deviations == "none":
        batch.check(gem.gem_by_products(batch.clips, group.p, target))
    else:
        weights = rdp.frame_weights(batch.clips.starts, emphasis, group.gamma)
        batch.check(gem.weighted_gem_by_products(batch.clips, weights, group.p, target))


def _gem_by_logarithms(batch: Batch, group: Group, emphasis: Doubles, target: Output) -> None:
    batch.check(gem.gem_by_logarithms(batch.clips, emphasis, group.gamma, group.p, target))


def _gem_near_zero(batch: Batch, group: Group, emphasis: Doubles, target: Output) -> None:
    batch.summarise()
    for row, gamma, p in zip(target.rows, group.gamma, group.p, strict=True):
        for index in range(len(batch)):
            weights = np.exp2(gamma * emphasis[batch.span(index)])
            vector = gem.gem_near_zero(batch.frames(index), weights, p)
            target.vectors[row, target.first + index, : len(vector)] = vector


def _single_setting(batch: Batch, group: Group, target: Output) -> None:
    """A lone RDP or GeM setting: the same arithmetic as its method's, in one call."""
    gamma = None if group.deviations == "none" else group.gamma
    p = None if group.method is _rdp else group.p
    if not pool_alone(batch.clips, gamma, p, target):
        _stepwise(batch, group, target)


def _stepwise(batch: Batch, group: Group, target: Output) -> None:
    group.method(batch, group, batch.emphasis(group.deviations), target)


def _gem_method(p: float, weight_bits: float) -> Method:
    """The fastest form of GeM that is accurate for weights up to 2^weight_bits apart."""
    if p < gem.MIN_LOGARITHM_POWER:
        return _gem_near_zero
    if p.is_integer() and p <= gem.MAX_PRODUCT_POWER and weight_bits <= gem.MAX_PRODUCT_BITS:
        return _gem_by_products
    return _gem_by_logarithms


def _route(pooling: Pooling) -> tuple[Method, Deviations]:
    methods = {"mean": _mean_and_max, "max": _mean_and_max, "gwrp": _gwrp}
    match pooling.operator:
        case "gem":
            return _gem_method(pooling["p"], 0), "none"
        case "rdp" | "rdp-gem":
            gamma = pooling["gamma"]
            method = _rdp if pooling.operator == "rdp" else _gem_method(pooling["p"], gamma)
            return method, "float32" if gamma <= rdp.MAX_FLOAT32_GAMMA else "float64"
    return methods[pooling.operator], "none"


def _group(method: Method, deviations: Deviations, rows: dict[Pooling, int]) -> Group:
    poolings = sorted(rows, key=lambda pooling: pooling.parameters.get("p", 0))
    r, p, gamma = (
        np.array([pooling.parameters.get(name, 0.0) for pooling in poolings])
        for name in ("r", "p", "gamma")
    )
    order = np.array([rows[pooling] for pooling in poolings], np.int64)
    return Group(method, deviations, poolings, order, r, p, gamma)


class Plan:
    """The work for a list of settings, in which equivalent ones are computed once."""

    def __init__(
        self,
        poolings: Sequence[Pooling],
        source: ClipReader,
        preprocessing: Preprocessing,
        band_weights: bool,
    ) -> None:
        self._source, self._preprocessing = source, preprocessing
        self._copies: list[tuple[int, int]] = []
        routes: dict[tuple[Method, Deviations], dict[Pooling, int]] = defaultdict(dict)
        for row, pooling in enumerate(poolings):
            simplest = pooling.simplest()
            original = routes[_route(simplest)].setdefault(simplest, row)
            if original != row:
                self._copies.append((row, original))
        bands = source.frame_shape[0] if band_weights and len(source.frame_shape) == 2 else 1
        self._groups: dict[int, list[Group]] = defaultdict(list)  # by the bands weighted apart
        for (method, deviations), rows in routes.items():
            apart = 1 if deviations == "none" else bands
            self._groups[apart].append(_group(method, deviations, rows))
        alone = len(routes) == 1 and len(poolings) == len(self._copies) + 1
        fusable = alone and all(
            method in (_rdp, _gem_by_products) and deviations != "float64"
            for method, deviations in routes
        )
        self._pool_group = _single_setting if fusable else _stepwise
        self.single_pass = alone and preprocessing == Preprocessing() and bands == 1

    def pool(self, first: int, run: Run, vectors: Floats) -> None:
        """Fill ``vectors[:, first : first + len(run)]``."""
        for bands, groups in self._groups.items():
            batch = Batch(self._source, first, run, self._preprocessing, bands)
            for group in groups:
                batch.fill(vectors, group.rows, partial(self._pool_group, batch, group))
        for row, original in self._copies:
            vectors[row, first : first + len(run)] = vectors[original, first : first + len(run)]


def pool_weighted_gem(
    source: ClipReader, first: int, run: Run, log_weights: Doubles, p: float, vectors: Floats
) -> None:
    """Fill ``vectors[0, first : first + len(run)]``, given log2 of every frame's weight."""
    method = _gem_method(p, np.inf)
    group = _group(method, "none", {Pooling("rdp-gem", {"gamma": 1, "p": p}): 0})
    batch = Batch(source, first, run, Preprocessing())
    batch.fill(vectors, group.rows, partial(method, batch, group, log_weights))
