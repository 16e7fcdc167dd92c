"""What a download will fetch and take, found without fetching audio or writing anything."""

import os
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from humanize import naturalsize

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import StrPath, free_bytes
from asdpool.fetch import catalogue
from asdpool.fetch.catalogue import GITHUB, LIST_RECORD, DcaseArchive, evaluator, select_archives
from asdpool.fetch.folder import EditionFolder, check_is_folder
from asdpool.fetch.labels import LabelFiles, read_labels
from asdpool.fetch.origins import FolderOrigin, RemoteFile, WebOrigin, mirror_setting

GROWTH = 1.5  # a guess at unpacked bytes for each packed one; each archive is checked exactly later


class DownloadPlan:
    """The chosen `files` of an edition, and those that `folder` is `missing`.

    `arrived` counts the bytes of the missing files that an interrupted download has left. Only the
    records that the folder lacks something of are fetched. The arguments are those of `download`.
    """

    def __init__(
        self,
        edition: int,
        to: StrPath,
        archives: Sequence[DcaseArchive],
        mirror: StrPath | None = None,
        labels: bool = True,
        as_mirror: bool = False,
    ) -> None:
        if not os.fspath(to):
            raise AsdpoolError("the folder to download to is empty; give --to a path")
        self.edition, self.folder, self.as_mirror = edition, Path(os.path.expanduser(to)), as_mirror
        check_is_folder(self.folder)
        held = None if as_mirror else EditionFolder(self.folder, edition)
        unpacked = {archive: held.unpacked_from(archive) if held else None for archive in archives}
        self.wants_labels = labels and any(archive.part == "eval" for archive in archives)
        has_labels = held and held.receipt.labels and not held.receipt.lost_labels(self.folder)
        self.lacks_labels = self.wants_labels and not has_labels

        numbers = sorted({archive.record for archive in archives})
        numbers += [LIST_RECORD] * (self.wants_labels and evaluator(edition) is None)
        lacking = {archive.record for archive in archives if not unpacked[archive]}
        lacking |= {LIST_RECORD} if self.lacks_labels else set()
        base = mirror_setting(mirror) if lacking else None  # or it need not be there any more
        self.origin = FolderOrigin(base, edition) if isinstance(base, Path) else WebOrigin(base)
        self.records = {
            n: held.stored_record(n) if held and n not in lacking else self.origin.record(n)
            for n in numbers
        }

        self.files, self.missing, self.arrived = list[RemoteFile](), list[RemoteFile](), 0
        for archive, file in unpacked.items():
            record = self.records[archive.record]
            if file is None or (record.text and archive.latest(record.files) != file.name):
                file = self.origin.find_file(archive, record)
                if held or _size(self.folder / file.path) != file.size:
                    self.missing.append(file)
                    partial = held.partial(file) if held else self.folder / f"{file.path}.part"
                    self.arrived += min(_size(partial), file.size)
            self.files.append(file)
        self.missing_size = sum(sizes := [file.size for file in self.missing]) - self.arrived
        # The peak in further bytes. One packed archive is kept at a time, and what a kill left
        # half unpacked is freed first.
        self.disk_needed = self.missing_size
        if held:
            packed = 0 if isinstance(base, Path) else max(sizes, default=0)
            freed = self.arrived + sum(map(_size, held.staging.rglob("*.wav")))
            self.disk_needed = max(0, int(GROWTH * sum(sizes)) + packed - freed)

    def describe(self) -> list[str]:
        """The size, the licence and the citation, as lines to print."""
        records = self.records.values()
        machines = ", ".join(dict.fromkeys(file.archive.machine for file in self.files))
        count = f"{len(self.files)} archive{'s' * (len(self.files) > 1)}"
        size = naturalsize(sum(file.size for file in self.files))
        lines = [
            f"DCASE {self.edition} Task 2: {machines}",
            f"Size: {size} in {count}, of which {naturalsize(self.missing_size)} are still to come",
            f"Disk: about {naturalsize(self.disk_needed)} more in {self.folder}, where "
            f"{naturalsize(free_bytes(self.folder))} are free",
            f"Licence: {'; '.join(dict.fromkeys(record.licence for record in records))}",
        ]
        if self.wants_labels and (repository := evaluator(self.edition)):
            limit = ", which does not allow passing them on" * (self.edition >= 2023)
            lines.append(f"Labels: from {GITHUB}/{repository}, under its own licence{limit}")
        lines += [f"Cite: {record.citation}" for record in records]
        return [*lines, "Cite also any papers that those pages name."]

    def check_labels(self, remedy: str) -> None:
        """Refuse a plan whose labels are not in the folder and cannot be fetched."""
        try:
            _ = self.lacks_labels and self.labels
        except AsdpoolError as error:
            raise AsdpoolError(f"{error} ({remedy})") from error

    @cached_property
    def labels(self) -> LabelFiles:
        """Fetched into memory on first use."""
        source, published = self.origin.labels(self.edition)
        return read_labels(self.edition, source, published, self.records.get(LIST_RECORD))


def _size(path: Path) -> int:
    return path.stat().st_size if os.path.isfile(path) else 0


def list_addresses(
    edition: int, machines: Iterable[str], parts: Iterable[str], mirror: str | None, labels: bool
) -> list[str]:
    """The address of each archive, then of the labels, without a mirror's login or query.

    A mirror that is a folder is ignored, since this list is for filling it.
    """
    archives = select_archives(edition, machines, parts)
    paths = [catalogue.file_path(archive.record, archive.name) for archive in archives]
    if labels and any(archive.part == "eval" for archive in archives):
        paths.append(catalogue.labels_path(edition))
    origin = WebOrigin(None if isinstance(base := mirror_setting(mirror), Path) else base)
    return [catalogue.address(path, origin.listed) for path in paths]
