"""A download's receipt, and what it adds to a listing: the edition, the labels, and checks."""

import hashlib
import io
import json
import os
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from asdpool.common.clips import Columns, Entry, columns_of, entries_of
from asdpool.common.errors import AsdpoolError, Note, some_of, warn
from asdpool.common.files import read_text, write_file
from asdpool.data.layouts.editions import check_edition
from asdpool.data.layouts.names import parse_name, portable
from asdpool.data.layouts.paths import PendingEntry
from asdpool.data.layouts.sections import finish_entries
from asdpool.data.truth.matching import load_truth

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


@dataclass
class ListedDownload:
    """The part of a download's folder that a listing covers."""

    root: Path
    receipt: Receipt
    is_whole: bool  # DATA is that folder, or holds it
    folders: set[str] = field(default_factory=set)  # as the listing names them
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)  # by machine and subfolder

    def archives(self) -> list[ArchiveStatus]:
        machines = {machine for machine, _ in self.counts}
        archives = self.receipt.archives.values()
        return [archive for archive in archives if self.is_whole or archive.machine in machines]

    @property
    def command(self) -> str:
        """The command that fetches these archives, and no other machine's."""
        words = ["asdpool", "download", str(self.receipt.edition), "--to", str(self.root)]
        words += ["--machine", ",".join(sorted({archive.machine for archive in self.archives()}))]
        if len(parts := {archive.part for archive in self.archives()}) == 1:
            words += ["--part", *parts]
        return f"`{shlex.join(words)}`"


def find_downloads(data: Path, files: Iterable[str]) -> list[ListedDownload]:
    """The downloads that the `files` below `data` come from. An unfinished one is refused.

    `data` may be a download's folder, lie above or within it, or link to its machines.
    """
    top = Path(os.path.realpath(data))
    found: dict[Path, ListedDownload | None] = {}

    def download_at(folder: Path) -> ListedDownload | None:
        if (root := Path(os.path.realpath(folder))) not in found:
            receipt, is_whole = read_receipt(root), root.is_relative_to(top)
            found[root] = ListedDownload(root, receipt, is_whole) if receipt else None
        return found[root]

    download_at(top)
    for name, count in Counter(file.rpartition("/")[0] for file in files).items():
        # The machine's folder may be a link into a download, or out of one to another disk.
        for folder in (Path(os.path.abspath(data / name)), Path(os.path.realpath(data / name))):
            machine, download = folder.parent.name, download_at(folder.parent.parent)
            if download and any(a.machine == machine for a in download.receipt.archives.values()):
                download.folders.add(portable(name))
                download.counts[machine, folder.name] += count
                break
    downloads = [download for download in found.values() if download and download.archives()]
    for download in downloads:
        if lacking := [archive.file for archive in download.archives() if archive.state != "done"]:
            raise AsdpoolError(
                f"{download.root}: its download is not finished, and lacks {some_of(lacking)}; "
                f"wait for it, or run {download.command}"
            )
    return downloads


def finish_downloaded(
    downloads: Sequence[ListedDownload], clips: Sequence[PendingEntry], edition: int | None
) -> tuple[Columns, int | None]:
    """`finish_entries` under the downloads' edition, with their labels on the evaluation clips."""
    edition = edition or downloads[0].receipt.edition
    for download in (download for download in downloads if download.receipt.edition != edition):
        raise AsdpoolError(
            f"{download.root}: is a download of DCASE {download.receipt.edition}, not {edition}; "
            "of several editions give one at a time, without --edition, to a cache of its own"
        )
    columns, _ = finish_entries(clips, edition)
    entries = {entry.path: entry for entry in entries_of(columns)}
    for download in downloads:
        _note_changed_counts(download)
        entries |= {entry.path: entry for entry in _labelled_tests(download, entries.values())}
    return columns_of(entries.values()), edition


def _note_changed_counts(download: ListedDownload) -> None:
    """Note deleted or added clips, except supplemental ones, which are in no figure."""
    expected: Counter[tuple[str, str]] = Counter()
    for archive in download.archives():
        expected.update({(archive.machine, name): count for name, count in archive.clips.items()})
    is_one_folder = len(download.counts) == 1 and not download.is_whole
    if changed := [
        f"{'/'.join(key)} has {download.counts[key]} clips, not {expected[key]}"
        for key in sorted(expected.keys() & download.counts if is_one_folder else expected)
        if download.counts[key] != expected[key] and key[1] != "supplemental"
    ]:
        text = (
            f"{download.root}: clips were deleted or added ({some_of(changed)}), so the figures "
            f"are not the official ones; {download.command} restores deleted ones"
        )
        warn(Note(text, "data"))


def _labelled_tests(download: ListedDownload, entries: Iterable[Entry]) -> list[Entry]:
    """The download's anonymous test clips, with their labels, if it has any."""
    tests = [
        entry
        for entry in entries
        if entry.part == "eval" and entry.split == "test" and not entry.label
        if entry.path.rpartition("/")[0] in download.folders and parse_name(entry.path).form
    ]
    root, receipt = download.root, download.receipt
    if not tests or not receipt.labels:
        return []
    if lost := some_of(receipt.lost_labels(root), 1):
        text = f"{root}: its labels are not used, since {lost} went missing"
        warn(Note(f"{text}; {download.command} restores them", "labels"))
        return []
    remedy = f"run {download.command}, or move the labels away to go on without them"
    if changed := some_of(receipt.changed_labels(root), 1):
        remedy = f"for the published labels, delete {changed} and run {download.command}"
        text = f"{root}: its labels are used as they now are, changed since they came; {remedy}"
        warn(Note(text, "labels"))
    try:
        return load_truth(f"{receipt.edition}={root}").label(tests, receipt.edition)
    except AsdpoolError as error:
        raise AsdpoolError(f"{str(error).partition('; ')[0]}; {remedy}") from error
