"""What the user asks of the study, parsed once."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import StrPath
from asdpool.data.receipt import RECEIPT
from asdpool.encoders.catalog import BUILT_IN
from asdpool.encoders.options import EncoderOptions
from asdpool.fetch.catalogue import DcaseArchive, select_archives, split_words
from asdpool.fetch.folder import check_is_folder
from asdpool.reproduction.claims import EAT, ENCODERS
from asdpool.reproduction.readings import Readings
from asdpool.search.published import YEARS

Words = str | Iterable[str]
Weights = StrPath | Iterable[StrPath] | Mapping[str, StrPath]


@dataclass(frozen=True, kw_only=True)
class Choices:
    """`archives` are those of each edition. `drop` holds "frames", "audio", both or neither."""

    folder: Path
    archives: Mapping[int, Sequence[DcaseArchive]]
    encoders: Mapping[str, EncoderOptions]
    dtype: Literal["float32", "float16"]
    readings: Readings
    drop: frozenset[str]
    mirror: StrPath | None
    skip_bad: bool

    def audio(self, year: int) -> Path:
        return self.folder / "data" / str(year)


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
    years = split_words([editions] if isinstance(editions, int) else editions) or map(str, YEARS)
    chosen = {}
    for year in sorted(set(years)):
        if year not in map(str, YEARS):
            raise AsdpoolError(
                f"the paper has no edition {year!r}; choose from {', '.join(map(str, YEARS))}, or "
                "take another through download, extract and sweep"
            )
        chosen[int(year)] = select_archives(int(year), (), split_words(parts))
    known = {a.machine.casefold(): a.machine for archives in chosen.values() for a in archives}
    for name in (names := split_words(machines)):
        if name.casefold() not in known:
            raise AsdpoolError(
                f"the chosen editions and parts have no machine {name!r}; choose from "
                + ", ".join(known.values())
            )
    keys = set(map(str.casefold, names)) or known.keys()
    chosen = {y: [a for a in group if a.machine.casefold() in keys] for y, group in chosen.items()}
    return {year: archives for year, archives in chosen.items() if archives}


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


def choose_drop(drop: Words) -> frozenset[str]:
    kinds = frozenset(word.casefold() for word in split_words(drop))
    if unknown := sorted(kinds - {"frames", "audio"}):
        raise AsdpoolError(f"{unknown[0]!r} cannot be dropped; give frames, audio or both")
    return kinds


def _encoder(name: str) -> str:
    """The paper's spellings, such as BEATs and EAT, count too."""
    plain = EAT if name.lower() == "eat" else name.lower()
    return plain if plain in BUILT_IN else name


def _weights(weights: Weights, encoders: Sequence[str]) -> dict[str, Path]:
    """A path without a name is the only encoder's, or else that of BEATs, which has no download."""
    pairs = []
    if isinstance(weights, Mapping):
        pairs = [(_encoder(name), os.fspath(path)) for name, path in weights.items()]
    else:
        given = [weights] if isinstance(weights, str | os.PathLike) else weights
        unnamed = encoders[0] if len(encoders) == 1 else "beats"
        for text in (os.fspath(item) for item in given):
            name, mark, path = text.partition("=")
            if mark and _encoder(name) in (*BUILT_IN, *encoders):
                pairs.append((_encoder(name), path))
            elif unnamed in encoders:
                pairs.append((unnamed, text))
            else:
                raise AsdpoolError(f"{text}: say whose weights these are, as --weights NAME=PATH")
    files: dict[str, Path] = {}
    for name, path in pairs:
        if not path:
            raise AsdpoolError(f"--weights gives {name} an empty path")
        file = Path(os.path.expanduser(path)).absolute()
        if files.setdefault(name, file) != file:
            raise AsdpoolError(
                f"{files[name]} and {file} are both given for {name}; name each file's encoder, as "
                "--weights NAME=PATH"
            )
    return files
