"""The base classes of scorers. Bands, fusion, the audit and calibration work with any subclass."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from asdpool.common.errors import AsdpoolError, Note
from asdpool.common.specs import Spec
from asdpool.common.threads import cached_attribute, thread_map
from asdpool.score.arrays import Flags, Floats, Ints
from asdpool.score.neighbours.space import Points
from asdpool.score.scorers.band import Band
from asdpool.score.settings import Scoring, TransformSpec

FOLDS = 10


class Scorer(ABC):
    """Scores vectors against one band's references. A subclass needs only `fit` and `score`.

    Attributes
    ----------
    values : dict
        Numbers that `fit` found, by name. Their means over the bands appear in the outputs.
    logarithmic : bool
        Whether a score is the log of a distance. If not, bands are standardised to be averaged.
    like : Scorer or None
        While references are held out: the fit to all of them, whose parameters a fold may keep.
    """

    logarithmic = True
    #: For a nearest-neighbour scorer: gives the reference that decides each of the `own` scores.
    winners: Callable[[], Ints] | None = None
    _last_held_out = b"", np.zeros(0)

    def __init__(self, references: Band, scoring: Scoring, like: Self | None = None) -> None:
        self.references, self.scoring, self.like = references, scoring, like
        self.values: dict[str, float] = {}
        self._notes: list[Note] = []
        self.fit(references, **_first_step(scoring).parameters)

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
        band, key = self.references, rows.tobytes() + groups.tobytes()
        if key == self._last_held_out[0]:  # calibration often repeats the request of `own`
            return self._last_held_out[1]
        recordings = np.unique(band.groups[band.kept])
        all_folds, folds = (np.searchsorted(recordings, g) % FOLDS for g in (band.groups, groups))
        scores = np.empty(len(rows))

        def score_fold(fold: int) -> None:
            fit = self.only(all_folds != fold)
            scores[folds == fold] = fit.score(band.points(rows[folds == fold]))

        thread_map(score_fold, np.unique(folds))
        self._last_held_out = key, scores
        return scores

    def only(self, kept: Flags) -> Self:
        """A fit to the `kept` references, unless they are all the same and so allow none."""
        rest = self.references.only(kept)
        return self if rest.constant else type(self)(rest, self.scoring, self)

    def note(self, text: str) -> None:
        """Tell the user something about this fit."""
        self._notes.append(Note(text, "fit"))

    @cached_attribute
    def own(self) -> Floats:
        """Each reference's score against the other recordings. These scale bands and members."""
        band = self.references
        return self.held_out(band.own_rows, band.groups[band.own_rows])

    @cached_attribute
    def typical(self) -> float:
        """The usual score of a normal clip."""
        return float(np.median(self.own))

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
        return list(dict.fromkeys(note for fit in fits for note in fit._notes))


class Stage(Scorer):
    """Prepares the references for the `inner` scorers. Holding out repeats the preparation."""

    inner: list[Scorer]

    def fit_inner(self, *bands: Band) -> None:
        scoring = _after_first_step(self.scoring)
        likes = [*(self.like.inner if self.like else []), None, None]
        scorer = scorer_of(scoring)
        self.inner = [scorer(band, scoring, like) for band, like in zip(bands, likes, strict=False)]
        self.values, self.logarithmic = self.inner[0].values, self.inner[0].logarithmic

    @classmethod
    def neighbours(cls, scoring: Scoring) -> int:
        rest = _after_first_step(scoring)
        return scorer_of(rest).neighbours(rest)

    @classmethod
    def notes(cls, fits: Sequence[Self]) -> list[Note]:
        inner = [scorer for fit in fits for scorer in fit.inner]
        return super().notes(fits) + type(inner[0]).notes(inner)


def _first_step(scoring: Scoring) -> Spec:
    return next(spec for spec in scoring.specs if spec.code)


def _after_first_step(scoring: Scoring) -> Scoring:
    name = "domains" if scoring.transform == Scoring.transform else "transform"
    return replace(scoring, **{name: getattr(Scoring, name)})


def scorer_of(scoring: Scoring) -> type[Scorer]:
    """The class of the first step: the transform's, the domain method's, or the scorer itself."""
    step = _first_step(scoring)
    scorer: type[Scorer] = Transformed if isinstance(step, TransformSpec) else step.code
    return scorer


class Transformed(Stage):
    """Scores in the space of a transform that is fitted on the references alone."""

    def fit(self, references: Band, **parameters: float) -> None:
        key = self.scoring.transform, self.scoring.metric
        if key not in references.transformed:
            notes: list[str] = []
            apply = _first_step(self.scoring).code(references, notes.append, **parameters)
            rows = np.arange(len(references.groups))
            band = references.derived(apply(references.space.references.vectors), key[1], rows)
            if band.constant:
                raise AsdpoolError(f"transform {key[0]} makes all references the same")
            references.transformed[key] = apply, band, notes
        self._apply, band, notes = references.transformed[key]
        for text in notes:
            self.note(text)
        self.fit_inner(band)
        self.winners = self.inner[0].winners

    def score(self, tests: Points) -> Floats:
        [inner] = self.inner
        vectors = np.ascontiguousarray(self._apply(tests.vectors))
        return inner.score(inner.references.space.queries(vectors))
