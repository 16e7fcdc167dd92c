"""Refusing to learn, as normal, recordings that are labelled or plainly named as faults."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from asdpool.common.clips import section_name
from asdpool.common.errors import AsdpoolError, Note, some_of, warn
from asdpool.data.layouts.names import AUDIO_SUFFIXES, SPLIT_WORDS
from asdpool.data.layouts.paths import PendingEntry, read_paths
from asdpool.data.layouts.words import names_a_fault, stated_label
from asdpool.data.manifest import read_manifest


class Argument(NamedTuple):
    """A file, folder or manifest as it was given, its recordings, and a manifest's rows."""

    path: Path
    files: Sequence[Path]
    rows: Sequence[PendingEntry] = ()

    @classmethod
    def of_manifest(cls, path: Path) -> "Argument":
        rows, files = read_manifest(path, AUDIO_SUFFIXES, needs_roles=False)
        rows.sort(key=lambda row: row.path)
        return cls(path, [Path(files[row.path]) for row in rows], rows)

    def clips(self) -> Sequence[PendingEntry]:
        """What each recording is, by its row, or else by its name and folders."""
        return self.rows or read_paths([file.as_posix().lstrip("/") for file in self.files])


def check_normal(arguments: Sequence[Argument]) -> None:
    """Refuse faults in a folder or manifest. A file that is given by itself gets only a note."""
    named, machines = [], set[tuple[str, str]]()
    several_folders = len({argument.path.parent for argument in arguments}) > 1
    for argument in arguments:
        # The one folder that holds everything may be a project's, such as fault_study.
        folder = argument.path.absolute().parent.name
        counts = several_folders or stated_label(folder)
        if argument.rows or argument.path.is_dir():
            _refuse_abnormal(argument)
        elif _is_named_fault([folder if counts else "", argument.path.name]):
            named.append(str(argument.path))
        machines |= {
            (row.machine if argument.rows else "", row.section) for row in argument.clips()
        }
    if named:
        text = "named like a fault, but learnt as normal since it was given by name"
        warn(Note(text, "labels").about(some_of(named, 6)))
    names = sorted(section_name(name or "section", id_) for name, id_ in machines if name or id_)
    if len(names) > 1:
        text = (
            f"these are {len(names)} machines, but make one detector, to which the sound of any "
            "is normal for all; fit one for each machine"
        )
        warn(Note(text, "machines").about(some_of(names, 6)))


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
        raise AsdpoolError(
            f"{path} includes recordings {kind} ({clip.path}); give the normal ones alone, such "
            "as a train/ or normal/ folder, or if this one is normal, give the file itself"
        )


def _is_named_fault(names: Sequence[str]) -> bool:
    """Whether a name in a path is a fault's, with no ``normal`` or ``train`` further in."""
    for name in reversed(names):
        if names_a_fault(name):
            return True
        if stated_label(name) == "normal" or SPLIT_WORDS.get(name.casefold()) == "train":
            break
    return False
