"""The official figures of a submission's files."""

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from asdpool.common.clips import section_name
from asdpool.common.errors import AsdpoolError, warn
from asdpool.common.files import StrPath
from asdpool.common.outputs import check_finished
from asdpool.common.text import read_text
from asdpool.data.editions import EDITIONS, check_edition, with_parts, years
from asdpool.data.walk import is_junk_folder
from asdpool.evaluation.section_files import listed, section_files
from asdpool.evaluation.submissions import SCORES, read_submission
from asdpool.evaluation.summary import Metrics, summarise
from asdpool.evaluation.truth import load_truth

MAX_DEPTH = 3
"""The evaluators keep a submission in ``teams/TEAM/SYSTEM``."""


class _Run(NamedTuple):
    """What the ``metrics.json`` beside a submission of ours says that the run covered."""

    edition: int | None
    sections: int
    official_score: object


def evaluate_submission(
    folder: StrPath, *, truth: Sequence[StrPath] = (), edition: int | None = None
) -> Metrics:
    """Score the submission in `folder`, or in the output folder of a run.

    Labels come from the rows' names or from `truth`, a list of ``[YEAR=]DIR``.
    """
    check_edition(edition)
    location = _find_submission(Path(folder))
    sections, named_years = read_submission(location)
    run = _run_beside(location)
    if run and len(sections) < run.sections:
        raise AsdpoolError(
            f"{location}: has score files for {len(sections)} of the {run.sections} sections in "
            "metrics.json; score the cache again"
        )
    if len(given := {*named_years, edition} - {None}) > 1:
        raise AsdpoolError(
            f"{location}: its files are named as in DCASE {years(named_years)}; evaluate one "
            "edition at a time, and check --edition"
        )
    for section in sections if run is None and 2021 in named_years else ():
        if lacking := {"source", "target"} - {entry.domain for entry in section.entries}:
            name = section_name(section.machine, section.section)
            raise AsdpoolError(f"{location}: {name} has no {min(lacking)} score file; add it")
    edition = given.pop() if given else run.edition if run else None
    entries = [entry for section in sections for entry in section.entries]
    # Score files of 2021 say so in their names.
    entries, edition = with_parts(entries, edition, guess_2021=False)
    # A run on some of the machines is meant; in another submission, a missing file is a fault.
    labels = load_truth(truth)
    notes = labels.notes([(entries, edition)])
    entries = labels.label(entries, edition, complete=run is None)
    if not any(entry.label for entry in entries):
        raise AsdpoolError(
            f"{location}: the clips' names give no labels; give this edition's ground truth with "
            "--truth"
        )
    rest = iter(entries)
    sections = [replace(s, entries=list(islice(rest, len(s.entries)))) for s in sections]
    metrics = summarise(sections, edition)
    if run and not truth and run.official_score not in (None, metrics.official_score):
        warn(
            f"{location}: the official score differs from the one in metrics.json, which may rest "
            "on labels or domains from a manifest or --truth; here only the names give them"
        )
    return replace(metrics, notes=(*notes, *metrics.notes))


def _find_submission(folder: Path) -> Path:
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
        children = (child for parent in level for child in listed(parent))
        level = [child for child in children if child.is_dir() and not is_junk_folder(child.name)]
    return folder


def _run_beside(submission: Path) -> _Run | None:
    path = submission.resolve().parent / "metrics.json"
    if submission.resolve().name != "submission" or not path.is_file():
        return None
    try:
        metrics = json.loads(read_text(path))
        edition, sections = metrics["edition"], metrics["sections"]
        written = sum(section["clips"] > 0 for section in sections)
        return _Run(edition if edition in EDITIONS else None, written, metrics["official_score"])
    except (ValueError, KeyError, TypeError, RecursionError):  # another program's file
        return None
