"""Holding out whole stretches of references that depend on each other, under any scorer."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from asdpool.common.errors import AsdpoolError
from asdpool.common.threads import serial_blas
from asdpool.detector.calibration.blocks import ReferenceWindows
from asdpool.detector.calibration.dependence import find_stretches
from asdpool.detector.references import Reference
from asdpool.detector.signal.inputs import natural_key
from asdpool.pipeline.recipes import Recipe
from asdpool.score import ReferenceModel
from asdpool.score.arrays import Flags, Floats, Ints

GROUPINGS = ("auto", "folder", "none")
_MOST_FITS = 20  # more stretches than this are held out together with their neighbours


@dataclass(frozen=True)
class Stretches:
    """Each window's stretch, and its score under a fit without that stretch.

    The windows are in the order of the references. `gap` windows on each side were left out of
    the fit too. `check` sums the scores of single recordings, to tell whether `scores` still hold.
    """

    numbers: Ints
    gap: int
    named: bool
    scores: Floats
    check: float

    @property
    def count(self) -> int:
        return len(np.unique(self.numbers))


@dataclass(frozen=True)
class Grouping:
    """How references are grouped, and what was found if it is `settled`."""

    how: str = "auto"
    settled: bool = False
    stretches: Stretches | None = None

    def __post_init__(self) -> None:
        if self.how not in GROUPINGS:
            raise AsdpoolError(
                f"group is auto, folder or none, not {self.how!r}; give your own labels in a "
                "manifest's column group, or to fit as groups"
            )


def natural_order(owners: Sequence[Reference]) -> Ints:
    """The windows by their recordings' names, with ``2`` before ``10``.

    Arrays keep their order, and what an update added comes last.
    """

    def key(row: int) -> tuple[bool, list[Any]]:
        return owners[row].vouched, natural_key(owners[row].name if owners[row].file else "")

    return np.array(sorted(range(len(owners)), key=key))


def _named_stretches(owners: Sequence[Reference], how: str) -> Ints | None:
    """Each window's group as the user named it, if there are several. One without is alone."""
    labels = [
        (owner.file and owner.file.parent) if how == "folder" else owner.group for owner in owners
    ]
    if len(set(labels)) < 2:
        return None
    numbers: dict[object, int] = {}
    keys = (label or (owner.fingerprint,) for label, owner in zip(labels, owners, strict=True))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def _found_stretches(windows: ReferenceWindows) -> tuple[Ints, int] | None:
    """Each window's stretch as the references show it, and the gap in windows.

    Each recording or block takes part as the mean of its windows.
    Whole recordings and blocks are looked at apart: that one long take is steady says nothing
    about the clips beside it.
    """
    owners = windows.owners
    _, starts, sizes = np.unique(windows.units, return_index=True, return_counts=True)
    order = natural_order([owners[start] for start in starts])
    divisors = sizes[:, None, None].astype(np.float32)
    means = [np.add.reduceat(member, starts) / divisors for member in windows.compared]
    targets = np.array([owners[row].target for row in starts])
    whole = sizes == [len(owners[row].spans) for row in starts]
    numbers, gaps = order.argsort(), []
    for rows in (order[whole[order]], order[~whole[order]]):
        with serial_blas:
            found = find_stretches([member[rows] for member in means], targets[rows])
        if found:
            first = np.searchsorted(found[0], found[0])  # each stretch's first unit
            numbers[rows] = numbers[rows][first]
            gaps.append(round(found[1] * sizes[rows].mean()))
    if not gaps:
        return None
    return np.repeat(np.unique(numbers, return_inverse=True)[1], sizes), max(gaps)


def score_stretches(
    windows: ReferenceWindows,
    recipe: Recipe,
    grouping: Grouping,
    check: float,
    whole: ReferenceModel | None,
) -> Stretches | None:
    """Find the stretches, and score each without itself. Stored ones are used where they hold.

    The `whole` model lends its scale where it can, which is most of the work of a fit.
    """
    stored, named = grouping.stretches, _named_stretches(windows.owners, grouping.how)
    if grouping.how == "none" or (grouping.settled and not stored):
        return None
    count = len(windows.units)
    if stored and len(stored.numbers) == count and math.isclose(stored.check, check, rel_tol=1e-5):
        return stored
    if named is not None:
        found = None if np.array_equal(named, windows.units) else (named, 0)
    elif stored:
        # Another rate gives other blocks, and so uses a few more or fewer overlapping windows.
        found = stored.numbers[np.arange(count) * len(stored.numbers) // count], stored.gap
    else:
        found = _found_stretches(windows)
    if not found:
        return None
    scores = np.empty(count)
    for kept, held in held_out_folds(*found, natural_order(windows.owners)):
        try:
            model = (whole and whole.only(kept)) or windows.fit(recipe, kept)
            scores[held] = model.score([rows[held] for rows in windows.compared])
        except AsdpoolError as error:
            raise AsdpoolError(
                f"the group of {windows.owners[held.argmax()].name} leaves too little to compare "
                f"it with ({error}); add recordings of other times, or pass --group none"
            ) from error
    return Stretches(*found, named is not None, scores, check)


def held_out_folds(numbers: Ints, gap: int, order: Ints) -> Iterator[tuple[Flags, Flags]]:
    """The windows to fit on and to score. The `gap` around the scored ones is in neither."""
    _, ranks = np.unique(numbers, return_inverse=True)
    folds = ranks * min(_MOST_FITS, ranks.max() + 1) // (ranks.max() + 1)
    places = order.argsort()
    for fold in np.unique(folds):
        held = folds == fold
        near = (places >= places[held].min() - gap) & (places <= places[held].max() + gap)
        yield ~near if gap else ~held, held


def thresholds(scores: Floats, stretches: Ints, single: Floats) -> Floats:
    """Held-out scores that allow for the stretches: the j-th highest serves the rate j / (n + 1).

    Of K stretches, a new one is one of K + 1, which bounds the rate on average. Where that bound
    cannot reach the rate, the threshold keeps every stretch to it. It is never lower than if the
    `scores`, or the n `single` ones, were independent.
    """
    order = np.argsort(-scores, kind="stable")
    scores, (_, inverse, sizes) = scores[order], np.unique(stretches[order], False, True, True)
    ranks = np.empty(len(scores))
    ranks[np.argsort(inverse, kind="stable")] = np.concatenate([np.arange(size) for size in sizes])
    # The rates that a threshold at each score gives, which lets pass all scores before it.
    shares = np.cumsum(1 / sizes[inverse]) - 1 / sizes[inverse]
    worst = np.maximum.accumulate(np.concatenate([[0], (ranks + 1) / sizes[inverse]]))[:-1]
    rates = np.minimum((1 + shares) / (len(sizes) + 1), worst)
    rates = np.maximum(rates, np.arange(1, len(scores) + 1) / (len(scores) + 1))
    wanted = np.arange(1, len(single) + 1) / (len(single) + 1)
    chosen = np.maximum(np.searchsorted(rates, wanted + 1e-12, "right") - 1, 0)
    return np.maximum(scores[chosen], np.sort(single)[::-1])
