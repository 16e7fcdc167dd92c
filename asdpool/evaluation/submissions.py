"""Writing and reading the score and decision files of a DCASE submission."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from asdpool.common.clips import Domain, Entry, section_name
from asdpool.common.errors import AsdpoolError, some_of
from asdpool.common.outputs import format_exact_csv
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
        names = row_names(section.entries)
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
                name = section_name(section.machine, section.section)
                raise AsdpoolError(f"{name} is there twice; a submission holds each section once")
            scores, decisions = section.scores, section.decisions
            text = format_exact_csv((names[i], float(scores[i])) for i in rows)
            files[folder + SCORES + ending] = text
            if decisions is not None and edition != 2020:
                text = format_exact_csv((names[i], int(decisions[i])) for i in rows)
                files[folder + DECISIONS + ending] = text
    return files


def row_names(entries: Sequence[Entry]) -> list[str]:
    """Bare file names, or relative paths where only those tell the clips or their labels apart."""
    paths = [entry.path for entry in entries]
    names = [
        f"{file_stem(path)}.wav" if parse_name(path).form else path.rpartition("/")[2]
        for path in paths
    ]
    if len({clip_key(name.strip()) for name in names}) < len(names):
        return paths
    if all(parse_name(name).form for name in names):
        return names
    by_path, by_name = ([(d.label, d.domain) for d in read_paths(p)] for p in (paths, names))
    return names if by_path == by_name else paths


def read_submission(folder: Path) -> tuple[list[ScoredSection], set[int]]:
    """The sections, labelled as far as the rows' names say, and the years in the files' names."""
    score_files, decision_files = section_files(folder, SCORES), section_files(folder, DECISIONS)
    if (folder / DEVELOPMENT).is_dir():
        score_files = section_files(folder / DEVELOPMENT, SCORES) | score_files
        decision_files = section_files(folder / DEVELOPMENT, DECISIONS) | decision_files
    if not score_files:
        raise AsdpoolError(f"{folder}: holds no {SCORES}*.csv files; give a submission's folder")
    for ending, path in decision_files.items():
        if ending not in score_files:
            raise AsdpoolError(f"{path}: there is no {SCORES} file for these clips; add it")
    pieces: dict[tuple[str, str], list[ScoredSection]] = {}
    for ending, path in score_files.items():
        if decision_files and ending not in decision_files:
            raise AsdpoolError(f"{path}: its {DECISIONS} file is missing; give all of them or none")
        piece = _read_file(ending, path, decision_files.get(ending))
        pieces.setdefault((ending.machine, ending.section), []).append(piece)
    years = {ending.year or 2021 for ending in score_files if ending.year or ending.domain}
    return [_joined(folder, parts) for _, parts in sorted(pieces.items())], years


def _read_file(ending: Ending, path: Path, decision_path: Path | None) -> ScoredSection:
    table, names, column = read_values(path, ("score", "anomalyscore", "scores"))
    entries = []
    for position, clip in enumerate(read_paths(names)):
        for kind, in_row, in_file in (
            ("section", clip.name.section, ending.section),
            ("domain", clip.name.domain, ending.domain),
        ):
            is_comparable = kind == "domain" or in_file.isdecimal()
            if in_row and in_file and is_comparable and in_row != in_file:
                raise table.error(
                    position, f"{clip.path} is not of {kind} {in_file}; move it to its own file"
                )
        entries.append(
            Entry(
                path=clip.path,
                machine=ending.machine,
                section=ending.section,
                split="test",
                domain=ending.domain or clip.domain,
                label=clip.label,
            )
        )
    scores = np.array(table.numbers(column))
    if decision_path is None:
        return ScoredSection(ending.machine, ending.section, entries, scores)
    table, decided, column = read_values(decision_path, ("decision", "decisionresult", "result"))
    labels = table.choices(column, LABEL_CELLS, "0 or 1")
    alarms = {
        clip_key(name): label == "anomaly" for name, label in zip(decided, labels, strict=True)
    }
    if unmatched := alarms.keys() ^ set(map(clip_key, names)):
        raise AsdpoolError(
            f"{decision_path}: must list the same clips as {path.name}, but only one of them has "
            f"{some_of(sorted(unmatched))}"
        )
    decisions = np.array([alarms[clip_key(name)] for name in names])
    return ScoredSection(ending.machine, ending.section, entries, scores, decisions)


def _joined(folder: Path, pieces: Sequence[ScoredSection]) -> ScoredSection:
    """One section from its files, of which DCASE 2021 has one for each domain."""
    machine, section = pieces[0].machine, pieces[0].section
    entries = [entry for piece in pieces for entry in piece.entries]
    counts = Counter((entry.domain, clip_key(entry.path)) for entry in entries)
    if twice := sorted(key for (_, key), count in counts.items() if count > 1):
        raise AsdpoolError(
            f"{folder}: two files of {section_name(machine, section)} list {some_of(twice)}; "
            "remove one"
        )
    scores = np.concatenate([piece.scores for piece in pieces])
    decided = [piece.decisions for piece in pieces if piece.decisions is not None]
    return ScoredSection(
        machine, section, entries, scores, np.concatenate(decided) if decided else None
    )
