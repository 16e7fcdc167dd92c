"""Comparing recordings of different sample rates on the frequencies that all of them hold.

Every resampler and recorder rolls off below half its rate, each in its own way, and a steady
machine's detector hears a decibel there. So where rates differ, those values are left out.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asdpool.common.errors import AsdpoolError
from asdpool.detector.calibration.calibrated import Calibrated, Match
from asdpool.detector.references import Reference
from asdpool.detector.signal.layers import Ears
from asdpool.detector.signal.loudness import FLAT_SHARE
from asdpool.detector.signal.windows import Window
from asdpool.pipeline.recipes import Recipe
from asdpool.pipeline.vectors import Vectors

_MOST_KEPT = 8  # a logger's clock may give each recording a rate of its own

Masks = list[NDArray[np.bool_]]  # for each member, the (bands, channels) that are kept


def edge(rate: int, encoder_rate: int) -> float:
    """What decides a recording's roll-off. Well above the encoder's rate, only our own is left."""
    return min(rate, encoder_rate / FLAT_SHARE)


def shared_top(rates: Iterable[int], encoder_rate: int) -> float | None:
    """The frequency up to which these rates give the same frames. None: throughout."""
    edges = {edge(rate, encoder_rate) for rate in rates}
    return None if len(edges) == 1 else FLAT_SHARE * min(*edges, encoder_rate) / 2


def masks_below(
    top: float | None, ears: Ears, recipe: Recipe, references: Sequence[Reference]
) -> Masks | None:
    """The values that lie below `top`. None if all are to be kept, or they cannot be told apart.

    References without profiles are of a detector that predates this, and must keep its scores.
    """
    if top is None or any(one.profiles is None for one in references):
        return None
    masks = []
    for pooler, vectors in zip(recipe.poolers, references[0].vectors, strict=True):
        spans = ears.encoder.value_spans(ears.layers[pooler.source])
        if spans is None or spans.shape[:2] != vectors.shape[1:] or spans[..., 1].min() > top:
            return None
        masks.append(spans[..., 1] <= top)
    return masks


class Narrowed(Calibrated):
    """Fitted and calibrated without the values outside the `masks`."""

    def __init__(self, masks: Masks, references: Sequence[Reference], *arguments: Any) -> None:
        self.masks, self._offset = masks, 0.0
        kept = [replace(one, vectors=self._kept(one.vectors)) for one in references]
        super().__init__(kept, *arguments)
        self.references = references

    def align(self, whole: Calibrated) -> None:
        """Shift all scores so that the threshold is that of `whole`. No decision changes."""
        if np.isfinite(self.needed) and np.isfinite(whole.needed):
            self._offset = whole.needed - self.needed
            self.held_out = self.held_out - self.needed + whole.needed
            self.threshold = whole.threshold

    def _kept(self, vectors: Sequence[Vectors]) -> list[Vectors]:
        return [own * mask for own, mask in zip(vectors, self.masks, strict=True)]

    def score(self, window: Window) -> float:
        return super().score(replace(window, vectors=self._kept(window.vectors))) + self._offset

    def match(self, window: Window) -> Match:
        return super().match(replace(window, vectors=self._kept(window.vectors)))


class Calibrations:
    """The references calibrated for recordings at their `own` rates, and on demand for others.

    `arguments` are those of `Calibrated` after the recipe.
    """

    def __init__(
        self, ears: Ears, references: Sequence[Reference], recipe: Recipe, *arguments: Any
    ) -> None:
        self._ears, self._references, self._recipe = ears, references, recipe
        self._arguments, self._rates = arguments, {one.sample_rate for one in references}
        top = shared_top(self._rates, ears.encoder.info.sample_rate)
        self.own = self._narrowed(top) or Calibrated(references, recipe, *arguments)
        # The same stretches, and the same persistence, at any rate.
        aim = replace(self.own.aim, rule=self.own.rule)
        self._arguments = aim, *arguments[1:-1], self.own.grouping
        self._by_top = {top: self.own}

    def _narrowed(self, top: float | None) -> Narrowed | None:
        if masks := masks_below(top, self._ears, self._recipe, self._references):
            with suppress(AsdpoolError):  # the references may differ only above `top`
                return Narrowed(masks, self._references, self._recipe, *self._arguments)
        return None

    def at(self, rate: int) -> Calibrated:
        """What to score a recording at this rate with. All have the same threshold."""
        top = shared_top({*self._rates, rate}, self._ears.encoder.info.sample_rate)
        if top not in self._by_top:
            if len(self._by_top) == _MOST_KEPT:
                self._by_top.popitem()
            if narrowed := self._narrowed(top):
                narrowed.align(self.own)
            self._by_top[top] = narrowed or self.own
        return self._by_top[top]
