"""Telling the regular pauses of a recorder that samples from sound that was lost."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from statistics import median_low

from asdpool.detector.alarms.rule import PAUSE_SECONDS

_TURNS = 7
Turn = tuple[int, float]  # how much was recorded in a row, and the seconds of the pause after it


@dataclass
class Rhythm:
    """The latest turns of a recorder. `taken` is the files or seconds since the last pause."""

    taken: float = 0.0
    turns: list[Turn] = field(default_factory=list)

    def usual(self) -> float:
        """The pause that is to be expected now."""
        return median_low(self._alike(self.turns) or [0.0])

    def is_regular(self, pause: float, least: int = 2, coming: Iterable[Turn] = ()) -> bool:
        """Take a pause. It is regular if most turns, and at `least` that many, are as long."""
        self.turns = [*self.turns, (round(self.taken), pause)][-_TURNS:]
        alike = self._alike(known := [*self.turns, *islice(coming, 3)])
        usual, self.taken = median_low(alike), 0.0
        agreeing = sum(abs(seconds - usual) <= usual / 4 + PAUSE_SECONDS for seconds in alike)
        return agreeing >= max(least, len(known) / 2) and is_within(pause, usual)

    def _alike(self, turns: list[Turn]) -> list[float]:
        return [pause for taken, pause in turns if taken == round(self.taken)]


def is_within(pause: float, usual: float) -> bool:
    """Whether a pause leaves no room for a missed turn."""
    return pause <= 1.5 * usual + PAUSE_SECONDS
