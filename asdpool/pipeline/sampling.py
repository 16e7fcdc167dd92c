"""Using only some of the references, to see how few are enough."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Literal

from asdpool.common.errors import AsdpoolError
from asdpool.common.settings import Choice, setting


@dataclass(frozen=True)
class Sampling:
    """Which references are used. Under one seed, a smaller draw is part of every larger one."""

    references: int | Literal["all"] = setting(
        "all", "N", "Use only this many references, drawn at random.", Choice.whole(2, "all")
    )
    target_references: int | Literal["all"] = setting(
        "all", "N", "Use exactly this many of the target domain's.", Choice.whole(0, "all")
    )
    seed: int = setting(0, "N", "The seed of those draws.", Choice.whole(0))

    def simplest(self) -> "Sampling":
        return Sampling() if self.references == self.target_references == "all" else self

    def draw(self, targets: Sequence[bool]) -> list[int]:
        """The positions of the chosen references, given which of all are of the target domain."""
        random = Random(self.seed)  # the sequence of `random` is the same in every Python
        order = sorted(range(len(targets)), key=lambda _: random.random())
        if self.target_references == "all":
            return sorted(_first(order, self.references, "references"))
        target, source = ([n for n in order if targets[n] == kind] for kind in (True, False))
        chosen, total = _first(target, self.target_references, "target references"), self.references
        if total != "all" and total < len(chosen):
            raise AsdpoolError(f"{total} references cannot hold {len(chosen)} target ones")
        rest = total if total == "all" else total - len(chosen)
        return sorted(chosen + _first(source, rest, "source references"))


def _first(order: list[int], count: int | Literal["all"], what: str) -> list[int]:
    if count != "all" and count > len(order):
        raise AsdpoolError(f"{count} {what} are asked for, but there are only {len(order)}")
    return order if count == "all" else order[:count]
