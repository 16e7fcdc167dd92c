"""What a download will fetch and take, found without fetching audio or writing anything."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from humanize import naturalsize

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import StrPath, free_bytes
from asdpool.fetch.catalogue import (
    GITHUB,
    LIST_RECORD,
    evaluator,
    file_location,
    labels_location,
    select_archives,
)
from asdpool.fetch.folder import EditionFolder, check_is_folder, check_room
from asdpool.fetch.labels import LabelFiles, read_labels
from asdpool.fetch.origins import FolderOrigin, RemoteFile, WebOrigin, mirror_setting, open_origin
from asdpool.fetch.records import ZenodoRecord

GROWTH = 1.5  # a guess at unpacked bytes for each packed one; each archive is checked exactly later


@dataclass(frozen=True, repr=False)
class DownloadPlan:
    """The chosen `files` of an edition, and those that `folder` is `missing`.

    `arrived` counts the bytes of the missing files that an interrupted download has left, and
    `staged` those that it had unpacked, which are freed first.
    """

    edition: int
    folder: Path
    origin: WebOrigin | FolderOrigin
    records: Sequence[ZenodoRecord]
    files: Sequence[RemoteFile]
    missing: Sequence[RemoteFile]
    wants_labels: bool
    lacks_labels: bool
    as_mirror: bool = False
    arrived: int = 0
    staged: int = 0

    @property
    def missing_size(self) -> int:
        return sum(file.size for file in self.missing) - self.arrived

    @property
    def disk_needed(self) -> int:
        """An estimate of the peak in further bytes. One packed archive is kept at a time."""
        if self.as_mirror:
            return self.missing_size
        sizes = [file.size for file in self.missing]
        packed = max(sizes, default=0) if isinstance(self.origin, WebOrigin) else 0
        return max(0, int(GROWTH * sum(sizes)) + packed - self.arrived - self.staged)

    def describe(self) -> list[str]:
        """The size, the licence and the citation, as lines to print."""
        machines = ", ".join(dict.fromkeys(file.archive.machine for file in self.files))
        count = f"{len(self.files)} archive{'s' * (len(self.files) > 1)}"
        size = naturalsize(sum(file.size for file in self.files))
        lines = [
            f"DCASE {self.edition} Task 2: {machines}",
            f"Size: {size} in {count}, of which {naturalsize(self.missing_size)} are still to come",
            f"Disk: about {naturalsize(self.disk_needed)} more in {self.folder}, where "
            f"{naturalsize(free_bytes(self.folder))} are free",
            f"Licence: {'; '.join(dict.fromkeys(record.licence for record in self.records))}",
        ]
        if self.wants_labels and (repository := evaluator(self.edition)):
            limit = ", which does not allow passing them on" * (self.edition >= 2023)
            lines.append(f"Labels: from {GITHUB}/{repository}, under its own licence{limit}")
        lines += [f"Cite: {record.citation}" for record in self.records]
        return [*lines, "Cite also any papers that those pages name."]

    def check_disk(self) -> None:
        check_room(self.folder, self.disk_needed, "the download")

    def check_labels(self, remedy: str) -> None:
        """Refuse a plan whose labels are not in the folder and cannot be fetched."""
        try:
            if self.lacks_labels:
                _ = self.labels
        except AsdpoolError as error:
            raise AsdpoolError(f"{error} ({remedy})") from error

    @cached_property
    def labels(self) -> LabelFiles:
        """Fetched into memory on first use."""
        record = {record.number: record for record in self.records}.get(LIST_RECORD)
        return read_labels(self.edition, *self.origin.labels(self.edition), record)


def plan_download(
    edition: int,
    to: StrPath,
    machines: str | Iterable[str] = (),
    parts: str | Iterable[str] = (),
    *,
    mirror: StrPath | None = None,
    labels: bool = True,
    as_mirror: bool = False,
) -> DownloadPlan:
    """The plan for `download`. It fetches only the records that `to` lacks something of."""
    archives = select_archives(edition, machines, parts)
    wants_labels = labels and any(archive.part == "eval" for archive in archives)
    if not os.fspath(to):
        raise AsdpoolError("the folder to download to is empty; give --to a path")
    path = Path(os.path.expanduser(to))
    check_is_folder(path)
    folder = None if as_mirror else EditionFolder(path, edition)
    unpacked = {archive: folder.unpacked_from(archive) if folder else None for archive in archives}
    lacks_labels = wants_labels and not (folder and folder.has_labels())

    # For each record, whether any of its files is missing.
    lacking = dict.fromkeys(sorted({archive.record for archive in archives}), False)
    lacking |= {archive.record: True for archive in archives if not unpacked[archive]}
    if wants_labels and evaluator(edition) is None:
        lacking[LIST_RECORD] = lacks_labels
    known = {
        n: folder.stored_record(n) if folder and not lacks else None for n, lacks in lacking.items()
    }
    # With nothing to fetch, the mirror need not be there any more.
    is_idle = all(known.values()) and not lacks_labels
    origin = WebOrigin(None) if is_idle else open_origin(mirror, edition)
    records = {number: record or origin.record(number) for number, record in known.items()}

    files, missing, arrived = [], [], 0
    for archive, file in unpacked.items():
        record = records[archive.record]
        if file is None or (record.text and archive.latest(record.files) != file.name):
            file = origin.find_file(archive, record)
            whole = path / file.location.path
            if folder or _size(whole) != file.size:
                missing.append(file)
                partial = folder.partial(file) if folder else Path(f"{whole}.part")
                arrived += min(_size(partial), file.size)
        files.append(file)
    return DownloadPlan(
        edition=edition,
        folder=path,
        origin=origin,
        records=list(records.values()),
        files=files,
        missing=missing,
        wants_labels=wants_labels,
        lacks_labels=lacks_labels,
        as_mirror=as_mirror,
        arrived=arrived,
        staged=_tree_size(folder.staging) if folder else 0,
    )


def _size(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0


def _tree_size(root: Path) -> int:
    return sum(_size(Path(folder, name)) for folder, _, names in os.walk(root) for name in names)


def list_addresses(
    edition: int, machines: Iterable[str], parts: Iterable[str], mirror: str | None, labels: bool
) -> list[str]:
    """The address of each archive, then of the labels. Nothing is fetched.

    A mirror that is a folder is ignored, since this list is for filling it.
    """
    archives = select_archives(edition, machines, parts)
    locations = [file_location(archive.record, archive.name) for archive in archives]
    if labels and any(archive.part == "eval" for archive in archives):
        locations.append(labels_location(edition))
    base = mirror_setting(mirror)
    return list(map(WebOrigin(base if isinstance(base, str) else None).address, locations))
