"""Telling whether a weight file is the one that its makers published. No torch."""

from dataclasses import dataclass
from pathlib import Path

from asdpool.common.errors import Note
from asdpool.encoders.base import EncoderInfo
from asdpool.encoders.catalog import BUILT_IN, WeightSource
from asdpool.encoders.weights import find_weights, has_known_hash, hub_copies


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
    if not (source.sha256 or (given is None and file in hub_copies(source))):
        return []
    return [] if (origin := _origin(file, source)).is_official else [Note(origin.text, "weights")]


def _origin(file: Path, source: WeightSource) -> WeightsOrigin:
    if copy := next(filter(file.samefile, hub_copies(source)), None):
        text = f"{file.name} of {source.hub_repo}, at revision {copy.parent.name:.8}"
        if source.revision in (None, copy.parent.name):
            return WeightsOrigin(True, text)
        command = f"hf download {source.hub_repo} {file.name} --revision {source.revision}"
        return WeightsOrigin(None, f"{text}, is in use; for the pinned one, run: {command}")
    if has_known_hash(file, source):
        return WeightsOrigin(True, f"{file} is an official file, by its hash")
    if not (source.sha256 or source.git_ids) or file.name.endswith((".h5", ".h5.gz")):
        return WeightsOrigin(None, f"{file} cannot be verified: no official hash is known")
    remedy = f"for the paper's figures, take the file from {source.page}"
    return WeightsOrigin(False, f"{file} is not the official {source.files[0]}; {remedy}")
