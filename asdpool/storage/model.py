"""The types that a cache stores and returns, and their size limits."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from itertools import groupby
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from asdpool.common.clips import Entry
from asdpool.common.errors import AsdpoolError, ClipError

PART_BYTES = 64 << 20
"""The size to aim for in one commit, which is the most that a kill should lose."""
MAX_PART_BYTES = 4 << 30
MAX_CLIP_BYTES = 1 << 30
MAX_FRAME_VALUES = 1 << 20
MAX_RECORD_BYTES = 1 << 30
MAX_HEADER_BYTES = 32 << 10
USUAL_BANDS = 16  # encoders have 1 or 8, so a longer second axis is more likely time

Frames = NDArray[np.floating[Any]]  # (time, bands, channels)
Plain = str | int | float | bool

_SAMPLED_CLIPS, _SAMPLED_FRAMES, _SAMPLED_VALUES = 16, 8, 4096
# Of normally distributed values, this share round to one number where a step of the type is about
# 0.7 of their standard deviation.
_MERGED_SHARE = 0.2
_LAYER_SHAPES = "layer_shapes"
_STORED_DTYPES: dict[str, np.dtype[Any]] = {"float32": np.dtype("<f4"), "float16": np.dtype("<f2")}


class DamagedCacheError(AsdpoolError):
    """Stored frames or records are missing or fail their checksums."""


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """What made the frames. It is fixed for a cache's life.

    `weights` is the hash of the encoder's weights. `channel` is the audio channel that was encoded
    ("0", "mix", "cancel"; empty if `imported`). Imported frames of unknown origin have the
    `encoder` "imported". `frame_rate` is in frames per second.
    """

    encoder: str
    bands: int
    channels: int
    dtype: Literal["float32", "float16"] = "float32"
    weights: str | None = None
    layer: int | None = None
    channel: str = "0"
    sample_rate: int | None = None
    frame_rate: float | None = None
    imported: bool = False
    settings: Mapping[str, Plain] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        for name, kind in _FIELD_TYPES.items():
            object.__setattr__(self, name, _plain(name, getattr(self, name), kind))
        settings = {
            _plain("settings", name, str): _plain(name, value, Plain)
            for name, value in self.settings.items()
        }
        object.__setattr__(self, "settings", settings)
        if self.dtype not in _STORED_DTYPES:
            raise AsdpoolError(f"a cache stores float32 or float16, not {self.dtype!r}")
        if min(self.bands, self.channels) < 1 or self.bands * self.channels > MAX_FRAME_VALUES:
            raise AsdpoolError(
                f"frames of {self.bands} x {self.channels} values cannot be cached; "
                f"a frame holds from 1 to {MAX_FRAME_VALUES} values"
            )

    @property
    def stored_dtype(self) -> np.dtype[Any]:
        """The type of the stored values, which are little-endian on every machine."""
        return _STORED_DTYPES[self.dtype]

    @property
    def frame_bytes(self) -> int:
        return self.bands * self.channels * _STORED_DTYPES[self.dtype].itemsize

    @property
    def views(self) -> tuple[int, ...]:
        """The layers that are used together by default. Their shapes are in `layer_shapes`."""
        return tuple(range(1, len(str(self.settings.get(_LAYER_SHAPES, "")).split()) + 1))

    def channel_among(self, available: int) -> str:
        """Which sound of recordings with so many channels was encoded; empty if there is one."""
        if available < 2 or "columns" in self.settings:
            return ""
        hint = " (with a far microphone on channel 1, see --channel cancel or near-far)"
        may_cancel = available == 2 and self.channel.isdecimal()
        return f"{self.channel} of {available}{hint if may_cancel else ''}"

    def at_layer(self, layer: int | None) -> "Provenance":
        """The provenance of another layer. For None, what all the layers have in common."""
        if not self.views:
            return replace(self, layer=layer)
        try:
            shapes = dict(enumerate(str(self.settings[_LAYER_SHAPES]).split(), 1))
            channels, frame_rate = shapes[1 if layer is None else layer].split("@")
            return replace(self, layer=layer, channels=int(channels), frame_rate=float(frame_rate))
        except (KeyError, ValueError):
            raise AsdpoolError(
                f"{self.encoder} has no layer {layer}; choose 1 to {len(shapes)}"
            ) from None

    def differences(self, wanted: "Provenance") -> list[str]:
        """Each setting in which `wanted` differs, as in ``layer is 3, not 4``."""
        names = [entry.name for entry in fields(self) if entry.name != "settings"]
        pairs = [(name, getattr(self, name), getattr(wanted, name)) for name in names]
        pairs += [
            (name, self.settings.get(name), wanted.settings.get(name))
            for name in sorted({*self.settings, *wanted.settings})
        ]
        return [f"{name} is {old!r}, not {new!r}" for name, old, new in pairs if old != new]


def layer_shapes(shapes: Sequence[tuple[int, float]]) -> dict[str, Plain]:
    """The setting that records the channels and the frame rate of each layer, from 1 on."""
    return {_LAYER_SHAPES: " ".join(f"{channels}@{rate!r}" for channels, rate in shapes)}


_FIELD_TYPES: dict[str, Any] = {entry.name: entry.type for entry in fields(Provenance)}
_FIELD_TYPES |= {"dtype": str, "frame_rate": float | int | None, "settings": Mapping}


def _plain(name: str, value: Any, kind: Any) -> Any:
    """`value` as a built-in type that JSON gives back unchanged."""
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, kind) or (isinstance(value, float) and not math.isfinite(value)):
        raise AsdpoolError(f"a cache cannot record {value!r:.60} as its {name!r:.60}")
    return value


@dataclass(frozen=True, slots=True, kw_only=True)
class Clip(Entry):
    """A listed clip that has frames. Rate and channels are the source file's; 0 if imported."""

    fingerprint: str
    n_frames: int
    sample_rate: int
    audio_channels: int


@dataclass(frozen=True)
class Absent:
    """A listed clip without frames. `reason` says why it was skipped; None: not extracted yet."""

    entry: Entry
    reason: str | None


@dataclass(frozen=True, eq=False)
class Encoded:
    """One clip's frames and what they were made from, for `CacheWriter.commit`."""

    path: str
    fingerprint: str
    sample_rate: int
    audio_channels: int
    frames: Frames


@dataclass(frozen=True)
class Damage:
    """A damaged clip. If not `is_clip`, it is a damaged file of which an intact copy remains."""

    path: str
    reason: str
    is_clip: bool = True


def check_shape(shape: tuple[int, ...], provenance: Provenance) -> None:
    """The part of `check_storable` that needs no values."""
    if shape[1:] != (provenance.bands, provenance.channels):
        raise ClipError(
            f"its frames have shape {shape}, but the cache holds "
            f"(time, {provenance.bands}, {provenance.channels})"
        )
    if shape[0] == 0:
        raise ClipError("it has no frames")
    if shape[0] * provenance.frame_bytes > MAX_CLIP_BYTES:
        raise ClipError(
            f"its {shape[0]} frames exceed the limit of {MAX_CLIP_BYTES >> 30} GiB a clip; "
            "cut it into shorter clips"
        )


def check_storable(frames: Frames, provenance: Provenance) -> None:
    """Raise `ClipError` unless a cache of this provenance can hold `frames`."""
    if frames.dtype.kind not in "fiu":
        raise ClipError(f"its frames hold {frames.dtype} values, not real numbers")
    check_shape(frames.shape, provenance)
    if not np.isfinite(frames).all():
        raise ClipError("its frames hold NaN or infinity")
    if not np.can_cast(frames.dtype, provenance.stored_dtype):
        peak = max(-float(frames.min()), float(frames.max()))
        with np.errstate(over="ignore"):
            if np.isinf(provenance.stored_dtype.type(peak)):
                remedy = "store float32" if provenance.dtype == "float16" else "scale them down"
                raise ClipError(
                    f"its frames reach {peak:.6g}, which overflows {provenance.dtype}; {remedy}"
                )


def check_rounding(clips: Sequence[Encoded], provenance: Provenance) -> None:
    """Refuse a type too narrow to keep apart a folder's clips, or the frames of each."""
    dtype, width = provenance.stored_dtype, provenance.bands * provenance.channels
    wider = (clip for clip in clips if not np.can_cast(clip.frames.dtype, dtype))
    for folder, members in groupby(wider, lambda clip: clip.path.rpartition("/")[0]):
        frames = [clip.frames for clip in members][:_SAMPLED_CLIPS]
        rows = [clip[np.linspace(0, len(clip) - 1, _SAMPLED_FRAMES, dtype=int)] for clip in frames]
        sample = np.reshape(rows, (len(rows), -1, width))[..., :: -(-width // _SAMPLED_VALUES)]
        for values in (sample, sample.swapaxes(0, 1)):
            differ, stored = values[1:] != values[:-1], values.astype(dtype)
            if (differ & (stored[1:] == stored[:-1])).sum() > _MERGED_SHARE * differ.sum():
                remedy = "use --dtype float32" if dtype.itemsize == 2 else "centre the arrays"
                raise AsdpoolError(
                    f"{provenance.dtype} rounds away over {_MERGED_SHARE:.0%} of the differences "
                    f"between the frames in {folder or '.'}/; {remedy}, in a new cache"
                )
