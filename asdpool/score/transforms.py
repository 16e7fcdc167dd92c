"""The built-in transforms. Each is fitted on a band's references, and returns what applies it."""

from collections.abc import Callable
from functools import partial

import numpy as np

from asdpool.score.band import Band
from asdpool.score.space import Floats, Vectors
from asdpool.score.span import Span

Apply = Callable[[Vectors], Vectors]
Tell = Callable[[str], None]


def standardise(references: Band, tell: Tell) -> Apply:
    """Each value less its mean, over its standard deviation. A constant one is only centred."""
    vectors = references.vectors
    deviation = np.where(np.ptp(vectors, axis=0), vectors.std(axis=0, dtype=np.float64), 1)
    return partial(_rescale, vectors.mean(axis=0, dtype=np.float64), deviation)


def pca(references: Band, tell: Tell, components: int) -> Apply:
    """The coordinates on the first principal axes."""
    return partial(_project, references.span, np.ones(_axes(references.span, tell, components)))


def whiten(references: Band, tell: Tell, components: int) -> Apply:
    """As `pca`, with each coordinate scaled to variance 1."""
    span = references.span
    variances = span.variances[: _axes(span, tell, components)] * span.count / (span.count - 1)
    return partial(_project, span, np.sqrt(variances))


def _axes(span: Span, tell: Tell, components: int) -> int:
    if span.rank < components:
        tell(f"the references span only {span.rank} axes, so {components} components become that")
    return min(components, span.rank)


def _rescale(mean: Floats, deviation: Floats, vectors: Vectors) -> Vectors:
    return (vectors - mean) / deviation


def _project(span: Span, scales: Floats, vectors: Vectors) -> Vectors:
    return span.project(vectors, len(scales))[0] / scales
