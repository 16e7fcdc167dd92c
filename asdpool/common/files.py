"""Reading text, atomic writes, locks, and refusals to overwrite what asdpool did not make."""

import errno
import os
import secrets
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from asdpool.common.errors import AsdpoolError

StrPath = str | os.PathLike[str]

MAX_TEXT_BYTES = 256 * 2**20


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and put it in place once the block has filled it.

    A kill or a power cut at any moment leaves the old file or the new one. What a killed writer of
    the same path left behind is removed.
    """
    prefix = f".asdpool-{zlib.crc32(os.fsencode(path.name)):08x}"
    temporary = path.with_name(f"{prefix}-{secrets.token_hex(8)}.tmp")
    refuse_loop(path.parent)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        for leftover in path.parent.glob(f"{prefix}-*.tmp"):
            leftover.unlink(missing_ok=True)
        mode = path.stat().st_mode if path.is_file() else None
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        if mode is not None:
            with suppress(OSError):  # some file systems have no modes
                temporary.chmod(mode)
        temporary.replace(path)
        sync_folder(path.parent)
    except OSError as error:
        raise AsdpoolError(f"{path}: cannot be written: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_file(path: Path, content: str | bytes) -> None:
    """Replace `path` with `content`, atomically."""
    with replacing(path) as temporary:
        temporary.write_bytes(as_bytes(content))


def as_bytes(content: str | bytes) -> bytes:
    """A file's content. Text is UTF-8, with its line ends as they are."""
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def sync_folder(folder: Path) -> None:
    """Make a rename durable, where the system allows it (Windows and some mounts do not)."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def nearest_existing(path: Path) -> Path:
    """`path` or its nearest existing parent, which lies on the disk that it will be written to."""
    return next(filter(os.path.exists, (path.absolute(), *path.absolute().parents)))


def free_bytes(path: Path) -> int:
    return shutil.disk_usage(nearest_existing(path)).free


def system_lock(path: Path, *, timeout: float) -> AbstractContextManager[object]:
    """The system's lock on a file, which ends with its process and so is never stale.

    Entering raises `TimeoutError` if another holds it, and `OSError` where there are no locks.
    """
    import filelock

    return filelock.FileLock(path, timeout=timeout, thread_local=False, fallback_to_soft=False)


def refuse_loop(path: StrPath) -> None:
    """Refuse a path whose symbolic links lead in a circle."""
    try:
        os.stat(path)
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise AsdpoolError(f"{path}: its symbolic links form a loop; mend them") from None


def refuse_foreign(path: Path, kind: str, is_ours: Callable[[Path], bool]) -> None:
    """Refuse to go on if `path` exists and is not an earlier output of the same `kind`."""
    refuse_loop(path)
    if os.path.lexists(path) and not (path.is_file() and is_ours(path)):
        raise AsdpoolError(
            f"{path} exists and is not {kind} from asdpool; move it or choose another name"
        )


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
