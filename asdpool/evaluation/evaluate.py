"""Finding a system's scores in a folder, and the official figures of a submission."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import StrPath, read_text
from asdpool.common.outputs import check_finished
from asdpool.data.layouts.editions import EDITIONS, check_edition, with_parts, years
from asdpool.data.truth.matching import Truth as Truth
from asdpool.data.truth.matching import load_truth as load_truth
from asdpool.data.truth.section_files import section_files
from asdpool.data.walk import is_junk_folder, list_folder
from asdpool.evaluation.score_table import ScoreTable, matching_rows, read_scores
from asdpool.evaluation.submissions import SCORES, read_submission
from asdpool.evaluation.summary import Metrics, summarise

MAX_DEPTH = 3
"""The evaluators keep a submission in ``teams/TEAM/SYSTEM``."""


def evaluate_submission(
    folder: StrPath, *, truth: Sequence[StrPath] = (), edition: int | None = None
) -> Metrics:
    """Score the submission in `folder`, or in the output folder of a run.

    Labels come from the run's ``scores.csv`` if there is one, else from the rows' names, and from
    `truth`, a list of ``[YEAR=]DIR``. A run that needed `truth` needs it here too.
    """
    check_edition(edition)
    table, labels = _load_submission(Path(folder), edition), load_truth(truth)
    notes = labels.notes([(table.entries, table.edition)])
    # A run may cover only some machines. In another submission, a missing file is a fault.
    entries = labels.label(table.entries, table.edition, complete=not table.is_run)
    if not any(entry.label for entry in entries):
        raise AsdpoolError(
            f"{table.name}: the clips' names give no labels; give this edition's ground truth with "
            "--truth"
        )
    metrics = summarise(replace(table, entries=entries).sections(), table.edition)
    return replace(metrics, notes=(*notes, *metrics.notes))


def read_system(path: Path, edition: int | None) -> ScoreTable:
    """An output folder or its ``scores.csv``, which has the labels, or else a submission."""
    if not path.exists():
        raise AsdpoolError(f"{path}: does not exist; give an output folder or a submission")
    file = path if path.is_file() else path / "scores.csv"
    check_finished(file.parent, "score")
    table = _read_run(file)
    if not table and file.is_file() and (file == path or not _find_submission(path)):
        table = read_scores(file)
    return replace(table or _load_submission(path, edition), name=str(path))


def _load_submission(folder: Path, edition: int | None) -> ScoreTable:
    """The submission in or below `folder`, with the labels and parts of its run or its names."""
    location = _find_submission(folder) or folder
    table, named_years = read_submission(location)
    real = location.resolve()
    run = _read_run(real.parent / "scores.csv") if real.name == "submission" else None
    if len(given := {*named_years, edition} - {None}) > 1:
        raise AsdpoolError(
            f"{location}: its files are named as in DCASE {years(named_years)}; evaluate one "
            "edition at a time, and check --edition"
        )
    for section in table.sections() if 2021 in named_years and not run else ():
        if lacking := {"source", "target"} - {entry.domain for entry in section.entries}:
            raise AsdpoolError(
                f"{location}: {section.name} has no {min(lacking)} score file; add it"
            )
    edition = given.pop() if given else run.edition if run else None
    # Score files of 2021 say so in their names.
    entries, edition = with_parts(table.entries, edition, guess_2021=False)
    if run:
        for row, other in zip(*matching_rows(table, run), strict=True):
            if run.has_own_labels or run.entries[other].part != "eval":
                entries[row] = replace(run.entries[other], path=entries[row].path)
    return replace(table, entries=entries, edition=edition, is_run=bool(run))


def _find_submission(folder: Path) -> Path | None:
    """The folder with the score files, in or below `folder`."""
    if not folder.is_dir():
        raise AsdpoolError(f"{folder}: is not a folder; give the one with the {SCORES}*.csv files")
    level = [folder]
    for _ in range(MAX_DEPTH + 1):
        for candidate in level:
            real = candidate.resolve()
            check_finished(real.parent if real.name == "submission" else candidate, "score")
        found = [candidate for candidate in level if section_files(candidate, SCORES)]
        if len(found) > 1:
            raise AsdpoolError(f"{found[0]} and {found[1]} are both submissions; give one of them")
        if found:
            return found[0]
        children = (child for parent in level for child in list_folder(parent))
        level = [child for child in children if child.is_dir() and not is_junk_folder(child.name)]
    return None


def _read_run(scores: Path) -> ScoreTable | None:
    """A ``scores.csv`` with its edition, or None unless a ``metrics.json`` of ours is beside it."""
    path, metrics = scores.with_name("metrics.json"), None
    with suppress(ValueError, RecursionError):  # another program's file
        metrics = json.loads(read_text(path)) if scores.is_file() and path.is_file() else None
    match metrics:
        case {"edition": int() | None as edition, "sections": list(sections), **rest}:
            machines = {str(s.get("machine")) for s in sections if isinstance(s, dict)}
            return replace(
                read_scores(scores, machines),
                edition=edition if edition in EDITIONS else None,
                has_own_labels=bool(rest.get("own_labels")),
            )
    return None
