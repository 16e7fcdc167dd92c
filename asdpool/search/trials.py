"""What is computed for one system, and how its scores become a run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from asdpool.encoders.views import encoder_key
from asdpool.evaluation import Rule
from asdpool.pipeline.presets import Preset
from asdpool.pipeline.recipes import Recipe
from asdpool.pipeline.scoring import Scores
from asdpool.pipeline.settings import Settings
from asdpool.search.grid import Point
from asdpool.search.plan import Job, System
from asdpool.search.study import Run, Swept
from asdpool.storage import Cache


@dataclass(frozen=True)
class Trial:
    """A system, with the settings and the recipe of each of its points. `rows` numbers them."""

    system: System
    rows: dict[Point, int]
    settings: list[list[Settings]]
    recipes: list[Recipe]

    @classmethod
    def of(cls, system: System, points: Iterable[Point], preset: Preset) -> "Trial":
        """The points, each once. The preset gives the fields that they leave out."""
        rows = {point: row for row, point in enumerate(dict.fromkeys(points))}
        bases = preset(keys := [encoder_key(one) for one in system.provenances])
        settings = [[base.replaced(point.fields) for base in bases] for point in rows]
        recipes = [Recipe.of(one, keys, allow_empty=True) for one in settings]
        return cls(system, rows, settings, recipes)

    @property
    def work(self) -> list[tuple[Job, Sequence[Recipe]]]:
        """As `collect_scores` takes it."""
        recipes = [one for one in self.recipes if one.members]
        return [(job, recipes) for job in self.system.jobs]

    def run(self, rules: Mapping[Cache, Rule], done: Iterator[Mapping[Recipe, Scores]]) -> Run:
        """The results. It takes from `done` one item for each item of `work`."""
        sections = [
            Swept(
                job, rules[job.caches[0]], [own.get(one) or _unscored(job) for one in self.recipes]
            )
            for job, own in zip(self.system.jobs, done, strict=False)
        ]
        return Run(self.system, self.rows, self.settings, sections)


def _unscored(job: Job) -> Scores:
    return Scores(np.full(len(job.section.tests), np.nan), failure="no member takes these frames")
