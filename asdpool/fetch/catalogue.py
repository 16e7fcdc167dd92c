"""Which files make up each edition, and where the organisers publish them. No network."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from operator import attrgetter
from typing import Literal

from asdpool.common.clips import Part
from asdpool.common.errors import AsdpoolError
from asdpool.data.layouts.editions import check_edition, official_sections

ZENODO, GITHUB = "https://zenodo.org", "https://github.com"
LIST_RECORD, LIST_NAME = 3951620, "eval_data_list.csv"  # the labels of 2020

Role = Literal["dev", "train", "test"]
_ROLES: tuple[Role, ...] = ("dev", "train", "test")
_RECORDS = {  # development, additional training, evaluation
    2020: (3678171, 3727685, 3841772),
    2021: (4562016, 4660992, 4884786),
    2022: (6355122, 6462969, 6586456),
    2023: (7882613, 7830345, 7860847),
    2024: (10902294, 11259435, 11363076),
    2025: (15097779, 15392814, 15519362),
    2026: (19336329, 20151556, 20437238),
}
_REVISED = {(2024, "train", "3DPrinter"), (2024, "train", "RoboticArm"), (2026, "dev", "ToyCar")}
_EVALUATORS = {  # HEAD where we know of no commit that holds the labels
    2021: ("y-kawagu/dcase2021_task2_evaluator", "HEAD"),
    2022: ("Kota-Dohi/dcase2022_evaluator", "de8719b7d35280ff3a39487c9d1003413eef7818"),
    2023: ("nttcslab/dcase2023_task2_evaluator", "HEAD"),
    2024: ("nttcslab/dcase2024_task2_evaluator", "b5d17f63769bf4372a5412a7ede1f814c9590047"),
    2025: ("nttcslab/dcase2025_task2_evaluator", "HEAD"),
    2026: ("nttcslab/dcase2026_task2_evaluator", "f6a94a2b5e614a9626c9d1ccff6df0705e6aaa75"),
}
_PARTS: dict[str, Part] = {"dev": "dev", "development": "dev", "eval": "eval", "evaluation": "eval"}


@dataclass(frozen=True)
class Location:
    """A published file. A mirror has the same `path` under another host or folder."""

    host: str
    path: str

    @property
    def url(self) -> str:
        return f"{self.host}/{self.path}"

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


def record_location(record: int) -> Location:
    return Location(ZENODO, f"api/records/{record}")


def file_location(record: int, name: str) -> Location:
    return Location(ZENODO, f"records/{record}/files/{name}")


def evaluator(edition: int) -> str | None:
    """The repository that holds an edition's labels. Those of 2020 are on Zenodo."""
    return _EVALUATORS[edition][0] if edition in _EVALUATORS else None


def labels_location(edition: int) -> Location:
    if edition not in _EVALUATORS:
        return file_location(LIST_RECORD, LIST_NAME)
    return Location(GITHUB, "{}/archive/{}.zip".format(*_EVALUATORS[edition]))


@dataclass(frozen=True)
class DcaseArchive:
    """One machine's clips: the development part, or the evaluation part's train or test clips."""

    edition: int
    machine: str
    role: Role

    @property
    def part(self) -> Part:
        return "dev" if self.role == "dev" else "eval"

    @property
    def key(self) -> str:
        """A name that stays the same across revisions."""
        return f"{self.machine}-{self.role}"

    @property
    def record(self) -> int:
        return _RECORDS[self.edition][_ROLES.index(self.role)]

    @property
    def stem(self) -> str:
        if self.role == "dev":
            return f"dev_{'data_' * (self.edition <= 2021)}{self.machine}"
        if self.edition == 2020:
            return f"eval_data_{self.role}_{self.machine}"
        return f"eval_data_{self.machine}_{self.role}"

    @property
    def name(self) -> str:
        """The file name of the latest revision that we know."""
        return f"{self.stem}{'_r2' * ((self.edition, self.role, self.machine) in _REVISED)}.zip"

    def latest(self, names: Collection[str]) -> str | None:
        """The highest revision among `names`, or None if we know of a later one."""
        pattern = re.compile(rf"{self.stem}(?:_r([0-9]{{1,3}}))?\.zip")
        matches = filter(None, map(pattern.fullmatch, (self.name, *names)))
        best = max(matches, key=lambda match: int(match[1] or 1))[0]
        return best if best in names else None


def select_archives(
    edition: int, machines: str | Iterable[str] = (), parts: str | Iterable[str] = ()
) -> list[DcaseArchive]:
    """An edition's archives, machine by machine. No `machines` or no `parts` means all."""
    check_edition(edition)
    wanted = set()
    for word in split_words(parts) or ("dev", "eval"):
        if word.casefold() not in _PARTS:
            raise AsdpoolError(f"there is no part {word!r}; give dev or eval")
        wanted.add(_PARTS[word.casefold()])
    archives = [
        DcaseArchive(edition, machine, role)
        for role in _ROLES
        for machine in dict(official_sections(edition, "dev" if role == "dev" else "eval"))
    ]
    archives = sorted((a for a in archives if a.part in wanted), key=attrgetter("machine"))
    known = {archive.machine.casefold(): archive.machine for archive in archives}
    chosen = split_words(machines)
    for name in chosen:
        if name.casefold() not in known:
            where = f"DCASE {edition}" + (f"'s {min(wanted)} part" if len(wanted) == 1 else "")
            choices = ", ".join(known.values())
            raise AsdpoolError(f"{where} has no machine {name!r}; choose from {choices}")
    keys = set(map(str.casefold, chosen)) or known.keys()
    return [archive for archive in archives if archive.machine.casefold() in keys]


def split_words(given: str | Iterable[object]) -> list[str]:
    """Split at commas and spaces. An empty text stays, so that it does not select everything."""
    texts = [given] if isinstance(given, str) else map(str, given)
    return [word for text in texts for word in text.replace(",", " ").split() or [text]]


@cache
def known_checksums() -> dict[str, str]:
    """MD5s by `Location.path`, for archives that come without their record. Some are unknown."""
    lines = files("asdpool.fetch").joinpath("checksums.md5").read_text("ascii").splitlines()
    return {path: md5 for md5, path in map(str.split, lines)}
