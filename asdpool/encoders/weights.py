"""Finding an encoder's weights or fetching them once, and telling whose they are. No torch."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import platformdirs

from asdpool.common.errors import AsdpoolError, Note, import_extra, some_of, warn
from asdpool.encoders.base import EncoderInfo, brief
from asdpool.encoders.catalog import BUILT_IN, BuiltIn, WeightSource

MAX_DOWNLOAD_BYTES = 256 << 20  # OpenL3's file holds about 36 MB of tensors
_TIMEOUT_SECONDS = 10.0
_SUFFIXES = (".safetensors", ".pt", ".pth", ".pth.tar", ".bin", ".h5", ".h5.gz")


class DownloadError(AsdpoolError):
    """A file could not be fetched. The message is the cause, and the caller adds the remedy."""


def weights_folder(name: str) -> Path:
    """Where encoder `name`'s weights are kept: under ASDPOOL_WEIGHTS, or in the user's cache."""
    chosen = os.environ.get("ASDPOOL_WEIGHTS")
    root = Path(chosen) if chosen else platformdirs.user_cache_path("asdpool", False) / "weights"
    return Path(os.path.expanduser(root), name)


def local_copies(name: str, source: WeightSource) -> list[Path]:
    """The official file in the weights' folder, or else its `_hub_copies`. No network is used."""
    return _existing(weights_folder(name), source.files)[:1] or _hub_copies(source)


def _hub_copies(source: WeightSource) -> list[Path]:
    """The official file in the hub's cache: at the pinned revision, then as ``main`` was fetched.

    The second may have made caches and detectors before there was a pin. A third party's copy is
    never taken from there, where nothing has checked it.
    """
    if source.sha256 or not (source.hub_repo and find_spec("huggingface_hub")):
        return []
    revisions = dict.fromkeys((source.revision, None))
    return [file for at in revisions for file in _cached(source.hub_repo, source.files[:1], at)]


def unpinned_copy(name: str) -> Path | None:
    """The hub's cached copy of ``main`` beside the pinned one, for what was stored with it."""
    source = BUILT_IN[name].weights if name in BUILT_IN else None
    return next(iter(local_copies(name, source)[1:]), None) if source else None


def weights_status(encoder: BuiltIn) -> str:
    """A few words on whether an encoder can run here, found without importing torch."""
    if (source := encoder.weights) is None:
        return "none needed"
    status = "present" if local_copies(encoder.name, source) else "absent: downloads on first use"
    complete = all(map(find_spec, ("torch", "safetensors", "huggingface_hub")))
    return status if complete else f"{status}; needs the [torch] extra"


def find_weights(name: str, source: WeightSource, given: Path | None) -> Path:
    """The file to load: the user's choice, or else the official one, downloaded if need be."""
    if given is not None:
        return given if os.path.isfile(given) else _only_file(given, source)
    if kept := local_copies(name, source):
        return kept[0]
    file = weights_folder(name) / source.files[0]
    try:
        if source.hub_repo and not source.sha256:
            return hub_file(source.hub_repo, [file.name], source.revision)
        return _fetch_checked(source, file)
    except DownloadError as error:
        raise AsdpoolError(
            f"{name}'s weights cannot be downloaded ({error}); get {file.name} from {source.page}, "
            f"then pass it with --weights or put it in {file.parent}"
        ) from error


def _existing(folder: Path, names: Sequence[str]) -> list[Path]:
    return [folder / name for name in names if os.path.isfile(folder / name)]


def _only_file(folder: Path, source: WeightSource) -> Path:
    others = sorted(file for file in folder.glob("[!.]*") if file.name.lower().endswith(_SUFFIXES))
    if len(files := _existing(folder, source.files)[:1] or others) != 1:
        names = some_of([file.name for file in files])
        found = f"several weight files ({names})" if files else "no weight file"
        raise AsdpoolError(f"{folder}: {found}; --weights takes {source.files[0]} or its folder")
    return files[0]


def _has_known_hash(file: Path, source: WeightSource) -> bool:
    """Whether the file has the SHA-256, or one of the git ids, of the official weights."""
    as_git = partial(hashlib.sha1, b"blob %d\0" % file.stat().st_size)
    with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256" if source.sha256 else as_git)
    return digest.hexdigest() in (source.sha256, *source.git_ids)


def _fetch_checked(source: WeightSource, file: Path) -> Path:
    """Download `file`, and keep it only if its hash is the known one."""
    if os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
        raise DownloadError("HF_HUB_OFFLINE is set")
    from asdpool.fetch.transfer import fetch  # requests is slow to import

    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        # A folder for each job, since several may start together.
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".") as folder:
            with (fetched := Path(folder, file.name)).open("x+b") as out:
                if source.url:
                    fetch(source.url, out, MAX_DOWNLOAD_BYTES)
                elif repo := source.hub_repo:  # copied, as the hub may give a read-only link
                    with hub_file(repo, [file.name], source.revision, folder).open("rb") as copy:
                        shutil.copyfileobj(copy, out)
                out.flush()
                os.fsync(out.fileno())
            if not _has_known_hash(fetched, source):
                raise DownloadError("what the server sent does not have the official file's hash")
            fetched.replace(file)
    except (OSError, AsdpoolError) as error:
        raise DownloadError(brief(error)) from error
    if source.hub_repo:
        origin = f"{source.hub_repo} on Hugging Face, a third party's copy"
        warn(Note(f"{file.name} came from {origin}, and has the known SHA-256", "download"))
    return file


def _cached(repo: str, names: Sequence[str], revision: str | None) -> list[Path]:
    from huggingface_hub import try_to_load_from_cache

    found = (try_to_load_from_cache(repo, name, revision=revision) for name in names)
    return [Path(file) for file in found if isinstance(file, str)]


def hub_file(
    repo: str, names: Sequence[str], revision: str | None = None, folder: str | None = None
) -> Path:
    """The first of `names` that a Hugging Face repository has, at a revision or on ``main``.

    A cached file is used without asking for a newer one, so weights never change under a cache.
    With `folder` it is downloaded there, and the hub's own cache is left alone.
    """
    hub = import_extra("huggingface_hub", extra="torch", purpose=f"downloading {repo}")
    from huggingface_hub.errors import EntryNotFoundError

    try:
        if not folder and (cached := _cached(repo, names, revision)):
            return cached[0]
        for name in names:
            try:  # the download retries for a long time when offline, but this request does not
                url = hub.hf_hub_url(repo, name, revision=revision)
                hub.get_hf_file_metadata(url, timeout=_TIMEOUT_SECONDS)
            except EntryNotFoundError:
                continue
            return Path(hub.hf_hub_download(repo, name, revision=revision, cache_dir=folder))
    except Exception as error:  # the hub's HTTP library, and so its errors, change with its version
        raise DownloadError(brief(error)) from error
    raise DownloadError(f"{repo} has no {names[0]}")


@dataclass(frozen=True)
class WeightsOrigin:
    """What is known of a weight file. `is_official` is None where nothing can tell."""

    is_official: bool | None
    text: str


def weights_origin(info: EncoderInfo, given: Path | None) -> WeightsOrigin | None:
    """The origin of the weights that an encoder was loaded from. None unless it is built in."""
    if not ((listed := BUILT_IN.get(info.name)) and (source := listed.weights)):
        return None
    file = find_weights(info.name, source, given)
    if info.channels != listed.channels:
        return WeightsOrigin(False, f"{file} is not the official {info.name}: its width differs")
    return _origin(file, source)


def weight_notes(name: str, given: Path | None) -> list[Note]:
    """A note if the file differs from the official one by its SHA-256 or pinned revision."""
    if not (name in BUILT_IN and (source := BUILT_IN[name].weights)):
        return []
    file = find_weights(name, source, given)
    if not (source.sha256 or (given is None and file in _hub_copies(source))):
        return []
    return [] if (origin := _origin(file, source)).is_official else [Note(origin.text, "weights")]


def _origin(file: Path, source: WeightSource) -> WeightsOrigin:
    if copy := next(filter(file.samefile, _hub_copies(source)), None):
        text = f"{file.name} of {source.hub_repo}, at revision {copy.parent.name:.8}"
        if source.revision in (None, copy.parent.name):
            return WeightsOrigin(True, text)
        command = f"hf download {source.hub_repo} {file.name} --revision {source.revision}"
        return WeightsOrigin(None, f"{text}, is in use; for the pinned one, run: {command}")
    has_hash = source.sha256 or source.git_ids
    if has_hash and _has_known_hash(file, source):
        return WeightsOrigin(True, f"{file} is an official file, by its hash")
    if not has_hash or file.name.endswith((".h5", ".h5.gz")):
        return WeightsOrigin(None, f"{file} cannot be verified: no official hash is known")
    remedy = f"for the paper's figures, take the file from {source.page}"
    return WeightsOrigin(False, f"{file} is not the official {source.files[0]}; {remedy}")
