"""A detector's file: an uncompressed ZIP of one JSON header and ``.npy`` arrays.

docs/formats.md#detector gives the format. Nothing is pickled, and the ZIP's CRCs reveal damage.
"""

import io
import json
import math
import os
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path
from tokenize import TokenError
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from asdpool.common.errors import AsdpoolError, Note, warn
from asdpool.common.files import refuse_foreign, replacing, system_lock, write_file
from asdpool.common.specs import UnknownMethodError
from asdpool.detector.calibration.stretches import Grouping, Stretches
from asdpool.detector.references import Reference, all_rows
from asdpool.detector.sensitivity import Sensitivity
from asdpool.detector.signal.loudness import NO_PROFILES, PROFILE_SIZE, Profile
from asdpool.detector.signal.sensor import NO_SIGNS, Signs
from asdpool.detector.signal.sketch import SKETCH_SIZE
from asdpool.detector.signal.summary import CELLS, NO_SUMMARIES, SUMMARY_SIZE
from asdpool.encoders.base import EncoderInfo
from asdpool.pipeline.settings import Settings

FORMAT, VERSION = "asdpool-detector", 3
_HEADER = "asdpool-detector.json"
_NAME_OFFSET = 30  # of the first member's name in a ZIP file
_LOSSY = (".mp3", ".ogg", ".oga", ".opus", ".m4a", ".mp4", ".aac", ".webm", ".wma", ".amr")
_AS_THEY_ARE = ("name", "fingerprint", "sample_rate", "vouched", "lossy", "group", "signs")
FOLLOWED = ("columns", "channels", "follows_rates", "model_only")
_UNREADABLE = (
    *(zipfile.BadZipFile, EOFError, RuntimeError, SyntaxError, TokenError, msgspec.ValidationError),
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError, OSError),
)


class ChangedError(AsdpoolError):
    """Saving an update would overwrite that of another process."""


Revision = tuple[Path, bytes]  # a detector's file, and a digest of what it held


@dataclass(frozen=True)
class Archive:
    """All that a detector needs. `arguments` are its constructor's, except the settings."""

    arguments: Mapping[str, Any]
    encoder: EncoderInfo
    settings: Sequence[Settings]  # for each layer
    references: Sequence[Reference]
    off: Profile  # of windows with the machine off
    grouping: Grouping | None
    followed: Mapping[str, Any]  # the front end's `FOLLOWED` fields
    probe: list[list[float]]  # shows whether a plug-in has changed
    sensitivities: Sequence[Sensitivity] = ()
    threshold: float | None = None  # which version 2 has instead

    def check_encoder(self, found: EncoderInfo) -> None:
        """Refuse an encoder whose frames would not compare with the references'."""
        if found.settings.get("code") != self.encoder.settings.get("code"):
            raise AsdpoolError(
                f"the code of its encoder {found.name} has changed; give --plugin the file as it "
                "was when the detector was fitted, or fit again"
            )
        for name, stored in asdict(self.encoder).items():
            if stored != (other := getattr(found, name)):
                cause = f"it was fitted with other encoder {name} ({stored}, not {other})"
                remedy = "restore its settings" if name == "settings" else "pass the same --weights"
                raise AsdpoolError(f"{cause}; {remedy}, or fit again")


class _StoredReference(msgspec.Struct):
    name: str
    file: str | None
    fingerprint: str
    sample_rate: int
    vouched: bool
    windows: Annotated[int, msgspec.Meta(ge=1)]
    lossy: bool
    group: str | None = None
    signs: Signs = NO_SIGNS


class _StoredGrouping(msgspec.Struct):
    how: str
    gap: Annotated[int, msgspec.Meta(ge=0)] = 0
    named: bool = False
    check: float = 0.0
    windows: int = 0  # 0 if there are no stretches


class _Header(msgspec.Struct):
    arguments: dict[str, Any]
    encoder: EncoderInfo
    settings: dict[str, Any]
    references: Annotated[list[_StoredReference], msgspec.Meta(min_length=1)]
    shapes: list[tuple[int, int]]
    targets: list[bool]
    threshold: float | None = None
    fused_with: tuple[dict[str, Any], ...] = ()
    grouping: _StoredGrouping | None = None
    columns: tuple[str, ...] = ()
    probe: list[list[float]] = []
    sensitivities: tuple[Sensitivity, ...] = ()
    channels: Annotated[int, msgspec.Meta(ge=1)] | None = None
    follows_rates: bool = False
    model_only: bool = True
    summaries: Annotated[int, msgspec.Meta(ge=0, multiple_of=SUMMARY_SIZE)] = 0
    off_windows: Annotated[int, msgspec.Meta(ge=0)] | None = None  # None without profiles


def check_replaceable(path: Path) -> None:
    """Refuse to write a detector over anything but a detector."""
    refuse_foreign(path, "a detector", _is_detector)


def write_archive(path: Path, archive: Archive, base: Revision | None = None) -> Revision:
    """Write the file atomically. The same detector always gives the same bytes.

    If `base` is of this file, and the file has changed since, `ChangedError` is raised instead.
    Any other detector that is there is kept under a numbered name.
    """
    path = Path(os.path.realpath(path))  # a link keeps pointing at the detector
    check_replaceable(path)
    (header, arrays), buffer = _encode(archive, path), io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        text = json.dumps(header, indent=1, allow_nan=False, default=np.generic.item)
        file.writestr(zipfile.ZipInfo(_HEADER), text)
        for name, array in arrays.items():
            with file.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as stream:
                np.save(stream, array, allow_pickle=False)
    content = buffer.getvalue()
    with ExitStack() as lock:
        if base and base[0] == path and path.exists():
            with suppress(OSError):  # without locks, only the check is left
                lock.enter_context(system_lock(path.with_name(f".{path.name}.lock"), timeout=-1))
            if xxh3_128_digest(path.read_bytes()) != base[1]:
                raise ChangedError(f"{path} was changed meanwhile; load and update it again")
        elif path.exists() and (old := path.read_bytes()) != content:
            names = (path.with_name(f"{path.stem}.{number}.asd") for number in count(1))
            kept = next(name for name in names if not name.is_file() or name.read_bytes() == old)
            with replacing(kept) as copy:
                shutil.copy(path, copy)
            warn(Note(f"the detector that was at {path} is kept as {kept.name}", "replaced"))
        write_file(path, content)
    return path, xxh3_128_digest(content)


def _encode(archive: Archive, path: Path) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    references = archive.references
    first, *fused = (layer.to_json() for layer in archive.settings)
    header: dict[str, Any] = {
        "format": FORMAT,
        "version": VERSION,
        "arguments": archive.arguments,
        "encoder": asdict(archive.encoder),
        "settings": first,
        "fused_with": fused,
        "references": [
            {name: getattr(reference, name) for name in _AS_THEY_ARE}
            | {"file": _relative(reference.file, path), "windows": len(reference.spans)}
            for reference in references
        ],
        "shapes": [member.shape[1:] for member in references[0].vectors],
        "targets": [reference.target for reference in references],
        **archive.followed,
        "probe": archive.probe,
        "sensitivities": list(map(asdict, archive.sensitivities)),
    }
    arrays: dict[str, NDArray[Any]] = {
        "spans": np.concatenate([reference.spans for reference in references]).astype("<f8"),
        "sketches": np.stack([reference.sketch for reference in references]),
    }
    if archive.grouping:
        header["grouping"] = {"how": archive.grouping.how}
        if found := archive.grouping.stretches:
            header["grouping"] |= {"gap": found.gap, "named": found.named, "check": found.check}
            header["grouping"]["windows"] = len(found.numbers)
            arrays["stretches"] = found.numbers.astype("<i8")
            arrays["held-out"] = found.scores.astype("<f8")
    if len(summaries := all_rows([reference.summaries for reference in references])):
        header["summaries"], arrays["summaries"] = summaries.shape[1], summaries.astype("<f2")
    if len(profiles := all_rows([reference.profiles for reference in references])):
        header["off_windows"] = len(archive.off)
        arrays["profiles"] = np.concatenate([profiles, archive.off[:, :PROFILE_SIZE]]).astype("<f4")
    if (details := archive.off[:, PROFILE_SIZE:]).any():
        arrays["off-details"] = details.astype("<f2")
    members = zip(*(reference.vectors for reference in references), strict=True)
    for number, member in enumerate(members):
        arrays[f"vectors-{number}"] = np.concatenate(member).astype("<f4")
    return header, arrays


def read_archive(path: Path) -> tuple[Archive, Revision]:
    """Read and check a detector's file. Memory is bounded by the file's size."""
    if not path.is_file():
        raise AsdpoolError(f"{path}: there is no such file; make a detector with asdpool fit")
    if not _is_detector(path):
        raise AsdpoolError(f"{path} is not a detector; make one with asdpool fit")
    try:
        with zipfile.ZipFile(io.BytesIO(content := path.read_bytes())) as file:
            if any(member.compress_type for member in file.infolist()):
                raise ValueError("it is compressed")
            # Names of files may hold lone surrogates, which msgspec's own parser refuses.
            header = json.loads(file.read(_HEADER))
            if header["version"] <= VERSION:
                checked = msgspec.convert(upgrade(header), _Header, strict=False)
                return _decode(checked, file, path), (path.resolve(), xxh3_128_digest(content))
    except UnknownMethodError as error:
        raise AsdpoolError(f"{path}: {error}") from None
    except _UNREADABLE as error:
        raise AsdpoolError(f"{path} is damaged ({error}); restore it or fit again") from error
    raise AsdpoolError(
        f"{path} has format version {header['version']}, and this asdpool reads up to {VERSION}; "
        "upgrade it"
    )


def upgrade(header: dict[str, Any]) -> dict[str, Any]:
    """Fill in what a header of version 1 lacks.

    Loudness and summaries cannot be rebuilt, so such references have no rows of them.
    """
    encoder, references = header["encoder"], header["references"]
    for reference in references:
        reference.setdefault("lossy", reference["name"].lower().endswith(_LOSSY))
    members = len(Settings.from_json(header["settings"]).pool)
    shapes = [(encoder["bands"], encoder["channels"])] * members
    return {"shapes": shapes, "targets": [False] * len(references), **header}


def _decode(header: _Header, file: zipfile.ZipFile, path: Path) -> Archive:
    settings = [Settings.from_json(layer) for layer in (header.settings, *header.fused_with)]
    if header.fused_with and len(settings) != len(header.arguments["layer"]):
        raise ValueError("it does not have settings for each layer")
    total = sum(stored.windows for stored in header.references)
    spans = _read_array(file, "spans", "<f8", (total, 2))
    members = [
        _read_array(file, f"vectors-{number}", "<f4", (total, *shape))
        for number, shape in enumerate(header.shapes)
    ]
    sketches = _read_array(file, "sketches", "i1", (len(header.references), SKETCH_SIZE))
    summaries, profiles = NO_SUMMARIES, NO_PROFILES
    if header.summaries:
        summaries = _read_array(file, "summaries", "<f2", (total, header.summaries))
    if header.off_windows is not None:
        profiles = _read_array(file, "profiles", "<f4", (total + header.off_windows, PROFILE_SIZE))
    references, start, folder = [], 0, path.resolve().parent
    for stored, sketch, target in zip(header.references, sketches, header.targets, strict=True):
        rows = slice(start, start := start + stored.windows)
        reference = Reference(
            **{name: getattr(stored, name) for name in _AS_THEY_ARE},
            file=Path(os.path.abspath(folder / stored.file)) if stored.file else None,
            sketch=sketch,
            spans=spans[rows],
            profiles=profiles[rows],
            summaries=summaries[rows],
            vectors=[member[rows] for member in members],
            target=target,
        )
        references.append(reference)
    grouping = _read_grouping(file, header.grouping)
    off = np.pad(profiles[total:], ((0, 0), (0, CELLS)))
    if "off-details.npy" in file.namelist():
        off[:, PROFILE_SIZE:] = _read_array(file, "off-details", "<f2", (len(off), CELLS))
    method = header.arguments, header.encoder, settings
    checks = header.probe, header.sensitivities, header.threshold
    followed = {name: getattr(header, name) for name in FOLLOWED}
    return Archive(*method, references, off, grouping, followed, *checks)


def _read_grouping(file: zipfile.ZipFile, stored: _StoredGrouping | None) -> Grouping | None:
    if not stored or not stored.windows:
        return Grouping(stored.how, settled=True) if stored else None
    numbers = _read_array(file, "stretches", "<i8", (stored.windows,))
    scores = _read_array(file, "held-out", "<f8", (stored.windows,))
    found = Stretches(numbers, stored.gap, stored.named, scores, stored.check)
    return Grouping(stored.how, True, found)


def _read_array(
    file: zipfile.ZipFile, name: str, dtype: str, shape: tuple[int, ...]
) -> NDArray[Any]:
    stream = io.BytesIO(file.read(f"{name}.npy"))
    np.lib.format.read_magic(stream)
    if np.lib.format.read_array_header_1_0(stream) != (shape, False, np.dtype(dtype)):
        raise ValueError(f"{name} does not have the shape that the header gives")
    array = np.frombuffer(stream.getbuffer(), dtype, math.prod(shape), stream.tell())
    if not np.isfinite(array).all():
        raise ValueError(f"{name} holds NaN or infinity")
    return array.reshape(shape)


def _is_detector(path: Path) -> bool:
    """Goes by the first bytes, so that a damaged detector can still be replaced."""
    with path.open("rb") as file:
        return file.read(_NAME_OFFSET + len(_HEADER))[_NAME_OFFSET:] == _HEADER.encode()


def _relative(file: Path | None, detector: Path) -> str | None:
    """Relative, so that a detector and its recordings can move together."""
    if file is None:
        return None
    with suppress(ValueError):  # another drive
        return Path(os.path.relpath(file.parent.resolve() / file.name, detector.parent)).as_posix()
    return str(file)
