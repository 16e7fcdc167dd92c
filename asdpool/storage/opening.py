"""Opening a cache for writing: creating it, locking it, and adding layers to it."""

from contextlib import ExitStack
from dataclasses import replace

from asdpool.common.errors import AsdpoolError, some_of
from asdpool.common.files import StrPath, system_lock
from asdpool.storage.containers.base import HEADER_KEY, LOCK_KEY, Container
from asdpool.storage.containers.objects import Folder
from asdpool.storage.location import Address, StorageOptions, locate
from asdpool.storage.model import MAX_HEADER_BYTES, Provenance
from asdpool.storage.records import Header, encode_header
from asdpool.storage.writer import CacheWriter


def open_writer(
    location: StrPath,
    provenance: Provenance,
    *,
    shared: bool = False,
    storage_options: StorageOptions = None,
) -> CacheWriter:
    """Create a cache, or open one of the same provenance to add to it.

    A `shared` writer is one of several that fill a Zarr cache at once. It takes no lock.
    `location` and `storage_options` are as for `open_cache`.
    """
    return _open(locate(location, storage_options), provenance, shared)


class LayerWriters(ExitStack):
    """The writers of a cache's layers, by number. Asking for a layer that it lacks adds that.

    A new cache starts with the layer of `provenance`. An existing one must have the same
    provenance, but with `any_layer` it may have started with another layer.
    """

    def __init__(
        self, address: Address, provenance: Provenance, *, shared: bool, any_layer: bool
    ) -> None:
        super().__init__()
        self._container, self._shared = locate(address.location, address.options), shared
        self._root = self.enter_context(_open(self._container, provenance, shared, any_layer))
        self._writers = {self._root.provenance.layer: self._root}

    def held(self) -> list[int | None]:
        """The cache's layers, its first one first. That is None if its encoder has none."""
        return [self._root.provenance.layer, *self._container.added_layers(self._root.header)]

    def __getitem__(self, layer: int | None) -> CacheWriter:
        if layer is not None and layer not in self._writers:
            provenance = self._root.provenance.at_layer(layer)
            writer = _open(self._container.layer(layer), provenance, self._shared)
            self._writers[layer] = self.enter_context(writer)
            if layer not in self._container.announced_layers():
                self._container.prepare(self._root.header)
        return self._writers[layer]


def _open(
    container: Container, provenance: Provenance, shared: bool, any_layer: bool = False
) -> CacheWriter:
    if shared and container.kind == "hdf5":
        raise AsdpoolError(
            f"{container.location}: an HDF5 cache takes one writer at a time; "
            "fill a Zarr cache, and convert it afterwards"
        )
    wanted = encode_header(replace(provenance))  # checked again, in case its settings changed
    if len(wanted.text) > MAX_HEADER_BYTES:
        raise AsdpoolError(f"the encoder's settings exceed {MAX_HEADER_BYTES} bytes")
    # Read the header again if there are files: a racing creator writes it before any other.
    header = _matching_header(container, provenance, any_layer)
    if header is None and not container.is_vacant() and not container.read_header():
        raise container.foreign()
    with ExitStack() as lock:
        if isinstance(container.objects, Folder):
            container.objects.make_log()
            if not shared:
                _take_lock(container, container.objects, lock)
        if header is None:
            container.objects.put(HEADER_KEY, [wanted.text], overwrite=False)
            header = _matching_header(container, provenance, any_layer) or wanted
        if not (isinstance(container.objects, Folder) and container.objects.refusal):
            if container.objects.get(HEADER_KEY, MAX_HEADER_BYTES) != header.text:
                container.objects.put(HEADER_KEY, [header.text])
            container.prepare(header)
        return CacheWriter(container, header, lock)


def _matching_header(
    container: Container, provenance: Provenance, any_layer: bool
) -> Header | None:
    header = container.read_header()
    if header and any_layer and header.provenance.layer is not None:
        same, layer = header.provenance.encoder == provenance.encoder, header.provenance.layer
        provenance = provenance.at_layer(layer) if same else replace(provenance, layer=layer)
    if header and (differences := header.provenance.differences(provenance)):
        also = f" and {container.location}.parts" if container.kind == "hdf5" else ""
        raise AsdpoolError(
            f"{container.location} was made with other settings: its {some_of(differences, 6)}; "
            f"use those settings or another cache, or delete it{also}"
        )
    return header


def _take_lock(container: Container, folder: Folder, held: ExitStack) -> None:
    """Zarr needs the lock only to tidy up at once. HDF5 is not written without it."""
    try:
        held.enter_context(system_lock(folder.root / LOCK_KEY, timeout=0))
    except TimeoutError:
        if container.kind == "hdf5":
            raise AsdpoolError(
                f"{container.location}: another process is writing to it, and an HDF5 cache takes "
                "one writer at a time; wait for it to finish, or use a Zarr cache"
            ) from None
    except OSError as error:
        if container.kind == "hdf5":
            remedy = "make it writable, or use a Zarr cache"
            folder.refusal = f"{container.location} cannot be locked here ({error}); {remedy}"
    else:
        folder.locked = True
