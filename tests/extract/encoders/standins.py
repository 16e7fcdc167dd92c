"""The official checkpoints' names and shapes with random values, and their FLOPs by formula."""

import math
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor

from asdpool.common.files import replacing
from asdpool.encoders import filterbanks
from asdpool.encoders.catalog import BUILT_IN
from asdpool.encoders.networks.blocks import BATCH_NORM_PARTS
from asdpool.encoders.networks.checkpoint import HEAD_WIDTH

Shapes = dict[str, tuple[int, ...]]

BEATS_CONFIG = {"max_distance": 800, "deep_norm": True}
_BEATS_TAPS, _BEATS_GROUPS, _DASHENG_CHUNK = 128, 16, 252


@dataclass(frozen=True)
class Size:
    """A model's width and number of blocks. OpenL3 always has eight convolutions."""

    width: int
    depth: int

    @classmethod
    def official(cls, name: str) -> "Size":
        return cls(BUILT_IN[name].channels, BUILT_IN[name].layers or 8)


def standin_tensors(name: str, size: Size, seed: int = 0) -> dict[str, Tensor]:
    """Random tensors under the official names, scaled so that activations stay near 1."""
    generator = torch.Generator().manual_seed(seed)
    tensors = {}
    for key, shape in _SHAPES[name](size).items():
        noise = torch.empty(shape).uniform_(-1.0, 1.0, generator=generator)
        if key.endswith("mel_basis"):
            noise.copy_(torch.from_numpy(filterbanks.htk_filters(shape[0], 2048, 48_000).T))
        elif key in ("init_bn.1.running_var", "batch_normalization_1.running_var"):  # fed with dB
            noise.add_(400.0)
        elif len(shape) == 1:
            noise.mul_(0.1).add_(float(key.endswith(("weight", "running_var"))))
        elif key.endswith("weight"):
            noise.div_(math.sqrt(math.prod(shape[1:])))
        tensors[key] = noise
    return tensors


def write_standin(name: str, folder: Path, tensors: dict[str, Tensor]) -> Path:
    """Save tensors in the container of `name`'s official file, but never under that file's name."""
    path = folder / f"standin-{name}.{'safetensors' if name.startswith('eat') else 'pt'}"
    with replacing(path) as temporary:
        if name.startswith("eat"):
            save_file(tensors, temporary)
        else:
            wrapped = {"model": tensors, **({"cfg": BEATS_CONFIG} if name == "beats" else {})}
            with temporary.open("wb") as file:
                torch.save(tensors if name == "openl3" else wrapped, file)
    return path


def clip_flops(name: str, samples: int) -> int:
    """Twice the multiply-adds in the official model's matrix products and convolutions.

    `samples` is at the encoder's rate. Front ends, norms, gates and activations count for nothing.
    """
    size = Size.official(name)
    width = size.width
    if name == "openl3":
        windows = 1 + max(0, math.ceil((samples - 24_000) / 4800))
        widths = _openl3_widths(width)
        pixels = [(128 >> i // 2) * (199 >> i // 2) for i in range(size.depth)]
        return 2 * windows * sum(9 * widths[i] * widths[i + 1] * n for i, n in enumerate(pixels))

    def blocks(tokens: int) -> int:
        return size.depth * tokens * (12 * width**2 + 2 * tokens * width)

    if name == "dasheng":
        tokens = (1 + samples // 160) // 4
        whole, rest = divmod(tokens, _DASHENG_CHUNK)
        return 2 * (tokens * 256 * width + whole * blocks(_DASHENG_CHUNK) + blocks(rest))
    frames = 1 + (samples - 400) // 160
    if name == "beats":
        tokens = 8 * (frames // 16)
        stem = (256 + width) * _beats_patch_width(width) + _BEATS_TAPS * width**2 // _BEATS_GROUPS
        return 2 * (tokens * stem + blocks(tokens))
    tokens = 8 * math.ceil(frames / 16)
    return 2 * (tokens * 256 * width + blocks(tokens + 1))


def _layer(name: str, outputs: int, *inputs: int) -> Shapes:
    return {f"{name}.weight": (outputs, *inputs), f"{name}.bias": (outputs,)}


def _batch_norm(name: str, width: int) -> Shapes:
    return {f"{name}.{part}": (width,) for part in BATCH_NORM_PARTS}


def _mlp(prefix: str, width: int) -> Shapes:
    return _layer(f"{prefix}fc1", 4 * width, width) | _layer(f"{prefix}fc2", width, 4 * width)


def _vit_blocks(prefix: str, size: Size) -> Shapes:
    shapes: Shapes = {}
    for block in (f"{prefix}blocks.{index}" for index in range(size.depth)):
        shapes |= _layer(f"{block}.attn.qkv", 3 * size.width, size.width)
        shapes |= _layer(f"{block}.attn.proj", size.width, size.width)
        shapes |= _layer(f"{block}.norm1", size.width) | _layer(f"{block}.norm2", size.width)
        shapes |= _mlp(f"{block}.mlp.", size.width)
    return shapes


def _beats_patch_width(width: int) -> int:
    return width * 2 // 3


def _beats(size: Size) -> Shapes:
    width, narrow, heads = size.width, _beats_patch_width(size.width), size.width // HEAD_WIDTH
    shapes: Shapes = {
        "patch_embedding.weight": (narrow, 1, 16, 16),
        "encoder.pos_conv.0.weight_v": (width, width // _BEATS_GROUPS, _BEATS_TAPS),
        "encoder.pos_conv.0.weight_g": (1, 1, _BEATS_TAPS),
        "encoder.pos_conv.0.bias": (width,),
        "encoder.layers.0.self_attn.relative_attention_bias.weight": (320, heads),
        **_layer("layer_norm", narrow),
        **_layer("post_extract_proj", width, narrow),
        **_layer("encoder.layer_norm", width),
    }
    for block in (f"encoder.layers.{index}." for index in range(size.depth)):
        for part in ("q", "k", "v", "out"):
            shapes |= _layer(f"{block}self_attn.{part}_proj", width, width)
        shapes |= _layer(f"{block}self_attn.grep_linear", 8, HEAD_WIDTH)
        shapes[f"{block}self_attn.grep_a"] = (1, heads, 1, 1)
        shapes |= _layer(f"{block}self_attn_layer_norm", width) | _mlp(block, width)
        shapes |= _layer(f"{block}final_layer_norm", width)
    return shapes


def _eat(size: Size) -> Shapes:
    return {
        "model.extra_tokens": (1, 1, size.width),
        "model.fixed_positional_encoder.positions": (1, 6144, size.width),
        **_layer("model.local_encoder.proj", size.width, 1, 16, 16),
        **_layer("model.pre_norm", size.width),
        **_vit_blocks("model.", size),
    }


def _dasheng(size: Size) -> Shapes:
    return {
        "time_pos_embed": (1, size.width, 1, _DASHENG_CHUNK),
        "freq_pos_embed": (1, size.width, 1, 1),
        **_batch_norm("init_bn.1", 64),
        **_layer("patch_embed.proj", size.width, 1, 64, 4),
        **_vit_blocks("", size),
        **_layer("norm", size.width),
    }


def _openl3_widths(width: int) -> list[int]:
    return [1, *(width >> halvings for halvings in (3, 3, 2, 2, 1, 1, 0, 0))]


def _openl3(size: Size) -> Shapes:
    shapes: Shapes = {"speclayer.mel_basis": (128, 1025)}
    widths = _openl3_widths(size.width)
    for number in range(1, len(widths)):
        name = f"conv2d_{number}" if number < 8 else "audio_embedding_layer"
        shapes |= _batch_norm(f"batch_normalization_{number}", widths[number - 1])
        shapes |= _layer(name, widths[number], widths[number - 1], 3, 3)
    return shapes


_SHAPES = {
    "beats": _beats,
    "eat-large": _eat,
    "eat-base": _eat,
    "dasheng": _dasheng,
    "openl3": _openl3,
}
