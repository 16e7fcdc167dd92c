"""Text files as editors and spreadsheets save them."""

from pathlib import Path

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import StrPath

MAX_TEXT_BYTES = 256 * 2**20


def read_text(path: StrPath) -> str:
    """A file's text, with plain newlines, from UTF-8, UTF-16, UTF-32 or Windows-1252."""
    from charset_normalizer import from_bytes

    try:
        if Path(path).stat().st_size > MAX_TEXT_BYTES:
            raise AsdpoolError(f"{path}: over {MAX_TEXT_BYTES >> 20} MiB, the limit for text files")
        with Path(path).open("rb") as file:
            data = file.read(MAX_TEXT_BYTES)
    except OSError as error:
        raise AsdpoolError(f"{path}: cannot be read: {error.strerror or error}") from error
    encodings = ["utf_8", "cp1252", "utf_16", "utf_32"] + ["utf_16_le", "utf_16_be"] * (0 in data)
    matches = from_bytes(data, cp_isolation=encodings, threshold=1e9, preemptive_behaviour=False)
    # Garbled letters take more bytes. `best()` ranks as prose, and garbles some UTF-8 tables.
    text = min(map(str, matches), key=lambda text: len(text.encode()), default="\0")
    if "\0" in text or text.startswith("ï»¿"):  # or it is marked as UTF-8, and is not
        raise AsdpoolError(f"{path}: is not text; save it as UTF-8, and a workbook as CSV")
    return text.rstrip("\x1a").replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")
