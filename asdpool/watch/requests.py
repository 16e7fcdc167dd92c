"""Acknowledging or resetting an alarm from outside its watch, which alone writes the state.

A request is an empty file beside the state. Its name has the alarm's id, so no later one is hit.
"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from asdpool.common.errors import AsdpoolError
from asdpool.watch.events import WatchEvent
from asdpool.watch.state import StateFile


def leave_request(path: Path, action: str) -> WatchEvent:
    """Ask for an `action` on the alarm that is open in the state at `path`, and return that."""
    (state := StateFile(path, Path(), None)).load()
    for line in state.get("engine", dict[str, Any], {}).get("open", []):
        if line["type"] == "raised":
            _request_file(path, action, line["alarm"]).touch()
            return WatchEvent.from_json(line)
    raise AsdpoolError(f"{path} has no open alarm to {action}")


def take_requests(state: StateFile | None, troubles: Mapping[str, WatchEvent]) -> Iterator[str]:
    """The actions that were asked for on the open alarm. Each is given once."""
    if state and (raised := troubles.get("raised")):
        for action in ("acknowledge", "reset"):
            with suppress(OSError):
                _request_file(state.path, action, raised["alarm"]).unlink()
                yield action


def _request_file(state: Path, action: str, alarm: str) -> Path:
    return (real := state.resolve()).with_name(f".{real.name}.{action}-{alarm}")
