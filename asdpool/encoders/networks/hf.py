"""Audio encoders from Transformers, ``hf:<model id or folder>``. No model's own code is run."""

import json
import math
import os
import threading
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from asdpool.common.errors import AsdpoolError, some_of
from asdpool.common.threads import even_slices
from asdpool.encoders import filterbanks
from asdpool.encoders.base import Encoder, brief
from asdpool.encoders.networks.blocks import KaldiFilterBank, Stft, decibels
from asdpool.encoders.networks.checkpoint import tensor_digest
from asdpool.encoders.networks.network import Transformer
from asdpool.encoders.networks.runtime import Runtime
from asdpool.encoders.options import EncoderOptions
from asdpool.encoders.weights import DownloadError, hub_file

_WAVE_CHUNK_SECONDS = 30  # models on the raw wave have no window, but were trained on less
_CONFIG = "config.json"
_PREPROCESSOR = ("preprocessor_config.json", "processor_config.json")
_FORMATS = ("model.safetensors", "pytorch_model.bin")
_WEIGHTS = [name + index for name in _FORMATS for index in ("", ".index.json")]
_LOCAL = {"local_files_only": True, "trust_remote_code": False}


class Pretrained(NamedTuple):
    """A model in eval mode on the CPU, and the feature extractor that says how to feed it."""

    model: Any
    extractor: Any


def read_pretrained(source: str, weights: Path | None) -> Pretrained:
    """Load hub model or folder `source`, or its local copy `weights`."""
    folder = _find_folder(source, weights)
    _check_type(folder / _CONFIG)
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


def _find_folder(source: str, weights: Path | None) -> Path:
    if weights is not None:
        return weights.parent if os.path.isfile(weights) and weights.name in _WEIGHTS else weights
    if not source:
        raise AsdpoolError("hf: needs a model id or a folder, as in hf:openai/whisper-tiny")
    folder = Path(os.path.expanduser(source))
    if os.path.exists(folder) or source[:1] in ".~/" or folder.is_absolute():
        return folder
    try:
        _check_type(hub_file(source, [_CONFIG]))  # before anything large is fetched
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


def _check_type(config: Path) -> None:
    model_type = str(_read_json(config).get("model_type"))
    if model_type not in _FAMILIES:
        known = ", ".join(_FAMILIES)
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


class _Taps(threading.local):
    """Keeps what enters some blocks of a model, apart for each of the threads that share it.

    Transformers' own ``output_hidden_states`` keeps every layer.
    """

    wanted: Sequence[int] = ()
    kept: dict[int, Tensor]

    def keep(self, layer: int, _: object, inputs: tuple[Tensor, ...]) -> None:
        if layer in self.wanted:
            self.kept[layer] = inputs[0]


class _Chunked(Transformer):
    """A model that sees at most `_window` time steps at once.

    A longer clip is cut into near-equal chunks, so that no step is left with little context.
    """

    _window: int

    def __init__(self, name: str, options: EncoderOptions, source: Pretrained, hop: int) -> None:
        super().__init__(name, options, int(source.extractor.sampling_rate), hop)
        if self.sample_rate != 16_000 and not isinstance(self, WaveModel):
            raise AsdpoolError(f"{name} is for {self.sample_rate} Hz, but only 16000 is supported")
        state = source.model.state_dict()
        # Sorted, as Transformers renames and reorders the tensors between its versions.
        self._digests = sorted(tensor_digest(state[key]) for key in filter(is_used, state))

    def _adopt(
        self, model: Any, blocks: Any, final_norm: str | None, bands: int = 1, **settings: float
    ) -> None:
        """Move `model` to the device, less whatever follows the chosen layer, and set `info`."""
        layer = self.chosen_layer(len(blocks))
        if layer < len(blocks):
            del blocks[layer:]
            if final_norm:
                model.set_submodule(final_norm, torch.nn.Identity())
        self._model, self._taps = model.to(self.runtime.device), _Taps()
        for number, block in enumerate(blocks):
            block.register_forward_pre_hook(partial(self._taps.keep, number))
        recorded = {"model_type": model.config.model_type, **settings, "chunk_steps": self._window}
        self.describe(bands, model.config.hidden_size, self._digests, **recorded)

    def _hidden(self, inputs: Tensor, layers: Sequence[int]) -> Tensor:
        """The model's tokens, (clips, layers, tokens, channels)."""
        kept: dict[int, Tensor] = {}
        self._taps.wanted, self._taps.kept = layers, kept
        with self.runtime.autocast():
            kept[self.last_layer] = self._model(inputs, return_dict=True).last_hidden_state
        return torch.stack([kept[layer].float() for layer in layers], 1)

    def _steps(self, samples: int) -> int:
        return (samples - self.span) // self.hop + 1

    @abstractmethod
    def _chunk(self, waves: Tensor, layers: Sequence[int]) -> Tensor:
        """One chunk's frames of each layer, followed by those of any padding."""

    def forward_layers(self, waves: Tensor, layers: Sequence[int]) -> Tensor:
        count = self._steps(waves.shape[1])

        def embed(steps: slice) -> Tensor:
            end = None if steps.stop == count else (steps.stop - 1) * self.hop + self.span
            frames = self._chunk(waves[:, steps.start * self.hop : end], layers)
            return frames[:, :, : steps.stop - steps.start]

        return self.runtime.join(embed, even_slices(count, self._window), 2)


class WaveModel(_Chunked):
    """wav2vec2, WavLM, HuBERT and data2vec-audio, which read the wave itself."""

    def __init__(self, name: str, options: EncoderOptions, source: Pretrained) -> None:
        model, config = source.model, source.model.config
        super().__init__(name, options, source, math.prod(config.conv_stride))
        self.span = self.min_samples = 1 + sum(
            (kernel - 1) * math.prod(config.conv_stride[:index])
            for index, kernel in enumerate(config.conv_kernel)
        )
        self._window = _WAVE_CHUNK_SECONDS * self.sample_rate // self.hop
        self._normalise = bool(source.extractor.do_normalize)
        model.adapter = None  # it follows the encoder, to shorten the sequence for a text decoder
        # In the other variant that norm comes before the blocks.
        stable = type(model.encoder).__name__.endswith("StableLayerNorm")
        final_norm = "encoder.layer_norm" if stable else None
        self._adopt(model, model.encoder.layers, final_norm, normalise=self._normalise)

    def _chunk(self, waves: Tensor, layers: Sequence[int]) -> Tensor:
        if self._normalise:
            variance, mean = torch.var_mean(waves, 1, correction=0, keepdim=True)
            waves = (waves - mean) / (variance + 1e-7).sqrt()
        return self._hidden(waves, layers)[:, :, :, None]


class Ast(_Chunked):
    """The Audio Spectrogram Transformer, with a band for each row of its patches."""

    def __init__(self, name: str, options: EncoderOptions, source: Pretrained) -> None:
        model, config = source.model, source.model.config
        super().__init__(name, options, source, config.time_stride * KaldiFilterBank.HOP)
        self._config = config
        self.span = self.min_samples = KaldiFilterBank.samples(config.patch_size)
        self._window = (config.max_length - config.patch_size) // config.time_stride + 1
        self._filter_bank = KaldiFilterBank(self.runtime, config.num_mel_bins)
        self._mean, self._scale = 0.0, 1.0
        if source.extractor.do_normalize:
            self._mean, self._scale = float(source.extractor.mean), 2.0 * source.extractor.std
        # Older versions of Transformers keep the blocks a level down.
        blocks = model.encoder.layer if hasattr(model, "encoder") else model.layers
        bands = len(self.band_spans())
        self._adopt(model, blocks, "layernorm", bands, mean=self._mean, scale=self._scale)

    def _chunk(self, waves: Tensor, layers: Sequence[int]) -> Tensor:
        # Frames past the model's length belong to no whole patch.
        image = self._filter_bank(waves)[:, : self._config.max_length]
        image = functional.pad(image, (0, 0, 0, self._config.max_length - image.shape[1]))
        tokens = self._hidden((image - self._mean) / self._scale, layers)
        patches = tokens[:, :, 2:]  # past two class tokens
        return torch.unflatten(patches, 2, (self.info.bands, self._window)).transpose(2, 3)

    def band_spans(self) -> NDArray[np.float64]:
        return self._filter_bank.band_spans(self._config.patch_size, self._config.frequency_stride)


class Whisper(_Chunked):
    """Whisper's encoder. It is given the 30 s that it was trained on, and its output is trimmed."""

    _FFT, _HOP = 400, 160
    span = min_samples = 2 * _HOP

    def __init__(self, name: str, options: EncoderOptions, source: Pretrained) -> None:
        model, config = source.model.encoder, source.model.config
        super().__init__(name, options, source, self.span)
        self._window = config.max_source_positions
        self._stft = Stft(self.runtime, self._FFT, self._HOP)
        bins = np.linspace(0.0, self.sample_rate / 2, self._FFT // 2 + 1)
        self._filters = self.runtime.filters(
            filterbanks.slaney_filters(bins, config.num_mel_bins, self.sample_rate / 2)
        )
        self._adopt(model, model.layers, "layer_norm")

    def _steps(self, samples: int) -> int:
        return -(-samples // self.hop)

    def _chunk(self, waves: Tensor, layers: Sequence[int]) -> Tensor:
        padded = functional.pad(waves, (0, self._window * self.hop - waves.shape[1]))
        levels = decibels(self._filters(self._stft.centred(padded)[:, :-1]), 80.0)
        return self._hidden(levels.transpose(1, 2) / 40.0 + 1.0, layers)[:, :, :, None]


_FAMILIES: dict[str, type[WaveModel | Ast | Whisper]] = {
    "wav2vec2": WaveModel,
    "wavlm": WaveModel,
    "hubert": WaveModel,
    "data2vec-audio": WaveModel,
    "audio-spectrogram-transformer": Ast,
    "whisper": Whisper,
}


def load_model(name: str, options: EncoderOptions) -> Encoder:
    """The encoder for ``hf:<model id or folder>``."""
    Runtime.choose(options)  # a mistyped option is refused before a long download
    source = read_pretrained(name.partition(":")[2], options.weights)
    return _FAMILIES[source.model.config.model_type](name, options, source)
