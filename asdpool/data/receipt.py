"""The file in which a download says what its folder holds, and what is still to come."""

import hashlib
import io
import json
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal, get_args

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import write_file
from asdpool.common.text import read_text
from asdpool.data.layouts.editions import EDITIONS

RECEIPT = "asdpool-download.json"
VERSION = 1

State = Literal["wanted", "begun", "done"]


@dataclass
class Delivery:
    """One archive. It is "begun" before its first file is in place, and "done" after its last.

    `clips` counts its clips in each subfolder of the machine's folder.
    """

    machine: str
    part: str
    file: str
    size: int
    md5: str | None
    state: State = "wanted"
    clips: dict[str, int] = field(default_factory=dict)


@dataclass
class Receipt:
    """`labels` has the MD5 of each label file, and `credits` each record's licence and citation."""

    edition: int
    archives: dict[str, Delivery] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    labels_from: str = ""
    credits: dict[str, dict[str, str]] = field(default_factory=dict)

    def write(self, folder: Path) -> None:
        content = {"version": VERSION, **asdict(self)}
        write_file(folder / RECEIPT, json.dumps(content, indent=1) + "\n")

    def lost_labels(self, folder: Path) -> list[str]:
        return [name for name in self.labels if not (folder / name).is_file()]

    def changed_labels(self, folder: Path) -> list[str]:
        """The label files that are there, but no longer as they came."""
        paths = {name: folder / name for name in self.labels}
        return [n for n, path in paths.items() if path.is_file() and md5_of(path) != self.labels[n]]


def md5_of(content: bytes | Path) -> str:
    """Zenodo's kind of checksum."""
    with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def read_receipt(folder: Path) -> Receipt | None:
    """None unless `folder` is a download's."""
    path = folder / RECEIPT
    if not os.path.exists(path):
        return None
    try:
        content = json.loads(read_text(path))
        if (version := content.pop("version")) == VERSION:
            archives = {key: Delivery(**one) for key, one in content.pop("archives").items()}
            receipt = Receipt(archives=archives, **content)
            _check(receipt)
            return receipt
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise AsdpoolError(
            f"{path}: is damaged; download to a new folder, or delete this file and give "
            "--edition and --truth yourself"
        ) from error
    raise AsdpoolError(f"{path}: has version {version!r:.20}, not {VERSION}; upgrade asdpool")


def _check(receipt: Receipt) -> None:
    texts = [*receipt.labels.values()]
    texts += [one[key] for one in receipt.credits.values() for key in ("licence", "citation")]
    numbers = [receipt.edition]
    for one in receipt.archives.values():
        texts += [one.machine, one.part, one.file]
        numbers += [one.size, *one.clips.values()]
    if (
        receipt.edition not in EDITIONS
        or any(one.state not in get_args(State) for one in receipt.archives.values())
        or {*map(type, texts)} - {str}
        or {*map(type, numbers)} - {int}
    ):
        raise ValueError("a field has the wrong type or value")
