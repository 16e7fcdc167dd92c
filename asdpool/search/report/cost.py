"""Each pooling's score against the time that it takes."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from asdpool.common.clips import group_by
from asdpool.common.outputs import format_csv
from asdpool.encoders.views import encoder_key
from asdpool.pipeline.recipes import Pooler, Recipe
from asdpool.pool.cost import pooling_cost
from asdpool.report.plots import COLOURS, canvas, encode, label
from asdpool.search.report.figure import WIDTH, Figure
from asdpool.search.scores import SystemResult
from asdpool.search.selection import Selection, selecting_part

_CLIPS, _SECONDS = 32, 0.05  # for each pooling
_CAPTION = (
    "The official score on the selecting data, against the time to pool a clip. Each pooling was "
    f"timed alone on this machine, on up to {_CLIPS} of the cache's clips in memory, and has the "
    "best system's other settings. cost.csv has the numbers."
)


class _Cost(NamedTuple):
    encoder: str
    family: str
    setting: str
    score: float
    seconds_per_clip: float


def cost_figure(selection: Selection) -> Figure:
    """Times the poolings, so the caches must be open."""
    costs = [cost for result in selection.results for cost in _costs(selection, result)]
    svg, numbers = _draw(costs), format_csv(_Cost._fields, costs)
    return Figure("Score against cost", _CAPTION, svg, {"cost.svg": svg, "cost.csv": numbers})


def _costs(selection: Selection, result: SystemResult) -> Iterator[_Cost]:
    job, keys = result.system.jobs[0], list(map(encoder_key, result.system.provenances))
    views = (source.view(job.section.positions[:_CLIPS]) for source in job.caches)
    clips = [[view[number].copy() for number in range(len(view))] for view in views]

    @cache
    def seconds(pooler: Pooler) -> float:
        variant = pooler.preprocessing, pooler.band_weights
        cost = pooling_cost(clips[pooler.source], pooler.pooling, *variant, seconds=_SECONDS)
        return 1 / cost.clips_per_second

    rest, part = selection.best([result]).without_pool, selecting_part([result])
    for point in selection.grid:
        if point.without_pool == rest and (score := result.figure(point, part)) >= 0:
            poolers = set(Recipe.of(result.settings[result.rows[point]], keys).poolers)
            setting = selection.describe(point, result)
            yield _Cost(result.name, point.family, setting, score, sum(map(seconds, poolers)))


def _draw(costs: Sequence[_Cost]) -> bytes:
    """A colour for each family, and a marker for each encoder."""
    encoders, families = (list(dict.fromkeys(cost[field] for cost in costs)) for field in (0, 1))
    with canvas(WIDTH, 3.8) as figure:
        axes = figure.add_axes((0.07, 0.14, 0.6, 0.82))
        for (encoder, family), group in group_by(costs, lambda cost: cost[:2]).items():
            colour = COLOURS[families.index(family) % len(COLOURS)]
            x, y = zip(*((1000 * c.seconds_per_clip, 100 * c.score) for c in group), strict=True)
            marker = "os^vD"[encoders.index(encoder) % 5]
            axes.plot(x, y, marker, color=colour, ms=4, label=f" {label(f'{encoder}: {family}')}")
        axes.set(xlabel="milliseconds to pool a clip", ylabel="official score (%)", xlim=0)
        axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), fontsize=8)
        return encode(figure)
