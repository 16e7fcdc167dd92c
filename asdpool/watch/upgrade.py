"""Reading a watch's state of version 1: JSON, with ``STATE.done`` and ``STATE.outbox`` beside."""

import json
import os
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from asdpool.common.errors import AsdpoolError

_START = b'{"format": "asdpool-watch"'
_DONE_START = b"asdpool-watch done\n"


class _State(msgspec.Struct):
    detector: str
    folder: str
    vigil: dict[str, Any]
    source: dict[str, Any]
    untold: list[dict[str, Any]]
    recent: list[str]
    older: int


def is_version1(path: Path) -> bool:
    """An empty or a cut-off file counts, as it holds nothing of anybody else's."""
    with path.open("rb") as file:
        return _START.startswith(file.read(len(_START)))


def read_version1(path: Path) -> dict[str, Any]:
    """The parts of today's state, of whichever files exist. Damage raises a `ValueError`."""
    files, parts = _side_files(path), dict[str, Any]()
    if path.exists() and (text := path.read_bytes()):
        stored = json.loads(text)
        if stored.pop("check", None) != zlib.crc32(json.dumps(stored).encode()):
            raise ValueError("the checksum differs")
        state = msgspec.convert(stored, _State)
        parts = {
            "owner": {"detector": state.detector, "folder": state.folder},
            "engine": state.vigil,
            "source": state.source,
            "heard": _read_done(path, files["done"]) if state.older else b"",
            "recently heard": [int(key, 16) for key in state.recent],
            "unreported": [] if text.endswith(b"\n") else state.untold,  # the mark for "printed"
            "superseded": ["done"] if state.older else [],
        }
    if files["outbox"].exists():
        parts["outbox"] = _read_outbox(files["outbox"])
        parts.setdefault("superseded", []).append("outbox")
    return parts


def remove_files(path: Path, superseded: Iterable[str]) -> None:
    """Delete the side files whose content the state at `path` now holds."""
    for name in superseded:
        _side_files(path)[name].unlink(missing_ok=True)


def _side_files(path: Path) -> dict[str, Path]:
    """Only the list of heard files followed a symbolic link."""
    return {"done": Path(f"{os.path.realpath(path)}.done"), "outbox": Path(f"{path}.outbox")}


def _read_done(path: Path, done: Path) -> bytes:
    data = done.read_bytes().removeprefix(_DONE_START) if done.exists() else b""
    if data[:4] != zlib.crc32(keys := data[4:]).to_bytes(4, "little"):
        raise AsdpoolError(
            f"{path} needs {done}, which is missing or damaged; restore that, or delete the state "
            "to start afresh, which hears all files again"
        )
    return keys


def _read_outbox(path: Path) -> list[dict[str, Any]]:
    try:
        rows = json.loads(path.read_bytes())
        checked = msgspec.convert(rows, list[tuple[dict[str, Any], float | None, int]])
        if not all({"type", "time"} <= line.keys() for line, _, _ in checked):
            raise ValueError("not an event")
    except ValueError:
        raise AsdpoolError(f"{path} is not a list of waiting events; move it away") from None
    return [dict(zip(("line", "failing_since", "tries"), row, strict=True)) for row in checked]
