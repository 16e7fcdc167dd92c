"""What Zenodo says of a record: its files' sizes and checksums, its licence and its citation."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from msgspec import Meta, MsgspecError, Struct, convert

from asdpool.common.errors import AsdpoolError
from asdpool.fetch.catalogue import ZENODO

MAX_RECORD_BYTES = 4 << 20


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


def link_to_record(number: int) -> ZenodoRecord:
    page = f"see {ZENODO}/records/{number}"
    return ZenodoRecord(number, page, page)


def parse_record(text: bytes, number: int, source: str) -> ZenodoRecord:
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
        licence = ", ".join(filter(None, names)).upper() or link_to_record(number).licence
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
