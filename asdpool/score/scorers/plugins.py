"""Users' own scorers and transforms, among them any from scikit-learn or PyOD."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from asdpool.common.errors import AsdpoolError
from asdpool.common.specs import Declared, Parameter
from asdpool.common.threads import serial_libraries
from asdpool.score.arrays import Floats, Vectors
from asdpool.score.neighbours.space import Points
from asdpool.score.scorers.band import Band
from asdpool.score.scorers.base import Scorer
from asdpool.score.scorers.transforms import AddNote, Apply
from asdpool.score.settings import SCORERS, TRANSFORMS


def register_scorer(name: str, scorer: Any, /, **parameters: Declared) -> None:
    """Make a scorer available under `name` for the setting ``scorer``.

    Parameters
    ----------
    name
        Lower-case letters, digits, ``-`` and ``_``.
    scorer
        A subclass of `Scorer`, or an outlier detector of scikit-learn or PyOD: its class, a
        function that makes it, or an unfitted one.
    **parameters
        What a SPEC may set, each by its default or by a `Parameter` with bounds. They go to a
        `Scorer`'s `fit`, or become the detector's own parameters. An int makes a whole number.

    Examples
    --------
    >>> from sklearn.svm import OneClassSVM
    >>> register_scorer("svm", OneClassSVM, nu=0.1)
    """
    if not (isinstance(scorer, type) and issubclass(scorer, Scorer)):
        scorer = _Adapted.of(_maker(scorer, f"scorer {name}"))
    SCORERS.add(name, scorer, _declared(parameters))


def register_transform(name: str, transform: Any, /, **parameters: Declared) -> None:
    """Make a transform available under `name` for the setting ``transform``.

    `transform` has scikit-learn's ``fit`` and ``transform``, and is given as its class, a function
    that makes it, or an unfitted one. `parameters` are as for `register_scorer`.

    >>> from sklearn.preprocessing import RobustScaler
    >>> register_transform("robust", RobustScaler)
    """
    TRANSFORMS.add(
        name, partial(_fit_transform, _maker(transform, f"transform {name}")), _declared(parameters)
    )


def _declared(parameters: dict[str, Declared]) -> dict[str, Declared]:
    return {
        name: Parameter(given, whole=True) if isinstance(given, int) else given
        for name, given in parameters.items()
    }


def _maker(given: Any, what: str) -> Callable[..., Any]:
    if not (callable(given) or hasattr(given, "fit")):
        raise AsdpoolError(f"{what} needs a class, a function or an estimator, not {given!r:.40}")
    return partial(_make, given)


def _make(given: Any, **parameters: float) -> Any:
    """A new estimator, seeded so that a stored detector is fitted the same when it is opened."""
    if isinstance(given, type) or not hasattr(given, "fit"):
        estimator = given(**parameters)
    else:
        estimator = copy.deepcopy(given)
        if parameters:
            estimator.set_params(**parameters)
    for name, value in estimator.get_params().items() if hasattr(estimator, "get_params") else ():
        if name.endswith("random_state") and value is None:
            estimator.set_params(**{name: 0})
        elif name.endswith("novelty"):  # without it, LocalOutlierFactor cannot score new clips
            estimator.set_params(**{name: True})
    return estimator


def _fit_transform(make: Callable[..., Any], references: Band, _: AddNote, **given: float) -> Apply:
    estimator = make(**given)
    with serial_libraries():
        estimator.fit(references.vectors.astype(np.float64))
    return partial(_transform, estimator)


def _transform(estimator: Any, vectors: Vectors) -> Vectors:
    with serial_libraries():
        return np.asarray(estimator.transform(vectors.astype(np.float64)), np.float64)


class _Adapted(Scorer):
    """scikit-learn's ``score_samples`` falls for outliers; PyOD's ``decision_function`` rises."""

    logarithmic = False
    make: Callable[..., Any]
    _batched: bool

    @classmethod
    def of(cls, make: Callable[..., Any]) -> type[Scorer]:
        return type("Adapted", (cls,), {"make": staticmethod(make)})

    def fit(self, references: Band, **parameters: float) -> None:
        self._model, vectors = self.make(**parameters), references.vectors.astype(np.float64)
        with serial_libraries():
            self._model.fit(vectors)
        last = self._model.steps[-1][1] if hasattr(self._model, "steps") else self._model
        self._rises = hasattr(last, "decision_scores_") or hasattr(last, "anomaly_score")
        if not (self._rises or hasattr(last, "score_samples")):
            raise AsdpoolError(
                f"scorer {self.scoring.scorer} has neither scikit-learn's score_samples nor PyOD's "
                "decision_scores_, so the sign of its scores is unknown; subclass Scorer"
            )
        self._batched = self.like._batched if self.like else self._ignores_batch(vectors[:8])

    def _ignores_batch(self, vectors: Floats) -> bool:
        """Some detectors, such as ECOD, let the clips of a batch change each other's scores."""
        probes = 2 * vectors - vectors[::-1]
        alone = [self._score(probe[None])[0] for probe in probes[:3]]
        return bool(np.allclose(self._score(probes)[:3], alone, rtol=1e-9, atol=0))

    def _score(self, vectors: Floats) -> Floats:
        with serial_libraries():
            if self._rises:
                return np.asarray(self._model.decision_function(vectors), np.float64)
            return -np.asarray(self._model.score_samples(vectors), np.float64)

    def score(self, tests: Points) -> Floats:
        vectors = tests.vectors.astype(np.float64)
        batches = [vectors] if self._batched else vectors[:, None]
        return np.concatenate([self._score(batch) for batch in batches])
