"""From paths to a first reading of each clip: its folders and its name, taken together."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from asdpool.common.clips import Domain, Label, Split
from asdpool.data.layouts.editions import MACHINES
from asdpool.data.layouts.folders import Folders, Place, place_folders
from asdpool.data.layouts.names import DOMAIN_WORDS, Name, file_stem, parse_name, read_stem
from asdpool.data.walk import check_nesting

_SUPPLEMENTAL_NAME = re.compile(r"section_(\d\d)_(?:.*?(source|target))?", re.ASCII)


@dataclass(slots=True)
class Draft:
    """An entry in the making. A manifest or the rest of the section may still change it."""

    path: str
    name: Name
    place: Place
    machine: str
    section: str
    split: Split
    domain: Domain
    label: Label
    group: str = ""  # of near copies, which only a detector's manifest names
    alike: Sequence[str] = ()  # the next paths, if they are read just as this one is
    alike_stems: Sequence[str] = ()

    @property
    def paths(self) -> list[str]:
        return [self.path, *self.alike]

    def apart(self) -> list["Draft"]:
        """A draft for each of its paths."""
        single = replace(self, alike=(), alike_stems=())
        return [replace(single, path=path, name=parse_name(path)) for path in self.paths]

    @property
    def fits(self) -> bool:
        """Whether anything says what the clip is for."""
        return bool(self.split or self.label)


def read_paths(
    paths: Sequence[str], root: Sequence[str] = (), *, join: bool = False
) -> list[Draft]:
    """Read relative paths with forward slashes, below the folders named in `root`.

    With `join`, neighbours that are read alike share a draft, so that a large folder needs few.
    """
    runs = [
        (tuple(parent.split("/")) if parent else (), list(run))
        for parent, run in groupby(paths, lambda path: path.rpartition("/")[0])
    ]
    for _, run in runs:
        check_nesting(run[0])
    places = place_folders((folders for folders, _ in runs), root)
    drafts = [draft for folders, run in runs for draft in _drafts(run, places[folders], join)]
    _name_machines([draft for draft in drafts if draft.fits or draft.section])
    return drafts


def _drafts(paths: Sequence[str], place: Place, join: bool) -> Iterator[Draft]:
    if not join or place.split == "supplemental":  # there the whole name counts
        yield from (_draft(path, place) for path in paths)
        return
    start = 0
    for _, (_, *stems) in groupby([file_stem(path).casefold() for path in paths], read_stem):
        draft, end = _draft(paths[start], place), start + 1 + len(stems)
        draft.alike, draft.alike_stems, start = paths[start + 1 : end], stems, end
        yield draft


def _draft(path: str, place: Place) -> Draft:
    name = parse_name(path)
    section, domain = name.section or place.section, name.domain or place.domain
    if name.form and place.subfolders and place.subfolders[0].casefold() in MACHINES:
        place = place._replace(owner=place.owner + place.subfolders[:1], subfolders=())
    if place.split == "supplemental":
        # The form of these names is not settled, so only the folder tells what they are.
        if match := _SUPPLEMENTAL_NAME.match(name.stem):
            section, domain = match[1], DOMAIN_WORDS.get(match[2], domain)
        return Draft(path, name, place, "", section, place.split, domain, "")
    split, label = place.split or name.split, place.label or name.label
    return Draft(path, name, place, "", section, split, domain, label)


def _name_machines(drafts: Sequence[Draft]) -> None:
    """A machine is called after its folder, and after enclosing ones where it has a namesake."""
    sections: dict[Folders, set[str]] = {}
    dcase: set[Folders] = set()
    holders: dict[tuple[Folders, str, Split], set[Folders]] = {}
    for owner, section, split, form in {
        (d.place.owner, d.section, d.split, d.name.form) for d in drafts
    }:
        sections.setdefault(owner, set()).add(section)
        if form:
            dcase.add(owner)
            holders.setdefault(((*_without_archives(owner), owner[-1]), section, split), set()).add(
                owner
            )
    # Two folders with the same split of the same section are not halves of one machine.
    halves = dcase.difference(*(owners for owners in holders.values() if len(owners) > 1))
    namesakes: dict[str, dict[Folders, list[Folders]]] = {}
    for owner in sections:
        enclosing = _without_archives(owner) if owner in halves else owner[:-1]
        namesakes.setdefault(owner[-1], {}).setdefault(enclosing, []).append(owner)
    names: dict[Folders, str] = {}
    for machine, homes in namesakes.items():
        owners = [owner for home in homes.values() for owner in home]
        held = [set().union(*(sections[owner] for owner in home)) for home in homes.values()]
        # DCASE keeps one machine's development and evaluation sections in different places.
        is_one = dcase.issuperset(owners) and sum(map(len, held)) == len(set().union(*held))
        shared = 0
        while all(len(home) > shared for home in homes) and len({h[shared] for h in homes}) == 1:
            shared += 1
        for enclosing, home in homes.items():
            name = machine if is_one else "/".join((*enclosing[shared:], machine))
            names.update(dict.fromkeys(home, name))
    for draft in drafts:
        draft.machine = names[draft.place.owner]


def _without_archives(owner: Folders) -> Folders:
    """The enclosing folders but those named after a DCASE archive, like ``eval_data_fan_train``.

    The train and test clips of an evaluation section come in two archives, and belong together.
    """
    words = {"dev", "development", "eval", "evaluation", "additional", "add", "data", "dataset"}
    words |= {"train", "training", "test", "raw", "r2", owner[-1].casefold()}
    return tuple(
        folder
        for folder in owner[:-1]
        if not words.issuperset(re.split(r"[-_ ]", folder.casefold()))
    )
