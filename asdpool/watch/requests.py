"""Acknowledging or resetting an alarm from outside its watch, which alone writes the state."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from asdpool.watch.events import WatchEvent
from asdpool.watch.state import StateFile


def request_file(state: Path, action: str, alarm: str) -> Path:
    """A request is this empty file beside the state. It names its alarm, so no later one is hit."""
    return (real := state.resolve()).with_name(f".{real.name}.{action}-{alarm}")


def take_requests(state: StateFile | None, troubles: Mapping[str, WatchEvent]) -> Iterator[str]:
    """The actions that were asked for on the open alarm. Each is given once."""
    if state and (raised := troubles.get("raised")):
        for action in ("acknowledge", "reset"):
            with suppress(OSError):
                request_file(state.path, action, raised["alarm"]).unlink()
                yield action
