"""Two systems' scores for the same clips, joined by the clips' names."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from asdpool.common.clips import Entry, section_name
from asdpool.common.errors import AsdpoolError, some_of
from asdpool.common.outputs import check_finished
from asdpool.data.layouts.names import file_stem, parse_name
from asdpool.data.truth.section_files import section_files
from asdpool.evaluation.evaluate import find_submission, load_submission, read_run
from asdpool.evaluation.score_table import read_scores
from asdpool.evaluation.submissions import SCORES
from asdpool.evaluation.summary import ScoredSection


@dataclass(frozen=True)
class Side:
    """One system's scores. `is_run` says that they are ours, which may cover a few machines."""

    name: str
    sections: Sequence[ScoredSection]
    edition: int | None
    is_run: bool


def read_side(path: Path, edition: int | None) -> Side:
    """An output folder or its ``scores.csv``, which has the labels, or else a submission."""
    if not path.exists():
        raise AsdpoolError(f"{path}: does not exist; give an output folder or a submission")
    file = path if path.is_file() else path / "scores.csv"
    check_finished(file.parent, "score")
    run = read_run(file.parent)
    if not path.is_file() and not (
        file.is_file() and (run or not section_files(find_submission(path), SCORES))
    ):
        submission = load_submission(path, edition)
        return Side(str(path), submission.sections, submission.edition, bool(submission.run))
    return Side(str(path), read_scores(file), run.edition if run else None, True)


def pair_sides(a: Side, b: Side) -> list[tuple[ScoredSection, ScoredSection]]:
    """Each section under both. The two share their entries, which hold what either side knows."""
    fold_case = all(len(_by_name(side, True)) == len(side.sections) for side in (a, b))
    ours, theirs = _by_name(a, fold_case), _by_name(b, fold_case)
    for side, held, other in ((a, ours, theirs), (b, theirs, ours)):
        if alone := [section_name(held[key].machine, key[1]) for key in held if key not in other]:
            raise _different(a, b, f"only {side.name} has {some_of(alone)}")
    return [_pair_section(a, b, ours[key], theirs[key]) for key in sorted(ours)]


def _by_name(side: Side, fold_case: bool) -> dict[tuple[str, str], ScoredSection]:
    return {(s.machine.casefold() if fold_case else s.machine, s.section): s for s in side.sections}


def _different(a: Side, b: Side, cause: str) -> AsdpoolError:
    return AsdpoolError(
        f"{a.name} and {b.name} are not of the same clips: {cause}; score the same data with both"
    )


def _pair_section(
    a: Side, b: Side, first: ScoredSection, second: ScoredSection
) -> tuple[ScoredSection, ScoredSection]:
    name = section_name(first.machine, first.section)
    for side, section in ((a, first), (b, second)):
        counts = Counter(entry.path for entry in section.entries)
        if twice := sorted(path for path, count in counts.items() if count > 1):
            raise AsdpoolError(f"{side.name}: lists {some_of(twice)} twice; list each clip once")
    ours, theirs = _rows_by_name(first, second)
    alone = [
        f"only {side.name} has {some_of(paths)}"
        for side, section, rows, other in ((a, first, ours, theirs), (b, second, theirs, ours))
        if (paths := sorted(section.entries[rows[key]].path for key in rows if key not in other))
    ]
    if alone:
        raise _different(a, b, f"in {name}, {', and '.join(alone)}")
    keys = sorted(ours)
    pairs = [(first.entries[ours[key]], second.entries[theirs[key]]) for key in keys]
    for left, right in pairs:
        if any(x != y for x, y in zip(_path_from_end(left), _path_from_end(right), strict=False)):
            raise _different(a, b, f"in {name}, one has {left.path} and the other {right.path}")
    known = {}
    for field, unknown in (("label", ""), ("domain", ""), ("part", "unknown")):
        values = [(getattr(left, field), getattr(right, field)) for left, right in pairs]
        if clashes := [n for n, both in enumerate(values) if len({*both} - {unknown}) > 1]:
            raise AsdpoolError(
                f"{a.name} and {b.name} disagree on the {field} of "
                f"{some_of([pairs[n][0].path for n in clashes])} in {name} "
                f"({' against '.join(values[clashes[0]])}); correct one of them"
            )
        known[field] = [right if left == unknown else left for left, right in values]
    entries = [
        replace(entry, **{field: values[n] for field, values in known.items()})
        for n, (entry, _) in enumerate(pairs)
    ]
    paired = partial(ScoredSection, first.machine, first.section, entries)
    return (
        paired(first.scores[[ours[key] for key in keys]]),
        paired(second.scores[[theirs[key] for key in keys]]),
    )


def _path_from_end(entry: Entry) -> tuple[str, ...]:
    """A clip's name without its extension, then its folders. A DCASE name needs no folders."""
    name = parse_name(entry.path)
    stem = name.stem if name.form else file_stem(entry.path)
    return (stem, *(() if name.form else reversed(entry.path.split("/")[:-1])))


def _rows_by_name(*sections: ScoredSection) -> list[dict[tuple[str, ...], int]]:
    """Each side's rows, by the shortest end of a path that tells all clips apart on both sides.

    A submission has bare names where it can, and a run's paths depend on the folder it was given.
    """
    both = [[_path_from_end(entry) for entry in s.entries] for s in sections]
    for depth in range(1, max(len(steps) for side in both for steps in side) + 1):
        rows = [{steps[:depth]: row for row, steps in enumerate(side)} for side in both]
        if list(map(len, rows)) == list(map(len, both)):
            return rows
    # Some names differ in their extension alone, or are DCASE names in several folders.
    return [{(entry.path,): row for row, entry in enumerate(s.entries)} for s in sections]
