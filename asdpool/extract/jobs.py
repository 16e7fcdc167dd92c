"""The library's `extract` and `import`."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from glob import glob
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

from numpy.typing import ArrayLike

from asdpool.audio.waves import parse_channel, whole_rate
from asdpool.common.clips import columns_of
from asdpool.common.cluster import Client, run_tasks
from asdpool.common.errors import AsdpoolError, warn
from asdpool.common.files import StrPath
from asdpool.common.layers import LayerChoice, parse_layers
from asdpool.common.plugins import UserCode
from asdpool.data.dataset import dataset_entries, find_clips
from asdpool.data.layouts.names import ARRAY_SUFFIXES, AUDIO_SUFFIXES, portable
from asdpool.encoders.base import Encoder
from asdpool.encoders.options import EncoderOptions, options_among
from asdpool.encoders.registry import find_plugin, layer_to_load, load_encoder, views_of
from asdpool.encoders.weights import unpinned_copy, weight_notes
from asdpool.extract.arrays import ArraySource, bundled_clips
from asdpool.extract.axes import Axes
from asdpool.extract.destination import Destination
from asdpool.extract.padding import names_near, refuse_marks
from asdpool.extract.recordings import RecordingSource
from asdpool.extract.sources import Item
from asdpool.extract.update import Extraction, Inventory, update_cache
from asdpool.storage import Provenance, cache_exists
from asdpool.storage.location import Address, Shard
from asdpool.storage.reader import peek

T = TypeVar("T")
R = TypeVar("R")
Dtype = Literal["float32", "float16"]


def extract_frames(
    data: StrPath,
    cache: StrPath,
    *,
    encoder: str = "logmel",
    weights: StrPath | None = None,
    device: str = EncoderOptions.device,
    layer: LayerChoice = None,
    precision: str = EncoderOptions.precision,
    sample_rate: int | None = None,
    channel: int | str = "auto",
    csv_rate: float | None = None,
    dtype: Dtype = "float32",
    edition: int | None = None,
    skip_bad: bool = False,
    verify: bool = True,
    shard: str | None = None,
    client: Client | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> Extraction:
    """Encode the new, changed and damaged recordings of `data` into `cache`.

    Parameters
    ----------
    data
        A folder of recordings, or a CSV manifest.
    cache
        A path that ends in ``.h5`` or ``.hdf5`` for HDF5, any other path or ``s3://`` URL for Zarr.
    encoder, weights, device, precision, sample_rate
        As for `load_encoder`.
    layer
        A transformer's layer, or several, as in ``[2, 4]``, ``"1..4"`` or ``"all"``. They take one
        pass, and are added to those in the cache. By default all that a cache of several layers
        holds, or else the last one, or all of an encoder's views.
    channel
        A channel's number, a column's name, ``"mix"``, or for a near and a far microphone
        ``"cancel"`` or ``"near-far"``. By default the first channel of audio, and the only
        signal of a table.
    csv_rate
        The sample rate of tables of samples that have no time column, in Hz.
    edition
        The DCASE year. The cache keeps it for later runs.
    skip_bad
        Bad clips never stop the others. With `skip_bad` they end in warnings, not in an error.
    verify
        Check the frames already stored against their checksums, and repair them.
    shard
        ``"I/N"``: do only this share, while other jobs fill the same Zarr cache.
    client
        A Dask client whose workers do the work. They must see `data` and `cache`.
    """
    share = None if shard is None else Shard.parse(shard)
    address = Address.of(cache, storage_options)
    find = partial(list_files, data, AUDIO_SUFFIXES)
    listing = find(edition)
    held = _peek(address)[0]
    layers = parse_layers(layer) or several_layers(address)
    layers = (views_of(encoder) if layers in ((), "all") else ()) or layers
    layer = layer_to_load(encoder, layers)
    options = options_among(locals())
    load: Callable[..., Encoder] = partial(load_encoder, encoder, **options)
    if (plugin := find_plugin(encoder)) and plugin.code:  # Dask sends its code to the workers
        _call_on_worker(client, UserCode.check_unchanged, plugin.code)
        load = partial(plugin, EncoderOptions(**options))
    several = layers == "all" or len(layers) > 1
    source = RecordingSource(load, parse_channel(channel), dtype, whole_rate(csv_rate), several)
    source = source.with_columns(listing.items, held)
    try:
        provenance = _call_on_worker(client, RecordingSource.provenance, source)
        if client is not None:  # what a worker warns of stays in its log
            warn(*_call_on_worker(client, partial(weight_notes, encoder), options["weights"]))
        copy = _call_on_worker(client, unpinned_copy, encoder) if weights is None else None
        if copy and held and held.weights != provenance.weights:
            source = replace(source, load=partial(load, weights=copy), job=f"{source.job}+")
            provenance = _call_on_worker(client, RecordingSource.provenance, source)
        if layers == "all":
            layers = tuple(range(1, (provenance.layer or 0) + 1))
        elif len(layers) == 1:  # record the layer that the encoder gives, if it ignores the option
            layers = () if provenance.layer is None else (provenance.layer,)
        target = Destination(address, provenance, layers)
        relist = None if edition else find
        done = update_cache(
            source, target, listing, relist=relist, verify=verify, shard=share, client=client
        )
    finally:
        source.release()
    return account_for_bad_clips(done, skip_bad)


def _call_on_worker(client: Client | None, function: Callable[[T], R], item: T) -> R:
    """Call `function` on a worker if there is one: this machine may lack the weights or a GPU."""
    if client is None:
        return function(item)
    [(_, answer)] = run_tasks(client, function, [item])
    return answer


def _peek(address: Address) -> tuple[Provenance | None, list[int]]:
    exists = cache_exists(address.location, storage_options=address.options)
    return peek(address.location, address.options) if exists else (None, [])


def several_layers(address: Address) -> tuple[int, ...]:
    """The layers of the cache, if it exists and has more than one."""
    return tuple(held) if len(held := _peek(address)[1]) > 1 else ()


def import_arrays(
    arrays: StrPath | Mapping[str, ArrayLike],
    cache: StrPath,
    *,
    encoder: str = "imported",
    axes: str | None = None,
    key: str | None = None,
    unpadded: bool = False,
    dtype: Dtype = "float32",
    edition: int | None = None,
    skip_bad: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Extraction:
    """Fill `cache` with frames made elsewhere, each (time, dims) or (time, bands, channels).

    Parameters
    ----------
    arrays
        A folder or manifest of ``.npy``, ``.npz``, ``.pt`` or ``.safetensors`` files, laid out and
        named like the audio; one such file that holds every clip; or a mapping from relative paths
        to arrays or tensors.
    encoder
        Records where they came from, which preset ``paper`` goes by.
    axes
        The arrays' axes in order, such as ``"batch,time,dims"`` or ``"dims,time"``.
    key
        The name of the frames, where a file holds several arrays.
    unpadded
        Take every frame, whatever masks or lengths lie beside them.
    cache, dtype, edition, skip_bad, storage_options
        As for `extract_frames`.
    """
    order = Axes() if axes is None else Axes.parse(axes)
    if not (unpadded or isinstance(arrays, Mapping)):
        refuse_marks(names_near(Path(arrays).absolute()))
    held = arrays if isinstance(arrays, Mapping) else bundled_clips(Path(arrays), key, unpadded)
    memory, find = None, partial(list_files, cast(StrPath, arrays), ARRAY_SUFFIXES)
    if held is not None:
        paths = (portable(os.fspath(path).replace("\\", "/").removeprefix("./")) for path in held)
        memory = dict(zip(paths, held.values(), strict=True))
        find = partial(_list_names, list(memory))
    listing = find(edition)
    folders = {os.path.dirname(item.file_name) for item in listing.items}
    refuse_marks(() if unpadded else memory or (n for f in folders for n in glob("*", root_dir=f)))
    provenance = Provenance(
        encoder=encoder, bands=1, channels=1, dtype=dtype, channel="", imported=True
    )
    source = ArraySource(provenance, memory, key, order, unpadded).fitted(listing.items)
    target = Destination(Address.of(cache, storage_options), source.provenance())
    done = update_cache(source, target, listing, relist=None if edition else find)
    return account_for_bad_clips(done, skip_bad)


def list_files(data: StrPath, suffixes: Sequence[str], edition: int | None) -> Inventory:
    """The clips of a folder or manifest."""
    columns, edition, files = find_clips(data, edition, suffixes)
    paths = columns["path"]
    return Inventory(columns, list(map(Item, paths, map(files.__getitem__, paths))), edition)


def _list_names(paths: list[str], edition: int | None) -> Inventory:
    entries, edition = dataset_entries(paths, edition=edition)
    return Inventory(columns_of(entries), [Item(e.path, e.path) for e in entries], edition)


def account_for_bad_clips(done: Extraction, skip_bad: bool) -> Extraction:
    """Name the bad clips, and fail unless they may be skipped."""
    lines = [f"{path}: {reason}" for path, reason in done.skipped.items()]
    if skip_bad or len(lines) > 1:
        warn(*(f"skipped {line}" for line in lines))
    if lines and not skip_bad:
        what = lines[0] if len(lines) == 1 else f"{len(lines)} clips are bad, the first {lines[0]}"
        raise AsdpoolError(
            f"{what} (the other {done.extracted + done.unchanged} clips are cached; pass "
            "--skip-bad to go on without bad ones)"
        )
    return done
