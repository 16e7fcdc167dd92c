"""The official figures of a submission's files."""

import json
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec

from asdpool.common.clips import Entry, section_name
from asdpool.common.errors import AsdpoolError, Note
from asdpool.common.files import StrPath
from asdpool.common.outputs import check_finished
from asdpool.common.text import read_text
from asdpool.data.layouts.editions import EDITIONS, check_edition, with_parts, years
from asdpool.data.truth.matching import Truth, load_truth
from asdpool.data.truth.section_files import clip_key, section_files
from asdpool.data.walk import is_junk_folder, list_folder
from asdpool.evaluation.score_table import read_scores
from asdpool.evaluation.submissions import SCORES, read_submission, row_names
from asdpool.evaluation.summary import Metrics, ScoredSection, summarise

MAX_DEPTH = 3
"""The evaluators keep a submission in ``teams/TEAM/SYSTEM``."""


class _SectionRecord(msgspec.Struct):
    clips: int


class RunRecord(msgspec.Struct):
    """What the ``metrics.json`` beside a submission of ours says that the run covered."""

    edition: int | None
    sections: list[_SectionRecord]
    own_labels: bool = False  # all its labels came with the data, and none from ``--truth``


class Submission(NamedTuple):
    """A submission's sections, with the labels and parts that their run or their names give."""

    location: Path
    sections: list[ScoredSection]
    edition: int | None
    run: RunRecord | None


def evaluate_submission(
    folder: StrPath, *, truth: Sequence[StrPath] = (), edition: int | None = None
) -> Metrics:
    """Score the submission in `folder`, or in the output folder of a run.

    Labels come from the run's ``scores.csv`` if there is one, else from the rows' names, and from
    `truth`, a list of ``[YEAR=]DIR``. A run that needed `truth` needs it here too.
    """
    location, sections, edition, run = load_submission(Path(folder), edition)
    # A run may cover only some machines. In another submission, a missing file is a fault.
    sections, notes = with_labels(sections, edition, load_truth(truth), complete=run is None)
    if not any(entry.label for section in sections for entry in section.entries):
        raise AsdpoolError(
            f"{location}: the clips' names give no labels; give this edition's ground truth with "
            "--truth"
        )
    metrics = summarise(sections, edition)
    return replace(metrics, notes=(*notes, *metrics.notes))


def load_submission(folder: Path, edition: int | None) -> Submission:
    """The submission in or below `folder`."""
    check_edition(edition)
    location = find_submission(folder)
    sections, named_years = read_submission(location)
    is_ours = location.resolve().name == "submission"
    run = read_run(location.resolve().parent) if is_ours else None
    if run and len(sections) < (written := sum(section.clips > 0 for section in run.sections)):
        raise AsdpoolError(
            f"{location}: has score files for {len(sections)} of the {written} sections in "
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
    if run and (table := location.resolve().parent / "scores.csv").is_file():
        pairs = zip(entries, _as_in_run(entries, table), strict=True)
        entries = [new if run.own_labels or new.part != "eval" else old for old, new in pairs]
    return Submission(location, _with_entries(sections, entries), edition, run)


def with_labels(
    sections: Sequence[ScoredSection], edition: int | None, truth: Truth, *, complete: bool
) -> tuple[list[ScoredSection], list[Note]]:
    """The sections as `Truth.label` leaves them, and the notes on the ground truth."""
    entries = [entry for section in sections for entry in section.entries]
    notes = truth.notes([(entries, edition)])
    return _with_entries(sections, truth.label(entries, edition, complete=complete)), notes


def _as_in_run(entries: Sequence[Entry], table: Path) -> list[Entry]:
    """The clips with the label, domain and part that the run gave them, which names may lack."""
    by_name: dict[str, dict[tuple[str, str], Entry]] = {}
    for section in read_scores(table):
        for row, name in zip(section.entries, row_names(section.entries), strict=True):
            by_name.setdefault(clip_key(name.strip()), {})[row.machine, row.section] = row
    labelled = []
    for entry in entries:
        rows = by_name.get(clip_key(entry.path.strip()), {})
        # A table's machine may be respelt, as 1 for 1.0, so it only tells namesakes apart.
        key = next(iter(rows)) if len(rows) == 1 else (entry.machine, entry.section)
        if (known := rows.get(key)) is None:
            raise AsdpoolError(
                f"{table}: does not list the submission's {entry.path}; score the cache again, or "
                "move the submission out of that folder"
            )
        labelled.append(replace(entry, label=known.label, domain=known.domain, part=known.part))
    return labelled


def _with_entries(sections: Sequence[ScoredSection], entries: list[Entry]) -> list[ScoredSection]:
    rest = iter(entries)
    return [
        replace(section, entries=list(islice(rest, len(section.entries)))) for section in sections
    ]


def find_submission(folder: Path) -> Path:
    """The folder with the score files, or `folder` itself if there is none."""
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
    return folder


def read_run(folder: Path) -> RunRecord | None:
    """None unless `folder` is an output folder of ours."""
    path = folder / "metrics.json"
    if not path.is_file():
        return None
    try:
        run = msgspec.convert(json.loads(read_text(path)), RunRecord)
    except (ValueError, msgspec.ValidationError, RecursionError):  # another program's file
        return None
    return run if run.edition in EDITIONS else msgspec.structs.replace(run, edition=None)
