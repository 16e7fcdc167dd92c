"""Comparing recordings of different sample rates on the frequencies that all of them hold.

Every resampler and recorder rolls off below half its rate, each in its own way, and a steady
machine's detector hears a decibel there. So where rates differ, those values are left out.
"""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from asdpool.detector.references import Reference
from asdpool.detector.signal.frontend import FrontEnd
from asdpool.detector.signal.loudness import FLAT_SHARE
from asdpool.pipeline.vectors import Vectors

Masks = list[NDArray[np.bool_]]  # for each member, the (bands, channels) that are kept


def edge(rate: int, encoder_rate: int) -> float:
    """What decides a recording's roll-off. Well above the encoder's rate, only our own is left."""
    return min(rate, encoder_rate / FLAT_SHARE)


def shared_top(rates: Iterable[int], encoder_rate: int) -> float | None:
    """The frequency up to which these rates give the same frames. None: throughout."""
    edges = {edge(rate, encoder_rate) for rate in rates}
    return None if len(edges) == 1 else FLAT_SHARE * min(*edges, encoder_rate) / 2


def masks_below(
    top: float | None, front_end: FrontEnd, references: Sequence[Reference]
) -> Masks | None:
    """The values that lie below `top`. None if all are to be kept, or they cannot be told apart.

    A stored detector without profiles keeps its scores, so it is compared on all values.
    """
    if top is None or not all(len(reference.profiles) for reference in references):
        return None
    masks, layers = [], front_end.layers
    for pooler, vectors in zip(front_end.recipe.poolers, references[0].vectors, strict=True):
        spans = layers.encoder.value_spans(layers.numbers[pooler.source])
        if spans is None or spans.shape[:2] != vectors.shape[1:] or spans[..., 1].min() > top:
            return None
        masks.append(spans[..., 1] <= top)
    return masks


def masked(vectors: list[Vectors], masks: Masks | None) -> list[Vectors]:
    """Each member's vectors, with zeros outside its mask."""
    return (
        [member * mask for member, mask in zip(vectors, masks, strict=True)] if masks else vectors
    )
