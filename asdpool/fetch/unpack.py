"""Unpacking a zip archive that cannot be trusted with paths or sizes."""

import os
import re
import shutil
import stat
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from asdpool.common.errors import AsdpoolError, Note, some_of, warn
from asdpool.common.progress import progress
from asdpool.data.walk import is_junk_folder

MAX_MEMBERS, MAX_STEPS = 100_000, 16
MAX_GROWTH = 20  # times the archive's size; recordings shrink by less than half
_JUNK = ("icon\r", "thumbs.db", "desktop.ini")

Members = Mapping[str, zipfile.ZipInfo]


def refusal(source: str, cause: str) -> AsdpoolError:
    return AsdpoolError(f"{source}: {cause}, so it is not unpacked; fetch it from its publisher")


@contextmanager
def open_zip(file: Path | BinaryIO, source: str) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, UnicodeError) as error:
        raise refusal(source, f"is no intact zip archive ({error!s:.120})") from error


def _safe_path(member: zipfile.ZipInfo, source: str) -> str | None:
    """A path that leads nowhere outside, or None for a folder and what systems leave behind."""
    name = member.filename.replace("\\", "/")
    pieces = [piece for piece in name.split("/") if piece not in ("", ".")]
    # Windows drops the dots and spaces that end a name.
    if name.startswith("/") or ":" in name or not all(piece.strip(". ") for piece in pieces):
        raise refusal(source, f"the path {name!r:.100} may lead out of its folder")
    is_file = stat.S_IFMT(member.external_attr >> 16) in (0, stat.S_IFREG, stat.S_IFDIR)
    if not (is_file and is_plain(member)) or len(pieces) > MAX_STEPS:
        cause = "is a link, lies too deep, or is encrypted or packed in an unusual way"
        raise refusal(source, f"{name!r:.100} {cause}")
    is_junk = any(is_junk_folder(piece) or piece.lower() in _JUNK for piece in pieces)
    return None if name.endswith("/") or is_junk else "/".join(pieces)


def is_plain(member: zipfile.ZipInfo) -> bool:
    """zipfile stops at a member's stated size, but only these methods keep to little memory."""
    return not member.flag_bits & 1 and member.compress_type in (0, zipfile.ZIP_DEFLATED)


def machine_members(archive: zipfile.ZipFile, machine: str, size: int, source: str) -> Members:
    """The files in the machine's folder, by their paths within it."""
    folder = re.compile(rf"(?:.*?/)??{machine}(?:_r[0-9]+)?/(.+)", re.IGNORECASE)
    total = sum(member.file_size for member in archive.infolist())
    if total > MAX_GROWTH * size or len(archive.infolist()) > MAX_MEMBERS:
        cause = f"has over {MAX_MEMBERS:,} files, or would grow to over {MAX_GROWTH} times its size"
        raise refusal(source, cause)
    found, strays = [], []
    for member in archive.infolist():
        if match := folder.fullmatch((path := _safe_path(member, source)) or ""):
            found.append((match[1], member))
        elif path:
            strays.append(path)
    names = {name.casefold() for name, _ in found}
    if len(names) < len(found) or names & {name.rpartition("/")[0] for name in names}:
        raise refusal(source, "one of its names is there twice")
    if not any(map(is_clip, members := dict(found))):
        raise refusal(source, f"holds no clips in a folder {machine}/")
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
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as packed, open(folder / path, "xb") as out:
                shutil.copyfileobj(packed, out)
                if out.tell() != member.file_size:
                    raise refusal(source, f"{path!r:.100} does not have its stated size")
            advance(1)
        for path in members:  # by now most are written, so this is quicker than one by one
            with open(folder / path, "rb+") as out:
                os.fsync(out.fileno())
