"""Text files as editors and spreadsheets save them."""

import math
from pathlib import Path

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import StrPath

MAX_TEXT_BYTES = 256 * 2**20

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_MISREAD = ("ï»¿", "ÿþ", "þÿ")  # the marks of files that say they are Unicode, and are not


def read_text(path: StrPath) -> str:
    """A file's text, with plain newlines, from UTF-8, UTF-16, UTF-32 or Windows-1252."""
    try:
        if Path(path).stat().st_size > MAX_TEXT_BYTES:
            raise AsdpoolError(f"{path}: over {MAX_TEXT_BYTES >> 20} MiB, the limit for text files")
        with Path(path).open("rb") as file:
            data = file.read(MAX_TEXT_BYTES)
    except OSError as error:
        raise AsdpoolError(f"{path}: cannot be read: {error.strerror or error}") from error
    if data.startswith(_WORKBOOKS):
        raise AsdpoolError(f"{path}: is a workbook or an archive, not text; save it as CSV UTF-8")
    readings = [one for one in _readings(data) if "\0" not in one and not one.startswith(_MISREAD)]
    if not readings:
        raise AsdpoolError(f"{path}: is not text in a known encoding; save it as UTF-8")
    text = min(readings, key=lambda text: len(text.encode()))  # garbled letters take more bytes
    text = text.rstrip("\x1a")  # DOS tools end a file with Ctrl-Z
    return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")


def _readings(data: bytes) -> list[str]:
    """Every way to decode `data`. The library's own choice is for prose, and misreads tables."""
    from charset_normalizer import from_bytes

    wide = data[:4096].count(0) > len(data[:4096]) / 8  # half of an ASCII letter is zero in UTF-16
    unmarked = ["utf_16_le", "utf_16_be"] if wide else ["utf_8", "cp1252"]
    matches = from_bytes(
        data,
        cp_isolation=["utf_16", "utf_32", *unmarked],
        threshold=math.inf,
        preemptive_behaviour=False,
    )
    return [str(match) for match in matches]
