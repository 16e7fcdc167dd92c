"""The settings and recipes that a grid's points stand for under one system."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from asdpool.encoders.views import frames_key
from asdpool.pipeline.presets import Preset, choose_settings, encoder_family
from asdpool.pipeline.recipes import Recipe
from asdpool.pipeline.scoring import Scores
from asdpool.pipeline.settings import Settings, parse_members
from asdpool.search.grid import MEAN, Point
from asdpool.search.plan import System
from asdpool.search.scores import SectionScores, SystemResult
from asdpool.search.store import SectionStore

_EAT_ABLATION = ("none", "tanh", "clamp", "clamp+tanh")


class SystemGrid:
    """A system with a row for each point: the `grid`'s, `more`, and those that the tables need.

    Each row has its `settings` and recipe. The point's preset, or else `preset`, gives the fields
    that a point leaves out.
    """

    def __init__(
        self,
        system: System,
        grid: Sequence[Point],
        more: Sequence[Point],
        preset: Preset,
        baseline: Point = MEAN,
        any_channel: bool = False,
    ) -> None:
        sources = zip(*dict.fromkeys(job.caches for job in system.jobs), strict=True)
        keys = [frames_key(*caches) for caches in sources]
        bases = {
            name: (choose_settings(name, {"any_channel": any_channel}) if name else preset)(keys)
            for name in {point.fields.get("preset") for point in (*grid, *more, baseline)}
        }

        def settings_of(point: Point) -> list[Settings]:
            return [base.replaced(point.overrides) for base in bases[point.fields.get("preset")]]

        def against(rest: Point) -> Point:
            """Members go if any has a pooling of its own, which would replace the baseline's."""
            point = rest.updated(baseline.fields)
            members = (m for s in settings_of(point) for m in parse_members(s.members))
            return point.replaced(members="none") if any("pool" in m for m in members) else point

        rests, is_preset = dict.fromkeys(p.without_pool for p in grid), "preset" in baseline.fields
        self.baselines = {rest: baseline if is_preset else against(rest) for rest in rests}
        points = dict.fromkeys(chain(grid, more, self.baselines.values(), *ablation(system, grid)))
        self.system, self.rows = system, {point: row for row, point in enumerate(points)}
        self.settings = list(map(settings_of, points))
        self.recipes = [Recipe.of(settings, keys, allow_empty=True) for settings in self.settings]
        self.scorable = [recipe for recipe in self.recipes if recipe.members]

    def result(self, done: Iterator[Mapping[Recipe, Scores]]) -> SystemResult:
        """From each job's scores, of which it takes as many as it has jobs."""
        sections = []
        for job, scores in zip(self.system.jobs, done, strict=False):
            missing = np.full(len(job.section.tests), np.nan)
            unscored = Scores(missing, failure="no member takes these frames")
            sections.append(SectionScores(job, [scores.get(r, unscored) for r in self.recipes]))
        return SystemResult(self.system, self.rows, self.settings, self.baselines, sections)

    def is_stored(self, out: Path) -> bool:
        """Whether all its scores are in that folder's store, so that no frames are needed."""
        stores = (SectionStore(out, job) for job in self.system.jobs)
        return all(store.load(self.scorable).keys() >= set(self.scorable) for store in stores)


def ablation(system: System, grid: Sequence[Point]) -> list[list[Point]]:
    """Table I: for mean and max pooling, the grid's first point under each pre-processing."""
    if len(system.provenances) > 1:
        return []  # a variant would also be forced on the encoders that it is not meant for
    is_eat = encoder_family(system.provenances[0].encoder) == "eat"
    swept = [str(point.fields.get("preprocessing", "none")) for point in grid]
    variants = dict.fromkeys([*(_EAT_ABLATION if is_eat else ["none"]), *swept])
    first = grid[0].replaced(members="none")  # their own poolings would replace the row's
    return [
        [first.replaced(pool=pool, preprocessing=variant) for variant in variants]
        for pool in ("mean", "max")
    ]
