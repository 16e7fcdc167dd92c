"""What the folders above a clip say about it.

A path is read as ``enclosing/machine/roles/subfolders/name``. The roles are the last run of
folders that give a split, a label, a domain or a section, in any order.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple

from asdpool.common.clips import Domain, Label, Split
from asdpool.data.layouts.editions import MACHINES
from asdpool.data.layouts.names import ROLE_WORDS, section_label, stated_label

Folders = tuple[str, ...]

_SECTION_FOLDER = re.compile(r"(?:id|section)[-_ ]?\d+", re.ASCII)


class FolderRoles(NamedTuple):
    """What a clip's folders say. `copy` marks the baseline's ``test_rename``."""

    owner: Folders  # the machine's folder, after those that enclose it
    section: str = ""
    split: Split = ""
    domain: Domain = ""
    label: Label = ""
    subfolders: Folders = ()
    copy: bool = False


@lru_cache(maxsize=4096)
def _roles(folder: str) -> Mapping[str, Any]:
    """The split, label, domain or section that a folder's name gives."""
    word = folder.strip().casefold()
    if word in ("source_test", "target_test"):
        return {"split": "test", "domain": word.removesuffix("_test")}
    if word == "test_rename":
        return {"split": "test", "copy": True}
    for kind, words in ROLE_WORDS.items():
        if word in words:
            return {kind: words[word]}
    return {"section": section_label(word)} if _SECTION_FOLDER.fullmatch(word) else {}


def common_start(paths: Iterable[Sequence[str]]) -> Folders:
    """The names that all these paths begin with. There may be none, as on two drives."""
    levels = map(set, zip(*paths, strict=False))
    return tuple(names.pop() for names in takewhile(lambda names: len(names) == 1, levels))


def read_folders(
    folders: Iterable[Folders], root: Sequence[str] = ()
) -> dict[Folders, FolderRoles]:
    """The roles of each folder. `root` is the path that they are relative to, as names.

    The root counts because DATA may be one machine, one id, or one ``train`` folder.
    """
    plain = _with_plain_labels(set(folders))
    relative = set(plain.values())
    # Above sorted clips, a root called "test" or "normal" is only a name, and gives no role.
    is_sorted = any(_roles(name).keys() - {"section"} for path in relative for name in path)
    start = len(root) - 1
    while start > 0 and (roles := _roles(root[start])) and ("section" in roles or not is_sorted):
        start -= 1
    above = tuple(root[max(start, 0) :]) or ("",)
    tree = _FolderTree(above + path for path in relative)
    return {path: tree.roles(above + renamed) for path, renamed in plain.items()}


def _with_plain_labels(folders: set[Folders]) -> dict[Folders, Folders]:
    """Each path, with a pair like ``OK`` and ``NG`` renamed to ``normal`` and ``anomaly``.

    Alone, or above other roles, such a name gives no label.
    """
    found: dict[Folders, int] = {}
    labels: dict[Folders, set[str]] = {}
    for path in folders:
        depth = next((depth for depth, name in enumerate(path) if stated_label(name)), None)
        if depth is not None and not any(_roles(n).keys() - {"section"} for n in path[depth + 1 :]):
            found[path] = depth
            labels.setdefault(path[:depth], set()).add(stated_label(path[depth]))
    return {path: path for path in folders} | {
        path: (*path[:depth], stated_label(path[depth]), *path[depth + 1 :])
        for path, depth in found.items()
        if len(labels[path[:depth]]) > 1
    }


class _FolderTree:
    """All folders of a data set, to tell which have a counterpart like ``train`` and ``test``."""

    def __init__(self, folders: Iterable[Folders]) -> None:
        self._values: dict[tuple[Folders, str, Folders], set[str]] = {}
        self._has_roles_below: set[Folders] = set()
        for path in folders:
            for depth, name in enumerate(path):
                for kind, value in _roles(name).items():
                    for below in ((), path[depth + 1 : depth + 2]):
                        self._values.setdefault((path[:depth], kind, below), set()).add(value)
                    if any(map(_roles, path[depth + 2 :])):
                        self._has_roles_below.add(path[:depth] + path[depth + 1 : depth + 2])

    def _is_paired(self, parent: Folders, kind: str, below: Folders = ()) -> bool:
        return len(self._values.get((parent, kind, below), ())) > 1

    def _is_machine(self, path: Folders) -> bool:
        """Whether ``train/x`` is a machine: it has a counterpart, and a machine's name or roles."""
        parent, below = path[:-2], path[-1:]
        return any(self._is_paired(parent, kind, below) for kind in _roles(path[-2])) and (
            parent + below in self._has_roles_below or path[-1].casefold() in MACHINES
        )

    def roles(self, path: Folders) -> FolderRoles:
        # The first name is the root's, which is never a role.
        end = len(path)
        while end > 1 and not _roles(path[end - 1]):
            end -= 1
        if end == 1:
            return FolderRoles(path)
        found: dict[str, Any] = {}
        start = end
        while start > 1 and (roles := _roles(path[start - 1])) and not roles.keys() & found.keys():
            found |= roles
            start -= 1
        owner, subfolders = path[:start], path[end:]
        if subfolders and self._is_machine(path[: end + 1]):
            owner, subfolders = owner + subfolders[:1], subfolders[1:]
        # In train/fan/normal and test/day2/normal the split stands further up.
        for depth in range(start - 1, 0, -1):
            for kind, value in _roles(path[depth]).items():
                if kind in ("split", "label") and kind not in found:
                    is_paired = self._is_paired(path[:depth], kind)
                    if is_paired or value == "anomaly":
                        found[kind] = value
                        shared = not is_paired or self._is_machine(path[: depth + 2])
                        owner = owner[:depth] + (owner[depth + 1 :] if shared else ())
        return FolderRoles(owner, subfolders=subfolders, **found)
