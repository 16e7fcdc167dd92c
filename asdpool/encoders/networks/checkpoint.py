"""Reading weight files without running anything in them."""

import gzip
import hashlib
import io
import pickle
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

from asdpool.common.errors import AsdpoolError
from asdpool.encoders.base import brief
from asdpool.encoders.catalog import BuiltIn
from asdpool.encoders.weights import find_weights

MAX_KERAS_BYTES = 256 << 20  # unpacked; OpenL3 has 19 MB
MAX_TENSOR_VALUES = 1 << 28  # EAT large's biggest has 6 million
HEAD_WIDTH = 64
_SMALLEST_PUBLISHED_WIDTH = 768
_GZIP, _HDF5, _ZIP, _PICKLE = b"\x1f\x8b", b"\x89HDF", b"PK", b"\x80"

# A tensor name that only that encoder's files have.
_MARKS = {
    "BEATs": "post_extract_proj.weight",
    "EAT": "extra_tokens",
    "Dasheng": "time_pos_embed",
    "OpenL3": "audio_embedding_layer.weight",
}


class WeightsHash:
    """A hash of tensors' shapes and values, which no container, name or path changes."""

    def __init__(self) -> None:
        self._digests: list[bytes] = []

    @classmethod
    def unordered(cls, tensors: Iterable[Tensor]) -> "WeightsHash":
        """For a library's model, whose tensors are renamed and reordered between its versions."""
        result = cls()
        for tensor in tensors:
            result.add(tensor)
        result._digests.sort()
        return result

    def add(self, tensor: Tensor) -> None:
        """Caches record the hash, so the order in which an encoder adds must never change."""
        digest = hashlib.sha256(repr(tuple(tensor.shape)).encode())
        digest.update(tensor.detach().float().contiguous().numpy().data)
        self._digests.append(digest.digest())

    def __str__(self) -> str:
        return f"sha256:{hashlib.sha256(b''.join(self._digests)).hexdigest()}"


class Checkpoint:
    """The tensors of one weight file. Each is checked and hashed as it is taken."""

    def __init__(self, encoder: BuiltIn, family: str, given: Path | None) -> None:
        if encoder.weights is None:
            raise AsdpoolError(f"{encoder.name} has no weights")
        self._encoder = encoder
        self._remedy = (
            f"{encoder.name} needs {encoder.weights.files[0]} from {encoder.weights.page}"
        )
        self.path = find_weights(encoder.name, encoder.weights, given)
        self.hash = WeightsHash()
        self.keras = False
        content = self._read()
        if not isinstance(content, Mapping):
            raise self.error("it holds no named tensors")
        state = content["model"] if isinstance(content.get("model"), Mapping) else content
        config = content.get("cfg")
        self.config: Mapping[str, object] = config if isinstance(config, Mapping) else {}
        self.tensors = {
            str(name): value for name, value in state.items() if isinstance(value, Tensor)
        }
        self._expect(family)

    def error(self, cause: str) -> AsdpoolError:
        """The error to raise about this file."""
        return AsdpoolError(f"{self.path}: {cause}; {self._remedy}")

    def _read(self) -> object:
        try:
            with self.path.open("rb") as file:
                start = file.read(16)
            if start.startswith(b"{", 8) and not start.startswith((_GZIP, _HDF5)):
                return load_file(self.path)
            if start.startswith((_GZIP, _HDF5)):
                self.keras = True
                return _read_keras(self.path, packed=start.startswith(_GZIP))
            if start.startswith((_ZIP, _PICKLE)):
                with warnings.catch_warnings(action="ignore"):  # about pickle protocols
                    return torch.load(
                        self.path, "cpu", weights_only=True, mmap=start.startswith(_ZIP)
                    )
        except Exception as error:  # the parsers raise whatever a damaged byte leads them to
            if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
                raise self.error(
                    "it holds Python objects beside its tensors, and loading those could run code"
                ) from error
            # Some of torch's messages advise turning the safety check off.
            detail = "bad pickle" if "weights_only" in str(error) else brief(error)
            raise self.error(f"unreadable, truncated or damaged ({detail})") from error
        if start.startswith(b"version https"):
            raise self.error("it is a Git LFS pointer, and not the weights that it points to")
        raise self.error("it is not a PyTorch, safetensors or Keras weight file")

    def _expect(self, family: str) -> None:
        """Refuse a file of another family of encoders, naming that family."""
        found = [
            other
            for other, mark in _MARKS.items()
            if any(name.endswith(mark) for name in self.tensors)
        ]
        if self.keras and family != "OpenL3":
            raise self.error(f"it holds Keras weights, not {family}'s")
        if found and family not in found:
            raise self.error(f"it holds {found[0]}'s weights, not {family}'s")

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
            wanted = ", ".join("n" if length is None else str(length) for length in shape)
            actual = ", ".join(map(str, stored.shape))
            raise self.error(f"tensor {name} has shape ({actual}), not ({wanted})")
        if not stored.is_floating_point() or stored.layout != torch.strided or stored.is_meta:
            raise self.error(f"tensor {name} is not a plain array of floats")
        # The copy is aligned, which rounding can depend on, and outlives the mapped file.
        tensor = torch.empty(stored.shape, dtype=torch.float32).copy_(stored.detach())
        if not np.isfinite(tensor.numpy()).all():
            raise self.error(f"tensor {name} contains NaN or infinity")
        self.hash.add(tensor)
        return tensor

    def count_blocks(self, prefix: str, width: int) -> int:
        """The number of transformer blocks. A model of published width must be the named one."""
        pattern = re.compile(re.escape(prefix) + r"([0-9]{1,4})\.")
        found = (pattern.match(name) for name in self.tensors)
        depth = 1 + max((int(match[1]) for match in found if match), default=0)
        official = self._encoder.channels, self._encoder.layers
        if width % HEAD_WIDTH or (
            width >= _SMALLEST_PUBLISHED_WIDTH and (width, depth) != official
        ):
            raise self.error(
                f"its model has width {width} and {depth} blocks, where {self._encoder.name} has "
                f"{official[0]} and {official[1]}"
            )
        return depth


Loader = Callable[[BuiltIn, str, Path | None], Checkpoint]


def _read_keras(path: Path, *, packed: bool) -> dict[str, Tensor]:
    """Arrays named ``<layer>.<array>`` by position, since Keras's own names vary by version.

    Layers without weights are not counted.
    """
    import h5py

    with gzip.open(path) if packed else path.open("rb") as stream:
        content = stream.read(MAX_KERAS_BYTES + 1)
    if len(content) > MAX_KERAS_BYTES:
        raise ValueError(f"it unpacks to more than {MAX_KERAS_BYTES >> 20} MiB")
    with h5py.File(io.BytesIO(content), "r") as file:
        groups = [file[name] for name in file.attrs["layer_names"]]
        layers = [[group[name] for name in group.attrs["weight_names"]] for group in groups]
        arrays = {
            f"{layer}.{position}": array
            for layer, members in enumerate(filter(None, layers))
            for position, array in enumerate(members)
        }
        if sum(array.nbytes for array in arrays.values()) > MAX_KERAS_BYTES:
            raise ValueError(f"it claims more than {MAX_KERAS_BYTES >> 20} MiB")
        if any(array.external or array.is_virtual for array in arrays.values()):
            raise ValueError("it refers to other files")
        return {name: torch.from_numpy(array[...]) for name, array in arrays.items()}
