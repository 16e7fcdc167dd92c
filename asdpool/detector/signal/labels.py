"""Whether what `fit` was given is, by its names and labels, the normal sound of one machine."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from asdpool.common.clips import section_name
from asdpool.common.errors import AsdpoolError, Note, some_of, warn
from asdpool.data.layouts.drafts import Draft, read_paths
from asdpool.data.layouts.folders import common_start
from asdpool.data.layouts.names import AUDIO_SUFFIXES, SPLIT_WORDS, section_label
from asdpool.data.layouts.words import (
    stated_label,
    suggested_label,
    suggests_machine,
    without_occasion,
)
from asdpool.data.manifest import read_manifest

_FOLDERS_ABOVE = 2  # of an argument, that may still be a part of the data's layout


class Argument(NamedTuple):
    """A file, folder or manifest as it was given, its recordings, and a manifest's rows."""

    path: Path
    files: Sequence[Path]
    rows: Sequence[Draft] = ()

    @classmethod
    def of_manifest(cls, path: Path) -> "Argument":
        rows, files = read_manifest(path, AUDIO_SUFFIXES, needs_roles=False)
        rows.sort(key=lambda row: row.path)
        return cls(path, [Path(files[row.path]) for row in rows], rows)

    def targets(self) -> list[bool]:
        """Whether each recording is of the target domain, by its row, its name or its folders."""
        clips = self.rows or read_paths([file.as_posix().lstrip("/") for file in self.files])
        return [clip.domain == "target" for clip in clips]

    def groups(self) -> list[str | None]:
        """Each recording's group, if a manifest names it."""
        return [row.group or None for row in self.rows] or [None] * len(self.files)


def check_normal(arguments: Sequence[Argument]) -> None:
    """Refuse what is labelled abnormal. Warn of what only seems so, and of several machines."""
    for argument in arguments:
        _refuse_abnormal(argument)
    if arguments:
        root = _common_folder(arguments)
        warn(*_doubtful_names(arguments, root), *_several_machines(arguments, root))


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))


def _refuse_abnormal(argument: Argument) -> None:
    path, files, clips = argument
    if path.is_dir():
        own = Path(_absolute(path).name)
        clips = read_paths([(own / file.relative_to(path)).as_posix() for file in files])
    has_train = any(clip.split == "train" for clip in clips)
    # In a manifest, whatever is not marked as a reference, while others are, is for testing.
    has_train |= any(row.label == "normal" and row.split != "test" for row in argument.rows)
    for clip in clips:
        is_test = clip.split == "test" or bool(argument.rows and not clip.split)
        if clip.label == "anomaly" or (has_train and is_test and not clip.label):
            kind = "labelled abnormal" if clip.label else "for testing, which may be abnormal"
            raise AsdpoolError(
                f"{path} includes recordings {kind} ({clip.path}); give the normal ones alone, "
                "such as a train/ or normal/ folder"
            )


def _common_folder(arguments: Sequence[Argument]) -> tuple[str, ...]:
    """The names of the folders that hold all the recordings."""
    folders = {file.parent for argument in arguments for file in argument.files}
    return common_start(_absolute(folder).parts for folder in folders)


def _doubtful_names(arguments: Sequence[Argument], root: tuple[str, ...]) -> Iterator[Note]:
    doubtful: dict[str, None] = {}
    held: dict[tuple[str, ...], set[str]] = {}  # the folders in each folder that was given
    for path, files, rows in arguments:
        given = len(root) if rows else len(_absolute(path).parts)
        start = min(len(root), given - (not rows))
        for position, file in enumerate(files):
            if rows and rows[position].label == "normal":
                continue
            *folders, name = _absolute(file).parts
            for depth in range(given, len(folders)):
                held.setdefault(tuple(folders[:depth]), set()).add(folders[depth])
            if folder := _faulty_folder(folders, start):
                doubtful[f"{folder}/"] = None
            elif suggested_label(name) == "anomaly":
                doubtful[name] = None
    if doubtful:
        text = (
            f"{some_of(list(doubtful), 6)}: named like abnormal sound, but learnt as normal, so "
            "that such sound raises no alarm; unless it is normal, fit anew without it"
        )
        yield Note(text, "labels")
    for names in held.values():
        normal = sorted(name for name in names if _says_normal(name))
        others = sorted(f"{name}/" for name in names if not _says_normal(name))
        if normal and (others := [name for name in others if name not in doubtful]):
            text = (
                f"{some_of(others, 6)}: learnt as normal, although set apart from {normal[0]}/; "
                "unless it is normal sound too, fit anew without it"
            )
            yield Note(text, "labels")


def _says_normal(folder: str) -> bool:
    label = suggested_label(folder)
    return label == "normal" or (not label and SPLIT_WORDS.get(folder.casefold()) == "train")


def _faulty_folder(folders: Sequence[str], start: int) -> str | None:
    """The innermost folder that speaks of a fault, unless one inside it says normal.

    Folders before `start` were not given, and count only if they are a plain label.
    """
    for depth in range(len(folders) - 1, max(start - _FOLDERS_ABOVE, 0) - 1, -1):
        name = folders[depth]
        if SPLIT_WORDS.get(name.casefold()) == "train":
            return None  # what holds a train/ is a data set, whatever it is called
        if label := suggested_label(name) if depth >= start else stated_label(name):
            return name if label == "anomaly" else None
    return None


def _several_machines(arguments: Sequence[Argument], root: tuple[str, ...]) -> Iterator[Note]:
    listed, paths = set(), []
    for _, files, rows in arguments:
        if any(row.machine or row.section for row in rows):
            listed |= {(row.machine, row.section) for row in rows}
        else:
            paths += ["/".join(_absolute(file).parts[len(root) :]) for file in files]
    found = {(_machine_of(draft), draft.section) for draft in read_paths(paths, root[1:])}
    for machines in (listed, found):
        names = sorted(
            section_name(name or "section", id_) for name, id_ in machines if name or id_
        )
        if len(names) > 1:
            text = (
                f"{some_of(names, 6)}: these seem to be {len(names)} machines, but make one "
                "detector, to which the sound of any is normal for all; fit one for each machine"
            )
            yield Note(text, "machines")


def _machine_of(draft: Draft) -> str:
    """The folders that tell this clip's machine from the others'.

    Those above a ``normal/`` or ``train/`` count by their place, and others by their words.
    """
    names = []
    for folder in draft.path.split("/")[:-1]:
        by_place = draft.fits and folder in draft.place.owner
        if (by_place or suggests_machine(folder)) and section_label(folder) != draft.place.section:
            names.append(without_occasion(folder))
    return "/".join(filter(None, names))
