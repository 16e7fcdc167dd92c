"""The events of ``watch`` as lines of JSON on stdout."""

import json
import os
import sys
from contextlib import suppress

from asdpool.cli.console import print_note
from asdpool.watch.events import START_AND_STOP, WatchEvent
from asdpool.watch.outputs.dispatch import OutputLostError, WatchOutput


class JsonLines(WatchOutput):
    """Lines that a full disk refuses are lost, and the watch goes on, unless it runs `once`."""

    name = "standard output"

    def __init__(self, once: bool) -> None:
        if sys.stdout is None:
            raise OutputLostError("standard output is closed; send it to a file or to /dev/null")
        self._once = once

    def take(self, event: WatchEvent) -> None:
        if event.type in ("problem", "unfinished"):
            with suppress(OSError):
                print_note(f"warning: {event['text']}")
        if self._once and event.type in START_AND_STOP:
            return
        try:
            # One write, also where Python does not buffer, so that a kill leaves no half line.
            sys.stdout.write(json.dumps(event.to_json(), allow_nan=False) + "\n")
            sys.stdout.flush()
        except OSError as error:
            if self._once or isinstance(error, ConnectionError):
                self.close()
                raise OutputLostError(
                    f"standard output cannot be written, so the watch ends: {error.strerror}"
                ) from error
            raise

    def close(self) -> None:
        """Drop what cannot be flushed, or Python would fail on it and change the exit status."""
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except OSError:
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
