"""The editions of DCASE Task 2: which of them a listing can be, and each section's part."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

from asdpool.common.clips import Entry, Part, section_name
from asdpool.common.errors import AsdpoolError, some_of
from asdpool.data.layouts.names import ClipName, parse_name

EDITIONS = frozenset(range(2020, 2027))
_SINCE_2021 = EDITIONS - {2020}
_ONLY_2021 = frozenset({2021})
_SINCE_2022 = _SINCE_2021 - _ONLY_2021

_MIMII = "fan pump slider valve"
_MACHINES_2021 = f"ToyCar ToyTrain gearbox {_MIMII}"
_MACHINES_2022 = "ToyCar ToyTrain bearing fan gearbox slider valve"
_SECTIONS: tuple[tuple[int, Part, str, str], ...] = (
    (2020, "dev", "ToyCar", "01 02 03 04"),
    (2020, "eval", "ToyCar", "05 06 07"),
    (2020, "dev", "ToyConveyor", "01 02 03"),
    (2020, "eval", "ToyConveyor", "04 05 06"),
    (2020, "dev", _MIMII, "00 02 04 06"),
    (2020, "eval", _MIMII, "01 03 05"),
    (2021, "dev", _MACHINES_2021, "00 01 02"),
    (2021, "eval", _MACHINES_2021, "03 04 05"),
    (2022, "dev", _MACHINES_2022, "00 01 02"),
    (2022, "eval", _MACHINES_2022, "03 04 05"),
    (2023, "dev", _MACHINES_2022, "00"),
    (2023, "eval", "ToyDrone ToyNscale ToyTank Vacuum bandsaw grinder shaker", "00"),
    (2024, "dev", _MACHINES_2022, "00"),
    (2024, "eval", "3DPrinter AirCompressor BrushlessMotor HairDryer HoveringDrone", "00"),
    (2024, "eval", "RoboticArm Scanner ToothBrush ToyCircuit", "00"),
    (2025, "dev", _MACHINES_2022, "00"),
    (2025, "eval", "AutoTrash BandSealer CoffeeGrinder HomeCamera Polisher ScrewFeeder", "00"),
    (2025, "eval", "ToyPet ToyRCCar", "00"),
    (2026, "dev", "ToyCar ToyCarEmu bearingEmu fan gearboxEmu sliderEmu valveEmu", "00"),
    (2026, "eval", "BlowerDustCollector Sander SewingMachine ToothBrush ToyDrone", "00"),
)
MACHINES = frozenset(name.casefold() for _, _, names, _ in _SECTIONS for name in names.split())

WRONG_2022_LIST = (
    "the baseline's list and the attribute tables of 2022 give wrong labels and domains for ToyCar "
    "and ToyTrain; use ground_truth_data and ground_truth_domain of Kota-Dohi/dcase2022_evaluator"
)


def machine_key(machine: str) -> str:
    """A machine's name without the enclosing folders that tell it from a namesake."""
    return machine.rpartition("/")[2].casefold()


@cache
def official_parts(machine: str, section: str) -> dict[int, Part]:
    """The section's part in each edition that has it."""
    return {
        year: part
        for year, part, machines, sections in _SECTIONS
        if machine_key(machine) in machines.casefold().split() and section in sections.split()
    }


def official_sections(edition: int, part: Part) -> list[tuple[str, str]]:
    """The machines and sections of one part, as the organisers spell them."""
    return sorted(
        (machine, section)
        for year, row_part, machines, sections in _SECTIONS
        if (year, row_part) == (edition, part)
        for machine in machines.split()
        for section in sections.split()
    )


def check_edition(edition: int | None) -> None:
    if edition is not None and edition not in EDITIONS:
        raise AsdpoolError(
            f"there is no edition {edition}; give a year from {min(EDITIONS)} to {max(EDITIONS)}"
        )


def years(editions: Iterable[int]) -> str:
    """Editions for a message, as in ``2023 or 2026``."""
    return " or ".join(map(str, sorted(editions)))


def possible_editions(entries: Sequence[Entry], edition: int | None = None) -> frozenset[int]:
    """The editions that the names allow: all where none is a DCASE name, one if it is given."""
    return _allowed(_dcase_named(entries), edition)


def is_named_as_2021(entries: Iterable[Entry]) -> bool:
    """Whether a clip has a name or a folder that only DCASE 2021 uses."""
    return any(_form_editions(entry, name) == _ONLY_2021 for entry, name in _dcase_named(entries))


def with_parts(
    entries: Sequence[Entry], edition: int | None, *, guess_2021: bool = True
) -> tuple[list[Entry], int | None]:
    """The entries with their parts, and the edition if it was given or only one is possible.

    Without `guess_2021`, names that later editions could have too are not read as that year's.
    """
    named = _dcase_named(entries)
    possible = _allowed(named, edition, guess_2021=guess_2021 or edition is not None)
    tests = [(entry, name) for entry, name in named if entry.split == "test"]
    sections = {(entry.machine, entry.section) for entry, _ in named}
    # Only 2021 has no attributes in its test names, but generated data often has none either.
    is_bare = {name.has_attributes for _, name in tests} == {False} and possible > _ONLY_2021
    if is_bare and all(2021 in official_parts(*key) for key in sections):
        raise AsdpoolError(
            "the test clips are named without attributes, as in DCASE 2021, whose metric differs "
            "from that of later years; give their year with --edition"
        )
    if edition in _SINCE_2021 and not named and not any(entry.domain for entry in entries):
        raise AsdpoolError(
            f"the metric of DCASE {edition} needs source and target domains, which these clips "
            "do not have; leave out --edition"
        )
    labelled: dict[tuple[str, str], set[bool]] = {key: set() for key in sorted(sections)}
    for entry, name in tests:
        labelled[entry.machine, entry.section].add(bool(name.label))
    parts = {key: _part(*key, possible, seen) for key, seen in labelled.items()}
    toys = (key for key in parts if machine_key(key[0]) in ("toycar", "toytrain"))
    suspect = [section_name(*key) for key in toys if True in labelled[key] and parts[key] == "eval"]
    if suspect and 2022 in possible:
        raise AsdpoolError(
            f"{some_of(suspect)}: evaluation clips have labelled names, but {WRONG_2022_LIST}, "
            "with the clips under their anonymous names"
        )
    found = ((entry, parts.get((entry.machine, entry.section), "unknown")) for entry in entries)
    entries = [entry if part == entry.part else replace(entry, part=part) for entry, part in found]
    return entries, min(possible) if len(possible) == 1 else None


def _dcase_named(entries: Iterable[Entry]) -> list[tuple[Entry, ClipName]]:
    return [(entry, name) for entry in entries if (name := parse_name(entry.path)).form]


def _form_editions(entry: Entry, name: ClipName) -> frozenset[int]:
    """The editions that name a clip in this way."""
    if name.form == "id":
        return EDITIONS - _SINCE_2021
    if name.split != "test" or entry.split == "supplemental":
        return _SINCE_2021
    folder = entry.path.rpartition("/")[0].rpartition("/")[2].casefold()
    if folder in ("source_test", "target_test") or (name.domain and not name.label):
        return _ONLY_2021
    if not name.domain or (name.has_attributes and entry.section < "03"):
        return _SINCE_2022
    return _SINCE_2021


def _allowed(
    named: Sequence[tuple[Entry, ClipName]], edition: int | None, *, guess_2021: bool = True
) -> frozenset[int]:
    """The editions that all names allow. Those that contradict each other are refused."""
    check_edition(edition)
    examples: dict[frozenset[int], str] = {}  # for each set of editions, what points to it
    for entry, name in named:
        examples.setdefault(_form_editions(entry, name), entry.path)
    if not guess_2021 and _SINCE_2021 in examples and _ONLY_2021 not in examples:
        examples.setdefault(_SINCE_2022, examples[_SINCE_2021])
    by_form = EDITIONS.intersection(*examples)
    for key in dict.fromkeys((entry.machine, entry.section) for entry, _ in named):
        # A section that no edition of this form has is the user's, and rules out nothing.
        if editions := by_form.intersection(official_parts(*key)):
            examples.setdefault(editions, section_name(*key))
    possible = EDITIONS if edition is None else frozenset({edition})
    for editions, example in examples.items():
        if not possible & editions:
            remedy = "correct --edition or leave it out, and " * (edition is not None)
            raise AsdpoolError(
                f"{example} is named as in DCASE {years(editions)}, not {years(possible)}; "
                f"{remedy}keep each edition in a folder of its own"
            )
        possible &= editions
    return possible


def _part(machine: str, section: str, possible: frozenset[int], labelled: set[bool]) -> Part:
    """`labelled` holds, for the section's test clips, whether their names give a label."""
    if labelled == {False}:
        return "eval"
    official = {part for year, part in official_parts(machine, section).items() if year in possible}
    if len(official) == 1:
        return official.pop()
    if possible <= {2021, 2022} and "03" <= section <= "05":
        return "eval"
    return "dev" if labelled == {True} else "unknown"
