"""Networks of stacked blocks, which give several layers' frames in one pass."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from asdpool.common.errors import AsdpoolError
from asdpool.encoders.networks.network import Network


class Transformer(Network):
    """Layer n is the output of block n, and layer 0 the input of the first."""

    last_layer: int  # the blocks after it are not kept

    def chosen_layer(self, depth: int) -> int:
        """How many of the model's `depth` blocks are to run."""
        layer = depth if self.options.layer is None else self.options.layer
        if not isinstance(layer, Integral) or not 0 <= layer <= depth:
            raise AsdpoolError(
                f"{self.name} has no layer {layer!r}; choose 1 to {depth}, or 0 for the input of "
                "the first block"
            )
        self.last_layer = int(layer)
        return self.last_layer

    @abstractmethod
    def forward_layers(self, waves: Tensor, layers: Sequence[int]) -> Tensor:
        """(clips, samples) on the device to (clips, layers, time, bands, channels)."""

    def forward(self, waves: Tensor) -> Tensor:
        return self.forward_layers(waves, [self.last_layer])[:, 0]

    def encode_layers(
        self, waves: NDArray[np.float32], layers: Sequence[int]
    ) -> NDArray[np.float32]:
        if not layers or not all(0 <= layer <= self.last_layer for layer in layers):
            raise AsdpoolError(
                f"{self.name} is loaded with layers 0 to {self.last_layer}, not {list(layers)}"
            )
        return self.in_batches(waves, partial(self.forward_layers, layers=layers))


def run_blocks(
    x: Tensor, blocks: Sequence[Callable[[Tensor], Tensor]], layers: Sequence[int]
) -> list[Tensor]:
    """The tokens at each of `layers`. No block after the deepest one runs."""
    kept = {0: x}
    for layer, block in enumerate(blocks[: max(layers)], 1):
        x = block(x)
        if layer in layers:
            kept[layer] = x
    return [kept[layer] for layer in layers]
