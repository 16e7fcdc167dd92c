"""The library's `download`: what it will fetch and take, and fetching it."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from humanize import naturalsize

from asdpool.common.errors import AsdpoolError, Note, some_of, warn
from asdpool.common.files import StrPath, free_bytes, system_lock, write_file
from asdpool.common.progress import Say, silent
from asdpool.data.dataset import find_dataset
from asdpool.data.downloads import md5_of
from asdpool.fetch import catalogue
from asdpool.fetch.catalogue import EVALUATORS, LIST_RECORD, DcaseArchive, select_archives
from asdpool.fetch.folder import WORK_FOLDER, EditionFolder, check_is_folder, check_room
from asdpool.fetch.labels import LabelFiles, read_labels
from asdpool.fetch.origins import FolderOrigin, RemoteFile, WebOrigin, mirror_setting

GROWTH = 1.5  # a guess at unpacked bytes for each packed one; each archive is checked exactly later


def download(
    edition: int,
    to: StrPath,
    *,
    machines: str | Iterable[str] = (),
    parts: str | Iterable[str] = (),
    mirror: StrPath | None = None,
    labels: bool = True,
    as_mirror: bool = False,
    say: Say = silent,
) -> Path:
    """Fetch what the folder `to` lacks of an edition of DCASE Task 2, and return that folder.

    `run` and `extract_frames` then take the edition and the evaluation labels from it.

    Parameters
    ----------
    edition
        The year, 2020 to 2026. A folder holds one edition.
    machines, parts
        Only these machines, and only ``"dev"`` or ``"eval"``. A later call can add others.
    mirror
        An address or a folder that stands in for Zenodo and GitHub. By default ASDPOOL_MIRROR.
    labels
        False leaves out the evaluation labels.
    as_mirror
        Keep the files packed, so that `to` can be another machine's `mirror`.
    say
        Gets the size, licence and citation first, and then a line for each archive: try `print`.
    """
    archives = select_archives(edition, machines, parts)
    plan = DownloadPlan(edition, to, archives, mirror, labels, as_mirror)
    for line in plan.describe():
        say(line)
    plan.run(say)
    return plan.folder


class DownloadPlan:
    """The chosen `files` of an edition, and those that `folder` is `missing`.

    Planning writes nothing, and fetches only the records that the folder lacks something of. The
    arguments are those of `download`.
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
        numbers += [LIST_RECORD] * (self.wants_labels and edition not in EVALUATORS)
        lacking = {archive.record for archive in archives if not unpacked[archive]}
        lacking |= {LIST_RECORD} if self.lacks_labels else set()
        base = mirror_setting(mirror) if lacking else None  # or it need not be there any more
        self.origin = FolderOrigin(base, edition) if isinstance(base, Path) else WebOrigin(base)
        self.records = {
            n: held.stored_record(n) if held and n not in lacking else self.origin.record(n)
            for n in numbers
        }

        self.files, self.missing = list[RemoteFile](), list[RemoteFile]()
        arrived = 0  # bytes that an interrupted download has left
        for archive, file in unpacked.items():
            record = self.records[archive.record]
            if file is None or (record.text and archive.latest(record.files) != file.name):
                file = self.origin.find_file(archive, record)
                if held or _size(self.folder / file.path) != file.size:
                    self.missing.append(file)
                    partial = held.partial(file) if held else self.folder / f"{file.path}.part"
                    arrived += min(_size(partial), file.size)
            self.files.append(file)
        self.missing_size = sum(sizes := [file.size for file in self.missing]) - arrived
        # The peak in further bytes. One packed archive is kept at a time, and what a kill left
        # half unpacked is freed first.
        self.disk_needed = self.missing_size
        if held:
            packed = 0 if isinstance(base, Path) else max(sizes, default=0)
            freed = arrived + sum(map(_size, held.staging.rglob("*.wav")))
            self.disk_needed = max(0, int(GROWTH * sum(sizes)) + packed - freed)

    def describe(self) -> Iterator[str]:
        """The size, the licence and the citation, as lines to print."""
        machines = ", ".join(dict.fromkeys(file.archive.machine for file in self.files))
        count = f"{len(self.files)} archive{'s' * (len(self.files) > 1)}"
        size = naturalsize(sum(file.size for file in self.files))
        needed, free = naturalsize(self.disk_needed), naturalsize(free_bytes(self.folder))
        yield f"DCASE {self.edition} Task 2: {machines}"
        yield f"Size: {size} in {count}, {naturalsize(self.missing_size)} still to come"
        yield f"Disk: about {needed} more in {self.folder}, where {free} are free"
        yield from self.credits()

    def credits(self) -> Iterator[str]:
        yield f"Licence: {'; '.join(dict.fromkeys(r.licence for r in self.records.values()))}"
        if self.wants_labels and self.edition in EVALUATORS:
            limit = ", which does not allow passing them on" * (self.edition >= 2023)
            source = f"{catalogue.GITHUB}/{EVALUATORS[self.edition][0]}"
            yield f"Labels: from {source}, under its licence{limit}"
        yield from (f"Cite: {record.citation}" for record in self.records.values())
        yield "Cite also any papers that those pages name."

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

    def run(self, say: Say = silent) -> None:
        """Fetch what is missing. After any interruption, a new plan goes on from there."""
        check_room(self.folder, self.disk_needed, "the download")
        self.check_labels("download --no-labels goes on without labels")
        if unchecked := [remote.name for remote in self.missing if remote.md5 is None]:
            text = f"no checksum is known for {some_of(unchecked)}, so only their CRCs are checked"
            warn(Note(text, "download"))
        try:
            with _locked(self.folder, say):
                (self._fill_mirror if self.as_mirror else self._fill_folder)(say)
        except OSError as error:
            cause = f"{error.filename or self.folder}: {error.strerror or error}"
            raise AsdpoolError(f"{cause}; mend that, and the same command goes on") from error

    def _fill_folder(self, say: Say) -> None:
        folder = EditionFolder(self.folder, self.edition)  # another download may have just ended
        missing = [file for file in self.missing if folder.unpacked_from(file.archive) != file]
        folder.register(missing, self.records.values())
        if self.lacks_labels:
            folder.add_labels(self.labels)
        for remote in _announced(missing, say):
            file = self.origin.obtain(remote, partial := folder.partial(remote))
            folder.add(remote, file, remote.name if file == partial else str(file))
            partial.unlink(missing_ok=True)
        for remote in self.files:  # left by a kill just after the archive was noted as done
            folder.partial(remote).unlink(missing_ok=True)
        unfinished = {s.machine for s in folder.receipt.archives.values() if s.state != "done"}
        # Clips that do not match their labels are found now, and not by the first run.
        for machine in sorted({remote.archive.machine for remote in self.files} - unfinished):
            find_dataset(self.folder / machine)

    def _fill_mirror(self, say: Say) -> None:
        root = self.folder
        for record in self.records.values():
            if record.text:
                write_file(root / catalogue.record_path(record.number), record.text)
        if self.lacks_labels:
            write_file(root / catalogue.labels_path(self.edition), self.labels.published)
        held = (file for file in self.files if _size(root / file.path) == file.size > 0)
        intact = [file for file in held if file.md5 in (None, md5_of(root / file.path))]
        missing = [file for file in self.files if file not in intact]
        for remote in _announced(missing, say):
            target = root / remote.path
            target.parent.mkdir(parents=True, exist_ok=True)
            partial = Path(f"{target}.part")
            if (file := self.origin.obtain(remote, partial)) != partial:
                shutil.copyfile(file, partial)
            partial.replace(target)


@contextmanager
def _locked(folder: Path, say: Say) -> Iterator[None]:
    (folder / WORK_FOLDER).mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        try:
            held.enter_context(system_lock(folder / WORK_FOLDER / "lock", timeout=0))
        except TimeoutError:
            say(Note(f"Waiting for another download to {folder}", "download"))
            held.enter_context(system_lock(folder / WORK_FOLDER / "lock", timeout=-1))
        except (OSError, NotImplementedError):
            warn(Note(f"{folder}: cannot be locked; run one download to it at a time", "download"))
        yield


def _announced(files: list[RemoteFile], say: Say) -> Iterator[RemoteFile]:
    for number, remote in enumerate(files, 1):
        say(Note(f"[{number}/{len(files)}] {remote.name}, {naturalsize(remote.size)}", "download"))
        yield remote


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
