"""Giving the evaluation part its labels, from the right edition's ground truth only."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from asdpool.common.clips import Entry, group_by, section_name
from asdpool.common.errors import AsdpoolError, Note, some_of, warn
from asdpool.common.files import StrPath
from asdpool.data.layouts import editions
from asdpool.data.layouts.editions import WRONG_2022_LIST, machine_key, official_sections, years
from asdpool.data.layouts.names import parse_name
from asdpool.data.truth.files import TruthFiles, read_truth

Section = tuple[str, str]


@dataclass(frozen=True)
class Truth:
    """Ground truth of any number of editions, from `load_truth`."""

    _sources: tuple[TruthFiles, ...] = ()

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
        tests, source = self._match(labelled, edition)
        if source is None:
            return labelled
        for key, rows in tests.items():
            section = _label_section([labelled[row] for row in rows], key, source, edition)
            for row, entry in zip(rows, section, strict=True):
                labelled[row] = entry
        if complete and (absent := _absent(source.sections, tests)):
            raise AsdpoolError(f"{source.path}: there are no scores for {absent}; add them")
        return labelled

    def notes(self, listings: Iterable[tuple[Sequence[Entry], int | None]]) -> list[Note]:
        """Notes on ground truth that is unused or overrules labels, and on absent sections."""
        texts, is_used = [], not self._sources
        wholes: dict[str, Iterable[Section]] = {}
        held: dict[str, set[Section]] = defaultdict(set)
        for entries, edition in listings:
            tests, source = self._match(entries, edition)
            if source:
                clips = [entries[row] for rows in tests.values() for row in rows]
                if changed := some_of([clip.path for clip in clips if _overrules(source, clip)], 1):
                    texts.append(f"{source.path} overrules the label or domain of {changed}")
                is_used |= bool(changed) or not all(clip.label for clip in clips)
                wholes[subject := f"{source.path} also covers"] = source.sections
                held[subject].update(tests)
            elif edition and (labelled := _came_labelled(entries)):
                wholes[subject := f"DCASE {edition} also has"] = official_sections(edition, "eval")
                held[subject].update(labelled)
        for subject, whole in wholes.items():
            if absent := _absent(whole, held[subject]):
                texts.append(f"{subject} {absent}: the score is not that of the whole part")
        texts += [] if is_used else [f"{self._paths} labels nothing: no clip awaits its labels"]
        return [Note(text, "labels") for text in texts]

    @property
    def _paths(self) -> str:
        return some_of([str(source.path) for source in self._sources])

    def _match(
        self, entries: Sequence[Entry], edition: int | None
    ) -> tuple[dict[Section, list[int]], TruthFiles | None]:
        """The rows of each evaluation section, and the one source that is about them."""
        if not self._sources:
            return {}, None
        rows = (i for i, e in enumerate(entries) if e.split == "test" and e.part != "dev")
        tests = group_by(rows, lambda row: (entries[row].machine, entries[row].section))
        unlabelled = [key for key, rows in tests.items() if not all(entries[i].label for i in rows)]
        wanted, possible = unlabelled or sorted(tests), editions.possible_editions(entries, edition)
        names, keys = some_of([section_name(*key) for key in wanted]), set(map(_key, wanted))
        fitting = [s for s in self._sources if s.editions & possible and keys & s.sections.keys()]
        if unlabelled and not fitting:
            held = years(frozenset().union(*(source.editions for source in self._sources)))
            cause = f"{self._paths} labels nothing: it is of DCASE {held}, and lacks {names}"
            # YEAR= says that it is for another data set, as in a sweep of several.
            if not all(s.has_year and not s.editions & possible for s in self._sources):
                raise AsdpoolError(f"{cause}; give their ground truth, or mark others as YEAR=DIR")
            warn(Note(cause, "labels"))
        if not fitting:
            return tests, None
        source = fitting[0]
        if other := next((s for s in fitting if s.sections != source.sections), None):
            raise AsdpoolError(
                f"{source.path} and {other.path} could both label these clips; give only one, or "
                "give the clips' year with --edition"
            )
        if source.is_wrong:
            raise AsdpoolError(f"{source.path}: {WRONG_2022_LIST}")
        # ToyDrone's clips have the same names in two years, but not the same labels.
        official = [possible.intersection(editions.official_parts(*key)) for key in wanted]
        if all(len(both) > 1 for both in official):
            raise AsdpoolError(
                f"{names} may be of DCASE {years(official[0])}, so {source.path} may not be about "
                "them; give the clips' year with --edition, and each year a folder of its own"
            )
        return tests, source


def load_truth(specs: StrPath | Sequence[StrPath]) -> Truth:
    """Read each ``[YEAR=]DIR``: an evaluator's repository, one of its folders, or a list."""
    sources: list[TruthFiles] = []
    for spec in [specs] if isinstance(specs, str | os.PathLike) else specs:
        text, year = os.fspath(spec), None
        if (match := re.fullmatch(r"([0-9]{4})=(.+)", text)) and not os.path.exists(text):
            text, year = match[2], int(match[1])
            editions.check_edition(year)
        found = read_truth(Path(os.path.expanduser(text)))
        if year is not None:
            held = frozenset().union(*(source.editions for source in found))
            only = frozenset({year})
            found = [replace(s, editions=only, has_year=True) for s in found if year in s.editions]
            if not found:
                raise AsdpoolError(f"{text}: is of DCASE {years(held)}, not {year}; correct YEAR=")
        if all(source.is_wrong for source in found):
            raise AsdpoolError(f"{found[0].path}: {WRONG_2022_LIST}")
        sources += found
    return Truth(tuple(sources))


def _key(section: Section) -> Section:
    return machine_key(section[0]), section[1]


def _absent(expected: Iterable[Section], found: Iterable[Section]) -> str:
    keys = set(map(_key, found))
    return some_of([section_name(*key) for key in sorted(expected) if _key(key) not in keys])


def _overrules(source: TruthFiles, entry: Entry) -> bool:
    known = source.sections.get(_key((entry.machine, entry.section)), {}) if entry.label else {}
    label, domain = known.get(parse_name(entry.path).stem, (entry.label, ""))
    return label != entry.label or bool(domain and entry.domain not in ("", domain))


def _came_labelled(entries: Sequence[Entry]) -> list[Section]:
    """The evaluation sections whose anonymous clips have labels, as from a download."""
    tests = (e for e in entries if e.part == "eval" and e.split == "test" and e.label)
    samples = {(entry.machine, entry.section): entry.path for entry in tests}
    return [key for key, path in samples.items() if not parse_name(path).label]


def _label_section(
    section: list[Entry], key: Section, source: TruthFiles, edition: int | None
) -> list[Entry]:
    """The test clips of one section, with the label and the domain of each file name."""
    name, known = section_name(*key), source.sections.get(_key(key), {})
    parsed = [parse_name(entry.path) for entry in section]
    stems = Counter(clip.stem for clip in parsed)
    if all(entry.label for entry in section) and known.keys().isdisjoint(stems):
        # Clips under their labelled names cannot be joined to the ground truth, but can be counted.
        listed = Counter(label for label, _ in known.values())
        found = Counter(entry.label for entry in section)
        if listed and found != listed:
            raise AsdpoolError(
                f"{source.path}: lists {listed['normal']} normal and {listed['anomaly']} anomalous "
                f"clips of {name}, not {found['normal']} and {found['anomaly']}; check the clips"
            )
        return section
    if not known:
        raise AsdpoolError(f"{source.path}: has no labels for {name}; add them, or leave it out")
    extra, missing = sorted(stems - Counter(known.keys())), sorted(known.keys() - stems)
    if extra or missing:
        cause = f"has no label for {some_of(extra)}" if extra else f"lacks {some_of(missing)}"
        raise AsdpoolError(
            f"{source.path}: {name} {cause}; the official score needs each of its clips once, so "
            "check their names and the ground truth's year"
        )
    labelled = []
    for entry, clip in zip(section, parsed, strict=True):
        label, domain = known[clip.stem]
        if clip.form == "section" and not (domain or entry.domain):
            raise AsdpoolError(
                f"{source.path}: has no domains for {name}; put ground_truth_data and "
                "ground_truth_domain side by side, as in the evaluator's repository"
            )
        # With the year certain, only a label in the clip's name can contradict the ground truth.
        given = clip if edition and entry.part == "eval" and entry.label else entry
        for said, true in ((given.label, label), (given.domain, domain)):
            if said and true and said != true:
                raise AsdpoolError(
                    f"{source.path}: says that {entry.path} of {name} is {true}, but the data set "
                    f"says {said}; correct one of them"
                )
        labelled.append(replace(entry, label=label, domain=domain or entry.domain))
    return labelled
