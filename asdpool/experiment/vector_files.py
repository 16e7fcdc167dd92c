"""Pooled vectors as a pandas frame, and in the file that a suffix names."""

import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asdpool.common.clips import Entry
from asdpool.common.errors import AsdpoolError, import_extra
from asdpool.common.files import refuse_foreign, replacing
from asdpool.common.outputs import format_csv

_SIGNATURE = b"asdpool pooled vectors"
_FIELDS = ("label", "machine", "section", "split", "domain", "part")
_COLUMNS = ("path", *_FIELDS, "layer", "pooling")

#: Arrays (clips, bands, channels), by layer and SPEC.
Arrays = dict[tuple[int | None, str], NDArray[np.float32]]


class PooledVectors(dict[str, NDArray[Any]]):
    """``paths`` and an array for each SPEC, as keys. With several layers, a key is ``layer2/max``.

    Attributes
    ----------
    labels, machines, sections, splits, domains, parts : ndarray of str, (clips,)
        In the order of ``paths``, with the words of ``scores.csv``. ``""`` is not known.
    """

    def __init__(self, clips: Sequence[Entry], arrays: Arrays) -> None:
        several = len({layer for layer, _ in arrays}) > 1
        named = {f"layer{layer}/" * several + spec: arrays[layer, spec] for layer, spec in arrays}
        super().__init__(paths=np.array([clip.path for clip in clips]), **named)
        self._clips = [[getattr(clip, name) for name in ("path", *_FIELDS)] for clip in clips]
        columns = (np.array([getattr(clip, name) for clip in clips]) for name in _FIELDS)
        self.labels, self.machines, self.sections, self.splits, self.domains, self.parts = columns
        self._flat = {key: array.reshape(len(clips), -1) for key, array in arrays.items()}
        self._values = [f"x{n}" for n in range(max(a.shape[1] for a in self._flat.values()))]

    def to_frame(self) -> Any:
        """A pandas frame with a row for each layer, SPEC and clip.

        The values are ``x0``, ``x1`` and so on, band by band. A narrower layer's end in NaN.
        """
        pandas = import_extra("pandas", extra="tables", purpose="to_frame")
        rows = [[*clip, *key] for key in self._flat for clip in self._clips]
        values = np.full((len(rows), len(self._values)), np.nan, np.float32)
        for part, array in zip(np.split(values, len(self._flat)), self._flat.values(), strict=True):
            part[:, : array.shape[1]] = array
        known = pandas.DataFrame(rows, columns=_COLUMNS).astype({"layer": "Int64"})
        return known.join(pandas.DataFrame(values, columns=self._values, copy=False))


def check_file(path: Path) -> None:
    """Refuse an unknown suffix, a missing library, and a file that `pool` did not write."""
    if path.suffix.lower() not in _WRITERS:
        raise AsdpoolError(f"{path}: vectors are written as {', '.join(_WRITERS)}; end it in one")
    for module in ("pandas", "pyarrow") if path.suffix.lower() == ".parquet" else ():
        import_extra(module, extra="tables", purpose="Writing Parquet")
    refuse_foreign(path, "a file of pooled vectors", _is_ours)


def write_vectors(path: Path, vectors: PooledVectors, labels: bool) -> None:
    """The tables always hold the clips' labels and other columns, and .npz if `labels` says so."""
    with replacing(path) as temporary:
        _WRITERS[path.suffix.lower()](temporary, vectors, labels)


def _write_npz(path: Path, vectors: PooledVectors, labels: bool) -> None:
    columns = {f"{name}s": getattr(vectors, f"{name}s") for name in _FIELDS if labels}
    with zipfile.ZipFile(path, "w") as file:
        file.comment = _SIGNATURE
        for name, array in (vectors | columns).items():
            with file.open(f"{name}.npy", "w", force_zip64=True) as stream:
                np.save(stream, array, allow_pickle=False)


def _write_csv(path: Path, vectors: PooledVectors, _: bool) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(format_csv([*_COLUMNS, *vectors._values], ()))
        for key, array in vectors._flat.items():
            # Nine digits give a float32 back exactly.
            form = ",%.9g" * array.shape[1] + "," * (len(vectors._values) - array.shape[1]) + "\n"
            known = format_csv((), ([*clip, *key] for clip in vectors._clips)).split("\n")[1:-1]
            for start, vector in zip(known, array, strict=True):
                file.write(start + form % tuple(vector.tolist()))


def _write_parquet(path: Path, vectors: PooledVectors, _: bool) -> None:
    from pyarrow import Table, parquet

    table = Table.from_pandas(vectors.to_frame(), preserve_index=False)
    marked = table.replace_schema_metadata({**table.schema.metadata, _SIGNATURE: b""})
    parquet.write_table(marked, path, use_dictionary=list(_COLUMNS))


_WRITERS = {".npz": _write_npz, ".parquet": _write_parquet, ".csv": _write_csv}


def _is_ours(path: Path) -> bool:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as file:
        return file.comment == _SIGNATURE
    if path.suffix.lower() == ".parquet":
        from pyarrow import parquet

        with suppress(ValueError, OSError):
            return _SIGNATURE in (parquet.read_schema(path).metadata or ())
    with path.open("rb") as table:
        return table.read(256).startswith(",".join([*_COLUMNS, "x0"]).encode())
