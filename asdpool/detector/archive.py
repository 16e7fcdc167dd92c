"""A detector's file: an uncompressed ZIP of one JSON header and ``.npy`` arrays.

docs/formats.md#detector gives the format. Nothing is pickled, and the ZIP's CRCs reveal damage.
"""

import io
import json
import math
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, astuple, dataclass, field, replace
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asdpool.common.errors import AsdpoolError, Note
from asdpool.common.files import refuse_foreign, replacing, system_lock
from asdpool.common.specs import UnknownMethodError
from asdpool.detector.calibration.stretches import Grouping, Stretches
from asdpool.detector.references import Reference
from asdpool.detector.signal.loudness import PROFILE_SIZE, Profile, no_profiles
from asdpool.detector.signal.sketch import SKETCH_SIZE
from asdpool.detector.signal.summary import SUMMARY_SIZE
from asdpool.encoders.base import EncoderInfo
from asdpool.pipeline.settings import Settings, format_version

FORMAT, VERSION = "asdpool-detector", 2
_HEADER = "asdpool-detector.json"
_NAME_OFFSET = 30  # of the first member's name in a ZIP file
# Format 1 does not say which references were lossy, but their names mostly do.
_LOSSY = (".mp3", ".ogg", ".oga", ".opus", ".m4a", ".mp4", ".aac", ".webm", ".wma", ".amr")
_UNREADABLE = (
    *(zipfile.BadZipFile, EOFError, RuntimeError, SyntaxError, TokenError),
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError, OSError),
)


class ChangedError(AsdpoolError):
    """An updated detector would replace a file that holds somebody else's update."""


class Revision(NamedTuple):
    """A detector's file, and the checksums of what it held when it was read or written."""

    path: Path
    checksums: list[int]


@dataclass(frozen=True)
class Archive:
    """All that a detector needs. `arguments` are its constructor's, but for the settings."""

    arguments: Mapping[str, Any]
    encoder: EncoderInfo
    settings: Settings
    references: Sequence[Reference]
    threshold: float | None = None  # only to notice that a plug-in or a library has changed
    revision: Revision | None = None
    fused: Sequence[Settings] = ()  # of each layer after the first
    off: Profile = field(default_factory=no_profiles)  # of windows with the machine off
    grouping: Grouping | None = None

    def check_encoder(self, found: EncoderInfo) -> None:
        """Refuse an encoder whose frames would not compare with the references'."""
        for (name, own), other in zip(asdict(self.encoder).items(), astuple(found), strict=True):
            if own != other:
                raise AsdpoolError(
                    f"it was fitted with other encoder {name} ({own}, not {other}); "
                    "pass the same weights, or fit again"
                )

    def moved(self, threshold: float) -> Iterator[Note]:
        """A note if calibrating again has given another `threshold` than the stored one."""
        stored = self.threshold
        if stored is not None and not math.isclose(stored, threshold, rel_tol=1e-3, abs_tol=1e-3):
            yield Note(
                f"its threshold was {stored:.4g} and is now {threshold:.4g}, since its scorer's "
                "code has changed; the false-alarm rate holds, but scores do not compare with "
                "earlier ones",
                "mismatch",
            )


def check_replaceable(path: Path) -> None:
    """Refuse to write a detector over anything but a detector."""
    refuse_foreign(path, "a detector", _is_detector)


def write_archive(path: Path, archive: Archive, base: Revision | None = None) -> Revision:
    """Write the file atomically. The same detector always gives the same bytes.

    If `base` is of this file, and the file has changed since, `ChangedError` is raised instead.
    """
    path = Path(os.path.realpath(path))  # a link keeps pointing at the detector
    check_replaceable(path)
    references = archive.references
    header: dict[str, Any] = {
        "format": FORMAT,
        "version": format_version(archive.settings.to_json()),
        "arguments": archive.arguments,
        "encoder": asdict(archive.encoder),
        "settings": archive.settings.to_json(),
        "references": [
            {
                "name": one.name,
                "file": one.file and _relative(one.file, path),
                "fingerprint": one.fingerprint,
                "sample_rate": one.sample_rate,
                "vouched": one.vouched,
                "windows": len(one.spans),
                **({} if one.profiles is None else {"lossy": one.lossy}),
                **({"group": one.group} if one.group else {}),
            }
            for one in references
        ],
    }
    shapes = [own.shape[1:] for own in references[0].vectors]
    later = header["version"] > 1
    later = later or not {"csv_rate", "false_alarms", "threshold"}.isdisjoint(archive.arguments)
    summaries = [one.summaries for one in references if one.summaries is not None]
    summarised = len(summaries) == len(references)  # not after an update of format 1
    later = later or summarised or bool(archive.grouping) or "name" in archive.arguments
    if archive.fused:
        header["fused_with"] = [one.to_json() for one in archive.fused]
    if later or archive.fused or set(shapes) != {(archive.encoder.bands, archive.encoder.channels)}:
        finite = archive.threshold if np.isfinite(archive.threshold or 0) else None
        targets = [one.target for one in references]
        header |= {"version": 2, "shapes": shapes, "targets": targets, "threshold": finite}
    arrays: dict[str, NDArray[Any]] = {}
    arrays["spans"] = np.concatenate([one.spans for one in references]).astype("<f8")
    arrays["sketches"] = np.stack([one.sketch for one in references])
    if archive.grouping:
        header["grouping"] = {"how": archive.grouping.how}
        if found := archive.grouping.stretches:
            header["grouping"] |= {"gap": found.gap, "named": found.named, "check": found.check}
            header["grouping"]["windows"] = len(found.numbers)
            arrays["stretches"] = found.numbers.astype("<i8")
            arrays["held-out"] = found.scores.astype("<f8")
    if summarised:
        header["summaries"] = SUMMARY_SIZE
        arrays["summaries"] = np.concatenate(summaries).astype("<f2")
    profiles = [one.profiles for one in references if one.profiles is not None]
    if len(profiles) == len(references):
        header["off_windows"] = len(archive.off)
        arrays["profiles"] = np.concatenate([*profiles, archive.off]).astype("<f4")
    for number, member in enumerate(zip(*(one.vectors for one in references), strict=True)):
        arrays[f"vectors-{number}"] = np.concatenate(member).astype("<f4")
    with _turn(path, base), replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as file:
        text = json.dumps(header, indent=1, allow_nan=False, default=np.generic.item)
        file.writestr(zipfile.ZipInfo(_HEADER), text)
        for name, array in arrays.items():
            with file.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as stream:
                np.save(stream, array, allow_pickle=False)
        return _revision(file, path)


@contextmanager
def _turn(path: Path, base: Revision | None) -> Iterator[None]:
    """Keep other updates out from the check of `base` until the new file is in place."""
    with ExitStack() as stack:
        if base and base.path == path:
            with suppress(OSError):  # without locks, only the check is left
                stack.enter_context(system_lock(path.with_name(f".{path.name}.lock"), timeout=-1))
            with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as file:
                if _revision(file, path) != base:
                    raise ChangedError(
                        f"{path} was changed meanwhile by another process; load and update it again"
                    )
        yield


def _revision(file: zipfile.ZipFile, path: Path) -> Revision:
    return Revision(path.resolve(), [member.CRC for member in file.infolist()])


def read_archive(path: Path) -> Archive:
    """Read and check a detector's file. No size that it claims is believed beyond its own."""
    if not path.is_file():
        raise AsdpoolError(f"{path}: there is no such file; make a detector with asdpool fit")
    if not _is_detector(path):
        raise AsdpoolError(f"{path} is not a detector; make one with asdpool fit")
    try:
        with zipfile.ZipFile(path) as file:
            for member in file.infolist():
                if member.compress_type or member.compress_size > path.stat().st_size:
                    raise ValueError(f"{member.filename} is not stored as it should be")
            return _decode(file, path)
    except _NewerError as error:
        raise AsdpoolError(
            f"{path} has format version {error}, and this asdpool reads up to {VERSION}; upgrade it"
        ) from None
    except UnknownMethodError as error:
        raise AsdpoolError(f"{path}: {error}") from None
    except _UNREADABLE as error:
        raise AsdpoolError(f"{path} is damaged ({error}); restore it or fit again") from error


class _NewerError(Exception):
    pass


def _decode(file: zipfile.ZipFile, path: Path) -> Archive:
    header = json.loads(file.read(_HEADER))
    if header["version"] > VERSION:
        raise _NewerError(header["version"])
    encoder, settings = EncoderInfo(**header["encoder"]), Settings.from_json(header["settings"])
    counts = [int(one["windows"]) for one in header["references"]]
    if min(counts) < 1:
        raise ValueError("a reference has no windows")
    spans = _read_array(file, "spans", "<f8", (sum(counts), 2))
    shapes = header.get("shapes") or [(encoder.bands, encoder.channels)] * len(settings.pool)
    members = [
        _read_array(file, f"vectors-{n}", "<f4", (sum(counts), *shape))
        for n, shape in enumerate(shapes)
    ]
    targets = header.get("targets") or [False] * len(counts)
    sketches = _read_array(file, "sketches", "i1", (len(counts), SKETCH_SIZE))
    summaries = None
    if "summaries" in header:
        summaries = _read_array(file, "summaries", "<f2", (sum(counts), SUMMARY_SIZE))
    profiles, off = None, no_profiles()
    if "off_windows" in header:
        shape = (sum(counts) + max(0, header["off_windows"]), PROFILE_SIZE)
        profiles, off = np.split(_read_array(file, "profiles", "<f4", shape), [sum(counts)])
    references, start = [], 0
    for one, count, sketch, target in zip(
        header["references"], counts, sketches, targets, strict=True
    ):
        rows = slice(start, start := start + count)
        references.append(
            Reference(
                name=str(one["name"]),
                file=one["file"] and Path(os.path.abspath(path.resolve().parent / one["file"])),
                fingerprint=str(one["fingerprint"]),
                sketch=sketch,
                sample_rate=int(one["sample_rate"]),
                vouched=bool(one["vouched"]),
                spans=spans[rows],
                lossy=bool(one.get("lossy", str(one["name"]).lower().endswith(_LOSSY))),
                profiles=None if profiles is None else profiles[rows],
                summaries=None if summaries is None else summaries[rows],
                vectors=[member[rows] for member in members],
                target=bool(target),
                group=str(one["group"]) if "group" in one else None,
            )
        )
    threshold = None if header.get("threshold") is None else float(header["threshold"])
    revision = _revision(file, path)
    arguments, fused = dict(header["arguments"]), header.get("fused_with", [])
    if fused and len(fused) + 1 != len(arguments["layer"]):
        raise ValueError("it does not have settings for each layer")
    further = list(map(Settings.from_json, fused))
    archive = Archive(arguments, encoder, settings, references, threshold, revision, further, off)
    return replace(archive, grouping=_read_grouping(file, header.get("grouping")))


def _read_grouping(file: zipfile.ZipFile, stored: Mapping[str, Any] | None) -> Grouping | None:
    if stored is None or "windows" not in stored:
        return Grouping(stored["how"], settled=True) if stored else None
    shape, gap = (stored["windows"],), max(0, int(stored["gap"]))
    numbers = _read_array(file, "stretches", "<i8", shape)
    scores = _read_array(file, "held-out", "<f8", shape)
    found = Stretches(numbers, gap, bool(stored["named"]), scores, float(stored["check"]))
    return Grouping(stored["how"], True, found)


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


def _relative(file: Path, detector: Path) -> str:
    """Relative, so that a detector and its recordings can move together."""
    with suppress(ValueError):  # another drive
        return Path(os.path.relpath(file.parent.resolve() / file.name, detector.parent)).as_posix()
    return str(file)
