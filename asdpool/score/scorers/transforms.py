"""The built-in transforms. Each is fitted on a band's references, and returns what applies it."""

from collections.abc import Callable
from functools import partial

import numpy as np

from asdpool.score.arrays import Floats, Vectors
from asdpool.score.scorers.band import Band, Span

Apply = Callable[[Vectors], Vectors]
AddNote = Callable[[str], None]


def standardise(references: Band, note: AddNote) -> Apply:
    """Each value less its mean, over its standard deviation. A constant one is only centred."""
    vectors = references.vectors
    deviation = np.where(np.ptp(vectors, axis=0), vectors.std(axis=0, dtype=np.float64), 1)
    return partial(_rescale, vectors.mean(axis=0, dtype=np.float64), deviation)


def pca(references: Band, note: AddNote, components: int) -> Apply:
    """The coordinates on the first principal axes."""
    return partial(_project, references.span, np.ones(_axes(references.span, note, components)))


def whiten(references: Band, note: AddNote, components: int) -> Apply:
    """As `pca`, with each coordinate scaled to variance 1."""
    span = references.span
    variances = span.variances[: _axes(span, note, components)] * span.count / (span.count - 1)
    return partial(_project, span, np.sqrt(variances))


def _axes(span: Span, note: AddNote, components: int) -> int:
    if span.rank < components:
        note(f"the references span only {span.rank} axes, so {components} components become that")
    return min(components, span.rank)


def _rescale(mean: Floats, deviation: Floats, vectors: Vectors) -> Vectors:
    return (vectors - mean) / deviation


def _project(span: Span, scales: Floats, vectors: Vectors) -> Vectors:
    return span.project(vectors, len(scales))[0] / scales
