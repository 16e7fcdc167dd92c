"""What a scorer must do. Bands, fusion, the audit and calibration work with any that does it."""

import math
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from asdpool.common.errors import Note
from asdpool.common.specs import Parameter
from asdpool.score.band import Band
from asdpool.score.scan import NOBODY
from asdpool.score.settings import SCORERS, ScorerSpec, Scoring
from asdpool.score.space import Floats, Ints, Points

EXACT_MATCH = -60 * math.log(2)  # distance 0 counts as 2^-60 of a radius, so its log is finite
FOLDS = 10


class Scorer(ABC):
    """Scores vectors against one band's references. A subclass needs only `fit` and `score`.

    Attributes
    ----------
    values : dict
        Numbers that `fit` found, by name. Their means over the bands appear in the outputs.
    """

    def __init__(self, references: Band, scoring: Scoring) -> None:
        self.references, self.scoring = references, scoring
        self.values: dict[str, float] = {}
        self.fit(references, **ScorerSpec.parse(scoring.scorer).parameters)

    @abstractmethod
    def fit(self, references: Band, *args: Any, **parameters: Any) -> None:
        """Learn from ``references.vectors``, (N, D). `parameters` are those of the SPEC."""

    @abstractmethod
    def score(self, tests: Points) -> Floats:
        """The log of a distance for each row of ``tests.vectors``, (M, D). Higher is worse."""

    def held_out(self, rows: Ints, groups: Ints) -> Floats:
        """The scores of the references at `rows`, each as if its recording in `groups` were new.

        By default the recordings are dealt to ten folds, and each is scored by a fit without it.
        """
        band, scores = self.references, np.empty(len(rows))
        recordings = np.unique(band.groups[band.kept])
        all_folds, folds = (np.searchsorted(recordings, g) % FOLDS for g in (band.groups, groups))
        for fold in np.unique(folds):
            rest = Band(band.space, np.where(all_folds == fold, NOBODY, band.groups), band)
            tests = Points(band.space, band.space.references.vectors[rows[folds == fold]], "test")
            scores[folds == fold] = type(self)(rest, self.scoring).score(tests)
        return scores

    @cached_property
    def own(self) -> Floats:
        """The references' own scores, which put bands and members on one scale."""
        band = self.references
        return self.held_out(band.own_rows, band.groups[band.own_rows])

    @cached_property
    def typical(self) -> float:
        """The usual score of a normal clip."""
        return float(np.median(self.own))

    @property
    def winners(self) -> Ints | None:
        """The reference that decides each own score, for a scorer in which single ones do."""
        return None

    @classmethod
    def neighbours(cls, scoring: Scoring) -> int:
        """How many references of other recordings each reference needs."""
        return 1

    @classmethod
    def borrowed_scale(cls, peers: Sequence[Self]) -> tuple[float, float]:
        """A log radius and a typical score for a band whose references are all identical."""
        radii = [np.nanmedian(peer.references.density(1).log_radii) for peer in peers]
        return float(np.median(radii)), float(np.median([peer.typical for peer in peers]))

    @classmethod
    def notes(cls, fits: Sequence[Self]) -> list[Note]:
        """What the user should know about these fits, which are all of one setting."""
        return []


def register_scorer(name: str, scorer: type[Scorer], /, **parameters: float | Parameter) -> None:
    """Make a `Scorer` available under `name` for the setting ``scorer``.

    Each keyword declares a parameter of its `fit`, by a default or by a `Parameter` with bounds.
    """
    SCORERS.add(name, scorer, parameters)


def scorer_of(scoring: Scoring) -> type[Scorer]:
    code = SCORERS[scoring.scorer.partition(":")[0]].code
    scorer: type[Scorer] = pkgutil.resolve_name(code) if isinstance(code, str) else code
    return scorer
