"""Reading weight files without running anything in them."""

import gzip
import hashlib
import io
import pickle
import re
import threading
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from asdpool.common.errors import AsdpoolError, ClipError
from asdpool.encoders.catalog import BUILT_IN
from asdpool.encoders.weights import find_weights

MAX_KERAS_BYTES = 256 << 20  # unpacked; OpenL3 has 19 MB
MAX_TENSOR_VALUES = 1 << 28  # EAT large's biggest has 6 million
HEAD_WIDTH = 64
_SMALLEST_PUBLISHED_WIDTH = 768
_GZIP, _HDF5 = b"\x1f\x8b", b"\x89HDF"
_quiet = threading.Lock()  # the warning filters belong to the whole process


def load_tensors(file: Path, *, mapped: bool) -> object:
    """What ``torch.save``, safetensors or Keras wrote. Only an uncompressed zip can be `mapped`."""
    try:
        with file.open("rb") as stream:
            start = stream.read(9)
        if start.startswith((_GZIP, _HDF5)) and file.suffix.lower() != ".safetensors":
            return _read_keras(file, packed=start.startswith(_GZIP))
        if start.endswith(b"{"):
            return load_file(file)
        with _quiet, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="torch")  # about pickle protocols
            return torch.load(file, "cpu", weights_only=True, mmap=mapped and start[:2] == b"PK")
    except Exception as error:  # the parsers raise whatever a damaged byte leads them to
        # Not in torch's own words, some of which advise turning the safety check off.
        cause = "it is truncated, damaged, too large, a Git LFS pointer or no file of tensors"
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            cause = "it holds more than tensors and dicts of them, and loading that could run code"
        raise ClipError(cause) from error


def tensor_digest(tensor: Tensor) -> bytes:
    """A hash of a tensor's shape and values, which no container, name or path changes."""
    digest = hashlib.sha256(repr(tuple(tensor.shape)).encode())
    digest.update(tensor.detach().float().contiguous().cpu().numpy().data)
    return digest.digest()


class Checkpoint:
    """The tensors of a built-in encoder's weight file. Each is checked and hashed when taken.

    Caches record these `digests`, so the order in which an encoder takes tensors must never change.
    """

    def __init__(self, name: str, given: Path | None) -> None:
        self._encoder, source = BUILT_IN[name], BUILT_IN[name].weights
        assert source is not None
        self._remedy = f"{name} needs {source.files[0]} from {source.page}"
        self.path, self.digests = find_weights(name, source, given), list[bytes]()
        try:
            loaded = load_tensors(self.path, mapped=True)
        except ClipError as error:
            raise self.error(str(error)) from error
        content = loaded if isinstance(loaded, Mapping) else {}
        state = content["model"] if isinstance(content.get("model"), Mapping) else content
        self.config = content["cfg"] if isinstance(content.get("cfg"), Mapping) else {}
        self.tensors = {str(key): value for key, value in state.items() if torch.is_tensor(value)}

    def error(self, cause: str) -> AsdpoolError:
        """The error to raise about this file."""
        return AsdpoolError(f"{self.path}: {cause}; {self._remedy}")

    def prefix(self, *candidates: str) -> str:
        """The first of the candidates that a tensor's name starts with, or else the last."""
        used = (p for p in candidates if any(name.startswith(p) for name in self.tensors))
        return next(used, candidates[-1])

    def take(self, name: str, *shape: int | None) -> Tensor:
        """A float32 copy of a tensor, which must have `shape`. None allows any length but 0."""
        if name not in self.tensors:
            raise self.error(f"tensor {name} is missing")
        stored = self.tensors[name]
        fits = stored.ndim == len(shape) and all(
            wanted in (None, length) for wanted, length in zip(shape, stored.shape, strict=True)
        )
        if not fits or not 0 < stored.numel() <= MAX_TENSOR_VALUES:
            expected = str(shape).replace("None", "n")
            raise self.error(f"tensor {name} has shape {tuple(stored.shape)}, not {expected}")
        if not stored.is_floating_point() or stored.layout != torch.strided or stored.is_meta:
            raise self.error(f"tensor {name} is not a plain array of floats")
        # The copy is aligned, which rounding can depend on, and outlives the mapped file.
        tensor = torch.empty(stored.shape, dtype=torch.float32).copy_(stored.detach())
        if not np.isfinite(tensor.numpy()).all():
            raise self.error(f"tensor {name} contains NaN or infinity")
        self.digests.append(tensor_digest(tensor))
        return tensor

    def count_blocks(self, prefix: str, width: int) -> int:
        """The number of transformer blocks. A model of published width must be the named one."""
        found = map(re.compile(re.escape(prefix) + r"([0-9]{1,4})\.").match, self.tensors)
        depth = 1 + max((int(match[1]) for match in found if match), default=0)
        is_other = (width, depth) != (self._encoder.channels, self._encoder.layers)
        if width % HEAD_WIDTH or (width >= _SMALLEST_PUBLISHED_WIDTH and is_other):
            raise self.error(f"it holds another model, of width {width} and {depth} blocks")
        return depth


Loader = Callable[[str, Path | None], Checkpoint]


def _read_keras(path: Path, *, packed: bool) -> dict[str, Tensor]:
    """Arrays named ``<layer>.<array>`` by position, since Keras's own names vary by version.

    Layers without weights are not counted.
    """
    import h5py

    with gzip.open(path) if packed else path.open("rb") as stream:
        content = stream.read(MAX_KERAS_BYTES)  # a longer file then reads as truncated
    with h5py.File(io.BytesIO(content), "r") as file:
        groups = [file[name] for name in file.attrs["layer_names"]]
        layers = [[group[name] for name in group.attrs["weight_names"]] for group in groups]
        arrays = {
            f"{layer}.{position}": array
            for layer, members in enumerate(filter(None, layers))
            for position, array in enumerate(members)
        }
        elsewhere = any(array.external or array.is_virtual for array in arrays.values())
        if elsewhere or sum(array.nbytes for array in arrays.values()) > MAX_KERAS_BYTES:
            raise ValueError("it refers to other files, or claims too many values")
        return {name: torch.from_numpy(array[...]) for name, array in arrays.items()}
