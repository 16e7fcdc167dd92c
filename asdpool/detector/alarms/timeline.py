"""Every window's score, in bounded memory."""

import math
from collections.abc import Iterable
from typing import NamedTuple

MOST_STRETCHES = 1000


class Stretch(NamedTuple):
    """One window, or several in a row, with the highest score among those that have one."""

    start: float
    end: float
    score: float | None
    fault: str | None = None  # why some of it has no score
    threshold: float = 0.0  # set where recordings with different ones share a timeline


class Timeline:
    """Keeps each window until there are too many, and then joins neighbours. No peak is lost."""

    def __init__(self, stretches: Iterable[Stretch] = ()) -> None:
        self.stretches: list[Stretch] = []
        self._width, self._count = 1, 0
        for stretch in stretches:
            self.add(stretch)

    def add(self, new: Stretch) -> None:
        held = self.stretches
        if self._count % self._width:
            held[-1] = _joined(held[-1], new)
        else:
            if len(held) == MOST_STRETCHES:
                held[:] = map(_joined, held[::2], held[1::2])
                self._width *= 2
            held.append(new)
        self._count += 1


def _joined(first: Stretch, second: Stretch) -> Stretch:
    pair = (first, second)
    worst = max(pair, key=_excess)
    faults = [stretch.fault for stretch in pair if stretch.fault]
    fault = min(faults, key=lambda fault: fault == "off", default=None)
    return worst._replace(start=first.start, end=second.end, fault=fault)


def _excess(stretch: Stretch) -> float:
    return -math.inf if stretch.score is None else stretch.score - stretch.threshold
