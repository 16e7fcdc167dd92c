"""The file in which a download says what its folder holds, and what is still to come."""

import hashlib
import io
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import write_file
from asdpool.common.text import read_text
from asdpool.data.layouts.editions import check_edition

RECEIPT = "asdpool-download.json"
VERSION = 1


@dataclass
class ArchiveStatus:
    """An archive is "begun" before its first file is in place, and "done" after its last."""

    machine: str
    part: str
    file: str
    size: int
    md5: str | None
    state: Literal["wanted", "begun", "done"] = "wanted"
    clips: dict[str, int] = field(default_factory=dict)  # the count in each subfolder


@dataclass
class Credit:
    licence: str
    citation: str


@dataclass
class Receipt:
    """`labels` has the MD5 of each label file, and `credits` is by Zenodo record."""

    edition: int
    archives: dict[str, ArchiveStatus] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    labels_from: str = ""
    credits: dict[str, Credit] = field(default_factory=dict)

    def write(self, folder: Path) -> None:
        content = {"version": VERSION, **asdict(self)}
        write_file(folder / RECEIPT, json.dumps(content, indent=1) + "\n")

    def lost_labels(self, folder: Path) -> list[str]:
        return [name for name in self.labels if not (folder / name).is_file()]

    def changed_labels(self, folder: Path) -> list[str]:
        present = (name for name in self.labels if (folder / name).is_file())
        return [name for name in present if md5_of(folder / name) != self.labels[name]]


def md5_of(content: bytes | Path) -> str:
    with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def read_receipt(folder: Path) -> Receipt | None:
    """None unless `folder` is a download's."""
    if not os.path.exists(path := folder / RECEIPT):
        return None
    import msgspec

    try:
        content = json.loads(read_text(path))
        if (version := content["version"]) == VERSION:
            receipt = msgspec.convert(content, Receipt)
            check_edition(receipt.edition)
            return receipt
    except (msgspec.ValidationError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise AsdpoolError(
            f"{path}: is damaged; download to a new folder, or delete this file and give "
            "--edition and --truth yourself"
        ) from error
    raise AsdpoolError(f"{path}: has version {version!r:.20}, not {VERSION}; upgrade asdpool")
