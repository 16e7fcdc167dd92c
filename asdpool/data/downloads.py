"""What a download adds to a listing: its edition, its labels, and a check that it is whole."""

import os
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from asdpool.common.clips import Columns, Entry, columns_of, entries_of
from asdpool.common.errors import AsdpoolError, Note, some_of, warn
from asdpool.data.layouts.names import parse_name, portable
from asdpool.data.layouts.paths import PendingEntry
from asdpool.data.layouts.sections import finish_entries
from asdpool.data.receipt import ArchiveStatus, Receipt, read_receipt
from asdpool.data.truth.matching import load_truth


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


def find_downloads(
    data: Path, files: Iterable[str], edition: int | None = None
) -> list[ListedDownload]:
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
        if edition not in (None, download.receipt.edition):
            raise AsdpoolError(
                f"{download.root}: is a download of DCASE {download.receipt.edition}, not "
                f"{edition}; leave out --edition, and give each edition a cache of its own"
            )
        if lacking := [archive.file for archive in download.archives() if archive.state != "done"]:
            raise AsdpoolError(
                f"{download.root}: its download is not finished, and lacks {some_of(lacking)}; "
                f"wait for it, or run {download.command}"
            )
    return downloads


def finish_downloaded(
    downloads: Sequence[ListedDownload], clips: Sequence[PendingEntry]
) -> tuple[Columns, int | None]:
    """`finish_entries` under the downloads' edition, with their labels on the evaluation clips."""
    if len({download.receipt.edition for download in downloads}) > 1:
        roots = some_of([str(download.root) for download in downloads])
        raise AsdpoolError(f"{roots} are downloads of several editions; give one at a time")
    try:
        columns, edition = finish_entries(clips, downloads[0].receipt.edition)
    except AsdpoolError as error:
        raise AsdpoolError(
            f"{downloads[0].root}: is a download of DCASE {downloads[0].receipt.edition}, but "
            f"{str(error).partition('; ')[0]}; keep other clips in a folder of their own"
        ) from error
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
