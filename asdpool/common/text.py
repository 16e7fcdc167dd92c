"""Text files as editors and spreadsheets save them."""

import codecs
from pathlib import Path

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import StrPath

MAX_TEXT_BYTES = 256 * 2**20

# UTF-32 first: its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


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
    for encoding in _encodings(data):
        try:
            text = data.decode(encoding).rstrip("\x1a")  # DOS tools end a file with Ctrl-Z
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")
    raise AsdpoolError(f"{path}: is not text in a known encoding; save it as UTF-8")


def _encodings(data: bytes) -> tuple[str, ...]:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return (encoding,)
    # Without a mark, UTF-16 shows by the zero half of its ASCII characters.
    even, odd = data[0:4096:2].count(0), data[1:4096:2].count(0)
    if max(even, odd) > len(data[:4096]) / 8:
        return ("utf-16-be" if even > odd else "utf-16-le",)
    return ("utf-8", "cp1252")
