"""Telling whether a weight file is the one that its makers published. No torch."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from asdpool.common.errors import Note
from asdpool.encoders.base import EncoderInfo
from asdpool.encoders.catalog import BUILT_IN, WeightSource
from asdpool.encoders.weights import find_weights, git_hash, hub_copies


@dataclass(frozen=True)
class WeightsOrigin:
    """What is known of a weight file. `is_official` is None where nothing can tell."""

    is_official: bool | None
    text: str


def weights_origin(info: EncoderInfo, given: Path | None) -> WeightsOrigin | None:
    """The origin of the weights that an encoder was loaded from. None unless it is built in."""
    listed = BUILT_IN.get(info.name)
    if listed is None or (source := listed.weights) is None:
        return None
    file = find_weights(info.name, source, given)
    if source.sha256:
        return _by_sha256(file, source)
    if info.channels != listed.channels:
        size = f"its model is {info.channels} wide, not {listed.channels}"
        return WeightsOrigin(False, f"{file} is not the official {info.name}: {size}")
    if source.hub_repo:
        return _by_revision(file, source)
    known = (source.download.git_blob_sha1, *source.download.other_ids) if source.download else ()
    if git_hash(file) in known:
        return WeightsOrigin(True, f"{file} is an official file, by its hash")
    if file.name.endswith((".h5", ".h5.gz")):
        return _unknown(file)
    return WeightsOrigin(False, f"{file} is not the official {source.files[0]}: its hash differs")


def weight_notes(name: str, given: Path | None) -> list[Note]:
    """A note if the file differs from the official one by its known hash or pinned revision."""
    listed = BUILT_IN.get(name)
    if listed is None or (source := listed.weights) is None:
        return []
    file = find_weights(name, source, given)
    if source.sha256:
        origin = _by_sha256(file, source)
    elif source.revision and given is None and file in hub_copies(source):
        origin = _by_revision(file, source)
    else:
        return []
    return [] if origin.is_official else [Note(origin.text, "weights")]


def _by_sha256(file: Path, source: WeightSource) -> WeightsOrigin:
    with file.open("rb") as stream:
        found = hashlib.file_digest(stream, "sha256").hexdigest()
    paper = f"the {source.files[0]} that the paper used"
    if found == source.sha256:
        return WeightsOrigin(True, f"{file} is {paper}, by its SHA-256")
    return WeightsOrigin(
        False,
        f"{file} is not {paper}: its SHA-256 starts with {found:.8}, not {source.sha256:.8}; for "
        f"the paper's figures, take the file from {source.page}",
    )


def _by_revision(file: Path, source: WeightSource) -> WeightsOrigin:
    copy = next(filter(file.samefile, hub_copies(source)), None)
    if copy is None:
        return _unknown(file)
    repo, revision = source.hub_repo, copy.parent.name
    if source.revision in (None, revision):
        how = "the pinned revision" if source.revision else "revision"
        return WeightsOrigin(True, f"{file.name} of {repo}, at {how} {revision:.8}")
    return WeightsOrigin(
        None,
        f"the hub's cache holds {repo} at revision {revision:.8}, which is kept for the caches and "
        f"detectors made with it; to use the pinned one for new ones, run: hf download {repo} "
        f"{file.name} --revision {source.revision}",
    )


def _unknown(file: Path) -> WeightsOrigin:
    return WeightsOrigin(None, f"{file} cannot be verified: no hash of the official file is known")
