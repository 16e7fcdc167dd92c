"""Two tables of scores for the same clips, joined by the clips' names."""

from collections import Counter
from dataclasses import replace
from itertools import zip_longest

from asdpool.common.clips import Entry, section_name
from asdpool.common.errors import AsdpoolError
from asdpool.data.layouts.names import file_stem, parse_name
from asdpool.evaluation.score_table import ScoreTable


def pair_tables(a: ScoreTable, b: ScoreTable) -> tuple[ScoreTable, ScoreTable]:
    """Both in one order, with the same entries, which hold what either knows."""
    ours, theirs = matching_rows(a, b)
    entries = []
    for row, other in zip(ours, theirs, strict=True):
        known = {}
        for field in ("label", "domain", "part"):
            values = getattr(a.entries[row], field), getattr(b.entries[other], field)
            if len(given := {*values} - {"", "unknown"}) > 1:
                raise AsdpoolError(
                    f"{a.name} and {b.name} disagree on the {field} of {_called(a.entries[row])} "
                    f"({' against '.join(values)}); correct one of them"
                )
            known[field] = given.pop() if given else values[0]
        entries.append(replace(a.entries[row], **known))
    return ScoreTable(a.name, entries, a.scores[ours]), ScoreTable(
        b.name, entries, b.scores[theirs]
    )


def matching_rows(a: ScoreTable, b: ScoreTable) -> tuple[list[int], list[int]]:
    """Each clip's row in both tables. Its path in one may be the end of its path in the other.

    A submission has bare names where it can, and a run's paths depend on the folder it was given.
    """
    held = [{(entry.machine, entry.section) for entry in table.entries} for table in (a, b)]
    fold_case = all(len({(m.casefold(), s) for m, s in keys}) == len(keys) for keys in held)
    ours, theirs = _sorted_rows(a, fold_case), _sorted_rows(b, fold_case)
    for left, right in zip_longest(ours, theirs, fillvalue=()):
        if not (left and right) or any(x != y for x, y in zip(left, right, strict=False)):
            is_ours = not right or () < left < right
            table, row = (a, ours[left]) if is_ours else (b, theirs[right])
            raise AsdpoolError(
                f"{a.name} and {b.name} are not of the same clips: only {table.name} has "
                f"{_called(table.entries[row])}; score the same data with both"
            )
    return list(ours.values()), list(theirs.values())


def _sorted_rows(table: ScoreTable, fold_case: bool) -> dict[tuple[str, ...], int]:
    """The rows by machine, section, name without its extension, and folders from the inside."""
    keys = []
    for entry in table.entries:
        name, steps = parse_name(entry.path), entry.path.split("/")[::-1]
        steps = [name.stem] if name.form else [file_stem(entry.path), *steps[1:]]
        machine = entry.machine.casefold() if fold_case else entry.machine
        keys.append((machine, entry.section, *map(str.strip, steps)))
    counts, rows = Counter(keys), dict[tuple[str, ...], int]()
    for row, (key, entry) in enumerate(zip(keys, table.entries, strict=True)):
        if counts[key] > 1:  # these differ in their extension, or are DCASE names in two folders
            key = (*key[:3], *entry.path.strip().split("/")[::-1])
        if rows.setdefault(key, row) != row:
            raise AsdpoolError(f"{table.name}: lists {entry.path} twice; list each clip once")
    return dict(sorted(rows.items()))


def _called(entry: Entry) -> str:
    return f"{entry.path} in {section_name(entry.machine, entry.section)}"
