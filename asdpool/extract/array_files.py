"""Finding the frames in a file. An array's shape is known before any of its values is read."""

import io
import math
import re
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from asdpool.common.errors import ClipError, import_extra, some_of
from asdpool.extract.padding import PADDING, refuse_marks
from asdpool.storage.model import MAX_CLIP_BYTES

# What openl3, Transformers, HEAR, ASDKit and others call the frames, beside their other arrays.
_USUAL_KEYS = frozenset(
    {"embedding", "embeddings", "embed", "emb", "last_hidden_state", "frames", "features", "feats"}
)
_HEADER_BYTES = 1 << 14  # more than NumPy accepts
_NAME_KEYS = ("path", "paths")
_UNREADABLE = (ValueError, TypeError, RuntimeError, OSError, EOFError, OverflowError, SyntaxError)
# NumPy parses a header with `ast`, which Python 3.11 cannot run on two threads at once.
_PARSING = threading.Lock()


class LazyArray(NamedTuple):
    """An array that has not been read yet."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    load: Callable[[], NDArray[Any]]

    @classmethod
    def of(cls, value: Any) -> "LazyArray":
        """From an array, nested lists, or a tensor of any type on any device."""
        if isinstance(value, LazyArray):
            return value
        if hasattr(value, "detach"):
            # NumPy lacks bfloat16 and the 8-bit floats, which float32 holds exactly.
            narrow = str(value.dtype).startswith(("torch.bfloat", "torch.float8"))
            dtype = np.dtype("float32" if narrow else str(value.dtype).removeprefix("torch."))
            shape = tuple(value.shape)
            return cls(shape, dtype, lambda: (value.float() if narrow else value).numpy(force=True))
        array = np.asarray(value)
        return cls(array.shape, array.dtype, lambda: array)

    def read(self) -> NDArray[Any]:
        with _reading():
            return self.load()


Arrays = dict[str, LazyArray]


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (*_UNREADABLE, TokenError, zipfile.BadZipFile, zlib.error) as error:
        if isinstance(error, ClipError) or isinstance(error.__cause__, ImportError):
            raise
        cause = str(error).partition("\n")[0][:200]
        raise ClipError(f"it is not a whole array of numbers ({cause})") from error


@_reading()
def arrays_of(value: object) -> Arrays:
    """The arrays of something in memory, by key. A lone array's key is empty."""
    return dict(_nested(value)) if isinstance(value, Mapping) else {"": LazyArray.of(value)}


def arrays_in(file: Path) -> dict[str, LazyArray]:
    """The arrays of a file, by key. Nothing in the file is ever run."""
    with _reading():
        if not file.is_file():
            raise OSError("no such file")
        with file.open("rb") as stream:
            start = stream.read(len(npy.MAGIC_PREFIX))
        is_zip = start.startswith(b"PK")
        if start == npy.MAGIC_PREFIX or (file.suffix.lower() in (".npy", ".npz") and not is_zip):
            # Mapping reads the header alone, checks the length, and cannot unpickle anything.
            with _PARSING:
                return {"": LazyArray.of(npy.open_memmap(file, mode="r"))}
        size, mapped = file.stat().st_size, False
        if is_zip:
            with zipfile.ZipFile(file) as archive:
                members = archive.infolist()
                if not any(member.filename.endswith("/data.pkl") for member in members):
                    names = [name for name in archive.namelist() if name.endswith(".npy")]
                    return {name[: -len(".npy")]: _member(file, archive, name) for name in names}
            size = sum(member.file_size for member in members)
            mapped = all(member.compress_type == zipfile.ZIP_STORED for member in members)
        _check_unpacked(size)
        for module in ("torch", "safetensors"):
            import_extra(module, extra="torch", purpose=f"reading {file}")
        from asdpool.encoders.networks.checkpoint import load_tensors

        return dict(_nested(load_tensors(file, mapped=mapped)))


def _check_unpacked(size: int) -> None:
    if size > MAX_CLIP_BYTES:
        raise ClipError("it unpacks to more than the limit of 1 GiB; cut it into shorter clips")


def _member(file: Path, archive: zipfile.ZipFile, name: str) -> LazyArray:
    def unpack() -> NDArray[Any]:
        _check_unpacked(size := math.prod(shape) * dtype.itemsize)
        with zipfile.ZipFile(file) as reopened, reopened.open(name) as stream:
            stream.read(offset)
            values = np.frombuffer(stream.read(size), dtype)  # which refuses pickled objects
        return values.reshape(shape, order="F" if is_fortran else "C")

    with archive.open(name) as stream:
        start = io.BytesIO(stream.read(_HEADER_BYTES))
    is_first = npy.read_magic(start) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
    with _PARSING:
        shape, is_fortran, dtype = read_header(start)
    offset = start.tell()
    return LazyArray(shape, dtype, unpack)


def _nested(value: object, key: str = "") -> Iterator[tuple[str, LazyArray]]:
    """The arrays in dictionaries and lists, with keys like ``hidden_states.3``."""
    is_mark = PADDING.search(key) and isinstance(value, int | float | list)
    if isinstance(value, Mapping | list | tuple) and not is_mark:
        for name, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _nested(inner, f"{key}.{name}" if key else str(name))
    elif is_mark or hasattr(value, "shape"):
        yield key, LazyArray.of(value)


def choose_array(arrays: Arrays, key: str | None) -> tuple[LazyArray, Arrays]:
    """The array called `key`, or else the only one that can be frames; and its masks or lengths."""
    # Whole numbers without a name, as in a tuple, may be a mask or a length too.
    unnamed = [n for n in arrays if re.fullmatch(r"(arr_)?\d+", n) and arrays[n].dtype.kind != "f"]
    marks = [*filter(PADDING.search, arrays), *unnamed]
    if key is None or "" in arrays:
        numeric = [n for n in arrays if arrays[n].dtype.kind in "fiu" and not PADDING.search(n)]
        # Time stamps, masks and pooled outputs have at most one axis that is longer than 1.
        wide = [name for name in numeric if sum(n > 1 for n in arrays[name].shape) > 1]
        usual = [name for name in wide or numeric if name.casefold() in _USUAL_KEYS]
        key = next((keys[0] for keys in (usual, wide, numeric, [*arrays]) if len(keys) == 1), None)
    if key is None or key not in arrays:
        held = some_of([f"{name[:40]} {array.shape}" for name, array in arrays.items()], 6)
        absent = f", but no {key}" if key else ""
        raise ClipError(f"it holds {held or 'no array'}{absent}; choose the frames with --key")
    if (dtype := arrays[key].dtype).kind not in "fiu":
        raise ClipError(f"it holds {dtype}, not real numbers")
    return arrays[key], {name: arrays[name] for name in marks if name != key}


def clips_in(file: Path, key: str | None, unpadded: bool) -> Mapping[str, object]:
    """The clips of a file that holds many: rows beside their ``path``, or arrays under theirs."""
    arrays = arrays_in(file)
    if not (listed := [arrays[name] for name in _NAME_KEYS if name in arrays]):
        refuse_marks(() if unpadded else arrays)
        return {name: array for name, array in arrays.items() if "/" in name.replace("\\", "/")}
    frames, beside = choose_array(arrays, key)
    names, rows, marks = listed[0].read(), frames.read(), {n: beside[n].read() for n in beside}
    if names.dtype.kind not in "US" or names.shape != rows.shape[:1]:
        raise ClipError(f"its paths {names.shape} are not one text for each row of {rows.shape}")
    rows = rows[:, None] if rows.ndim == 2 else rows  # a pooled vector is one frame
    clips = {
        path: {key or "frames": rows[n]}
        | {name: mark[n] if mark.shape[:1] == names.shape else mark for name, mark in marks.items()}
        for n, path in enumerate(names.astype(str).tolist())
    }
    if len(clips) < len(names):
        raise ClipError("it lists a path twice; list each clip once")
    return clips
