"""Refusing to learn, as normal, what is labelled or named as a fault or as another machine."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from asdpool.common.errors import AsdpoolError, Note, some_of, warn
from asdpool.data.layouts.editions import MACHINES
from asdpool.data.layouts.names import SPLIT_WORDS, names_a_fault, stated_label
from asdpool.data.layouts.paths import PendingEntry, read_paths

_REMEDY = "give the normal recordings alone, or pass --force if all are normal"
_MACHINE = "|".join(sorted(MACHINES)) + (
    "|machine|motor|engine|compressor|turbine|blower|generator|conveyor|robot|press|mill|lathe"
    "|cnc|spindle|drill|mixer|chiller|boiler|crusher|extruder|crane|unit|asset|device|line"
)
# A short number or a letter that follows, unless it starts a date or has a unit.
_NUMBER = r"[-_ #]*(?!\d\d[-_.]\d\d(?!\d))0*(\d{1,3}|[a-z])(?![a-z\d]|[-_ ]?(?:rpm|hz|%|percent))"
_NAMED_MACHINE = re.compile(rf"^({_MACHINE})$|(?<![a-z])({_MACHINE}){_NUMBER}")
_FILE_PREFIX = re.compile(r"[a-z]+\d+(?=[-_ ].*\d.*\.)")  # pump1.wav may be a take, pump1_7.wav not


class Argument(NamedTuple):
    """A file, folder or manifest as it was given, its recordings, and a manifest's rows."""

    path: Path
    files: Sequence[Path]
    rows: Sequence[PendingEntry] = ()

    def clips(self) -> Sequence[PendingEntry]:
        """What each recording is, by its row, or else by its name and folders."""
        return self.rows or read_paths([file.as_posix().lstrip("/") for file in self.files])


def check_normal(arguments: Sequence[Argument]) -> None:
    """Refuse faults, unless their files were picked out by name, and several machines."""
    files, named = [], []
    several_folders = len({argument.path.parent for argument in arguments}) > 1
    for argument in arguments:
        if argument.rows or argument.path.is_dir():
            _refuse_abnormal(argument)
            continue
        # The one folder that holds everything may be a project's, such as fault_study.
        folder = argument.path.absolute().parent.name
        names = [folder if several_folders or stated_label(folder) else "", argument.path.name]
        files.append(str(argument.path))
        named += files[-1:] * _is_named_fault(names)
    if named and named != files:  # a shell's pattern lists whatever is there
        raise AsdpoolError(f"{some_of(named)}: named like a fault; {_REMEDY}")
    if len(machines := _machines(arguments)) > 1:
        cause = f"{some_of(machines)} are named as {len(machines)} machines"
        raise AsdpoolError(f"{cause}; fit a detector for each, or pass --force if they are one")
    if named:
        warn(Note(f"{some_of(named)}: named like a fault, but learnt as you ask", "labels"))


def _machines(arguments: Sequence[Argument]) -> list[str]:
    """Those that manifests, paths and sections name. A path that says less names no other."""
    found = set()
    for argument in arguments:
        by_path = read_paths([row.path for row in argument.rows]) or argument.clips()
        for file, clip, plain in zip(argument.files, argument.clips(), by_path, strict=True):
            *folders, name = (part.casefold() for part in Path(os.path.abspath(file)).parts)
            matches = map(_NAMED_MACHINE.search, [*folders, *_FILE_PREFIX.findall(name)[:1]])
            words = ["".join(match.groups("")) for match in matches if match]
            stated = clip.machine if clip.machine != plain.machine else ""
            found.add(tuple(dict.fromkeys(filter(None, [stated, *words, clip.section]))))
    vaguer = {words[:count] for words in found for count in range(len(words))}
    return sorted(map(" ".join, found - vaguer))


def _refuse_abnormal(argument: Argument) -> None:
    path, files, rows = argument
    top = Path(Path(os.path.abspath(path)).name)
    clips = rows or read_paths([(top / file.relative_to(path)).as_posix() for file in files])
    has_train = any(clip.split == "train" for clip in clips)
    # In a manifest, whatever is not marked as a reference, while others are, is for testing.
    has_train |= any(row.label == "normal" and row.split != "test" for row in rows)
    for clip in clips:
        if clip.label == "anomaly":
            kind = "labelled abnormal"
        elif has_train and not clip.label and (clip.split == "test" or (rows and not clip.split)):
            kind = "for testing, which may be abnormal"
        elif not (rows and clip.label) and _is_named_fault(clip.path.split("/")):
            kind = "named like a fault"
        else:
            continue
        raise AsdpoolError(f"{path} includes recordings {kind} ({clip.path}); {_REMEDY}")


def _is_named_fault(names: Sequence[str]) -> bool:
    """Whether a name in a path is a fault's, with no ``normal`` or ``train`` further in."""
    for name in reversed(names):
        if names_a_fault(name):
            return True
        if stated_label(name) == "normal" or SPLIT_WORDS.get(name.casefold()) == "train":
            break
    return False
