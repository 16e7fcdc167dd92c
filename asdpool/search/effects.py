"""What each axis of a grid does to the score, on average over the other axes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from asdpool.common.clips import group_by
from asdpool.evaluation.intervals import Rankings, contrasts
from asdpool.report.tables import Change
from asdpool.score.metrics import Floats
from asdpool.search.scores import Candidate, SystemResult
from asdpool.search.selection import Selection, selecting_part

_MOST_POOLINGS = 12  # more are grouped by their operator
_BLOCK_SCORES = 1 << 20  # of a system's scores, worked on at once

_Pair = tuple[Candidate, Candidate]  # a setting, and the same with the axis at its reference


class Effect(NamedTuple):
    """The mean figure of the `settings` that have this value, and its change from the reference."""

    axis: str
    value: str
    settings: int
    score: float
    change: Change | None


def axis_effects(selection: Selection) -> list[Effect]:
    """Each value of each axis that varies, on the data that selects.

    A pooling is compared with the baseline. Any other value is compared with the baseline's, if
    that is a preset which has one of them, and else with the axis's first.
    """
    part = selecting_part(selection.comparable)
    figures = {result: result.average(part) for result in selection.comparable}

    def figure(candidate: Candidate) -> float:
        return float(figures[candidate[0]][candidate[0].rows[candidate[1]]])

    scored = [(r, point) for r in figures for point in selection.grid if figure((r, point)) >= 0]
    values = group_by(
        (row for row in _pairs(selection, scored) if figure(row[2][1]) >= 0), lambda row: row[:2]
    )
    pairs = {key: [pair for _, _, pair in rows] for key, rows in values.items()}
    compared = [key for key in pairs if any(ours != theirs for ours, theirs in pairs[key])]
    if not compared:
        return []
    changes = contrasts(_blocks([pairs[key] for key in compared], selection))
    by_key = dict(zip(compared, changes, strict=True))
    return [
        Effect(*key, len(rows), float(np.mean([figure(a) for a, _ in rows])), by_key.get(key))
        for key, rows in pairs.items()
    ]


def _pairs(selection: Selection, scored: Sequence[Candidate]) -> Iterator[tuple[str, str, _Pair]]:
    first, baseline = scored[0], selection.baseline
    if len(selection.comparable) > 1:
        yield from (("encoder", r.name, ((r, point), (first[0], point))) for r, point in scored)
    if (poolings := len({point.fields["pool"] for point in selection.grid})) > 1:
        for result, point in _using("pool", scored):
            name = point.family if poolings > _MOST_POOLINGS else point.spec
            yield "pool", name, ((result, point), (result, result.baseline(point)))
    preset = first[0].in_effect(baseline) if "preset" in baseline.fields else {}
    for axis in selection.varying:
        used = _using(axis, scored)
        values = [point.fields[axis] for _, point in used]
        reference = preset[axis] if preset.get(axis, ...) in values else next(iter(values), None)
        for (result, point), value in zip(used, values, strict=True):
            yield axis, str(value), ((result, point), (result, point.updated({axis: reference})))


def _using(axis: str, candidates: Sequence[Candidate]) -> list[Candidate]:
    return [(result, point) for result, point in candidates if axis in result.in_effect(point)]


def _blocks(
    values: Sequence[Sequence[_Pair]], selection: Selection
) -> Iterator[tuple[Rankings, Floats]]:
    """The rankings of all that is compared, and each one's weight in each mean difference."""
    terms: dict[SystemResult, dict[int, list[tuple[int, float]]]] = {}
    for number, pairs in enumerate(values):
        for pair in pairs:
            for sign, (result, point) in zip((1, -1), pair, strict=True):
                by_row = terms.setdefault(result, {})
                by_row.setdefault(result.rows[point], []).append((number, sign / len(pairs)))
    for result, by_row in terms.items():
        sections, rows = result.sections_of(selecting_part(selection.comparable)), list(by_row)
        step = max(1, _BLOCK_SCORES // max(len(values), sum(s.scores.shape[1] for s in sections)))
        for block in (rows[start : start + step] for start in range(0, len(rows), step)):
            weights = np.zeros((len(values), len(block)))
            for column, row in enumerate(block):
                for number, weight in by_row[row]:
                    weights[number, column] += weight
            yield [section.stacked(block) for section in sections], weights
