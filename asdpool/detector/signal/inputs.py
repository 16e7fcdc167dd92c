"""A detector's inputs: files, folders, manifests and arrays."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from asdpool.audio.recording import Recording, open_recording
from asdpool.audio.waves import as_samples, check_rate
from asdpool.common.errors import AsdpoolError, ClipError
from asdpool.common.files import StrPath
from asdpool.data.downloads import find_downloads
from asdpool.data.layouts.names import AUDIO_SUFFIXES
from asdpool.data.manifest import read_manifest
from asdpool.data.tables.samples import is_manifest
from asdpool.data.walk import walk_recordings
from asdpool.detector.signal.labels import Argument, check_normal

Array = NDArray[np.generic]
Audio = StrPath | Array | tuple[Array, int]
Audios = Audio | Iterable[Audio]

_MAX_CHANNELS = 64


class ArrayRecording:
    """Samples in memory, read as a `Recording` is."""

    note, lossy = None, None  # how the samples were once stored is unknown

    def __init__(self, samples: Array, sample_rate: int) -> None:
        check_rate(sample_rate)
        self._samples = samples[:, None] if samples.ndim == 1 else samples
        if self._samples.ndim != 2 or self._samples.shape[1] > _MAX_CHANNELS or not samples.size:
            raise ClipError(f"its shape is {samples.shape}, not (samples,) or (samples, channels)")
        self.sample_rate, self.own_scale = sample_rate, samples.dtype.kind == "f"
        self.channels: int = self._samples.shape[1]

    def read(self, count: int) -> NDArray[np.float32]:
        block, self._samples = self._samples[:count], self._samples[count:]
        return as_samples(block)


@dataclass(frozen=True, eq=False)
class Input:
    """One recording and what to call it."""

    name: str
    file: Path | None = None
    wave: tuple[Array, int] | None = None
    target: bool = False  # of the target domain
    group: str | None = None

    def open(
        self, csv_rate: int | None, channel: str, columns: Sequence[str]
    ) -> AbstractContextManager[Recording | ArrayRecording]:
        if self.wave:
            return nullcontext(ArrayRecording(*self.wave))
        return open_recording(self.file or Path(self.name), csv_rate, channel, columns)


def natural_key(name: str) -> list[str | int]:
    """Sorts names with ``2`` before ``10``."""
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if number % 2 else part for number, part in enumerate(parts)]


def list_inputs(
    audios: Audios, sample_rate: int | None, *, normal: bool = False, in_order: bool = False
) -> Iterable[Input]:
    """One input for each recording, with folders and manifests expanded.

    An iterator is read only as its recordings are needed. Anything else is checked at once and
    gives a list. With `normal`, faults and mixed machines are refused by their names. With
    `in_order`, a folder's files come in the natural order of their names.
    """

    def inputs() -> Iterator[Input]:
        count, arguments = 0, list[Argument]()
        for audio in each_audio(audios):
            if isinstance(audio, str | os.PathLike):
                argument = _expand(Path(audio))
                arguments += [argument] if normal else []
                found = [
                    Input(str(file), file.absolute(), None, row.domain == "target", row.group)
                    for file, row in zip(argument.files, argument.clips(), strict=True)
                ]
                if in_order and Path(audio).is_dir():
                    found.sort(key=lambda source: natural_key(source.name))
            else:
                samples, rate = audio if _is_rated(audio) else (audio, sample_rate)
                if rate is None:
                    raise AsdpoolError("an array does not say its rate; pass sample_rate")
                found = [Input(f"array {count}", wave=(np.asarray(samples), rate))]
            count += len(found)
            yield from found
        if not count:
            raise AsdpoolError("no recording was given")
        check_normal(arguments)

    return inputs() if isinstance(audios, Iterator) else list(inputs())


def with_groups(inputs: Iterable[Input], groups: Iterable[object] | None) -> Iterable[Input]:
    """The inputs, each with its label. None, NaN and empty text are no labels."""
    if groups is None:
        return inputs
    inputs, listed = list(inputs), isinstance(groups, Iterable) and not isinstance(groups, str)
    if len(labels := list(map(_label, groups if listed else [groups]))) != len(inputs):
        raise AsdpoolError(
            f"there are {len(labels)} groups for {len(inputs)} recordings; give one label each, "
            "or auto, folder or none to Detector(group=...)"
        )
    return [replace(source, group=label) for source, label in zip(inputs, labels, strict=True)]


def _label(value: object) -> str | None:
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value)
    return None if text in ("", "None", "nan", "<NA>", "NaT") else text


def _is_rated(audio: object) -> bool:
    match audio:
        case tuple([np.ndarray(), int() | float() | np.number()]):
            return True
    return False


def each_audio(audios: Audios) -> Iterable[Audio]:
    """The paths and arrays, one by one."""
    if isinstance(audios, np.ndarray) and audios.dtype.kind in "fiu":
        # The rows of a wide array are recordings; the columns of a narrow one are channels.
        stacked = audios.ndim > 1 and audios.shape[1] > _MAX_CHANNELS
        return list(audios) if stacked else [audios]
    if isinstance(audios, str | os.PathLike) or _is_rated(audios):
        return [audios]  # type: ignore[list-item]
    return audios  # type: ignore[return-value]


def _expand(path: Path) -> Argument:
    if path.is_dir():
        names = walk_recordings(path)
        find_downloads(path, names)  # refuses one that is not finished
        if not (files := [path / name for name in names]):
            raise AsdpoolError(f"{path} holds no audio files and no tables of samples")
        return Argument(path, files)
    if path.suffix.lower() in (".csv", ".tsv") and is_manifest(path):
        rows, places = read_manifest(path, AUDIO_SUFFIXES, needs_roles=False)
        rows.sort(key=lambda row: row.path)
        return Argument(path, [Path(places[row.path]) for row in rows], rows)
    return Argument(path, [path])
