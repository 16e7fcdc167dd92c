"""Which files make up each edition, where they are published, and what Zenodo says of them."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from operator import attrgetter
from typing import Annotated, Any, Literal

from msgspec import Meta, MsgspecError, Struct, convert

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
EVALUATORS = {  # each repository, and a commit that holds the labels if we know of one
    2021: ("y-kawagu/dcase2021_task2_evaluator", "HEAD"),
    2022: ("Kota-Dohi/dcase2022_evaluator", "de8719b7d35280ff3a39487c9d1003413eef7818"),
    2023: ("nttcslab/dcase2023_task2_evaluator", "HEAD"),
    2024: ("nttcslab/dcase2024_task2_evaluator", "b5d17f63769bf4372a5412a7ede1f814c9590047"),
    2025: ("nttcslab/dcase2025_task2_evaluator", "HEAD"),
    2026: ("nttcslab/dcase2026_task2_evaluator", "f6a94a2b5e614a9626c9d1ccff6df0705e6aaa75"),
}
_PARTS: dict[str, Part] = {"dev": "dev", "development": "dev", "eval": "eval", "evaluation": "eval"}


def record_path(record: int) -> str:
    """A published file is known by its path, which a mirror has under another host or folder."""
    return f"api/records/{record}"


def file_path(record: int, name: str) -> str:
    return f"records/{record}/files/{name}"


def address(path: str, mirror: str | None = None) -> str:
    return f"{mirror or (GITHUB if '/archive/' in path else ZENODO)}/{path}"


def labels_path(edition: int) -> str:
    if edition not in EVALUATORS:
        return file_path(LIST_RECORD, LIST_NAME)
    return "{}/archive/{}.zip".format(*EVALUATORS[edition])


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
    wanted = chosen_among(parts, _PARTS, "there is no part")
    archives = [
        DcaseArchive(edition, machine, role)
        for role in _ROLES
        if (part := _PARTS.get(role, "eval")) in wanted
        for machine in dict(official_sections(edition, part))
    ]
    archives.sort(key=attrgetter("machine"))
    known = {archive.machine.casefold(): archive.machine for archive in archives}
    where = f"DCASE {edition}" + (f"'s {min(wanted)} part" if len(wanted) == 1 else "")
    chosen = chosen_among(machines, known, f"{where} has no machine")
    return [archive for archive in archives if archive.machine in chosen]


def chosen_among(
    given: str | Iterable[object], known: Mapping[str, str], complaint: str
) -> set[str]:
    """The values of the given words, in any letter case, or of all if none is given."""
    for word in (words := split_words(given)):
        if word.casefold() not in known:
            choices = ", ".join(dict.fromkeys(known.values()))
            raise AsdpoolError(f"{complaint} {word!r}; choose from {choices}")
    return {known[word.casefold()] for word in words or known}


def split_words(given: str | Iterable[object]) -> list[str]:
    """Split at commas and spaces. An empty text stays, so that it does not select everything."""
    texts = [given] if isinstance(given, str) else map(str, given)
    return [word for text in texts for word in text.replace(",", " ").split() or [text]]


@cache
def known_checksums() -> dict[str, str]:
    """MD5s by published path, for archives that come without their record. Some are unknown."""
    lines = files("asdpool.fetch").joinpath("checksums.md5").read_text("ascii").splitlines()
    return {path: md5 for md5, path in map(str.split, lines)}


class PublishedFile(Struct):
    key: str
    size: Annotated[int, Meta(ge=0, lt=1 << 60)]
    checksum: Annotated[str, Meta(pattern=r"(?i)^(md5:)?[0-9a-f]{32}\Z")]

    @property
    def md5(self) -> str:
        return self.checksum[-32:].lower()


@dataclass(frozen=True)
class ZenodoRecord:
    """`text` is the server's answer. It and `files` are empty if the record was not fetched."""

    number: int
    licence: str
    citation: str
    files: Mapping[str, PublishedFile] = field(default_factory=dict, repr=False)
    text: bytes = field(default=b"", repr=False)

    @classmethod
    def link(cls, number: int) -> "ZenodoRecord":
        return cls(number, page := f"see {ZENODO}/records/{number}", page)


def parse_record(number: int, source: str, text: bytes) -> ZenodoRecord:
    """Read the answer to ``api/records/NUMBER``, in Zenodo's two forms or in InvenioRDM's."""
    try:
        content = json.loads(text)
        if convert(content["id"], int, strict=False) != number:
            raise ValueError("it is another record")
        listed, about = content["files"], content["metadata"]
        entries = listed["entries"].values() if isinstance(listed, dict) else listed
        entries = [{"key": e.get("filename"), "size": e.get("filesize")} | e for e in entries]
        files = {file.key: file for file in convert(entries, list[PublishedFile], strict=False)}
        rights = about.get("rights") or [about.get("license")]
        names = [right.get("id") if isinstance(right, dict) else right for right in rights]
        licence = ", ".join(filter(None, names)).upper() or ZenodoRecord.link(number).licence
        return ZenodoRecord(number, licence, _citation(content), files, text)
    except (MsgspecError, ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise AsdpoolError(
            f"{source}: is not Zenodo's record {number} in JSON; check for a proxy or a login "
            "page in between, or fetch the files in another way and give their folder as --mirror"
        ) from error


def _citation(content: Mapping[str, Any]) -> str:
    about = content["metadata"]
    authors = "; ".join(who.get("person_or_org", who)["name"] for who in about.get("creators", ()))
    year = str(about.get("publication_date", "no date")).partition("-")[0]
    doi = content.get("doi") or f"10.5281/zenodo.{content['id']}"
    return f"{authors} ({year}). {about['title']}. Zenodo. https://doi.org/{doi}".lstrip()
