"""A user's torch module as an encoder."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from asdpool.common.errors import AsdpoolError, ClipError
from asdpool.encoders.base import brief
from asdpool.encoders.networks.checkpoint import tensor_digest
from asdpool.encoders.networks.network import Network
from asdpool.encoders.networks.runtime import is_out_of_memory
from asdpool.encoders.options import EncoderOptions

_SHAPES = "(clips, time, dims) or (clips, time, bands, channels)"


class TorchModule(Network):
    """Runs a module from waves (clips, samples) to frames that are `hop` samples apart."""

    def __init__(
        self, name: str, options: EncoderOptions, sample_rate: int, hop: int, model: Any
    ) -> None:
        super().__init__(name, options, sample_rate, hop)
        if not isinstance(model, torch.nn.Module):
            raise AsdpoolError(f"encoder {name} must return a torch.nn.Module or an Encoder")
        self.span = self.min_samples = hop
        self._model = model.eval().to(self.runtime.device)
        # Two lengths show which axis is time, and whether the model pads or cuts its input.
        steps = max(4, sample_rate // hop)
        short, long = (self.encode(np.zeros((1, n * steps * hop), np.float32)) for n in (1, 2))
        if short.shape[2:] != long.shape[2:] or abs(long.shape[1] - short.shape[1] - steps) > 1:
            raise AsdpoolError(
                f"{name} must give {_SHAPES}, with a step every {hop} samples; {steps * hop} "
                f"samples give {short.shape[1:]} and twice as many {long.shape[1:]}"
            )
        tensors = filter(torch.is_tensor, model.state_dict().values())
        self.describe(short.shape[2], short.shape[3], list(map(tensor_digest, tensors)))

    def forward(self, waves: Tensor) -> Tensor:
        try:
            with self.runtime.autocast():
                frames = self._model(waves)
        except Exception as error:  # users' code can raise anything, as for a clip too short for it
            if is_out_of_memory(error):
                raise
            cause = f"{waves.shape[1]} samples ({brief(error)})"
            raise ClipError(f"{self.name} fails on {cause}") from error
        if not isinstance(frames, Tensor) or frames.ndim not in (3, 4) or not frames.numel():
            raise ClipError(f"{self.name} must give a tensor of {_SHAPES} that is not empty")
        return frames if frames.ndim == 4 else frames[:, :, None]
