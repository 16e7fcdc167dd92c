"""Finding an encoder's weights on this machine, or fetching them once. No torch."""

import hashlib
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import platformdirs

from asdpool.common.errors import AsdpoolError, import_extra, some_of
from asdpool.encoders.base import brief
from asdpool.encoders.catalog import BUILT_IN, BuiltIn, Download, WeightSource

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
        return next(iter(hub_copies(source)), None)
    return kept


def hub_copies(source: WeightSource) -> list[Path]:
    """The official file in the hub's cache: at the pinned revision, then as ``main`` was fetched.

    The second may have made caches and detectors before there was a pin.
    """
    repo, revisions = str(source.hub_repo), dict.fromkeys((source.revision, None))
    found = (_cached_hub_file(repo, source.files[:1], revision) for revision in revisions)
    return [file for file in found if file]


def unpinned_copy(name: str) -> Path | None:
    """The hub's cached copy of ``main`` beside the pinned one, for what was stored with it."""
    source = BUILT_IN[name].weights if name in BUILT_IN else None
    if not (source and source.revision) or _first_file(weights_folder(name), source.files):
        return None
    return next(iter(hub_copies(source)[1:]), None)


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
            return hub_file(source.hub_repo, [file.name], source.revision)
        if source.download:
            return _fetch(source.download, file)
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


def git_hash(file: Path) -> str:
    """The id that git gives to a file's content."""
    digest = hashlib.sha1(b"blob %d\0" % file.stat().st_size)
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: digest).hexdigest()


def _fetch(download: Download, file: Path) -> Path:
    if os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
        raise DownloadError("HF_HUB_OFFLINE is set")
    from asdpool.fetch.transfer import fetch  # requests is slow to import

    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        # A folder for each job, since several may start together.
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".") as folder:
            with (temporary := Path(folder, file.name)).open("x+b") as out:
                fetch(download.url, out, MAX_DOWNLOAD_BYTES)
                out.flush()
                os.fsync(out.fileno())
            if git_hash(temporary) != download.git_blob_sha1:
                raise DownloadError("what the server sent does not have the official file's hash")
            return temporary.replace(file)
    except (OSError, AsdpoolError) as error:
        raise DownloadError(brief(error)) from error


def _cached_hub_file(repo: str, names: Sequence[str], revision: str | None) -> Path | None:
    hub = import_extra("huggingface_hub", extra="torch", purpose=f"finding {repo}")
    found = (hub.try_to_load_from_cache(repo, name, revision=revision) for name in names)
    return next((Path(file) for file in found if isinstance(file, str)), None)


def hub_file(repo: str, names: Sequence[str], revision: str | None = None) -> Path:
    """The first of `names` that a Hugging Face repository has, at a revision or on ``main``.

    A cached file is used without asking for a newer one, so weights never change under a cache.
    """
    hub = import_extra("huggingface_hub", extra="torch", purpose=f"downloading {repo}")
    errors = import_extra("huggingface_hub.errors", extra="torch", purpose=f"downloading {repo}")
    try:
        if cached := _cached_hub_file(repo, names, revision):
            return cached
        for name in names:
            if hub.try_to_load_from_cache(repo, name, revision=revision) is not None:
                continue  # the cache knows that the repository lacks it
            # The download retries for a long time when offline, but this request does not.
            with suppress(errors.EntryNotFoundError):
                url = hub.hf_hub_url(repo, name, revision=revision)
                hub.get_hf_file_metadata(url, timeout=_TIMEOUT_SECONDS)
            try:
                return Path(hub.hf_hub_download(repo, name, revision=revision))
            except errors.EntryNotFoundError as error:
                if isinstance(error, errors.LocalEntryNotFoundError):  # the connection was lost
                    raise
    except errors.RepositoryNotFoundError as error:
        raise DownloadError(f"the hub has no {repo}, or it needs a login") from error
    except errors.RevisionNotFoundError as error:
        raise DownloadError(f"{repo} no longer has revision {revision}") from error
    except Exception as error:  # the hub's HTTP library, and so its errors, change with its version
        raise DownloadError(brief(error)) from error
    raise NotOnHub(f"{repo} has no {names[0]}")
