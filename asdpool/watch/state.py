"""What a watch keeps between runs. docs/formats.md#state-of-a-watch gives the format."""

import json
import os
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from asdpool.common.errors import AsdpoolError, Note, warn
from asdpool.common.files import refuse_foreign, system_lock, write_file

FORMAT, VERSION = "asdpool-watch", 1
_START = f'{{"format": "{FORMAT}"'.encode()
_DONE_START = b"asdpool-watch done\n"
_MOST_RECENT = 256
_LOCK_SECONDS = 2.0
_AFRESH = "delete it to start afresh, which hears all files again"


class DoneFiles:
    """The keys of the files that were heard: the latest in `recent`, and the others in `older`."""

    def __init__(self) -> None:
        self.older, self.recent = np.zeros(0, "<u8"), dict[int, None]()
        self.merged = False  # `older` has changed since it was last written
        self.count = 0  # added in this run

    def __contains__(self, key: object) -> bool:
        at = self.older.searchsorted(np.uint64(key))  # type: ignore[arg-type]
        return key in self.recent or self.older[at : at + 1].tolist() == [key]

    def add(self, key: int, present: Callable[[], Iterable[int]]) -> None:
        """Now and then, forget the files that are no longer `present`."""
        self.recent[key], self.count = None, self.count + 1
        if len(self.recent) >= _MOST_RECENT:
            heard = np.union1d(self.older, np.fromiter(self.recent, "<u8"))
            self.older = heard[np.isin(heard, np.fromiter(present(), "<u8"))]
            self.recent, self.merged = {}, True


class StateFile:
    """The state of one watch of `detector` on the folder `source`, or on a pipe if that is None."""

    def __init__(self, path: Path, detector: Path, source: Path | None) -> None:
        self.path, self.done = path, DoneFiles()
        self._real = Path(os.path.realpath(path))
        self._older = self._real.with_name(f"{self._real.name}.done")
        self._about = {"detector": os.path.abspath(detector)}
        self._about["folder"] = os.path.abspath(source) if source else ""

    @contextmanager
    def held(self) -> Iterator[dict[str, Any] | None]:
        """Keep other watches out, and give what was last saved, if anything."""
        refuse_foreign(self._real, "the state of a watch", lambda own: _starts(own, _START))
        refuse_foreign(self._older, "a list of heard files", lambda own: _starts(own, _DONE_START))
        self._real.parent.mkdir(parents=True, exist_ok=True)
        lock = self._real.with_name(f".{self._real.name}.lock")
        with ExitStack() as stack:
            try:
                stack.enter_context(system_lock(lock, timeout=_LOCK_SECONDS))
            except TimeoutError:
                raise AsdpoolError(
                    f"{self.path} is in use by another watch; stop that one, or give each its own"
                ) from None
            except OSError as error:
                text = f"cannot be locked ({error.strerror}), so see that only one watch uses it"
                warn(Note(text, "input").about(str(self.path)))
            yield self._read()

    def _read(self) -> dict[str, Any] | None:
        if not self._real.exists() or not (text := self._real.read_bytes()):
            return None
        try:
            state: dict[str, Any] = json.loads(text)
            if state["version"] > VERSION:
                raise AsdpoolError(f"{self.path} is of a later asdpool; upgrade, or {_AFRESH}")
            if state.pop("check") != _check(state):
                raise ValueError
        except AsdpoolError:
            raise
        except (ValueError, LookupError, TypeError):
            raise AsdpoolError(f"{self.path} is damaged; restore it, or {_AFRESH}") from None
        self._check_owner(state)
        self.done.recent = dict.fromkeys(int(key, 16) for key in state["recent"])
        if state["older"]:
            self._read_older()
        return state | {"untold": []} if text.endswith(b"\n") else state

    def _check_owner(self, state: Mapping[str, Any]) -> None:
        """What is no longer where it was has been moved. What is still there is another."""
        for what, own in self._about.items():
            other = state[what]
            moved = own and other and not os.path.exists(other)
            if not moved and (own and os.path.realpath(own)) != (other and os.path.realpath(other)):
                whose = f"the {what} {other}" if other else "a pipe"
                raise AsdpoolError(f"{self.path} belongs to {whose}; give each watch its own state")

    def _read_older(self) -> None:
        data = self._older.read_bytes() if self._older.exists() else b""
        check, keys = data[len(_DONE_START) :][:4], data[len(_DONE_START) + 4 :]
        if check != zlib.crc32(keys).to_bytes(4, "little"):
            raise AsdpoolError(
                f"{self.path} needs {self._older}, which is missing or damaged; restore that, or "
                f"else the state is of no use: {_AFRESH}"
            )
        self.done.older = np.frombuffer(keys, "<u8")

    def save(self, parts: Mapping[str, Any]) -> None:
        """Replace the state. A kill at any moment leaves one that can be gone on from."""
        if self.done.merged:
            keys = self.done.older.tobytes()
            write_file(self._older, _DONE_START + zlib.crc32(keys).to_bytes(4, "little") + keys)
            self.done.merged = False
        state = {"format": FORMAT, "version": VERSION, **self._about, **parts}
        state["recent"] = [f"{key:016x}" for key in self.done.recent]
        state["older"] = len(self.done.older)
        write_file(self._real, json.dumps(state | {"check": _check(state)}))

    @contextmanager
    def telling(self) -> Iterator[Callable[[], None]]:
        """Gives a call that marks the saved ``untold`` events as told.

        It writes a single byte, so that next to no time passes between it and the telling.
        """
        with ExitStack() as stack:
            file = None
            with suppress(OSError):
                file = stack.enter_context(self._real.open("ab", buffering=0))

            def told() -> None:
                with suppress(OSError):  # the next save reports it
                    _ = file and file.write(b"\n")

            yield told


def _check(state: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(state).encode())


def _starts(path: Path, start: bytes) -> bool:
    """An empty or a cut-off file counts, as it holds nothing of anybody else's."""
    with path.open("rb") as file:
        return start.startswith(file.read(len(start)))
