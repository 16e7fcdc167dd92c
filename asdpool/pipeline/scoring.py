"""Scoring one section under any number of recipes. `score` is a sweep of one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from asdpool.common.clips import Entry
from asdpool.common.errors import AsdpoolError, Note
from asdpool.common.progress import Advance
from asdpool.pipeline.chains import Group, along_chains, chains_of
from asdpool.pipeline.recipes import Recipe
from asdpool.pipeline.sampling import Sampling
from asdpool.pipeline.sections import Fold, Section
from asdpool.pipeline.vectors import Vectors, pool_sources
from asdpool.score.arrays import Floats
from asdpool.score.model import mean_values
from asdpool.score.neighbours import bounds
from asdpool.score.pooled import Anchors, Pooled, as_pooled
from asdpool.score.scorers.base import scorer_of
from asdpool.storage import Cache

_Between = tuple[list[Anchors], list[Anchors], int]


@dataclass(frozen=True)
class Scores:
    """A recipe's scores for a section's test clips, or the `failure` that left it without any."""

    values: Floats
    fitted: Mapping[str, float] = field(default_factory=dict)
    notes: Sequence[Note] = ()
    failure: str = ""
    folds: Sequence["FoldScores"] = ()


@dataclass(frozen=True)
class FoldScores:
    """One fold's scores. `centre` is the median score of its own references."""

    values: Floats
    fitted: Mapping[str, float]
    notes: Sequence[Note]
    centre: float
    references: int
    held_out: Floats


def score_section(
    caches: Sequence[Cache],
    section: Section,
    recipes: Sequence[Recipe],
    *,
    calibrate: bool = False,
    on_pooled: Advance | None = None,
    on_scored: Advance = lambda steps: None,
    on_vectors: Callable[[Vectors], object] = lambda vectors: None,
    buffer: Vectors | None = None,
) -> dict[Recipe, Scores]:
    """Every recipe's scores, from one pass over the frames. One that fails stops no other.

    `on_pooled` counts the clips that are read, and `on_scored` the recipes that are done.
    `on_vectors` is shown the first member's vectors. All vectors are kept in the flat `buffer`, as
    far as they fit, so that passes can reuse memory.
    """
    paths = [entry.path for entry in section.entries]
    views = [cache.view(section.positions) for cache in caches]
    poolers = (pooler for recipe in recipes for pooler in recipe.poolers)
    vectors = pool_sources(views, poolers, paths, on_pooled, buffer)
    on_vectors(vectors[recipes[0].poolers[0]])
    folds: dict[Recipe, list[FoldScores]] = {recipe: [] for recipe in recipes}
    failures: dict[Recipe, str] = {}
    swept = len(recipes) > 1

    def score_group(fold: Fold, group: Group, between: _Between | None) -> list[Anchors] | None:
        own = [vectors[pooler] for pooler in group[0].poolers]
        tests = as_pooled([one[fold.tests] for one in own], "test")
        anchors = None
        # Recipes that draw the same references share the work on them.
        for sampling in dict.fromkeys(recipe.sampling for recipe in group):
            due = [one for one in group if one.sampling == sampling and one not in failures]
            try:
                references, entries = _draw(section, fold, own, sampling)
            except AsdpoolError as error:
                failures.update(dict.fromkeys(due, str(error)))
                continue
            chained = sampling == Sampling() and len(entries) >= bounds.FEWEST_REFERENCES
            for pooled in references:
                pooled.swept = chained and swept
            if chained and between:
                for pooled, *around in zip(references + tests, *between[:2], strict=True):
                    pooled.between = around[0], around[1], between[2]
            for recipe in sorted(due, key=_neighbours, reverse=True):  # one search serves all
                try:
                    folds[recipe].append(
                        _score_fold(recipe, references, entries, tests, calibrate, section)
                    )
                except AsdpoolError as error:
                    failures[recipe] = str(error)
            if chained:
                anchors = _anchors(references + tests)
            tests = as_pooled([one.vectors for one in tests], "test")
        on_scored(len(group) if fold is section.folds[-1] else 0)
        return anchors

    def step(*groups: Group) -> float:
        sides = ([vectors[pooler] for pooler in group[0].poolers] for group in groups)
        return sum(map(bounds.turn, *sides))

    for fold in section.folds:
        along_chains(chains_of(recipes), partial(score_group, fold), step)
    missing = np.full(len(section.tests), np.nan)
    return {
        one: Scores(missing, failure=failures[one]) if one in failures else _merge(section, own)
        for one, own in folds.items()
    }


def _neighbours(recipe: Recipe) -> int:
    return max(scorer_of(one).neighbours(one) for one in recipe.scorings)


def _anchors(members: list[Pooled]) -> list[Anchors] | None:
    """None unless some products were taken, and no bounds stood in for others."""
    found = [pooled.anchors() for pooled in members]
    taken = any(one.products is not None for own in found for one in own.values())
    return found if taken and not any(pooled.is_bounded for pooled in members) else None


def _draw(
    section: Section, fold: Fold, vectors: list[Vectors], sampling: Sampling
) -> tuple[list[Pooled], list[Entry]]:
    rows, numbers = fold.references, np.arange(len(section.entries))
    if sampling != Sampling():
        targets = [section.entries[row].domain == "target" for row in numbers[rows]]
        rows = numbers[rows][sampling.draw(targets)]
    entries = [section.entries[row] for row in numbers[rows]]
    return as_pooled([own[rows] for own in vectors], "reference"), entries


def _score_fold(
    recipe: Recipe,
    references: list[Pooled],
    entries: list[Entry],
    tests: list[Pooled],
    calibrate: bool,
    section: Section,
) -> FoldScores:
    names = [entry.path for entry in entries]
    model = recipe.fit(references, names=names, targets=[e.domain == "target" for e in entries])
    notes = list(model.notes)
    if dominant := model.dominant():
        text = (
            f"the reference {names[dominant[0]]} dominates the scores, which can hide every "
            "fault; listen to it and remove it if it is bad, or use preset robust"
        )
        notes.append(Note(text, "dominant"))
    centre = model.centre if section.held_in else 0.0
    held_out = model.calibration_scores() if calibrate else np.zeros(0)
    return FoldScores(model.score(tests), model.values, notes, centre, len(names), held_out)


def _merge(section: Section, folds: list[FoldScores]) -> Scores:
    """Each fold's fit shifts all its scores, so the folds are first aligned on their centres."""
    level = float(np.mean([fold.centre for fold in folds]))
    return Scores(
        section.merge([fold.values - (fold.centre - level) for fold in folds]),
        mean_values([fold.fitted for fold in folds]),
        list(dict.fromkeys(note for fold in folds for note in fold.notes)),
        folds=folds,
    )
