"""Reading a cache."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager

import numpy as np
from numpy.typing import NDArray

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import StrPath
from asdpool.common.layers import name_layers
from asdpool.storage.containers.base import Container, ForeignError
from asdpool.storage.frames import FrameReader, View, find_faults
from asdpool.storage.location import Address, StorageOptions, locate
from asdpool.storage.log import State, Stored, load_state, read_each
from asdpool.storage.model import Absent, Clip, Damage, DamagedCacheError, Frames, Provenance
from asdpool.storage.records import LAYERED_VERSION, MAX_CLOCK, VERSION, Header
from asdpool.storage.repair import damaged_files

_AFTER_EVERY_RECORD = f"{MAX_CLOCK}~"


class Cache(AbstractContextManager["Cache"]):
    """A cache as it was when `open_cache` opened it. Reading writes nothing and takes no lock.

    Attributes
    ----------
    location : str
        The path or URL, which never holds credentials.
    name : str
        The location for messages: with the layer, if the cache has several.
    kind : "zarr" or "hdf5"
    version : int
        The version of the format.
    provenance : Provenance
    edition : int or None
        The DCASE year of the data.
    shards : int or None
        Into how many shards the last extraction was split.
    stored_bytes : int
        The size of all committed frames, including those that no longer count.
    """

    address: Address  # set by `open_cache`

    def __init__(self, container: Container, header: Header, state: State) -> None:
        if state.listing is None and state.horizon:
            raise DamagedCacheError(
                f"{container.location}: both copies of its list of clips are lost; "
                "extract or import again to repair the cache"
            )
        if state.listing is None or state.listing.converting:
            raise AsdpoolError(
                f"{container.location} is unfinished; run the command that made it again"
            )
        self.location = self.name = container.location
        self.kind = container.kind
        self.version = VERSION
        self.provenance = header.provenance
        self.edition = state.listing.edition
        self.shards = state.listing.shards
        self.stored_bytes = sum(map(sum, state.lengths.values())) * header.provenance.frame_bytes
        self._container, self._header, self._state = container, header, state
        # If the listing may be out of date, so may every clip's label.
        horizon = state.horizon if state.trusted_listing else _AFTER_EVERY_RECORD
        self._source = FrameReader(container, header.provenance, horizon)

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the few files that reading keeps open."""
        self._container.objects.release()

    def __len__(self) -> int:
        return len(self._state.listed_frames)

    def __repr__(self) -> str:
        return f"<Cache {self.name!r}: {len(self)} clips of {self.provenance.encoder}>"

    @property
    def clips(self) -> Sequence[Clip]:
        """The listed clips that have frames, ordered by path."""
        return self._state.clips[0]

    @property
    def absent(self) -> Sequence[Absent]:
        """The listed clips that have none, ordered by path."""
        return self._state.clips[1]

    def _select(self, indices: Iterable[int]) -> list[Stored]:
        return list(map(self._state.listed_frames.__getitem__, indices))

    def frames(self, index: int) -> NDArray[np.float32]:
        """The verified frames of ``clips[index]``: a new float32 (time, bands, channels) array."""
        clip = self._state.listed_frames[index]
        data = self._source.read(clip.record, clip.start, clip.n_frames)
        frames = self._source.frames(clip, data)
        return frames.astype(np.float32, copy=not frames.flags.writeable)

    def view(self, indices: Iterable[int], *, copy: bool = False) -> Sequence[Frames]:
        """A lazy sequence whose item j is the frames of ``clips[indices[j]]``.

        An item is read and verified each time it is asked for, from any thread, and is a
        read-only array of the stored type. Object stores are read ahead, in the order given.
        Items never share memory with the files, so `copy` changes nothing.
        """
        return View(self._source, self._select(indices))

    def checksum(self, index: int) -> str:
        """A hash of a clip's frames, known without reading them."""
        return self._state.listed_frames[index].checksum

    def excerpts(self, indices: Iterable[int], count: int) -> Iterator[Frames]:
        """Up to `count` frames in a row of each clip, unverified, and none if they are missing.

        They lie towards the middle, and at the same time in clips of about the same length.
        """
        made = self.provenance

        def read(clip: Stored) -> Frames:
            start = 1 << (max(clip.n_frames - count, 0) // 2).bit_length() >> 1
            data = self._source.read(clip.record, clip.start + start, min(count, clip.n_frames))
            shape = 0 if data is None else len(data) // made.frame_bytes, made.bands, made.channels
            return np.ndarray(shape, made.stored_dtype, data)

        return read_each(self._container, read, self._select(indices))

    def digest(self, indices: Iterable[int]) -> str:
        """A hash of the provenance and of these clips' paths and frames, made without reading."""
        clips = [(clip.path, clip.n_frames, clip.checksum) for clip in self._select(indices)]
        return hashlib.sha256(self._header.text + json.dumps(clips).encode()).hexdigest()

    def verify(self) -> list[Damage]:
        """Read everything. Return the damaged clips, and then the cache's damaged other files."""
        faults = find_faults(self._source, self._state.listed_frames)
        damage = [Damage(path, reason) for path, reason in faults.items()]
        reason = "this file of the cache is damaged or missing"
        keys = damaged_files(self._container, self._header, self._state)
        return damage + [Damage(key.removeprefix("../"), reason, is_clip=False) for key in keys]


def open_cache(
    location: StrPath, *, layer: int | None = None, storage_options: StorageOptions = None
) -> Cache:
    """Open a cache, or one layer of it, for reading.

    Parameters
    ----------
    location
        A path ending in ``.h5`` or ``.hdf5`` is HDF5. Any other path, or an ``s3://`` URL, is Zarr.
    layer
        One of `cache_layers`. It is needed where there are several, and no other is read.
    storage_options
        For a URL, the keyword arguments of ``s3fs.S3FileSystem``.

    Examples
    --------
    >>> from asdpool.extract import import_arrays
    >>> _ = import_arrays({"pump/train/a": np.ones((5, 3))}, "frames.zarr")
    >>> with open_cache("frames.zarr") as cache:
    ...     cache.clips[0].machine, cache.frames(0).shape
    ('pump', (5, 1, 3))
    """
    container = locate(location, storage_options)
    place, header = container.location, _existing_header(container)
    added, held = container.added_layers(header), container.layers(header)
    if layer is None and added:
        raise layer_not_chosen(place, held)
    if layer is not None and layer not in held:
        raise no_such_layer(place, layer, held)
    if layer in added:
        container, wanted = container.layer(layer), header.provenance.at_layer(layer)
        if container.read_header() is None:
            raise DamagedCacheError(f"{container.location} is missing; extract again to restore it")
        header = _existing_header(container)
        if differences := header.provenance.differences(wanted):
            raise DamagedCacheError(
                f"{container.location} belongs to another cache: its {differences[0]}; put the "
                "right one back, or delete it and extract again"
            )
    elif added:
        container.location = container.layer_location(layer)
    cache = Cache(container, header, load_state(container, header))
    cache.location, cache.version = place, LAYERED_VERSION if added else VERSION
    cache.address = Address.of(location, storage_options, header.provenance.layer)
    return cache


def reopen(address: Address) -> Cache:
    """Open the cache, and the layer, that another process has open."""
    return open_cache(address.location, layer=address.layer, storage_options=address.options)


def cache_layers(location: StrPath, *, storage_options: StorageOptions = None) -> list[int]:
    """The layers that a cache holds, in ascending order; none if its encoder has no layers."""
    return peek(location, storage_options)[1]


def peek(location: StrPath, storage_options: StorageOptions = None) -> tuple[Provenance, list[int]]:
    """The provenance of a cache's first layer, and all its layers. No record is read."""
    container = locate(location, storage_options)
    header = container.read_header() or _existing_header(container)  # HDF5 may lack its main file
    return header.provenance, container.layers(header)


def layer_not_chosen(location: str, held: Sequence[int]) -> AsdpoolError:
    return AsdpoolError(f"{location} holds {name_layers(held)}; choose with --layer")


def no_such_layer(location: str, layer: int, held: Sequence[int]) -> AsdpoolError:
    if not held:
        return AsdpoolError(f"{location}: its frames come from no layer; leave --layer out")
    return AsdpoolError(
        f"{location} holds {name_layers(held)}, not {layer}; add it with extract --layer {layer}"
    )


def _existing_header(container: Container) -> Header:
    if (header := container.read_header()) is None:
        cause = "there is no cache here" if container.is_vacant() else "it is not an asdpool cache"
        raise AsdpoolError(f"{container.location}: {cause}; make one with asdpool extract")
    if container.kind == "hdf5" and container.native_header() is None:
        raise AsdpoolError(
            f"{container.location} is missing, but its parts are there; "
            "run the command that made it again, which rebuilds it"
        )
    return header


def cache_exists(location: StrPath, *, storage_options: StorageOptions = None) -> bool:
    """Whether there is a cache at `location`. One that cannot be opened is an error."""
    container = locate(location, storage_options)
    try:
        return container.read_header() is not None
    except ForeignError:
        return False
