"""The library's `pool`: a cache's pooled vectors, as arrays, a pandas frame or a file."""

import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asdpool.common.clips import Entry
from asdpool.common.errors import AsdpoolError, import_extra, warn
from asdpool.common.files import StrPath, refuse_foreign, replacing
from asdpool.common.formats import format_csv
from asdpool.common.layers import LayerChoice
from asdpool.common.memory import default_limit, resident
from asdpool.common.progress import progress
from asdpool.encoders.views import encoder_key
from asdpool.evaluation import load_truth
from asdpool.experiment.matching import check_same_clips
from asdpool.experiment.sections import listing
from asdpool.pipeline.notes import pooling_notes
from asdpool.pipeline.presets import choose_settings
from asdpool.pipeline.recipes import Pooler
from asdpool.pool import expand_poolings
from asdpool.pool.engine import pool_each
from asdpool.storage.checks import check_complete
from asdpool.storage.choosing import CacheLike, CacheSet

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


def pool_cache(
    cache: CacheLike,
    pool: str | Sequence[str],
    *,
    out: StrPath | None = None,
    layer: LayerChoice = None,
    preprocessing: str | None = None,
    band_weights: bool | None = None,
    truth: StrPath | Sequence[StrPath] = (),
    labels: bool = False,
) -> PooledVectors:
    """Pool every clip under every SPEC, in one pass over the cache.

    Returns ``paths`` and one float32 array (clips, bands, channels) for each SPEC and `layer`, and
    writes them to `out` as ``.npz``, ``.parquet`` or ``.csv``. A SPEC may hold ranges. As in
    scoring, EAT's frames get their pre-processing unless `preprocessing` says otherwise.

    The result has `to_frame`, and its attributes give the clips' labels and other columns; `truth`,
    as ``"[YEAR=]DIR"``, labels the evaluation clips. With `labels`, an ``.npz`` holds those too.
    """
    specs = [pool] if isinstance(pool, str) else pool
    poolings = list(dict.fromkeys(p for spec in specs for p in expand_poolings(spec)))
    choose = choose_settings(
        "paper", {"preprocessing": preprocessing, "band_weights": band_weights}
    )
    if out is not None:
        check_file(Path(out))
    with CacheSet(cache) as named:
        layers = named.choose(layer)
        first, arrays = layers[0], Arrays()
        warn(*(note for opened in layers for note in check_complete(opened)))
        paths = [clip.path for clip in first.clips]
        check_same_clips(layers)
        if len({opened.provenance.layer for opened in layers}) < len(layers) or not poolings:
            raise AsdpoolError("give one cache, and at least one SPEC")
        known = load_truth(truth)
        entries = known.label(*listing(first))[: len(first)]
        warn(*known.notes([listing(first)]))
        widths = sum(opened.provenance.bands * opened.provenance.channels for opened in layers)
        copies = 3 if str(out).lower().endswith(".parquet") else 1  # pandas' and Arrow's
        needed = 4 * copies * len(poolings) * len(paths) * widths
        if needed > default_limit() - resident():
            raise AsdpoolError(
                f"{len(poolings)} settings of {len(paths)} clips need {needed / 1e9:.3g} GB, "
                "more than is safely free; pool fewer settings or layers at a time, or use sweep"
            )
        for opened in layers:
            [settings] = choose([encoder_key(opened.provenance)])
            poolers = (Pooler(0, pooling, settings.preprocessing, False) for pooling in poolings)
            warn(*pooling_notes([opened], poolers))
            with progress("Pooling", len(paths)) as advance:
                clips = opened.view(range(len(paths)))
                pooled = pool_each(
                    clips, poolings, settings.preprocessing, settings.band_weights, paths, advance
                )
            keys = ((opened.provenance.layer, str(pooling)) for pooling in poolings)
            arrays.update(zip(keys, pooled, strict=True))
    vectors = PooledVectors(entries, arrays)
    if out is not None:
        with replacing(Path(out)) as temporary:
            _WRITERS[Path(out).suffix.lower()](temporary, vectors, labels)
    return vectors
