"""What each clip's path says: its folders and its name, taken together.

A path is read as ``enclosing/machine/roles/subfolders/name``. The roles are the last run of
folders that give a split, a label, a domain or a section, in any order.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, takewhile
from typing import Any, NamedTuple

from asdpool.common.clips import Domain, Entry, Label, Part, Split, group_by
from asdpool.data.layouts import names
from asdpool.data.layouts.editions import MACHINES
from asdpool.data.layouts.names import DOMAIN_WORDS, ROLE_WORDS, ClipName

Folders = tuple[str, ...]

_SECTION_FOLDER = re.compile(r"(?:id|section)[-_ ]?\d+", re.ASCII)

_SUPPLEMENTAL_NAME = re.compile(r"section_(\d\d)_(?:.*?(source|target))?", re.ASCII)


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
    return {"section": names.section_label(word)} if _SECTION_FOLDER.fullmatch(word) else {}


def common_start(paths: Iterable[Sequence[str]]) -> Folders:
    """The names that all these paths begin with. There may be none, as on two drives."""
    levels = map(set, zip(*paths, strict=False))
    return tuple(names.pop() for names in takewhile(lambda names: len(names) == 1, levels))


def _read_folders(folders: Iterable[Folders], root: Sequence[str]) -> dict[Folders, FolderRoles]:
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
        depth = next((depth for depth, name in enumerate(path) if names.stated_label(name)), None)
        if depth is not None and not any(_roles(n).keys() - {"section"} for n in path[depth + 1 :]):
            found[path] = depth
            labels.setdefault(path[:depth], set()).add(names.stated_label(path[depth]))
    return {path: path for path in folders} | {
        path: (*path[:depth], names.stated_label(path[depth]), *path[depth + 1 :])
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


@dataclass(slots=True)
class PendingEntry:
    """An entry as its path gives it. A manifest or the rest of the section may still change it."""

    stems: dict[str, str]  # by path, of the one or more clips that have these fields
    name: ClipName
    roles: FolderRoles
    section: str
    split: Split
    domain: Domain
    label: Label
    machine: str = ""
    part: Part | None = None  # where a manifest gives it
    group: str = ""  # of near copies, which only a detector's manifest names

    @property
    def path(self) -> str:
        return next(iter(self.stems))

    def entry(self) -> Entry:
        """The entry of its first path. A reference is normal."""
        label = "normal" if self.split == "train" else self.label
        return Entry(self.path, self.machine, self.section, self.split, self.domain, label)

    @property
    def has_role(self) -> bool:
        """Whether anything says what the clip is for."""
        return bool(self.split or self.label)


def read_paths(
    paths: Sequence[str], root: Sequence[str] = (), *, join: bool = False
) -> list[PendingEntry]:
    """Read relative paths with forward slashes, below the folders named in `root`.

    With `join`, neighbours with the same fields share an entry, which is faster for large folders.
    """
    runs = [
        (tuple(parent.split("/")) if parent else (), list(run))
        for parent, run in groupby(paths, lambda path: path.rpartition("/")[0])
    ]
    for _, run in runs:
        names.check_nesting(run[0])
    by_folder = _read_folders((folders for folders, _ in runs), root)
    clips = [clip for folders, run in runs for clip in _read_folder(run, by_folder[folders], join)]
    _name_machines([clip for clip in clips if clip.has_role or clip.section])
    return clips


def _read_folder(paths: Sequence[str], roles: FolderRoles, join: bool) -> list[PendingEntry]:
    stems = [(path, names.file_stem(path).casefold()) for path in paths]
    if not join or roles.split == "supplemental":  # there the rest of the name counts too
        return [_read_path(dict([pair]), roles) for pair in stems]
    runs = groupby(stems, lambda pair: names.read_stem(pair[1]))
    return [_read_path(dict(run), roles) for _, run in runs]


def _read_path(stems: dict[str, str], roles: FolderRoles) -> PendingEntry:
    name = names.parse_name(next(iter(stems)))
    section, domain = name.section or roles.section, name.domain or roles.domain
    if name.form and roles.subfolders and roles.subfolders[0].casefold() in MACHINES:
        roles = roles._replace(owner=roles.owner + roles.subfolders[:1], subfolders=())
    if roles.split == "supplemental":
        # These names have no fixed form, so only the folder tells what they are.
        if match := _SUPPLEMENTAL_NAME.match(name.stem):
            section, domain = match[1], DOMAIN_WORDS.get(match[2], domain)
        return PendingEntry(stems, name, roles, section, roles.split, domain, "")
    split, label = roles.split or name.split, roles.label or name.label
    return PendingEntry(stems, name, roles, section, split, domain, label)


def _name_machines(clips: Sequence[PendingEntry]) -> None:
    """A machine is called after its folder, and after enclosing ones where it has a namesake."""
    by_owner = group_by(clips, lambda clip: clip.roles.owner)
    named = {(clip.roles.owner, clip.section, clip.split) for clip in clips if clip.name.form}
    dcase = {owner for owner, *_ in named}
    # Two folders with the same split of the same section are not halves of one machine.
    rivals = group_by(named, lambda key: (_without_archives(key[0]), key[0][-1], *key[1:]))
    halves = dcase - {key[0] for keys in rivals.values() if len(keys) > 1 for key in keys}
    for machine, owners in group_by(by_owner, lambda owner: owner[-1]).items():
        homes = group_by(owners, lambda o: _without_archives(o) if o in halves else o[:-1])
        held = [{clip.section for o in home for clip in by_owner[o]} for home in homes.values()]
        # DCASE keeps one machine's development and evaluation sections in different places.
        is_one = dcase.issuperset(owners) and sum(map(len, held)) == len(set().union(*held))
        shared = len(common_start(homes))
        for enclosing, home in homes.items():
            name = machine if is_one else "/".join((*enclosing[shared:], machine))
            for clip in (clip for owner in home for clip in by_owner[owner]):
                clip.machine = name


def _without_archives(owner: Folders) -> Folders:
    """The enclosing folders but those named after a DCASE archive, like ``eval_data_fan_train``.

    The train and test clips of an evaluation section come in two archives, and belong together.
    """
    words = {"dev", "development", "eval", "evaluation", "additional", "add", "data", "dataset"}
    words |= {"train", "training", "test", "raw", "r2", owner[-1].casefold()}
    return tuple(name for name in owner[:-1] if {*re.split(r"[-_ ]", name.casefold())} - words)
