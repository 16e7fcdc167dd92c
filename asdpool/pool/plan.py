"""Which stage computes each setting, and which settings share a walk over the frames.

The stage depends on the setting alone, never on the others, so neither do its vectors.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from asdpool.pool.batch import Batch
from asdpool.pool.inputs import MAX_MAGNITUDE, ClipReader, Doubles, Floats, Run, Statistics
from asdpool.pool.kernels import gem, gwrp, rdp, tiles
from asdpool.pool.kernels.tiles import Stage, stage_address
from asdpool.pool.kernels.walk import Integers, Program, walk
from asdpool.pool.operators import Pooling
from asdpool.pool.preprocessing import Preprocessing

# In the order in which they run. GWRP sorts the tile, and so comes last.
_STAGES = (
    *(tiles.mean_pool, tiles.max_pool, rdp.rdp),
    *(gem.gem_of_whole_powers, gem.weighted_gem, gem.gem_by_logarithms, gwrp.gwrp),
)


def gem_stage(p: float, weight_bits: float) -> Stage | None:
    """The fastest form of GeM that is accurate for weights up to 2^weight_bits apart.

    None stands for `gem_near_zero`, which is not compiled.
    """
    if weight_bits == 0 and p.is_integer() and p <= gem.MAX_WHOLE_POWER:
        return gem.gem_of_whole_powers
    if weight_bits <= gem.MAX_DIRECT_BITS and gem.MIN_DIRECT_POWER <= p <= gem.MAX_DIRECT_POWER:
        return gem.weighted_gem
    return gem.gem_by_logarithms if p >= gem.MIN_LOGARITHM_POWER else None


def _stage(pooling: Pooling) -> Stage | None:
    if pooling.operator in ("gem", "rdp-gem"):
        return gem_stage(pooling["p"], pooling.parameters.get("gamma", 0))
    stages = {"mean": tiles.mean_pool, "max": tiles.max_pool, "rdp": rdp.rdp, "gwrp": gwrp.gwrp}
    return stages[pooling.operator]


class Setting(NamedTuple):
    """A pooling's stage, its row in the output, and its parameters. Those it lacks are 0."""

    stage: Stage | None
    row: int
    r: float = 0.0
    p: float = 0.0
    gamma: float = 0.0


class Walk:
    """Settings that one walk computes. With `measuring`, it finds unknown emphases in float32."""

    def __init__(self, settings: Sequence[Setting], *, measuring: bool = False) -> None:
        self.weighted = any(setting.gamma for setting in settings)
        self._near_zero = [setting for setting in settings if setting.stage is None]
        stages: dict[Stage, list[Setting]] = {}
        if measuring and self.weighted:
            stages[rdp.measure_emphasis] = []
        first_pass = len(stages)
        for stage in _STAGES:
            if staged := [setting for setting in settings if setting.stage is stage]:
                stages[stage] = sorted(staged, key=lambda setting: setting.p)
        ordered = [setting for staged in stages.values() for setting in staged]
        self._rows = np.array([setting.row for setting in ordered], np.int64)
        self._program = Program(
            np.array([stage_address(stage) for stage in stages], np.int64),
            np.array([0, *accumulate(map(len, stages.values()))], np.int64),
            np.array([(setting.r, setting.p, setting.gamma) for setting in ordered]).T.ravel(),
            measuring=first_pass,
            brief=stages.keys() <= {tiles.mean_pool, tiles.max_pool},
            copying=gwrp.gwrp in stages or len(ordered) > 3,
            whole_columns=gwrp.gwrp in stages or gem.gem_by_logarithms in stages,
        )

    def pool(self, batch: Batch, emphasis: Doubles, vectors: Floats) -> None:
        """Write the batch's part of `vectors`, and fill in each emphasis that starts with NaN."""
        batch.fill(vectors, self._rows, partial(self._walk, batch, emphasis))
        for setting in self._near_zero:
            for index in range(len(batch)):
                weights = np.exp2(setting.gamma * emphasis[batch.span(index)])
                vector = gem.gem_near_zero(batch.frames(index), weights, setting.p)
                batch.part_of(vectors[setting.row])[index] = vector

    def _walk(self, batch: Batch, emphasis: Doubles, vectors: Floats, places: Integers) -> None:
        clip = 0
        while True:
            clip, finite = walk(batch.clips, clip, self._program, emphasis, vectors, places)
            if clip == len(batch):
                return
            if not finite:
                cause = f"holds NaN, infinity or values beyond {MAX_MAGNITUDE:g}"
                raise batch.error(clip, f"{cause}; repair it or leave it out")
            emphasis[batch.span(clip)] = rdp.exact_emphasis(batch.frames(clip))


class Plan:
    """The work for a list of settings, in which equivalent ones are computed once."""

    def __init__(
        self,
        poolings: Sequence[Pooling],
        source: ClipReader,
        preprocessing: Preprocessing,
        band_weights: bool,
        statistics: Statistics | None,
    ) -> None:
        self._source, self._preprocessing, self._statistics = source, preprocessing, statistics
        bands = source.frame_shape[0] if band_weights and len(source.frame_shape) == 2 else 1
        self._copies: list[tuple[int, int]] = []
        rows: dict[Pooling, int] = {}
        # By the bands that are weighted apart, and by whether the deviations need float64.
        groups: dict[tuple[int, bool], list[Setting]] = defaultdict(list)
        for row, pooling in enumerate(map(Pooling.simplest, poolings)):
            if (original := rows.setdefault(pooling, row)) != row:
                self._copies.append((row, original))
                continue
            setting = Setting(_stage(pooling), row, **pooling.parameters)
            exact = setting.gamma > rdp.MAX_FLOAT32_GAMMA
            groups[bands if setting.gamma else 1, exact].append(setting)
        groups = groups or {(1, False): []}  # a walk without settings still refuses NaN
        self._walks = {key: Walk(group, measuring=not key[1]) for key, group in groups.items()}
        self.single_pass = list(groups) == [(1, False)] and preprocessing == Preprocessing()

    def pool(self, first: int, run: Run, vectors: Floats) -> None:
        """Fill ``vectors[:, first : first + len(run)]``."""
        for (bands, exact), group in self._walks.items():
            batch = Batch(self._source, first, run, self._preprocessing, bands)
            emphasis = np.full(batch.clips.starts[-1], np.nan if group.weighted else 0.0)
            if self._statistics is None or not group.weighted:
                group.pool(batch, emphasis, vectors)
                continue
            kept = self._statistics.setdefault((self._preprocessing, bands, exact), {})
            parts = dict(enumerate(np.split(emphasis, batch.clips.starts[1:-1]), first * bands))
            for clip, part in parts.items():
                part[:] = kept.get(clip, np.nan)
            group.pool(batch, emphasis, vectors)
            kept |= parts
        for row, original in self._copies:
            vectors[row, first : first + len(run)] = vectors[original, first : first + len(run)]
