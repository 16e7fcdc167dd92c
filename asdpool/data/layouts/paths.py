"""What each clip's path says: its folders and its name, taken together."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from asdpool.common.clips import Domain, Entry, Label, Part, Split, group_by
from asdpool.data.layouts.editions import MACHINES
from asdpool.data.layouts.folders import FolderRoles, Folders, common_start, read_folders
from asdpool.data.layouts.names import DOMAIN_WORDS, ClipName, file_stem, parse_name, read_stem
from asdpool.data.walk import check_nesting

_SUPPLEMENTAL_NAME = re.compile(r"section_(\d\d)_(?:.*?(source|target))?", re.ASCII)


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
        check_nesting(run[0])
    by_folder = read_folders((folders for folders, _ in runs), root)
    clips = [clip for folders, run in runs for clip in _read_folder(run, by_folder[folders], join)]
    _name_machines([clip for clip in clips if clip.has_role or clip.section])
    return clips


def _read_folder(paths: Sequence[str], roles: FolderRoles, join: bool) -> list[PendingEntry]:
    stems = [(path, file_stem(path).casefold()) for path in paths]
    if not join or roles.split == "supplemental":  # there the rest of the name counts too
        return [_read_path(dict([pair]), roles) for pair in stems]
    runs = groupby(stems, lambda pair: read_stem(pair[1]))
    return [_read_path(dict(run), roles) for _, run in runs]


def _read_path(stems: dict[str, str], roles: FolderRoles) -> PendingEntry:
    name = parse_name(next(iter(stems)))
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
