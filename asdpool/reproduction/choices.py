"""What the user asks of the study, parsed once."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from operator import attrgetter
from pathlib import Path
from typing import Any, Literal

from asdpool.common.clips import group_by
from asdpool.common.errors import AsdpoolError
from asdpool.common.files import StrPath
from asdpool.common.outputs import OwnedFiles
from asdpool.data.downloads import RECEIPT
from asdpool.encoders.catalog import BUILT_IN
from asdpool.encoders.options import EncoderOptions
from asdpool.encoders.registry import load_encoder
from asdpool.extract.recordings import RecordingSource
from asdpool.fetch.catalogue import DcaseArchive, chosen_among, select_archives, split_words
from asdpool.fetch.folder import EditionFolder, check_is_folder
from asdpool.reproduction.claims import EAT, ENCODERS, Readings
from asdpool.search.published import YEARS

Words = str | Iterable[str]
Weights = StrPath | Iterable[StrPath] | Mapping[str, StrPath]


#: The record of what was made. One that is still `DROPPING` was half deleted by a killed run.
MADE, DROPPING = "made", "dropping"


@dataclass(frozen=True, kw_only=True)
class Choices:
    """`archives` are those of each edition. `drop` holds "frames", "audio", both or neither."""

    folder: Path
    archives: Mapping[int, Sequence[DcaseArchive]]
    encoders: Mapping[str, EncoderOptions]
    dtype: Literal["float32", "float16"]
    readings: Readings
    drop: Collection[str]
    mirror: StrPath | None
    skip_bad: bool

    def __post_init__(self) -> None:
        if unknown := sorted({*self.drop} - {"frames", "audio"}):
            raise AsdpoolError(f"{unknown[0]!r} cannot be dropped; give frames, audio or both")

    @cached_property
    def made(self) -> OwnedFiles[str]:
        """The caches and archives that `reproduce` made in its folder, which alone it may drop."""
        return OwnedFiles(self.folder / ".asdpool-reproduce.json", str)

    def audio(self, year: int) -> EditionFolder:
        return EditionFolder(self.folder / "data" / str(year), year)

    def recordings(self, name: str, **changes: Any) -> RecordingSource:
        """An encoder as a source of frames, from the first channel as in `extract`."""
        load = partial(load_encoder, name, **asdict(self.encoders[name]) | changes)
        return RecordingSource(load, "0", self.dtype)


def choose_folder(to: StrPath) -> Path:
    if "://" in os.fspath(to) or not os.fspath(to):
        raise AsdpoolError(f"the study needs a local folder, not {os.fspath(to)!r}")
    check_is_folder(folder := Path(os.path.expanduser(to)))
    if os.path.exists(folder / RECEIPT):
        raise AsdpoolError(
            f"{folder}: is one edition's download; give --to another folder, and move or link "
            "this one there as data/YEAR"
        )
    return folder


def choose_archives(
    editions: int | Words | Iterable[int], machines: Words, parts: Words
) -> dict[int, list[DcaseArchive]]:
    """By edition. One that has none of the `machines` is left out."""
    given = [editions] if isinstance(editions, int) else editions
    years = sorted(chosen_among(given, {str(y): str(y) for y in YEARS}, "the paper has no edition"))
    found = [a for year in years for a in select_archives(int(year), (), split_words(parts))]
    known = {archive.machine.casefold(): archive.machine for archive in found}
    names = chosen_among(machines, known, "those editions and parts have no machine")
    return group_by((a for a in found if a.machine in names), attrgetter("edition"))


def choose_encoders(
    names: Words, weights: Weights, device: str, precision: str
) -> dict[str, EncoderOptions]:
    """Each encoder's options: the paper's in its order, and then any others."""
    given = [names] if isinstance(names, str) else names
    split = (name for text in given for name in ([text] if ":" in text else split_words(text)))
    asked = list(map(_encoder, split)) or ENCODERS
    chosen = list(dict.fromkeys([*(name for name in ENCODERS if name in asked), *asked]))
    for name in chosen:
        if name in BUILT_IN and BUILT_IN[name].views:
            raise AsdpoolError(f"{name} gives several views; take it through extract and sweep")
    files = _weights(weights, chosen)
    return {
        name: EncoderOptions(weights=files.get(name), device=device, precision=precision)
        for name in chosen
    }


def _encoder(name: str) -> str:
    """The paper's spellings, such as BEATs and EAT, count too."""
    plain = EAT if name.lower() == "eat" else name.lower()
    return plain if plain in BUILT_IN else name


def _weights(weights: Weights, encoders: Sequence[str]) -> dict[str, Path]:
    """A path without a name is the only encoder's, or else that of BEATs."""
    if isinstance(weights, Mapping):
        weights = [f"{name}={os.fspath(path)}" for name, path in weights.items()]
    files: dict[str, Path] = {}
    for given in [weights] if isinstance(weights, str | os.PathLike) else weights:
        name, mark, path = os.fspath(given).partition("=")
        if not (mark and (name := _encoder(name)) in (*BUILT_IN, *encoders)):
            name, path = encoders[0] if len(encoders) == 1 else "beats", os.fspath(given)
            path = path if name in encoders else ""
        file = Path(os.path.expanduser(path)).absolute()
        if not path or files.setdefault(name, file) != file:
            raise AsdpoolError(f"--weights {given}: give one file for each encoder, as NAME=PATH")
    return files
