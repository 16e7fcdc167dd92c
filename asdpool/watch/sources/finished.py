"""Whether a recorder has finished writing a file."""

import re
import signal
import sys
from functools import lru_cache
from pathlib import Path

import psutil
import soundfile

from asdpool.audio.headers import split_parts
from asdpool.common.errors import ClipError

# For how many seconds a file must stay unchanged:
SURE = 0.2  # if it is closed, and its header agrees with its size
LIKELY = 2.0  # if only one of the two can be known
FOLLOWED = 5.0  # if a later file has begun
PATIENCE = 30.0  # in any other case
LONGEST_FILE = 3900.0  # if it has a temporary name; a recorder has started the next by then
TEMPORARY = re.compile(r"(?i)^[.~]|\.(tmp|temp|part|partial|filepart|crdownload)(\.\w+)?$")
_CHUNKED = (b"RIFF", b"RIFX", b"RF64", b"BW64", b"FORM", b"caff", b"riff")
_REMOTE = ("nfs", "cifs", "smb", "fuse.", "9p", "ceph", "virtiofs", "lustre")


def is_finished(path: Path, unchanged: float, followed: bool) -> bool:
    """Whether to take a file that has been `unchanged` for that many seconds."""
    if TEMPORARY.search(path.name):
        return unchanged >= LONGEST_FILE
    if unchanged >= (FOLLOWED if followed else PATIENCE):
        return True
    if unchanged < SURE or (closed := _is_closed(path)) is False:
        return False
    if unchanged < LIKELY:
        return bool(closed and _is_whole(path))
    return bool((whole := _is_whole(path)) or (closed and (followed or whole is None)))


def _is_closed(path: Path) -> bool | None:
    """None if unknown. Linux grants a read lease only while nobody has the file open to write."""
    if sys.platform != "linux" or _is_remote(path.parent):
        return None
    import fcntl

    try:
        with path.open("rb", buffering=0) as file:
            # A writer that comes just now would otherwise end this process with SIGIO.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return False if isinstance(error, BlockingIOError) else None
    return True


@lru_cache
def _is_remote(folder: Path) -> bool:
    """There a lease says nothing: NFS refuses it for any file, and FUSE grants it."""
    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    above = (kinds[parent] for parent in (folder.resolve() / "_").parents if parent in kinds)
    return next(above, "").startswith(_REMOTE)


def _is_whole(path: Path) -> bool | None:
    """Whether it has sound, and as much as its header states. None if its format does not say."""
    try:
        with path.open("rb", buffering=0) as file:
            head = file.read(26)
            if head.startswith(b"fLaC") and len(head) == 26:
                return None if any(head[22:]) else False  # the count of samples is written last
            if not head.startswith(_CHUNKED):
                return None if len(head) >= 4 else False
            if any(part.note for part in split_parts(file)):
                return False
            file.seek(0)
            return bool(soundfile.info(file).frames)
    except (soundfile.SoundFileError, ClipError):
        return False
    except OSError:
        return True  # waiting will not make it readable
