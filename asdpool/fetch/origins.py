"""Where the files come from: their publishers, a mirror on the web, or a folder of archives."""

import io
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import StrPath
from asdpool.common.progress import progress
from asdpool.data.downloads import md5_of
from asdpool.fetch import catalogue
from asdpool.fetch.catalogue import DcaseArchive, ZenodoRecord, address, known_checksums
from asdpool.fetch.labels import pack_clone
from asdpool.fetch.transfer import fetch

MAX_RECORD_BYTES, MAX_EVALUATOR_BYTES = 4 << 20, 256 << 20
_ADDRESS = re.compile(r"(?i)(https?://)([^/?#]*@)?([^/?#@]+)([^?#@]*?)/*(\?[^#@]*)?")


@dataclass(frozen=True)
class RemoteFile:
    """The file that holds an archive, with the size and the MD5 that it must have."""

    archive: DcaseArchive
    name: str
    size: int
    md5: str | None

    @property
    def path(self) -> str:
        return catalogue.file_path(self.archive.record, self.name)


class WebOrigin:
    """Zenodo and GitHub, or a `mirror` that has their paths. Only its host is ever shown."""

    def __init__(self, mirror: re.Match[str] | None) -> None:
        scheme, login, host, folder, self._query = mirror.groups("") if mirror else [""] * 5
        login = re.sub(r"^([^:]+)@$", r"\1:@", login)  # a token alone would not be sent
        self._base, self.listed = f"{scheme}{login}{host}{folder}", f"{scheme}{host}{folder}"
        self._shown = f"{scheme}{host}{'/...' * bool(folder)}"  # a folder's name may be a token

    def _fetch(self, path: str, out: BinaryIO, size: int, is_exact: bool = False) -> None:
        try:
            fetch(address(path, self._base) + self._query, out, size, is_exact=is_exact)
        except AsdpoolError as error:
            raise AsdpoolError(
                f"{address(path, self._shown)}: {error}; check the address and run the command "
                "again, which goes on from here, or give a folder of the files as --mirror"
            ) from None

    def _read(self, path: str, limit: int) -> tuple[str, bytes]:
        self._fetch(path, content := io.BytesIO(), limit)
        return address(path, self._shown), content.getvalue()

    def record(self, number: int) -> ZenodoRecord:
        source, text = self._read(catalogue.record_path(number), MAX_RECORD_BYTES)
        return catalogue.parse_record(number, source, text)

    @staticmethod
    def find_file(archive: DcaseArchive, record: ZenodoRecord) -> RemoteFile:
        if (name := archive.latest(record.files)) is None:
            raise AsdpoolError(f"record {record.number} lists no {archive.name}; see --machine")
        return RemoteFile(archive, name, record.files[name].size, record.files[name].md5)

    def labels(self, edition: int) -> tuple[str, bytes]:
        """The address of the file that holds an edition's labels, and its content."""
        return self._read(catalogue.labels_path(edition), MAX_EVALUATOR_BYTES)

    def obtain(self, remote: RemoteFile, partial: Path) -> Path:
        """The verified archive, in `partial`, which may hold its beginning already."""
        for _ in range(2):
            with partial.open("a+b") as out:
                if out.seek(0, os.SEEK_END) < remote.size:
                    self._fetch(remote.path, out, remote.size, is_exact=True)
            if md5_of(partial) == remote.md5:
                return partial
            partial.unlink()
        raise AsdpoolError(
            f"{address(remote.path, self._shown)}: twice lacked the MD5 that its record states, "
            f"{remote.md5}; try again later, or use another --mirror"
        )


class FolderOrigin:
    """Files under their published paths, in a subfolder named after the year, or side by side."""

    def __init__(self, root: Path, edition: int) -> None:
        if not os.path.isdir(root):
            raise AsdpoolError(f"{root}: no such folder; a mirror is a folder, or http(s)://...")
        self._root, self._flat = root, (root / str(edition), root)

    def _find(self, path: str) -> Path | None:
        """The file in any of the usual places, with any ending that a browser or wget adds."""
        places = (self._root / path, *(folder / Path(path).name for folder in self._flat))
        names = (f"{place}{ending}" for place in places for ending in ("", ".json", "?download=1"))
        return next(map(Path, filter(os.path.isfile, names)), None)

    def _require(self, path: str) -> Path:
        if (file := self._find(path)) is None:
            raise AsdpoolError(f"{self._root}: put {address(path)} there, or choose other machines")
        return file

    def record(self, number: int) -> ZenodoRecord:
        if file := self._find(catalogue.record_path(number)):
            return catalogue.parse_record(number, *_read_at_most(file, MAX_RECORD_BYTES))
        return ZenodoRecord.link(number)

    def find_file(self, archive: DcaseArchive, record: ZenodoRecord) -> RemoteFile:
        listed = WebOrigin.find_file(archive, record) if record.text else None
        path = catalogue.file_path(archive.record, listed.name if listed else archive.name)
        size = self._require(path).stat().st_size
        return listed or RemoteFile(archive, archive.name, size, known_checksums().get(path))

    def labels(self, edition: int) -> tuple[str, bytes]:
        """As `WebOrigin.labels`. A clone or zip with the repository's name beats HEAD.zip."""
        path = catalogue.labels_path(edition)
        name = path.split("/")[1] if edition in catalogue.EVALUATORS else ""
        named = (file for folder in self._flat if name for file in sorted(folder.glob(f"{name}*")))
        copies = [file for file in named if file.is_dir() or file.suffix == ".zip"]
        file = copies[0] if copies and not (self._root / path).exists() else self._require(path)
        if file.is_dir():
            return str(file), pack_clone(file)
        return _read_at_most(file, MAX_EVALUATOR_BYTES)

    def obtain(self, remote: RemoteFile, partial: Path) -> Path:
        """The verified archive, where it lies."""
        with progress(f"Checking {remote.name}", None):
            md5 = md5_of(file := self._require(remote.path))
        if md5 != remote.md5 and (remote.md5 or md5 in known_checksums().values()):
            raise AsdpoolError(
                f"{file}: has the MD5 {md5}, which is not that of {remote.path}; names recur from "
                f"year to year, so copy this edition's to {self._flat[0]}, and if it is intact "
                f"save {address(catalogue.record_path(remote.archive.record))} beside it"
            )
        return file


def _read_at_most(path: Path, limit: int) -> tuple[str, bytes]:
    """A longer file is cut off, and then fails to parse."""
    with path.open("rb") as file:
        return str(path), file.read(min(limit, path.stat().st_size))


def mirror_setting(mirror: StrPath | None) -> re.Match[str] | Path | None:
    """The mirror that was given or set in ASDPOOL_MIRROR: the parts of an address, or a folder."""
    text = os.environ.get("ASDPOOL_MIRROR") or None if mirror is None else os.fspath(mirror)
    if text is None:
        return None
    if found := _ADDRESS.fullmatch(text):
        return found
    if re.search(r"://|[@?]|^$", text) and not os.path.isdir(os.path.expanduser(text)):
        raise AsdpoolError(  # it is not quoted, as any part of it may be secret
            "the mirror is no folder, and no address such as https://USER:PASSWORD@HOST/PATH; "
            "write any / ? # @ in a password, and @ in a path, as %2F %3F %23 %40"
        )
    return Path(os.path.expanduser(text))
