"""What a download adds to a listing: its edition, its labels, and whether it is whole."""

import os
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from asdpool.common.clips import Columns, Entry, columns_of, entries_of
from asdpool.common.errors import AsdpoolError, Note, some_of, warn
from asdpool.data.layouts.drafts import Draft
from asdpool.data.layouts.names import parse_name, portable
from asdpool.data.layouts.sections import settle
from asdpool.data.receipt import Delivery, Receipt, read_receipt
from asdpool.data.truth.matching import load_truth


@dataclass
class Downloaded:
    """A download's folder, as far as a listing covers it. `is_whole`: DATA holds that folder.

    `folders` are the listing's, and `counts` has their clips by machine and subfolder.
    """

    root: Path
    receipt: Receipt
    is_whole: bool
    folders: set[str] = field(default_factory=set)
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)

    @property
    def command(self) -> str:
        """The one that fetches these archives, and no other machine."""
        words = ["asdpool", "download", str(self.receipt.edition), "--to", str(self.root)]
        words += ["--machine", ",".join(sorted({one.machine for one in self.deliveries()}))]
        if len(parts := {one.part for one in self.deliveries()}) == 1:
            words += ["--part", *parts]
        return f"`{shlex.join(words)}`"

    def deliveries(self) -> list[Delivery]:
        machines = {machine for machine, _ in self.counts}
        archives = self.receipt.archives.values()
        return [one for one in archives if self.is_whole or one.machine in machines]


def find_downloads(
    data: Path, files: Iterable[str], edition: int | None = None
) -> list[Downloaded]:
    """The downloads that the `files` below `data` come from. An unfinished one is refused.

    `data` may be a download's folder, lie above or within it, or link to its machines.
    """
    top = Path(os.path.realpath(data))
    found: dict[Path, Downloaded | None] = {}

    def at(folder: Path) -> Downloaded | None:
        if (root := Path(os.path.realpath(folder))) not in found:
            receipt = read_receipt(root)
            found[root] = Downloaded(root, receipt, root.is_relative_to(top)) if receipt else None
        return found[root]

    at(top)
    for name, count in Counter(file.rpartition("/")[0] for file in files).items():
        # The machine's folder may be a link into a download, or out of one to another disk.
        for folder in (Path(os.path.abspath(data / name)), Path(os.path.realpath(data / name))):
            machine, download = folder.parent.name, at(folder.parent.parent)
            if download and machine in (one.machine for one in download.receipt.archives.values()):
                download.folders.add(portable(name))
                download.counts[machine, folder.name] += count
                break
    downloads = [one for one in found.values() if one and one.deliveries()]
    for download in downloads:
        _check(download, edition)
    return downloads


def _check(download: Downloaded, edition: int | None) -> None:
    if edition not in (None, download.receipt.edition):
        raise AsdpoolError(
            f"{download.root}: is a download of DCASE {download.receipt.edition}, not {edition}; "
            "leave out --edition, and give each edition a cache of its own"
        )
    if lacking := [one.file for one in download.deliveries() if one.state != "done"]:
        raise AsdpoolError(
            f"{download.root}: its download is not finished, and lacks {some_of(lacking)}; wait "
            f"for it, or run {download.command}"
        )


def settle_downloads(
    downloads: Sequence[Downloaded], drafts: Sequence[Draft]
) -> tuple[Columns, int | None]:
    """`settle` under the downloads' edition, with their labels on the evaluation clips."""
    if len({one.receipt.edition for one in downloads}) > 1:
        roots = some_of([str(one.root) for one in downloads])
        raise AsdpoolError(f"{roots} are downloads of several editions; give one at a time")
    try:
        columns, edition = settle(drafts, downloads[0].receipt.edition)
    except AsdpoolError as error:
        raise AsdpoolError(
            f"{downloads[0].root}: is a download of DCASE {downloads[0].receipt.edition}, but "
            f"{str(error).partition('; ')[0]}; keep other clips in a folder of their own"
        ) from error
    entries = entries_of(columns)
    labelled: dict[str, Entry] = {}
    for download in downloads:
        _note_other_clips(download)
        labelled |= {entry.path: entry for entry in _label(download, entries)}
    return columns_of(labelled.get(entry.path, entry) for entry in entries), edition


def _note_other_clips(download: Downloaded) -> None:
    """Supplemental clips are in no figure, so they may be deleted."""
    due: Counter[tuple[str, str]] = Counter()
    for one in download.deliveries():
        due.update({(one.machine, folder): count for folder, count in one.clips.items()})
    if len(download.counts) == 1 and not download.is_whole:  # DATA is one train or test folder
        due = Counter({key: due[key] for key in download.counts if key in due})
    if odd := [
        f"{'/'.join(key)} has {download.counts[key]} clips, not {due[key]}"
        for key in sorted(due)
        if download.counts[key] != due[key] and key[1] != "supplemental"
    ]:
        text = (
            f"clips were deleted or added ({some_of(odd)}), so the figures are not the official "
            f"ones; {download.command} restores deleted ones"
        )
        warn(Note(text, "data").about(str(download.root)))


def _label(download: Downloaded, entries: Iterable[Entry]) -> list[Entry]:
    """The download's anonymous test clips, with their labels, if it has any."""
    tests = [
        entry
        for entry in entries
        if entry.part == "eval" and entry.split == "test" and not entry.label
        if entry.path.rpartition("/")[0] in download.folders and parse_name(entry.path).form
    ]
    receipt = download.receipt
    if not tests or not receipt.labels:
        return []
    if lost := receipt.lost_labels(download.root):
        text = (
            f"its labels are not used, since {some_of(lost, 1)} went missing; "
            f"{download.command} restores them"
        )
        warn(Note(text, "labels").about(str(download.root)))
        return []
    remedy = f"run {download.command}, or move the labels away to go on without them"
    if changed := some_of(receipt.changed_labels(download.root), 1):
        remedy = f"for the published labels, delete {changed} and run {download.command}"
        text = f"its labels are used as they now are, changed since they came; {remedy}"
        warn(Note(text, "labels").about(str(download.root)))
    try:
        return load_truth(f"{receipt.edition}={download.root}").label(tests, receipt.edition)
    except AsdpoolError as error:
        raise AsdpoolError(f"{str(error).partition('; ')[0]}; {remedy}") from error
