"""Giving the evaluation part its labels, from the right edition's ground truth only."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from asdpool.common.clips import Entry, section_name
from asdpool.common.errors import AsdpoolError, Note, some_of, warn
from asdpool.common.files import StrPath
from asdpool.data.layouts.editions import (
    WRONG_2022_LIST,
    check_edition,
    machine_key,
    official_parts,
    official_sections,
    possible_editions,
    years,
)
from asdpool.data.layouts.names import parse_name
from asdpool.data.truth.files import ClipTruth, TruthBySection, TruthFiles, read_truth

Section = tuple[str, str]
_PARTIAL = "the score is not that of the whole part"


@dataclass(frozen=True)
class _Source:
    """One evaluator's folder or one list, with the editions that it can be of."""

    path: Path
    sections: TruthBySection
    editions: frozenset[int]
    has_year: bool  # the user gave it as YEAR=DIR
    is_wrong: bool  # it is the baseline's list of 2022

    def clips_of(self, entry: Entry) -> dict[str, ClipTruth]:
        """The ground truth of the entry's section, by stem. Empty if it has none."""
        return self.sections.get(_key((entry.machine, entry.section)), {})


@dataclass(frozen=True)
class Truth:
    """Ground truth of any number of editions, from `load_truth`."""

    _sources: tuple[_Source, ...] = ()

    def __bool__(self) -> bool:
        return bool(self._sources)

    def label(
        self, entries: Iterable[Entry], edition: int | None, *, complete: bool = False
    ) -> list[Entry]:
        """The entries, in their order, with the label and domain of unlabelled test clips filled.

        Pass the whole listing, skipped clips included: a section must have exactly the clips of
        its ground truth. With `complete`, every section of the ground truth must be there too.
        It overrules the labels that an edition's evaluation clips came with, as from a download.
        """
        labelled = list(entries)
        if not self._sources:
            return labelled
        tests, unlabelled, source = self._match(labelled, edition)
        if source is None:
            return labelled
        for key, rows in tests.items():
            section = [labelled[row] for row in rows]
            known = source.clips_of(section[0])
            if key in unlabelled or any(parse_name(entry.path).stem in known for entry in section):
                for row, entry in zip(rows, _join_by_name(section, source, edition), strict=True):
                    labelled[row] = entry
            else:
                _check_counts(section, source)
        if complete and (absent := _uncovered(source, tests)):
            raise AsdpoolError(f"{source.path}: there are no scores for {absent}; add them")
        return labelled

    def notes(self, listings: Iterable[tuple[Sequence[Entry], int | None]]) -> list[Note]:
        """Notes on ground truth that is unused, or that overrules labels, in these listings."""
        used: dict[int, tuple[_Source, list[Section]]] = {}
        any_unlabelled = False
        listings = list(listings)
        overruled: list[Note] = []
        for entries, edition in listings if self._sources else []:
            tests, unlabelled, source = self._match(entries, edition)
            any_unlabelled |= bool(unlabelled)
            if source:
                used.setdefault(id(source), (source, []))[1].extend(tests)
                clips = (entries[row] for rows in tests.values() for row in rows)
                if changed := some_of([clip.path for clip in clips if _overrules(source, clip)], 1):
                    text = f"{source.path} overrules the label or domain that came with {changed}"
                    overruled.append(Note(text, "labels"))
        notes = _absent_notes(listings) + overruled
        if self._sources and not any_unlabelled:
            paths = some_of([str(source.path) for source in self._sources])
            text = f"{paths} labels nothing: there are no unlabelled evaluation clips"
            return notes if overruled else [*notes, Note(text, "labels")]
        for source, sections in used.values():
            if absent := _uncovered(source, sections):
                notes.append(Note(f"{source.path} also covers {absent}: {_PARTIAL}", "labels"))
        return notes

    def _match(
        self, entries: Sequence[Entry], edition: int | None
    ) -> tuple[dict[Section, list[int]], list[Section], _Source | None]:
        """The evaluation sections' rows, those sections that lack labels, and their source."""
        tests: dict[Section, list[int]] = {}
        for position, entry in enumerate(entries):
            if entry.split == "test" and entry.part != "dev":
                tests.setdefault((entry.machine, entry.section), []).append(position)
        unlabelled = [key for key, rows in tests.items() if not all(entries[i].label for i in rows)]
        possible = possible_editions(entries, edition)
        source = self._choose(unlabelled or sorted(tests), possible)
        if source is None and unlabelled:
            self._report_unused(unlabelled, possible)
        return tests, unlabelled, source

    def _choose(self, unlabelled: Sequence[Section], possible: frozenset[int]) -> _Source | None:
        """The one source that is about these sections."""
        keys = set(map(_key, unlabelled))
        fitting = [s for s in self._sources if s.editions & possible and keys & s.sections.keys()]
        if not fitting:
            return None
        source = fitting[0]
        for other in fitting[1:]:
            if other.sections != source.sections:
                raise AsdpoolError(
                    f"{source.path} and {other.path} could both label these clips; give only "
                    "one, or give the clips' year with --edition"
                )
        if source.is_wrong:
            raise AsdpoolError(f"{source.path}: {WRONG_2022_LIST}")
        if len(keys) < len(unlabelled):
            warn(f"{source.path} labels several machines of one name; check that they share a year")
        official = [possible.intersection(official_parts(*key)) for key in unlabelled]
        if all(len(editions) > 1 for editions in official):
            warn(
                f"{section_name(*unlabelled[0])} may be of DCASE {years(official[0])}, and is "
                f"labelled from {source.path}; confirm the clips' year with --edition"
            )
        return source

    def _report_unused(self, unlabelled: Sequence[Section], possible: frozenset[int]) -> None:
        paths = some_of([str(source.path) for source in self._sources])
        names = some_of([section_name(*key) for key in unlabelled])
        reason = f"it does not cover {names}"
        if not any(source.editions & possible for source in self._sources):
            held = years(frozenset().union(*(source.editions for source in self._sources)))
            reason = f"it is of DCASE {held}, and {names} of {years(possible)}"
        cause = f"{paths} labels nothing: {reason}"
        # With YEAR= the user has said that it is for another data set, as in a sweep of several.
        if not all(source.has_year and not source.editions & possible for source in self._sources):
            raise AsdpoolError(f"{cause}; give their ground truth, or mark others as YEAR=DIR")
        warn(cause)


def load_truth(specs: StrPath | Sequence[StrPath]) -> Truth:
    """Read each ``[YEAR=]DIR``: an evaluator's repository, one of its folders, or a list."""
    sources: list[_Source] = []
    for spec in [specs] if isinstance(specs, str | os.PathLike) else specs:
        text, year = os.fspath(spec), None
        if (match := re.fullmatch(r"([0-9]{4})=(.+)", text)) and not os.path.exists(text):
            text, year = match[2], int(match[1])
            check_edition(year)
        found = [_as_source(files, year) for files in read_truth(Path(os.path.expanduser(text)))]
        if year is not None:
            held = frozenset().union(*(source.editions for source in found))
            found = [replace(s, editions=frozenset({year})) for s in found if year in s.editions]
            if not found:
                raise AsdpoolError(f"{text}: is of DCASE {years(held)}, not {year}; correct YEAR=")
        if all(source.is_wrong for source in found):
            raise AsdpoolError(f"{found[0].path}: {WRONG_2022_LIST}")
        sources += found
    return Truth(tuple(sources))


def _as_source(files: TruthFiles, year: int | None) -> _Source:
    samples = [
        Entry(path=f"{min(clips)}.wav", machine=machine, section=section, split="test")
        for (machine, section), clips in files.sections.items()
    ]
    try:
        editions = possible_editions(samples)
    except AsdpoolError as error:
        raise AsdpoolError(f"{files.path}: {error}") from error
    # The organisers' names for their repositories and lists tell ToyDrone's two years apart.
    named = re.search(r"(?:dcase|list_)(20[0-9]{2})", files.path.name, re.IGNORECASE)
    if named and int(named[1]) in editions:
        editions = frozenset({int(named[1])})
    is_wrong = files.is_list and editions == {2022}
    return _Source(files.path, files.sections, editions, year is not None, is_wrong)


def _absent_notes(listings: Iterable[tuple[Sequence[Entry], int | None]]) -> list[Note]:
    """Notes on the sections that an evaluation part lacks, where it came with its labels."""
    held: dict[int, set[Section]] = {}
    for entries, edition in listings:
        samples = {
            (entry.machine, entry.section): entry.path
            for entry in entries
            if entry.part == "eval" and entry.split == "test" and entry.label
        }
        anonymous = {_key(key) for key, path in samples.items() if not parse_name(path).label}
        if edition and anonymous:
            held.setdefault(edition, set()).update(anonymous)
    notes = []
    for edition, keys in sorted(held.items()):
        expected = official_sections(edition, "eval")
        if absent := some_of([section_name(*key) for key in expected if _key(key) not in keys]):
            notes.append(Note(f"DCASE {edition} also has {absent}: {_PARTIAL}", "labels"))
    return notes


def _uncovered(source: _Source, sections: Iterable[Section]) -> str:
    """The sections of `source` that are not among these, for a message."""
    absent = source.sections.keys() - set(map(_key, sections))
    return some_of([section_name(*key) for key in sorted(absent)])


def _key(section: Section) -> Section:
    return machine_key(section[0]), section[1]


def _overrules(source: _Source, entry: Entry) -> bool:
    truth = source.clips_of(entry).get(parse_name(entry.path).stem) if entry.label else None
    return truth is not None and _conflict(entry.label, entry.domain, truth) is not None


def _conflict(label: str, domain: str, truth: ClipTruth) -> tuple[str, str] | None:
    pairs = ((label, truth.label), (domain, truth.domain))
    return next(((given, true) for given, true in pairs if given and true and given != true), None)


def _check_counts(section: Sequence[Entry], source: _Source) -> None:
    """Clips under their labelled names cannot be joined to the ground truth, but can be counted."""
    name = section_name(section[0].machine, section[0].section)
    listed = Counter(truth.label for truth in source.clips_of(section[0]).values())
    found = Counter(entry.label for entry in section)
    if listed and found != listed:
        raise AsdpoolError(
            f"{source.path}: lists {listed['normal']} normal and {listed['anomaly']} anomalous "
            f"clips of {name}, not {found['normal']} and {found['anomaly']}; check the clips"
        )


def _join_by_name(section: Sequence[Entry], source: _Source, edition: int | None) -> list[Entry]:
    """The test clips of one section, with the label and the domain of each file name."""
    name, known = section_name(section[0].machine, section[0].section), source.clips_of(section[0])
    if not known:
        raise AsdpoolError(f"{source.path}: has no labels for {name}; add them, or leave it out")
    clips: dict[str, Entry] = {}
    for entry in section:
        parsed = parse_name(entry.path)
        if (truth := known.get(parsed.stem)) is None:
            raise AsdpoolError(
                f"{source.path}: has no label for {entry.path} of {name}; check the clip's name "
                "and the ground truth's year"
            )
        if other := clips.get(parsed.stem):
            raise AsdpoolError(f"{other.path} and {entry.path} of {name} share a name; rename one")
        if parsed.form == "section" and not (truth.domain or entry.domain):
            raise AsdpoolError(
                f"{source.path}: has no domains for {name}; put ground_truth_data and "
                "ground_truth_domain side by side, as in the evaluator's repository"
            )
        # With the year certain, only a label in the clip's name can contradict the ground truth.
        given = parsed if edition and entry.part == "eval" and entry.label else entry
        if conflict := _conflict(given.label, given.domain, truth):
            raise AsdpoolError(
                f"{source.path}: says that {entry.path} of {name} is {conflict[1]}, but the data "
                f"set says {conflict[0]}; correct one of them"
            )
        clips[parsed.stem] = replace(entry, label=truth.label, domain=truth.domain or entry.domain)
    if missing := known.keys() - clips.keys():
        raise AsdpoolError(
            f"{source.path}: {name} lacks {some_of(sorted(missing))}, which the ground truth "
            "lists; add them, since the official score needs every clip"
        )
    return list(clips.values())
