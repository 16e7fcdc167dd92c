"""What Zenodo says of a record: its files' sizes and checksums, its licence and its citation."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from asdpool.common.errors import AsdpoolError
from asdpool.fetch.catalogue import ZENODO

MAX_RECORD_BYTES = 4 << 20


class Stated(NamedTuple):
    size: int
    md5: str


@dataclass(frozen=True)
class ZenodoRecord:
    """`text` is the answer as it came. It is empty for a record that was not at hand."""

    number: int
    licence: str
    citation: str
    files: Mapping[str, Stated] = field(default_factory=dict, repr=False)
    text: bytes = field(default=b"", repr=False)


def unseen_record(number: int) -> ZenodoRecord:
    page = f"{ZENODO}/records/{number}"
    return ZenodoRecord(number, f"see {page}", f"see {page}")


def parse_record(text: bytes, number: int, source: str) -> ZenodoRecord:
    """Read the answer to ``api/records/NUMBER``, in Zenodo's own form or in InvenioRDM's."""
    try:
        content = json.loads(text)
        if int(content["id"]) != number:
            raise ValueError("it is another record")
        listed, about = content["files"], content["metadata"]
        entries = listed["entries"].values() if isinstance(listed, dict) else listed
        files = {str(one.get("key") or one["filename"]): _stated(one) for one in entries}
        return ZenodoRecord(number, _licence(about, number), _citation(content), files, text)
    except (
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise AsdpoolError(
            f"{source}: is not Zenodo's record {number} in JSON; check for a proxy or a login "
            "page in between, or fetch the files in another way and give their folder as --mirror"
        ) from error


def _stated(entry: Mapping[str, Any]) -> Stated:
    size = int(entry.get("size", entry.get("filesize")))
    md5 = entry["checksum"].lower().removeprefix("md5:")
    if not (0 <= size < 1 << 60 and re.fullmatch(r"[0-9a-f]{32}", md5)):
        raise ValueError("a file has no size or no MD5")
    return Stated(size, md5)


def _licence(about: Mapping[str, Any], number: int) -> str:
    rights = about.get("rights") or [about.get("license")]
    names = [one.get("id") if isinstance(one, dict) else one for one in rights]
    return ", ".join(name.upper() for name in names if name) or unseen_record(number).licence


def _citation(content: Mapping[str, Any]) -> str:
    about = content["metadata"]
    authors = "; ".join(one.get("person_or_org", one)["name"] for one in about.get("creators", ()))
    year = str(about.get("publication_date", "no date")).partition("-")[0]
    doi = content.get("doi") or f"10.5281/zenodo.{content['id']}"
    return f"{authors} ({year}). {about['title']}. Zenodo. https://doi.org/{doi}".lstrip()
