"""The folder that an edition is downloaded to: adding and removing archives and labels."""

import json
import os
import shutil
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from humanize import naturalsize

from asdpool.common.errors import AsdpoolError, some_of
from asdpool.common.files import free_bytes, refuse_loop, sync_folder, write_file
from asdpool.data.downloads import RECEIPT, ArchiveStatus, Credit, Receipt, md5_of, read_receipt
from asdpool.data.layouts.editions import MACHINES
from asdpool.fetch.catalogue import LIST_NAME, DcaseArchive, ZenodoRecord, select_archives
from asdpool.fetch.labels import LabelFiles
from asdpool.fetch.origins import RemoteFile
from asdpool.fetch.unpack import is_clip, machine_members, open_zip, unpack

WORK_FOLDER = ".asdpool-download"  # hidden, and so never listed as data


def check_room(folder: Path, needed: int, what: str) -> None:
    if needed > (free := free_bytes(folder)):
        raise AsdpoolError(
            f"{folder}: {what} needs about {naturalsize(needed)}, but only {naturalsize(free)} are "
            "free; make room, choose another disk, or limit it with --machine or --part"
        )


def check_is_folder(path: Path) -> None:
    refuse_loop(path)
    nearest = next(filter(os.path.lexists, (path.absolute(), *path.absolute().parents)))
    if not os.path.isdir(nearest):
        raise AsdpoolError(f"{nearest}: is not a folder; give --to another path")


class EditionFolder:
    """A snapshot of the folder's receipt. Only the holder of the folder's lock may change it."""

    def __init__(self, path: Path, edition: int) -> None:
        check_is_folder(path)
        self.path, self.work = path, path / WORK_FOLDER
        self.staging = self.work / "unpacking"
        # Listed first: another download writes its receipt before any of the files that it owns.
        names = os.listdir(path) if path.is_dir() else []
        self.receipt = read_receipt(path) or Receipt(edition)
        if self.receipt.edition != edition:
            raise AsdpoolError(f"{path}: holds DCASE {self.receipt.edition}; choose another folder")
        self._refuse_other_data(names)

    def _refuse_other_data(self, names: Iterable[str]) -> None:
        """Refuse a folder with other DCASE data: all years would be scored as one data set."""
        if os.path.exists((above := self.path.resolve().parent) / RECEIPT):
            raise AsdpoolError(f"{self.path}: lies in the download {above}; choose one beside it")
        ours = {status.machine for status in self.receipt.archives.values()}
        ours |= {name.partition("/")[0] for name in self.receipt.labels}
        ours |= {LIST_NAME} if self.receipt.edition == 2020 else set()  # no other year has it
        if others := sorted(
            name
            for name in set(names) - ours
            if (name.casefold() in MACHINES and any((self.path / name).glob("*")))
            or name.lower().startswith(("ground_truth_d", LIST_NAME))
            or os.path.exists(self.path / name / RECEIPT)
        ):
            raise AsdpoolError(
                f"{self.path}: already holds {some_of(others)}, which may be of another edition; "
                "give --to a folder of its own"
            )

    def contents(self, archive: DcaseArchive) -> dict[str, int]:
        """The sizes of the files that an archive put in the machine's folder, if any."""
        try:
            sizes = json.loads((self.work / f"{archive.key}.json").read_bytes())
            return {name: int(size) for name, size in sizes.items()}
        except (OSError, ValueError, TypeError, AttributeError):
            return {}

    def remove(self, archive: DcaseArchive) -> None:
        """Delete the files that only this archive brought, unless they have changed in size."""
        machine, archives = (self.path / archive.machine).resolve(), self.receipt.archives
        siblings = select_archives(archive.edition, archive.machine)
        others = [other for other in siblings if other != archive and other.key in archives]
        sizes = self.contents(archive)
        names = set(sizes).difference(*map(self.contents, others))
        for name in names:
            with suppress(FileNotFoundError):
                file = machine / name
                if file.resolve() == file and file.stat().st_size == sizes[name]:
                    file.unlink()
        for folder in (*sorted({(machine / name).parent for name in names}, reverse=True), machine):
            with suppress(OSError):  # it holds something else too
                folder.rmdir()
        if others or not machine.exists():
            archives.pop(archive.key, None)
        elif archive.key in archives:  # or what is left there would pass for another edition
            archives[archive.key].clips = {}
        self.receipt.write(self.path)
        (self.work / f"{archive.key}.json").unlink(missing_ok=True)

    def unpacked_from(self, archive: DcaseArchive) -> RemoteFile | None:
        """The file that the archive was unpacked from, if all its clips are still there."""
        status, sizes = self.receipt.archives.get(archive.key), self.contents(archive)
        if not (status and status.state == "done" and sizes):
            return None
        folder, clips = os.path.join(self.path, archive.machine, ""), filter(is_clip, sizes)
        with suppress(OSError):
            if all(os.path.getsize(folder + name) == sizes[name] for name in clips):
                return RemoteFile(archive, status.file, status.size, status.md5)
        return None

    def partial(self, remote: RemoteFile) -> Path:
        return self.work / f"{remote.name}.part"

    def stored_record(self, number: int) -> ZenodoRecord:
        known = self.receipt.credits.get(str(number))
        return ZenodoRecord(number, **vars(known)) if known else ZenodoRecord.link(number)

    def register(self, files: Sequence[RemoteFile], records: Iterable[ZenodoRecord]) -> None:
        """Enter the coming files in the receipt, so that the folder is refused until it has them.

        Entries of an earlier download are dropped if nothing of their machine and part arrived.
        """
        archives = self.receipt.archives
        begun = {
            (status.machine, status.part)
            for status in archives.values()
            if status.state != "wanted" and os.path.lexists(self.path / status.machine)
        }
        for key in [key for key, old in archives.items() if (old.machine, old.part) not in begun]:
            del archives[key]
        for file in files:
            archive, earlier = file.archive, archives.get(file.archive.key)
            status = ArchiveStatus(archive.machine, archive.part, file.name, file.size, file.md5)
            status.state = "begun" if earlier and earlier.state != "wanted" else "wanted"
            archives[archive.key] = status
        for record in records:
            if record.text or str(record.number) not in self.receipt.credits:
                self.receipt.credits[str(record.number)] = Credit(record.licence, record.citation)
        self.receipt.write(self.path)
        shutil.rmtree(self.staging, ignore_errors=True)

    def add_labels(self, labels: LabelFiles) -> None:
        """Write the label files, except any that the user has changed or put there."""
        ours = self.receipt.labels.keys() - self.receipt.changed_labels(self.path)
        self.receipt.labels = {name: md5_of(content) for name, content in labels.files.items()}
        self.receipt.labels_from = labels.source
        self.receipt.write(self.path)
        for name, content in labels.files.items():
            if name in ours or not os.path.exists(self.path / name):
                write_file(self.path / name, content)

    def add(self, remote: RemoteFile, file: Path, source: str) -> None:
        """Unpack a verified archive in `staging`, then move its files into the machine's folder."""
        archive, staging = remote.archive, self.staging
        try:
            with open_zip(file, source) as packed:
                members = machine_members(packed, archive.machine, remote.size, source)
                sizes = {name: member.file_size for name, member in members.items()}
                check_room(self.path, sum(sizes.values()), f"unpacking {remote.name}")
                unpack(packed, members, staging, source)
            status = self.receipt.archives[archive.key]
            status.state = "begun"
            self.receipt.write(self.path)
            self._place(archive, staging, sizes)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        status.clips = dict(Counter(name.rpartition("/")[0] for name in filter(is_clip, sizes)))
        status.state = "done"
        self.receipt.write(self.path)

    def _place(self, archive: DcaseArchive, staging: Path, sizes: Mapping[str, int]) -> None:
        machine = self.path / archive.machine
        for name in self.contents(archive).keys() - sizes.keys():
            # The earlier revision had this file, and the new one does not.
            if is_clip(name) and (machine / name).resolve().is_relative_to(machine.resolve()):
                (machine / name).unlink(missing_ok=True)
        write_file(self.work / f"{archive.key}.json", json.dumps(sizes))
        for name in sizes:
            (machine / name).parent.mkdir(parents=True, exist_ok=True)
            (machine / name).unlink(missing_ok=True)  # so that nothing is written through a link
            shutil.move(staging / name, machine / name)
        for folder in {machine, *((machine / name).parent for name in sizes)}:
            sync_folder(folder)
