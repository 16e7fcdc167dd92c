"""Scoring one section under any number of recipes. `score` is a sweep of one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial

import numpy as np

from asdpool.common.clips import Entry
from asdpool.common.errors import AsdpoolError, Note
from asdpool.common.progress import Advance
from asdpool.common.threads import thread_map
from asdpool.pipeline.recipes import Pooler, Recipe
from asdpool.pipeline.sampling import Sampling
from asdpool.pipeline.sections import Fold, Section
from asdpool.pipeline.vectors import Vectors, pool_sources
from asdpool.score.model import mean_values
from asdpool.score.pooled import Pooled, as_pooled
from asdpool.score.space import Floats
from asdpool.storage import Cache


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


def sharing_vectors(recipes: Iterable[Recipe]) -> list[list[Recipe]]:
    """The recipes in groups that score the same vectors, and so can share their distances."""
    groups: dict[tuple[Pooler, ...], list[Recipe]] = {}
    for recipe in recipes:
        groups.setdefault(recipe.poolers, []).append(recipe)
    return list(groups.values())


def score_section(
    caches: Sequence[Cache],
    section: Section,
    recipes: Sequence[Recipe],
    *,
    calibrate: bool = False,
    on_pooled: Advance | None = None,
    on_scored: Advance = lambda steps: None,
    on_vectors: Callable[[Vectors], object] = lambda vectors: None,
) -> dict[Recipe, Scores]:
    """Every recipe's scores, from one pass over the frames. One that fails stops no other.

    `on_pooled` counts the clips that are read, and `on_scored` the recipes that are done.
    `on_vectors` is shown the first member's vectors.
    """
    paths = [entry.path for entry in section.entries]
    views = [cache.view(section.positions) for cache in caches]
    poolers = (pooler for recipe in recipes for pooler in recipe.poolers)
    vectors = pool_sources(views, poolers, paths, on_pooled)
    on_vectors(vectors[recipes[0].poolers[0]])

    def score_group(group: list[Recipe]) -> dict[Recipe, Scores]:
        scores = _score_group(section, [vectors[one] for one in group[0].poolers], group, calibrate)
        on_scored(len(group))
        return scores

    groups = thread_map(score_group, sharing_vectors(recipes))
    return {recipe: scores for group in groups for recipe, scores in group.items()}


def _score_group(
    section: Section, vectors: list[Vectors], recipes: list[Recipe], calibrate: bool
) -> dict[Recipe, Scores]:
    folds: dict[Recipe, list[FoldScores]] = {recipe: [] for recipe in recipes}
    failed = {}
    for fold in section.folds:
        tests = as_pooled([own[fold.tests] for own in vectors], "test")
        # Recipes that draw the same references follow each other, and share the work on them.
        draw = lru_cache(1)(partial(_draw, section, fold, vectors))
        for recipe in sorted(folds, key=lambda recipe: repr(recipe.sampling)):
            try:
                references, entries = draw(recipe.sampling)
                scores = _score_fold(recipe, references, entries, tests, calibrate, section)
                folds[recipe].append(scores)
            except AsdpoolError as error:
                failed[recipe] = Scores(np.full(len(section.tests), np.nan), failure=str(error))
                del folds[recipe]
    return failed | {recipe: _merge(section, own) for recipe, own in folds.items()}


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
