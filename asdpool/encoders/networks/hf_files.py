"""Reading a Transformers model from a folder or the hub, without any code of its own."""

import json
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

from asdpool.common.errors import AsdpoolError, some_of
from asdpool.encoders.base import brief
from asdpool.encoders.weights import DownloadError, hub_file

_CONFIG = "config.json"
_PREPROCESSOR = ("preprocessor_config.json", "processor_config.json")
_FORMATS = ("model.safetensors", "pytorch_model.bin")
_WEIGHTS = [name + index for name in _FORMATS for index in ("", ".index.json")]
_LOCAL = {"local_files_only": True, "trust_remote_code": False}


class Pretrained(NamedTuple):
    """A model in eval mode on the CPU, and the feature extractor that says how to feed it."""

    model: Any
    extractor: Any


def read_pretrained(source: str, weights: Path | None, model_types: Collection[str]) -> Pretrained:
    """Load hub model or folder `source`, or its local copy `weights`."""
    folder = _find_folder(source, weights, model_types)
    _check_type(folder / _CONFIG, model_types)
    if not any((folder / name).is_file() for name in _PREPROCESSOR):
        raise AsdpoolError(
            f"{folder} has no {_PREPROCESSOR[0]}, which says how to scale the model's input; copy "
            "it from the model that this one was trained from, or give --weights a folder with it"
        )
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
            extractor = transformers.AutoFeatureExtractor.from_pretrained(folder, **_LOCAL)
    except Exception as error:  # from any of the parsers behind Transformers
        detail = "it holds more than tensors" if "weights_only" in str(error) else brief(error)
        raise AsdpoolError(f"{folder}: cannot be loaded ({detail}); fetch it again") from error
    # Transformers fills such tensors with random numbers and goes on.
    unfit = [*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])]
    if names := some_of(sorted(filter(is_used, unfit))):
        raise AsdpoolError(f"{folder}: tensors are missing or do not suit its {_CONFIG}: {names}")
    return Pretrained(model.eval(), extractor)


def is_used(tensor_name: str) -> bool:
    """False for Whisper's decoder, and for the mask token that only training needs."""
    return not tensor_name.startswith(("decoder.", "masked_spec_embed"))


def _find_folder(source: str, weights: Path | None, model_types: Collection[str]) -> Path:
    if weights is not None:
        return weights.parent if os.path.isfile(weights) and weights.name in _WEIGHTS else weights
    if not source:
        raise AsdpoolError("hf: needs a model id or a folder, as in hf:openai/whisper-tiny")
    folder = Path(os.path.expanduser(source))
    if os.path.exists(folder) or source[:1] in ".~/" or folder.is_absolute():
        return folder
    try:
        _check_type(hub_file(source, [_CONFIG]), model_types)  # before anything large is fetched
        if (index := hub_file(source, _WEIGHTS)).suffix == ".json":
            shards = _read_json(index).get("weight_map")
            for shard in sorted(set(map(str, shards.values())) if isinstance(shards, dict) else ()):
                hub_file(source, [shard])
        hub_file(source, _PREPROCESSOR)
        return hub_file(source, [_CONFIG]).parent  # again, as the weights may be of a new revision
    except DownloadError as error:
        raise AsdpoolError(
            f"{source} is not a folder and cannot be downloaded ({error}); check the name, or "
            "fetch the model elsewhere and use hf:<its folder>"
        ) from error


def _read_json(path: Path) -> dict[str, object]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        cause = error.strerror if isinstance(error, OSError) else "not valid JSON"
        raise AsdpoolError(f"{path}: {cause}; hf: takes a folder from save_pretrained") from error
    return content if isinstance(content, dict) else {}


def _check_type(config: Path, model_types: Collection[str]) -> None:
    model_type = str(_read_json(config).get("model_type"))
    if model_type not in model_types:
        known = ", ".join(model_types)
        raise AsdpoolError(f"{config}: model type {model_type!r} is not supported, only {known}")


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
