"""The encoders against the machine's matrix-product rate.

Speed does not depend on the weights' values, so they are random and nothing is downloaded.
"""

import math
import pkgutil
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from asdpool.bench.baselines import product_rate
from asdpool.bench.measure import Row, race, speedup
from asdpool.bench.workload import Frames, Workload, noise
from asdpool.common.threads import thread_count, use_threads
from asdpool.encoders import filterbanks
from asdpool.encoders.catalog import BUILT_IN
from asdpool.encoders.networks.checkpoint import Checkpoint
from asdpool.encoders.options import EncoderOptions

ENCODERS = ("beats", "eat-base", "eat-large", "dasheng", "openl3")
# The official lengths that a network reads from its file, where they are not the model's width.
_LENGTHS = {
    "patch_embedding.weight": [512],
    "encoder.pos_conv.0.weight_v": [48, 128],
    "encoder.layers.0.self_attn.relative_attention_bias.weight": [320],
    "model.fixed_positional_encoder.positions": [6144],
    "time_pos_embed": [768, 252],
    **{f"conv2d_{number + 1}.weight": [64 << number // 2] for number in range(7)},
}


class _RandomCheckpoint(Checkpoint):
    """Makes up each tensor that a network asks for, scaled so that activations stay near 1."""

    def __init__(self, name: str, *_: object, depth: int | None) -> None:
        self._encoder, self._depth = BUILT_IN[name], depth or BUILT_IN[name].layers or 0
        self._random = torch.Generator().manual_seed(0)
        self.tensors, self.digests = {}, []
        self.config = {"max_distance": 800, "deep_norm": True}

    def count_blocks(self, prefix: str, width: int) -> int:
        return self._depth

    def take(self, name: str, *shape: int | None) -> torch.Tensor:
        free = iter(_LENGTHS.get(name, [self._encoder.channels]))
        lengths = [length or next(free) for length in shape]
        tensor = torch.empty(lengths).uniform_(-1.0, 1.0, generator=self._random)
        if name.endswith("mel_basis"):
            return tensor.copy_(torch.from_numpy(filterbanks.htk_filters(128, 2048, 48_000).T))
        if name in ("init_bn.1.running_var", "batch_normalization_1.running_var"):  # fed with dB
            return tensor + 400.0
        if tensor.ndim == 1:
            return 0.1 * tensor + float(name.endswith(("weight", "running_var")))
        return tensor / math.sqrt(tensor[0].numel()) if name.endswith("weight") else tensor


def standin_encoder(name: str, device: str = "cpu", depth: int | None = None) -> Any:
    """A built-in network with random weights, at full size or with only `depth` blocks."""
    network = pkgutil.resolve_name(f"asdpool.encoders.networks.{BUILT_IN[name].factory}")
    return network(name, EncoderOptions(device=device), partial(_RandomCheckpoint, depth=depth))


def clip_flops(encoder: Any, wave: Frames) -> int:
    """Twice the multiply-adds in a network's products and convolutions, less its front end's."""
    packed = {torch.ops.mkldnn._linear_pointwise: lambda x, w, *_, **__: 2 * math.prod(x) * w[0]}
    waves = encoder.runtime.table(wave[None])
    # The counter sees only its own thread, and no fused attention on the CPU.
    with use_threads(1), sdpa_kernel(SDPBackend.MATH):
        with FlopCounterMode(display=False) as front:
            encoder.front_end(encoder.windows(waves)[0] if encoder.name == "openl3" else waves)
        with FlopCounterMode(display=False, custom_mapping=packed) as whole:
            encoder.forward(waves)
    return int(whole.get_total_flops() - front.get_total_flops())


def encoders(workload: Workload) -> Iterator[Row]:
    """Full-size models, on a GPU too where there is one."""
    seconds = workload.size(10, 1)
    for device in ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]:
        for name in ["dasheng"] if workload.quick else ENCODERS:
            encoder = standin_encoder(name, device)
            samples = seconds * encoder.info.sample_rate
            clips = 3 * thread_count() if device == "cpu" else encoder.batch_size(samples)
            waves = noise((clips, samples))
            encoder.encode(waves[:, : samples // 4])
            rounds = workload.size(1 if name == "openl3" else 3, 1)
            taken = race({name: partial(encoder.encode, waves)}, rounds)[name]
            rate = product_rate(workload.size(3, 1), device)
            limit = {f"its FLOPs at {rate / 1e9:.0f} GFLOP/s": clip_flops(encoder, waves[0]) / rate}
            yield speedup(f"{name} on {device}, a clip of {seconds} s", taken / clips, limit)
