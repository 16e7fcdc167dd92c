"""Reading a watch's state of version 1: JSON, with ``STATE.done`` and ``STATE.outbox`` beside."""

import json
import os
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from asdpool.common.errors import AsdpoolError

_START = b'{"format": "asdpool-watch"'
_DONE_START = b"asdpool-watch done\n"


def is_version1(path: Path) -> bool:
    """An empty or a cut-off file counts, as a damaged one."""
    with path.open("rb") as file:
        return _START.startswith(file.read(len(_START)))


def read_version1(path: Path) -> tuple[dict[str, Any], list[Path]]:
    """The parts of today's state, and the side files read. Damage raises a `ValueError`."""
    done, outbox = Path(f"{os.path.realpath(path)}.done"), Path(f"{path}.outbox")
    parts, files = dict[str, Any](), []
    if path.exists():
        stored = json.loads(text := path.read_bytes())
        if stored.pop("check", None) != zlib.crc32(json.dumps(stored).encode()):
            raise ValueError("the checksum differs")
        parts = {
            "owner": {"detector": stored["detector"], "folder": stored["folder"]},
            "engine": stored["vigil"],
            "source": stored["source"],
            "heard": _read_done(path, done) if stored["older"] else b"",
            "recently heard": [int(key, 16) for key in stored["recent"]],
            "unreported": [] if text.endswith(b"\n") else stored["untold"],  # \n means printed
        }
        files = [done] if stored["older"] else []
    if outbox.exists():
        return parts | {"outbox": _read_outbox(outbox)}, [*files, outbox]
    return parts, files


def _read_done(path: Path, done: Path) -> bytes:
    data = done.read_bytes().removeprefix(_DONE_START) if done.exists() else b""
    if data[:4] != zlib.crc32(keys := data[4:]).to_bytes(4, "little"):
        raise AsdpoolError(f"{done} is missing or damaged; restore it, or delete {path} too")
    return keys


def _read_outbox(path: Path) -> list[dict[str, Any]]:
    with suppress(ValueError, TypeError, AttributeError):
        rows = json.loads(path.read_bytes())
        fields = ("line", "failing_since", "tries")
        if all({"type", "time", "id"} <= line.keys() for line, _, _ in rows):
            return [dict(zip(fields, row, strict=True)) for row in rows]
    raise AsdpoolError(f"{path} is not a list of waiting events; move it away")
