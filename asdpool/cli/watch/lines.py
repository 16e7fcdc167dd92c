"""The events of ``watch`` as lines of JSON on stdout."""

import json
import math
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

from asdpool.cli.console import print_note
from asdpool.cli.watch.streams import MOST_WAITING, STALLED_SECONDS, Unblocked
from asdpool.common.errors import AsdpoolError
from asdpool.watch.events import START_AND_STOP, WatchEvent
from asdpool.watch.outputs.dispatch import OutputLostError, WatchOutput

_LOSING_SECONDS = 60.0  # a reader that takes nothing for so long loses lines


class JsonLines(WatchOutput):
    """Lines that a full disk or a stalled reader cannot take are lost, unless it runs `once`."""

    name = "standard output"

    def __init__(self, once: bool) -> None:
        if sys.stdout is None:
            raise OutputLostError("standard output is closed; send it to a file or to /dev/null")
        self._once, self._out, self._unprinted = once, cast(Unblocked, sys.stdout), list[str]()

    def open(self) -> None:
        if self.watch.state:
            self._out.waiting += self.watch.state.get("unprinted", list[str], [])

    def take(self, event: WatchEvent) -> None:
        if event.type in ("problem", "unfinished"):
            with suppress(OSError):
                print_note(f"warning: {event['text']}")
        if event.type == "window" and len(self._out.waiting) > MOST_WAITING:
            raise AsdpoolError("its reader takes no lines, so those of windows are left out")
        if not (self._once and event.type in START_AND_STOP):
            # One write, so that a kill leaves no half line.
            self._out.write(json.dumps(event.to_json(), allow_nan=False) + "\n")
        self._flush(MOST_WAITING)

    def close(self) -> None:
        self._flush(0, STALLED_SECONDS)
        if self._out.waiting and not self.watch.state:
            print_note(f"warning: the last {len(self._out.waiting)} lines were never read")
        self._unprinted = list(self._out.waiting)
        self._out.waiting.clear()

    def tick(self) -> None:
        self._flush(MOST_WAITING)

    def state_parts(self, coming: Sequence[WatchEvent]) -> dict[str, Any]:
        return {"unprinted": self._unprinted}

    def _flush(self, most: int, seconds: float = 0.0) -> None:
        """Wait for a slow reader. A stalled one is waited for only while over `most` lines wait."""
        out, longest = self._out, math.inf if self._once else _LOSING_SECONDS
        try:
            out.flush(seconds)
            while out.waiting and not self.watch.stopping():
                patience = longest if len(out.waiting) > most else STALLED_SECONDS
                if time.monotonic() - out.moved > patience:
                    break
                self.watch.tick_first()
                out.flush(0.1)
        except OSError as error:
            if self._once or isinstance(error, ConnectionError):
                cause = f"standard output cannot be written, so the watch ends: {error.strerror}"
                raise OutputLostError(cause) from error
            raise
