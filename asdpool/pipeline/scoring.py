"""Fitting a recipe to a draw of references, and scoring a fold's test clips."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from asdpool.common.clips import Entry
from asdpool.common.errors import Note
from asdpool.pipeline.recipes import Recipe
from asdpool.pipeline.sections import Section
from asdpool.score import ReferenceModel
from asdpool.score.arrays import Floats
from asdpool.score.model import mean_values
from asdpool.score.pooled import Pooled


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
    left_out: Sequence[str]


@dataclass(frozen=True)
class Draw:
    """A fold's tests and the references drawn for it, as each member's vectors."""

    entries: Sequence[Entry]  # of the references
    references: Sequence[Pooled]
    tests: Sequence[Pooled]


def fit(recipe: Recipe, draw: Draw) -> ReferenceModel:
    """The recipe's model of the drawn references."""
    names = [entry.path for entry in draw.entries]
    targets = [entry.domain == "target" for entry in draw.entries]
    return recipe.fit(draw.references, names=names, targets=targets)


def score(model: ReferenceModel, draw: Draw, *, centred: bool, calibrate: bool) -> FoldScores:
    """The test clips' scores. Folds that are to be merged need to be `centred`."""
    notes = list(model.notes)
    if dominant := model.dominant():
        text = (
            f"the reference {draw.entries[dominant[0]].path} dominates the scores, which can hide "
            "every fault; listen to it and remove it if it is bad, or use preset auto or robust"
        )
        notes.append(Note(text, "dominant"))
    centre = model.centre if centred else 0.0
    held_out = model.calibration_scores() if calibrate else np.zeros(0)
    values = model.score(draw.tests)
    left_out = [draw.entries[row].path for row in model.isolated.tolist()]
    return FoldScores(values, model.values, notes, centre, len(draw.entries), held_out, left_out)


def merge_folds(section: Section, outcomes: Sequence[FoldScores | str]) -> Scores:
    """A section's scores, or the first failure among its folds.

    Each fold's fit shifts all its scores, so the folds are first aligned on their centres.
    """
    if failures := [outcome for outcome in outcomes if isinstance(outcome, str)]:
        return Scores(np.full(len(section.tests), np.nan), failure=failures[0])
    folds = [outcome for outcome in outcomes if isinstance(outcome, FoldScores)]
    level = float(np.mean([fold.centre for fold in folds]))
    return Scores(
        section.merge([fold.values - (fold.centre - level) for fold in folds]),
        mean_values([fold.fitted for fold in folds]),
        list(dict.fromkeys(note for fold in folds for note in fold.notes)),
        folds=folds,
    )
