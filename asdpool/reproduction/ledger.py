"""What `reproduce` has made in its folder. It deletes nothing else."""

import json
from collections.abc import Iterable
from pathlib import Path

from asdpool.common.files import write_file

_FILE = ".asdpool-reproduce.json"
MADE, DROPPING = "made", "dropping"


class MadeHere:
    """Each cache and archive by its name. A name is entered before the thing is made.

    A ledger that is lost or damaged names nothing, which only costs disk.
    """

    def __init__(self, folder: Path) -> None:
        self._path = folder / _FILE
        try:
            self._states = dict(json.loads(self._path.read_bytes()))
        except (OSError, ValueError, TypeError):
            self._states = {}

    def __contains__(self, name: str) -> bool:
        return name in self._states

    def is_dropping(self, name: str) -> bool:
        return bool(self._states.get(name) == DROPPING)

    def enter(self, names: Iterable[str], state: str = MADE) -> None:
        if new := dict.fromkeys(names, state):
            self._save(self._states | new)

    def forget(self, name: str) -> None:
        self._save({key: state for key, state in self._states.items() if key != name})

    def _save(self, states: dict[str, str]) -> None:
        write_file(self._path, json.dumps(states, indent=0, sort_keys=True))
        self._states = states
