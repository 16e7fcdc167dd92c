"""Writing and reading the score and decision files of a DCASE submission."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from asdpool.common.clips import Domain, Entry
from asdpool.common.errors import AsdpoolError, some_of
from asdpool.common.formats import format_exact_csv
from asdpool.data.layouts.names import LABEL_CELLS, file_stem, parse_name
from asdpool.data.layouts.paths import read_paths
from asdpool.data.truth.section_files import (
    Ending,
    clip_key,
    format_ending,
    read_values,
    section_files,
)
from asdpool.evaluation.rules import Rule, metric_rule
from asdpool.evaluation.score_table import ScoreTable
from asdpool.evaluation.summary import ScoredSection

SCORES = "anomaly_score_"
DECISIONS = "decision_result_"
DEVELOPMENT = "dev"  # the subfolder of all that is not handed in with an evaluation part


def submission_files(sections: Sequence[ScoredSection], edition: int | None) -> dict[str, str]:
    """The text of each file of a submission, by its path in the submission's folder."""
    rule = metric_rule(edition, (entry for section in sections for entry in section.entries))
    spellings = Counter((s.machine.casefold(), s.section.casefold()) for s in sections)
    files = {}
    has_evaluation = any(entry.part == "eval" for s in sections for entry in s.entries)
    for section in sections:
        names = _row_names(section.entries)
        is_apart = has_evaluation and all(entry.part != "eval" for entry in section.entries)
        folder = f"{DEVELOPMENT}/" * is_apart
        by_domain: dict[Domain, list[int]] = {}
        for position in sorted(range(len(names)), key=names.__getitem__):
            domain: Domain = section.entries[position].domain or "source"
            by_domain.setdefault(domain if rule is Rule.WITHIN_DOMAINS else "", []).append(position)
        for domain, rows in by_domain.items():
            ending = format_ending(
                Ending(section.machine, section.section, domain),
                by_id=rule is Rule.MEAN,
                keep_case=spellings[section.machine.casefold(), section.section.casefold()] == 1,
            )
            if folder + SCORES + ending in files:
                raise AsdpoolError(f"{section.name} is there twice; give each section once")
            scores, decisions = section.scores, section.decisions
            text = format_exact_csv((names[i], float(scores[i])) for i in rows)
            files[folder + SCORES + ending] = text
            if decisions is not None and edition != 2020:
                text = format_exact_csv((names[i], int(decisions[i])) for i in rows)
                files[folder + DECISIONS + ending] = text
    return files


def _row_names(entries: Sequence[Entry]) -> list[str]:
    """Bare file names, or relative paths where only those tell the clips or their labels apart."""
    paths = [entry.path for entry in entries]
    names = [
        f"{file_stem(path)}.wav" if parse_name(path).form else path.rpartition("/")[2]
        for path in paths
    ]
    if len({clip_key(file_stem(name).strip()) for name in names}) < len(names):
        return paths
    if all(parse_name(name).form for name in names):
        return names
    by_path, by_name = ([(d.label, d.domain) for d in read_paths(p)] for p in (paths, names))
    return names if by_path == by_name else paths


def read_submission(folder: Path) -> tuple[ScoreTable, set[int]]:
    """The scores, labelled as far as the rows' names say, and the years in the files' names."""
    score_files, decision_files = section_files(folder, SCORES), section_files(folder, DECISIONS)
    if (folder / DEVELOPMENT).is_dir():
        score_files = section_files(folder / DEVELOPMENT, SCORES) | score_files
        decision_files = section_files(folder / DEVELOPMENT, DECISIONS) | decision_files
    if not score_files:
        raise AsdpoolError(f"{folder}: holds no {SCORES}*.csv files; give a submission's folder")
    for ending, path in (score_files | decision_files).items() if decision_files else ():
        if ending not in score_files or ending not in decision_files:
            lacking = DECISIONS if ending in score_files else SCORES
            raise AsdpoolError(
                f"{path}: its {lacking} file is missing; add it, or give no decisions"
            )
    entries, scores, decisions = list[Entry](), list[float](), list[bool]()
    for ending, path in score_files.items():
        clips, values = _read_scores(ending, path)
        entries += clips
        scores += values
        decisions += _read_decisions(decision_files[ending], clips) if decision_files else []
    counts = Counter((e.machine, e.section, e.domain, clip_key(e.path)) for e in entries)
    if twice := sorted(key[-1] for key, count in counts.items() if count > 1):
        raise AsdpoolError(f"{folder}: two files of a section list {some_of(twice)}; remove one")
    decided = np.array(decisions) if decision_files else None
    years = {ending.year or 2021 for ending in score_files if ending.year or ending.domain}
    return ScoreTable(str(folder), entries, np.array(scores), decided), years


def _read_scores(ending: Ending, path: Path) -> tuple[list[Entry], Sequence[float]]:
    table, names, column = read_values(path, ("score", "anomalyscore", "scores"))
    entries = []
    for position, clip in enumerate(read_paths(names)):
        section, domain = clip.name.section, clip.name.domain
        is_stray = section and ending.section.isdecimal() and section != ending.section
        if is_stray or (domain and ending.domain and domain != ending.domain):
            kind = f"section {ending.section}" if is_stray else f"domain {ending.domain}"
            raise table.error(position, f"{clip.path} is not of {kind}; move it to its own file")
        domain = ending.domain or clip.domain
        entries.append(Entry(clip.path, ending.machine, ending.section, "test", domain, clip.label))
    return entries, table.numbers(column)


def _read_decisions(path: Path, clips: Sequence[Entry]) -> list[bool]:
    table, names, column = read_values(path, ("decision", "decisionresult", "result"))
    labels = table.choices(column, LABEL_CELLS, "0 or 1")
    decided = dict(zip(map(clip_key, names), labels, strict=True))
    keys = [clip_key(clip.path) for clip in clips]
    if unmatched := decided.keys() ^ set(keys):
        raise AsdpoolError(
            f"{path}: must list the same clips as its score file, but only one of them has "
            f"{some_of(sorted(unmatched))}"
        )
    return [decided[key] == "anomaly" for key in keys]
