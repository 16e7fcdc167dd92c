"""The sentences that say which figures of a table are held out, and what its intervals are over.

Each row of a table starts with its name.
"""

from collections.abc import Iterable, Mapping, Sequence

from asdpool.common.clips import group_by
from asdpool.report.tables import Cell, Change
from asdpool.search.selection import SAME_DATA, Selection

BY_EVALUATION = "evaluation parts"
_HOW_HELD_OUT = {
    BY_EVALUATION: "the mean over the evaluation parts, which had no say in the settings",
    "cross-validation over sections": "cross-validated: each half of the sections is scored with "
    "the settings that the other half chose, which need not be those shown",
    "cross-validation over clips": "cross-validated: each half of the test clips is scored apart, "
    "with the settings that the other half chose, which need not be those shown",
}


def selection_caption(selection: Selection) -> str:
    text = selection.optimism or (
        "only the evaluation parts are held out: figures on the parts that chose the settings "
        "are optimistic"
    )
    return f"{text[0].upper()}{text[1:]}."


def how_held_out(how: str, whose: str = "") -> str:
    if how == "nothing":
        return f"Nothing is held out{whose}: there are too few test clips to cross-validate."
    return f"Held out{whose} is {_HOW_HELD_OUT[how]}."


def held_out_caption(selection: Selection, rows: Sequence[Sequence[Cell]]) -> str:
    """For rows that end in the held-out figure, its change, and how it was held out."""
    ways = _whose((str(row[-1]), row) for row in rows)
    sentences = ["Official scores in per cent.", *(how_held_out(*way) for way in ways.items())]
    if set(ways) != {BY_EVALUATION}:
        sentences.append(f"Without an evaluation part, the settings are {SAME_DATA}.")
    rest = ", under the selected system's other settings"
    rest *= bool(selection.varying and selection.baseline.overrides)
    sentences.append(
        "The average is the paper's column, over all parts. It includes the data that chose "
        "the settings, so it is optimistic, and its interval does not allow for that choice. "
        f"Δ is the change from {selection.baseline_name}{rest}."
    )
    return " ".join([*sentences, interval_caption(rows, {"held out": -2, "average": -6})]).strip()


def interval_caption(rows: Sequence[Sequence[Cell]], columns: Mapping[str, int]) -> str:
    """The units behind the intervals in some columns, which are given by heading and position."""
    pieces = []
    for heading, column in columns.items():
        cells = ((row[column], row) for row in rows)
        if bases := _whose((cell.basis, row) for cell, row in cells if isinstance(cell, Change)):
            pieces.append(f"{heading} over {' and '.join(map(''.join, bases.items()))}")
    return f"Intervals are 95%, by paired jackknife: {'; '.join(pieces)}." if pieces else ""


def _whose(facts: Iterable[tuple[str, Sequence[Cell]]]) -> dict[str, str]:
    """For each fact, " for " and the names of its rows, or nothing if all rows share it."""
    groups = group_by(facts, lambda pair: pair[0])
    names = {fact: dict.fromkeys(str(row[0]) for _, row in pairs) for fact, pairs in groups.items()}
    return {fact: f" for {', '.join(names[fact])}" * (len(groups) > 1) for fact in groups}
