"""Where the files come from: their publishers, a mirror on the web, or a folder of archives."""

import io
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO
from urllib.parse import urlsplit
from urllib.request import url2pathname

from asdpool.common.errors import AsdpoolError, Note, warn
from asdpool.common.files import StrPath
from asdpool.common.progress import progress
from asdpool.data.receipt import md5_of
from asdpool.fetch.catalogue import (
    DcaseArchive,
    Location,
    evaluator,
    file_location,
    known_checksums,
    labels_location,
    record_location,
)
from asdpool.fetch.records import MAX_RECORD_BYTES, ZenodoRecord, link_to_record, parse_record
from asdpool.fetch.transfer import fetch

MAX_EVALUATOR_BYTES = 256 << 20


@dataclass(frozen=True)
class RemoteFile:
    """The file that holds an archive, with the size and the MD5 that it must have."""

    archive: DcaseArchive
    name: str
    size: int
    md5: str | None

    @property
    def location(self) -> Location:
        return file_location(self.archive.record, self.name)


def _listed_file(archive: DcaseArchive, record: ZenodoRecord) -> RemoteFile:
    if (name := archive.latest(record.files)) is None:
        raise AsdpoolError(
            f"Zenodo's record {record.number} lists no {archive.name}; look at the record's page, "
            "and leave the machine out with --machine"
        )
    return RemoteFile(archive, name, record.files[name].size, record.files[name].md5)


class WebOrigin:
    """Zenodo and GitHub, or one server that has their paths below `base`."""

    def __init__(self, base: str | None) -> None:
        self._base = base

    def address(self, location: Location) -> str:
        return f"{self._base}/{location.path}" if self._base else location.url

    def _fetch(self, location: Location, out: BinaryIO, size: int, is_exact: bool = False) -> None:
        try:
            fetch(self.address(location), out, size, is_exact=is_exact)
        except AsdpoolError as error:
            raise AsdpoolError(
                f"{self.address(location)}: {error}; check the address and run the command again, "
                "which goes on from here, or fetch the files in another way and give their folder "
                "as --mirror"
            ) from error

    def _read(self, location: Location, limit: int) -> bytes:
        content = io.BytesIO()
        self._fetch(location, content, limit)
        return content.getvalue()

    def record(self, number: int) -> ZenodoRecord:
        location = record_location(number)
        return parse_record(self._read(location, MAX_RECORD_BYTES), number, self.address(location))

    def find_file(self, archive: DcaseArchive, record: ZenodoRecord) -> RemoteFile:
        return _listed_file(archive, record)

    def labels(self, edition: int) -> tuple[str, bytes | Path]:
        """The address of the file that holds an edition's labels, and its content."""
        location = labels_location(edition)
        return self.address(location), self._read(location, MAX_EVALUATOR_BYTES)

    def obtain(self, remote: RemoteFile, partial: Path) -> Path:
        """The verified archive, in `partial`, which may hold its beginning already."""
        url = self.address(remote.location)
        for is_last in (False, True):
            with partial.open("a+b") as out:
                if out.seek(0, os.SEEK_END) < remote.size:
                    self._fetch(remote.location, out, remote.size, is_exact=True)
            if md5_of(partial) == remote.md5:
                return partial
            partial.unlink()
            if not is_last:
                warn(Note(f"{url}: fails its checksum; fetching it again", "download"))
        raise AsdpoolError(
            f"{url}: twice lacked the MD5 that its record states, {remote.md5}; try again later, "
            "or use another --mirror"
        )


class FolderOrigin:
    """Files under their published paths, in a subfolder named after the year, or side by side."""

    def __init__(self, root: Path, edition: int) -> None:
        if not os.path.isdir(root):
            raise AsdpoolError(
                f"{root}: no such folder; a mirror is a folder, or an address that starts with "
                "http:// or https://"
            )
        self._root, self._flat = root, (root / str(edition), root)

    def _find(self, location: Location) -> Path | None:
        """The file in any of the usual places, with any ending that a browser or wget adds."""
        folders = ((self._root / location.path).parent, *self._flat)
        endings = ("", ".json", "?download=1")
        places = (folder / (location.name + ending) for folder in folders for ending in endings)
        return next(filter(os.path.isfile, places), None)

    def _require(self, location: Location, name: str = "") -> Path:
        if (path := self._find(location)) is None:
            raise AsdpoolError(
                f"{self._root}: holds no {name or location.name}; put {location.url} there, or "
                "limit the download with --machine or --part"
            )
        return path

    def record(self, number: int) -> ZenodoRecord:
        if path := self._find(record_location(number)):
            return parse_record(_read_at_most(path, MAX_RECORD_BYTES), number, str(path))
        return link_to_record(number)

    def find_file(self, archive: DcaseArchive, record: ZenodoRecord) -> RemoteFile:
        listed = _listed_file(archive, record) if record.text else None
        location = file_location(archive.record, listed.name if listed else archive.name)
        size, md5 = self._require(location).stat().st_size, known_checksums().get(location.path)
        return listed or RemoteFile(archive, archive.name, size, md5)

    def labels(self, edition: int) -> tuple[str, bytes | Path]:
        """As `WebOrigin.labels`, but it may be the folder of a clone."""
        location, name = labels_location(edition), (evaluator(edition) or "").rpartition("/")[2]
        named = (path for folder in self._flat if name for path in sorted(folder.glob(f"{name}*")))
        copies = [path for path in named if path.is_dir() or path.suffix == ".zip"]
        path = self._find(location)
        if copies and (path is None or path.parent in self._flat):  # HEAD.zip has no year
            path = copies[0]
        path = path or self._require(location, name)
        return str(path), path if path.is_dir() else _read_at_most(path, MAX_EVALUATOR_BYTES)

    def obtain(self, remote: RemoteFile, partial: Path) -> Path:
        """The verified archive, where it lies."""
        path = self._require(remote.location)
        with progress(f"Checking {remote.name}", None):
            md5 = md5_of(path)
        known = {digest: where for where, digest in known_checksums().items()}
        if md5 != remote.md5 and md5 in known:
            raise AsdpoolError(
                f"{path}: is Zenodo's {known[md5]}, not {remote.location.path}; names recur from "
                f"year to year, so put this edition's archives in {self._flat[0]}"
            )
        if remote.md5 not in (None, md5):
            raise AsdpoolError(
                f"{path}: has the MD5 {md5}, not {remote.md5}; copy it again, and if it is intact "
                f"save {record_location(remote.archive.record).url} beside it"
            )
        return path


def _read_at_most(path: Path, limit: int) -> bytes:
    """A longer file is cut off, and then fails to parse."""
    with path.open("rb") as file:
        return file.read(min(limit, path.stat().st_size))


def mirror_setting(mirror: StrPath | None) -> str | Path | None:
    """The mirror that was given or set in ASDPOOL_MIRROR: a web address as text, or a folder."""
    text = os.environ.get("ASDPOOL_MIRROR") or None if mirror is None else os.fspath(mirror)
    if text is None:
        return None
    if not text:
        raise AsdpoolError("the mirror is empty; give a folder or an address")
    if re.match(r"https?://", text, re.IGNORECASE):
        return text.rstrip("/")
    if text.lower().startswith("file://"):
        return Path(url2pathname(urlsplit(text).path))
    return Path(os.path.expanduser(text))


def open_origin(mirror: StrPath | None, edition: int) -> WebOrigin | FolderOrigin:
    chosen = mirror_setting(mirror)
    return FolderOrigin(chosen, edition) if isinstance(chosen, Path) else WebOrigin(chosen)
