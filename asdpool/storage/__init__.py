"""The frame cache: one interface, with Zarr and HDF5 behind it. docs/cache.md gives the format."""

from asdpool.storage.convert import convert_cache
from asdpool.storage.model import (
    PART_BYTES,
    Absent,
    Clip,
    Damage,
    DamagedCacheError,
    Encoded,
    Provenance,
    check_storable,
)
from asdpool.storage.reader import Cache, cache_exists, open_cache
from asdpool.storage.writer import CacheWriter, open_writer

__all__ = [
    "PART_BYTES",
    "Absent",
    "Cache",
    "CacheWriter",
    "Clip",
    "Damage",
    "DamagedCacheError",
    "Encoded",
    "Provenance",
    "cache_exists",
    "check_storable",
    "convert_cache",
    "open_cache",
    "open_writer",
]
