"""Reading a Transformers model from a folder or the hub, without any code of its own."""

import json
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from asdpool.common.errors import AsdpoolError, some_of, warn
from asdpool.encoders.base import brief
from asdpool.encoders.weights import DownloadError, NotOnHub, hub_file

_CONFIG = "config.json"
_PREPROCESSOR = ("preprocessor_config.json", "processor_config.json")
_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_LOCAL = {"local_files_only": True, "trust_remote_code": False}


@dataclass(frozen=True)
class Pretrained:
    """A model in eval mode on the CPU, and the feature extractor that says how to feed it."""

    model_type: str
    model: Any
    extractor: Any


def read_pretrained(source: str, weights: Path | None, model_types: Collection[str]) -> Pretrained:
    """Load hub model or folder `source`, or its local copy `weights`."""
    folder = _find_folder(source, weights, model_types)
    model_type = _model_type(folder / _CONFIG, model_types)
    try:
        with _quiet():
            model, report = transformers.AutoModel.from_pretrained(
                folder,
                dtype=torch.float32,
                weights_only=True,
                ignore_mismatched_sizes=True,  # reported below, in one line
                output_loading_info=True,
                **_LOCAL,
            )
            extractor = None
            if any((folder / name).is_file() for name in _PREPROCESSOR):
                extractor = transformers.AutoFeatureExtractor.from_pretrained(folder, **_LOCAL)
    except Exception as error:  # from any of the parsers behind Transformers
        detail = "it holds more than tensors" if "weights_only" in str(error) else brief(error)
        raise AsdpoolError(f"{folder}: cannot be loaded ({detail}); fetch it again") from error
    # Transformers fills such tensors with random numbers and goes on.
    for fault, names in (
        ("missing", report["missing_keys"]),
        ("of the wrong shape", [name for name, *_ in report["mismatched_keys"]]),
    ):
        if needed := sorted(name for name in names if is_used(name)):
            raise AsdpoolError(
                f"{folder}: tensors {fault}: {some_of(needed)}; its weights must suit its {_CONFIG}"
            )
    if extractor is None:
        warn(f"{folder} has no {_PREPROCESSOR[0]}, so {model_type}'s usual settings are assumed")
    return Pretrained(model_type, model.eval(), extractor)


def is_used(tensor_name: str) -> bool:
    """False for Whisper's decoder, and for the mask token that only training needs."""
    return not tensor_name.startswith(("decoder.", "masked_spec_embed"))


def _find_folder(source: str, weights: Path | None, model_types: Collection[str]) -> Path:
    if weights is not None:
        if os.path.isfile(weights) and weights.name not in _WEIGHTS:
            raise AsdpoolError(f"{weights}: for hf: encoders, --weights takes the model's folder")
        return weights.parent if os.path.isfile(weights) else weights
    if not source:
        raise AsdpoolError("hf: needs a model id or a folder, as in hf:openai/whisper-tiny")
    folder = Path(os.path.expanduser(source))
    if os.path.exists(folder) or source.startswith((".", "~", "/")) or folder.is_absolute():
        return folder
    try:
        return _download(source, model_types)
    except DownloadError as error:
        raise AsdpoolError(
            f"{source} is not a folder and cannot be downloaded ({error}); check the name, or "
            "fetch the model elsewhere and use hf:<its folder>"
        ) from error


def _download(repo: str, model_types: Collection[str]) -> Path:
    _model_type(hub_file(repo, [_CONFIG]), model_types)  # before anything large is fetched
    weights = hub_file(repo, _WEIGHTS)
    if weights.suffix == ".json":
        shards = _read_json(weights).get("weight_map")
        for shard in sorted(set(map(str, shards.values())) if isinstance(shards, dict) else ()):
            hub_file(repo, [shard])
    with suppress(NotOnHub):
        hub_file(repo, _PREPROCESSOR)
    return hub_file(repo, [_CONFIG]).parent  # again, as the weights may be of a newer revision


def _read_json(path: Path) -> dict[str, object]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else "not valid JSON"
        raise AsdpoolError(
            f"{path}: {cause}; hf: takes a folder as save_pretrained writes it"
        ) from error
    return content if isinstance(content, dict) else {}


def _model_type(config: Path, model_types: Collection[str]) -> str:
    model_type = str(_read_json(config).get("model_type"))
    if model_type not in model_types:
        raise AsdpoolError(
            f"{config}: model type {model_type!r} is not supported; hf: runs "
            + ", ".join(model_types)
        )
    return model_type


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the loading bar, and the report on task heads that an encoder has no use for."""
    logging = transformers.utils.logging
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity(logging.CRITICAL)
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()
