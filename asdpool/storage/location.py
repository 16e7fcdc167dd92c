"""Where frames go: the cache that a path or URL names, and the shard that a clip belongs to."""

import os
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import StrPath, refuse_loop
from asdpool.storage.containers.base import Container
from asdpool.storage.containers.objects import Folder
from asdpool.storage.containers.zarr import ZarrContainer

StorageOptions = Mapping[str, Any] | None

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
_HDF5_SUFFIXES = (".h5", ".hdf5")
MAX_SHARDS = 100_000


def locate(location: StrPath, storage_options: StorageOptions = None) -> Container:
    """The container for a path or URL. Nothing is read or written yet."""
    text = os.fspath(location)
    if url := _URL.match(text):
        if url[1].lower() != "s3":
            raise AsdpoolError(f"a cache is a local path or an s3:// URL, not a {url[0]} URL")
        if text.rstrip("/").lower().endswith(_HDF5_SUFFIXES):
            raise AsdpoolError("an HDF5 cache cannot be an s3:// URL; use a name ending in .zarr")
        from asdpool.storage.containers.bucket import Bucket

        bucket = Bucket(text, storage_options or {})
        return ZarrContainer(bucket.url, bucket)
    if not text or "\0" in text:
        raise AsdpoolError(f"{text!r} is not a path; name the cache's folder or .h5 file")
    if re.match(r"s3:[/\\]", text):
        raise AsdpoolError("an s3:// URL loses a slash as a Path; pass it as a string")
    refuse_loop(text)
    path = Path(os.path.realpath(text))
    if Path(text).name.lower().endswith(_HDF5_SUFFIXES):
        from asdpool.storage.containers.hdf5 import Hdf5Container

        return Hdf5Container(text, path)
    return ZarrContainer(text, Folder(path))


@dataclass(frozen=True)
class Address:
    """All that another process, in any working folder, needs to open the same cache."""

    location: str
    options: StorageOptions = field(repr=False)
    layer: int | None = None

    @classmethod
    def of(cls, location: StrPath, options: StorageOptions, layer: int | None = None) -> "Address":
        text = os.fspath(location)
        return cls(text if "://" in text else os.path.abspath(text), options, layer)


@dataclass(frozen=True)
class Shard:
    """One of `count` shares. A clip's share follows from its path alone."""

    index: int
    count: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        """Read ``I/N``. N/N is 0/N, so job arrays may count from 0 or from 1."""
        match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
        if not match or not 1 <= int(match[2]) <= MAX_SHARDS or int(match[1]) > int(match[2]):
            raise AsdpoolError(
                f"a shard is I/N, with I from 0 to N - 1 (or from 1 to N) and N at most "
                f"{MAX_SHARDS}, not {text!r}"
            )
        return cls(int(match[1]) % int(match[2]), int(match[2]))

    def __contains__(self, path: str) -> bool:
        return shard_index(path, self.count) == self.index


def shard_index(path: str, count: int) -> int:
    """Which of `count` shards holds this path."""
    return zlib.crc32(path.encode(errors="surrogatepass")) % count
