"""Unpacking a zip archive that cannot be trusted with paths or sizes."""

import os
import re
import shutil
import stat
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from asdpool.common.errors import AsdpoolError, Note, some_of, warn
from asdpool.common.progress import progress
from asdpool.data.walk import is_junk_folder

MAX_MEMBERS, MAX_STEPS = 100_000, 16
MAX_GROWTH = 20  # times the archive's size; recordings shrink by less than half

Members = Mapping[str, zipfile.ZipInfo]


class BadArchive(AsdpoolError):
    """The archive itself is at fault, and not the disk that it is unpacked on."""


def refusal(source: str, cause: str) -> BadArchive:
    return BadArchive(f"{source}: {cause}, so it is not unpacked; fetch it from its publisher")


@contextmanager
def open_zip(file: Path | BinaryIO, source: str) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError) as error:
        raise refusal(source, f"is no intact zip archive ({error!s:.120})") from error


def safe_members(listed: Sequence[zipfile.ZipInfo], source: str) -> Members:
    """The files by their paths, without what systems leave behind. No path leads outside."""
    if len(listed) > MAX_MEMBERS:
        raise refusal(source, f"has over {MAX_MEMBERS:,} files")
    members: dict[str, zipfile.ZipInfo] = {}
    seen = set()
    for member in listed:
        name = member.filename.replace("\\", "/")
        pieces = [piece for piece in name.split("/") if piece not in ("", ".")]
        shown = repr(name[:100])
        # Windows drops the dots and spaces that end a name.
        if name.startswith("/") or ":" in name or not all(piece.strip(". ") for piece in pieces):
            raise refusal(source, f"the path {shown} may lead out of its folder")
        if stat.S_IFMT(member.external_attr >> 16) not in (0, stat.S_IFREG, stat.S_IFDIR):
            raise refusal(source, f"{shown} is a link or a device")
        if name.endswith("/") or not pieces or any(map(_is_junk, pieces)):
            continue
        # zipfile stops at a member's stated size, but only these methods keep to little memory.
        if member.flag_bits & 1 or member.compress_type not in (0, zipfile.ZIP_DEFLATED):
            raise refusal(source, f"{shown} is encrypted, or packed in an unusual way")
        path = "/".join(pieces)
        if len(pieces) > MAX_STEPS or path.casefold() in seen:
            raise refusal(source, f"{shown} lies too deep, or is there twice")
        seen.add(path.casefold())
        members[path] = member
    return members


def _is_junk(name: str) -> bool:
    return is_junk_folder(name) or name.lower() in ("icon\r", "thumbs.db", "desktop.ini")


def machine_members(archive: zipfile.ZipFile, machine: str, size: int, source: str) -> Members:
    """The files in the machine's folder, by their paths within it."""
    folder = re.compile(rf"(?:.*?/)??{machine}(?:_r[0-9]+)?/(.+)", re.IGNORECASE)
    members: dict[str, zipfile.ZipInfo] = {}
    strays = []
    for path, member in safe_members(archive.infolist(), source).items():
        if not (match := folder.fullmatch(path)):
            strays.append(path)
        elif members.setdefault(match[1], member) is not member:
            raise refusal(source, f"{match[1]!r:.100} is there twice")
    if not any(map(is_clip, members)):
        raise refusal(source, f"holds no clips in a folder {machine}/")
    if (total := sum(member.file_size for member in members.values())) > MAX_GROWTH * size:
        cause = f"its {size:,} bytes would grow to {total:,}, over {MAX_GROWTH} times"
        raise refusal(source, cause)
    if strays:
        text = f"{source}: leaving out what is not in {machine}/: {some_of(strays)}"
        warn(Note(text, "download"))
    return members


def is_clip(path: str) -> bool:
    return path.lower().endswith(".wav")


def unpack(archive: zipfile.ZipFile, members: Members, folder: Path, source: str) -> None:
    """Write the members into a new `folder`, and make sure that they have reached the disk."""
    with progress(f"Unpacking {os.path.basename(source)}", len(members)) as advance:
        for path, member in members.items():
            try:
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as packed, open(folder / path, "xb") as out:
                    shutil.copyfileobj(packed, out)
                    if out.tell() != member.file_size:
                        raise refusal(source, f"{path!r:.100} does not have its stated size")
            except (FileExistsError, NotADirectoryError) as error:
                raise refusal(source, f"{path!r:.100} collides with another file") from error
            advance(1)
        for path in members:  # by now most are written, so this is quicker than one by one
            with open(folder / path, "rb+") as out:
                os.fsync(out.fileno())
