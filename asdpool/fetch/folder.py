"""The folder that an edition is downloaded to: what it has already, and how more gets in."""

import json
import os
import re
import shutil
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from asdpool.common.errors import AsdpoolError, some_of
from asdpool.common.files import free_bytes, refuse_loop, sync_folder, write_file
from asdpool.data.layouts.editions import MACHINES
from asdpool.data.receipt import RECEIPT, Delivery, Receipt, md5_of, read_receipt
from asdpool.fetch.catalogue import LIST_NAME, DcaseArchive
from asdpool.fetch.labels import LabelFiles
from asdpool.fetch.origins import Parcel
from asdpool.fetch.records import ZenodoRecord
from asdpool.fetch.unpack import is_clip, machine_members, open_zip, unpack

WORK = ".asdpool-download"  # hidden, and so never listed as data


def size_text(size: float) -> str:
    unit, scale = ("GB", 1e9) if size >= 1e9 else ("MB", 1e6) if size >= 1e6 else ("kB", 1e3)
    return f"{size / scale:,.1f} {unit}"


def check_room(folder: Path, needed: int, what: str) -> None:
    if needed > (free := free_bytes(folder)):
        raise AsdpoolError(
            f"{folder}: {what} needs about {size_text(needed)}, but only {size_text(free)} are "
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
        self.path, self.work, self.staging = path, path / WORK, path / WORK / "unpacking"
        # Listed first: another download writes its receipt before any of the files that it owns.
        names = os.listdir(path) if path.is_dir() else []
        self.receipt = read_receipt(path) or Receipt(edition)
        if self.receipt.edition != edition:
            raise AsdpoolError(
                f"{path}: holds DCASE {self.receipt.edition}; give {edition} a folder of its own"
            )
        self._refuse_other_data(names)

    def _refuse_other_data(self, names: Iterable[str]) -> None:
        """Folders of different years look alike, and would be scored as one data set."""
        if os.path.exists((above := self.path.resolve().parent) / RECEIPT):
            raise AsdpoolError(
                f"{self.path}: lies in the download {above}; choose a folder beside it"
            )
        ours = {one.machine for one in self.receipt.archives.values()}
        ours |= {name.partition("/")[0] for name in self.receipt.labels}
        ours |= {LIST_NAME} if self.receipt.edition == 2020 else set()  # no other year has it
        if others := sorted(
            name
            for name in set(names) - ours
            if (name.casefold() in MACHINES and _holds_something(self.path / name))
            or name.lower().startswith(("ground_truth_d", LIST_NAME))
            or os.path.exists(self.path / name / RECEIPT)
        ):
            raise AsdpoolError(
                f"{self.path}: already holds {some_of(others)}, which may be of another edition; "
                "give --to a folder of its own"
            )

    def _contents(self, key: str) -> dict[str, int]:
        try:
            sizes = json.loads((self.work / f"{key}.json").read_bytes())
            return {name: int(size) for name, size in sizes.items()}
        except (OSError, ValueError, TypeError, AttributeError):
            return {}

    def contents(self, archive: DcaseArchive) -> dict[str, int]:
        """The sizes of the files that an archive put in the machine's folder, if any."""
        return self._contents(archive.key)

    def remove(self, archive: DcaseArchive) -> None:
        """Delete the files that only this archive brought, unless they have changed in size."""
        machine, archives = (self.path / archive.machine).resolve(), self.receipt.archives
        others = [k for k, one in archives.items() if one.machine == archive.machine]
        others = [key for key in others if key != archive.key]
        sizes = self.contents(archive)
        own = set(sizes).difference(*map(self._contents, others))
        for name in own:
            with suppress(FileNotFoundError):
                file = machine / name
                if file.resolve() == file and file.stat().st_size == sizes[name]:
                    file.unlink()
        for folder in (*sorted({(machine / name).parent for name in own}, reverse=True), machine):
            with suppress(OSError):  # it holds something else too
                folder.rmdir()
        if others or not machine.exists():
            archives.pop(archive.key, None)
        elif archive.key in archives:  # or what is left there would pass for another edition
            archives[archive.key].clips = {}
        self.receipt.write(self.path)
        (self.work / f"{archive.key}.json").unlink(missing_ok=True)

    def held(self, archive: DcaseArchive) -> Parcel | None:
        """The file that the archive was unpacked from, if all its clips are still there."""
        delivery, sizes = self.receipt.archives.get(archive.key), self.contents(archive)
        if not (delivery and delivery.state == "done" and sizes):
            return None
        folder = os.path.join(self.path, archive.machine, "")
        try:
            if any(
                os.path.getsize(folder + name) != sizes[name] for name in filter(is_clip, sizes)
            ):
                return None
        except OSError:
            return None
        return Parcel(archive, delivery.file, delivery.size, delivery.md5)

    def lacks(self, parcel: Parcel) -> bool:
        held = self.held(parcel.archive)
        return held is None or held.name != parcel.name

    def has_labels(self) -> bool:
        return bool(self.receipt.labels) and not self.receipt.lost_labels(self.path)

    def partial(self, parcel: Parcel) -> Path:
        return self.work / f"{parcel.name}.part"

    def credit(self, number: int) -> ZenodoRecord | None:
        known = self.receipt.credits.get(str(number))
        return ZenodoRecord(number, known["licence"], known["citation"]) if known else None

    def expect(self, parcels: Sequence[Parcel], records: Iterable[ZenodoRecord]) -> None:
        """Note what is to come, so that the folder is refused as data until it has come.

        What an earlier download never got to is forgotten, unless half of that part is there.
        """
        archives = self.receipt.archives
        begun = {
            (one.machine, one.part)
            for one in archives.values()
            if one.state != "wanted" and os.path.lexists(self.path / one.machine)
        }
        for key, one in list(archives.items()):
            if (one.machine, one.part) not in begun:
                del archives[key]
        for parcel in parcels:
            archive = parcel.archive
            earlier = archives.get(archive.key)
            archives[archive.key] = Delivery(
                archive.machine,
                archive.part,
                parcel.name,
                parcel.size,
                parcel.md5,
                "begun" if earlier and earlier.state != "wanted" else "wanted",
            )
        for record in records:
            if record.text or str(record.number) not in self.receipt.credits:
                credit = {"licence": record.licence, "citation": record.citation}
                self.receipt.credits[str(record.number)] = credit
        self.receipt.write(self.path)
        shutil.rmtree(self.staging, ignore_errors=True)

    def add_labels(self, labels: LabelFiles) -> None:
        """A file that the user has corrected, or put there, stays as it is."""
        ours = self.receipt.labels.keys() - self.receipt.changed_labels(self.path)
        self.receipt.labels = {name: md5_of(one) for name, one in labels.files.items()}
        self.receipt.labels_from = re.sub(r"://[^/]*@", "://", labels.source)  # without a password
        self.receipt.write(self.path)
        for name, content in labels.files.items():
            if name in ours or not os.path.exists(self.path / name):
                write_file(self.path / name, content)

    def add(self, parcel: Parcel, file: Path, source: str) -> None:
        """Unpack a verified archive out of sight, then move its files into the machine's folder."""
        archive, staging = parcel.archive, self.staging
        try:
            with open_zip(file, source) as packed:
                members = machine_members(packed, archive.machine, parcel.size, source)
                sizes = {name: member.file_size for name, member in members.items()}
                check_room(self.path, sum(sizes.values()), f"unpacking {parcel.name}")
                unpack(packed, members, staging, source)
            delivery = self.receipt.archives[archive.key]
            delivery.state = "begun"
            self.receipt.write(self.path)
            self._place(archive, staging, sizes)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        delivery.clips = dict(Counter(name.rpartition("/")[0] for name in filter(is_clip, sizes)))
        delivery.state = "done"
        self.receipt.write(self.path)

    def _place(self, archive: DcaseArchive, staging: Path, sizes: Mapping[str, int]) -> None:
        machine = self.path / archive.machine
        for name in self.contents(archive).keys() - sizes.keys():
            # Of a revision that this one replaces.
            if is_clip(name) and (machine / name).resolve().is_relative_to(machine.resolve()):
                (machine / name).unlink(missing_ok=True)
        write_file(self.work / f"{archive.key}.json", json.dumps(sizes))
        folders = {(machine / name).parent for name in sizes}
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
        for name in sizes:
            (machine / name).unlink(missing_ok=True)  # so that nothing is written through a link
            shutil.move(staging / name, machine / name)
        for folder in (*folders, machine):
            sync_folder(folder)


def _holds_something(path: Path) -> bool:
    return not path.is_dir() or any(path.iterdir())
