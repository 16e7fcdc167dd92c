"""Finding an encoder's weights on this machine, or fetching them once. No torch."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO

import platformdirs

from asdpool.common.errors import AsdpoolError, import_extra, some_of
from asdpool.common.progress import progress
from asdpool.extract.encoders.base import brief
from asdpool.extract.encoders.catalog import BuiltIn, Download, WeightSource

MAX_DOWNLOAD_BYTES = 256 << 20  # OpenL3's file holds about 36 MB of tensors
_TIMEOUT_SECONDS = 10.0
_SUFFIXES = (".safetensors", ".pt", ".pth", ".pth.tar", ".bin", ".h5", ".h5.gz")


class DownloadError(AsdpoolError):
    """A file could not be fetched. The message is the cause, and the caller adds the remedy."""


class NotOnHub(DownloadError):
    """The repository is there, but has none of the files asked for."""


def weights_folder(name: str) -> Path:
    """Where encoder `name`'s weights are kept: under ASDPOOL_WEIGHTS, or in the user's cache."""
    chosen = os.environ.get("ASDPOOL_WEIGHTS")
    root = Path(chosen) if chosen else platformdirs.user_cache_path("asdpool", False) / "weights"
    return Path(os.path.expanduser(root), name)


def local_weights(name: str, source: WeightSource) -> Path | None:
    """The official file, if this machine has it already. Never uses the network."""
    kept = _first_file(weights_folder(name), source.files)
    if kept is None and source.hub_repo and find_spec("huggingface_hub"):
        return _cached_hub_file(source.hub_repo, source.files[:1])
    return kept


def weights_status(encoder: BuiltIn) -> str:
    """A few words on whether an encoder can run here, found without importing torch."""
    source = encoder.weights
    if source is None:
        return "none needed"
    complete = all(find_spec(module) for module in ("torch", "safetensors", "huggingface_hub"))
    if local_weights(encoder.name, source):
        status = "present"
    elif source.hub_repo or source.download:
        status = "absent: downloads on first use"
    else:
        status = f"absent: pass --weights {source.files[0]}"
    return status if complete else f"{status}; needs the [torch] extra"


def find_weights(name: str, source: WeightSource, given: Path | None) -> Path:
    """The file to load: the user's choice, or else the official one, downloaded if need be."""
    if given is not None:
        return _given_file(given, source)
    if kept := local_weights(name, source):
        return kept
    file = weights_folder(name) / source.files[0]
    advice = (
        f"get {file.name} from {source.page}, then pass it with --weights or put it in "
        f"{file.parent}"
    )
    try:
        if source.hub_repo:
            return hub_file(source.hub_repo, [file.name])
        if source.download:
            return _fetch(source.download, file, name)
    except DownloadError as error:
        raise AsdpoolError(f"{name}'s weights cannot be downloaded ({error}); {advice}") from error
    raise AsdpoolError(f"{name}'s weights have no stable address to download from; {advice}")


def _first_file(folder: Path, names: Sequence[str]) -> Path | None:
    return next((folder / name for name in names if os.path.isfile(folder / name)), None)


def _given_file(given: Path, source: WeightSource) -> Path:
    if os.path.isfile(given):
        return given
    if official := _first_file(given, source.files):
        return official
    try:
        names = sorted(
            name
            for name in os.listdir(given)
            if name.lower().endswith(_SUFFIXES) and not name.startswith(".")
        )
    except OSError as error:
        raise AsdpoolError(
            f"{given}: {error.strerror}; --weights takes {source.files[0]} or its folder"
        ) from error
    if len(names) != 1:
        found = f"several weight files ({some_of(names)})" if names else "no weight file"
        raise AsdpoolError(
            f"{given} holds {found} and no {source.files[0]}; give --weights the file itself"
        )
    return given / names[0]


class _Meter(ExitStack):
    """Stands in for pooch's progress bar, and stops a download that is too long."""

    total = _done = 0  # pooch sets `total`

    def __init__(self, name: str, file: BinaryIO) -> None:
        super().__init__()
        self._name, self._file = name, file

    def update(self, _estimate: int) -> None:
        size = self._file.tell()
        if max(size, self.total) > MAX_DOWNLOAD_BYTES:
            raise DownloadError(f"the file is over {MAX_DOWNLOAD_BYTES >> 20} MiB")
        if not self._done:
            task = progress(f"downloading {self._name}", self.total or None)
            self._advance = self.enter_context(task)
        self._advance(size - self._done)
        self._done = size

    def reset(self) -> None:
        pass


def _fetch(download: Download, file: Path, name: str) -> Path:
    if os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
        raise DownloadError("HF_HUB_OFFLINE is set")
    pooch = import_extra("pooch", extra="torch", purpose=f"downloading {name}")
    pooch.get_logger().setLevel("WARNING")

    def save(url: str, temporary: str, _registry: None) -> None:
        os.unlink(temporary)  # pooch made it private, and colleagues may share the folder
        with open(temporary, "x+b") as out, _Meter(name, out) as meter:
            pooch.HTTPDownloader(meter, 1 << 16, timeout=_TIMEOUT_SECONDS)(url, out, None)
            os.fsync(out.fileno())
            digest = hashlib.sha1(b"blob %d\0" % out.tell())  # git's hash, which pooch lacks
            out.seek(0)
            if hashlib.file_digest(out, lambda: digest).hexdigest() != download.git_blob_sha1:
                raise DownloadError("what the server sent does not have the official file's hash")

    try:
        return Path(pooch.retrieve(download.url, None, file.name, file.parent, downloader=save))
    except (OSError, ValueError) as error:
        raise DownloadError(brief(error)) from error


def _cached_hub_file(repo: str, names: Sequence[str]) -> Path | None:
    hub = import_extra("huggingface_hub", extra="torch", purpose=f"finding {repo}")
    found = (hub.try_to_load_from_cache(repo, name) for name in names)
    return next((Path(file) for file in found if isinstance(file, str)), None)


def hub_file(repo: str, names: Sequence[str]) -> Path:
    """The first of `names` that a Hugging Face repository has.

    A cached file is used without asking for a newer one, so weights never change under a cache.
    """
    hub = import_extra("huggingface_hub", extra="torch", purpose=f"downloading {repo}")
    errors = import_extra("huggingface_hub.errors", extra="torch", purpose=f"downloading {repo}")
    try:
        if cached := _cached_hub_file(repo, names):
            return cached
        for name in names:
            if hub.try_to_load_from_cache(repo, name) is not None:
                continue  # the cache knows that the repository lacks it
            # The download retries for a long time when offline, but this request does not.
            with suppress(errors.EntryNotFoundError):
                hub.get_hf_file_metadata(hub.hf_hub_url(repo, name), timeout=_TIMEOUT_SECONDS)
            try:
                return Path(hub.hf_hub_download(repo, name))
            except errors.EntryNotFoundError as error:
                if isinstance(error, errors.LocalEntryNotFoundError):  # the connection was lost
                    raise
    except errors.RepositoryNotFoundError as error:
        raise DownloadError(f"the hub has no {repo}, or it needs a login") from error
    except Exception as error:  # the hub's HTTP library, and so its errors, change with its version
        raise DownloadError(brief(error)) from error
    raise NotOnHub(f"{repo} has no {names[0]}")
