"""Finding an encoder by its name, and registering users' encoders."""

import pkgutil
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from numbers import Integral
from typing import Any

from asdpool.common.errors import AsdpoolError, import_extra, warn
from asdpool.common.files import StrPath
from asdpool.common.layers import Layers
from asdpool.common.plugins import UserCode
from asdpool.common.specs import Method, Registry, UnknownMethodError
from asdpool.encoders.base import Encoder, brief
from asdpool.encoders.catalog import BUILT_IN
from asdpool.encoders.options import EncoderOptions, options_among
from asdpool.encoders.origin import weight_notes
from asdpool.encoders.plugins import Plugin

HF_PREFIX = "hf:"
HF_PATTERN = f"{HF_PREFIX}<id or folder>"


def _load_built_in(name: str, options: EncoderOptions) -> Encoder:
    factory = BUILT_IN[name].factory
    if BUILT_IN[name].weights is None:
        encoder: Encoder = pkgutil.resolve_name(f"{__package__}.{factory}")(options)
    else:
        encoder = _load_network(factory, name, options, "torch", "safetensors")
        warn(*weight_notes(name, options.weights))
    return encoder


ENCODERS = Registry(
    "encoder",
    {name: Method({}, partial(_load_built_in, name)) for name in BUILT_IN}
    | {HF_PATTERN: Method({})},
    adopt=Plugin,
)


def register_encoder(
    name: str,
    make: Callable[[EncoderOptions], Any],
    *,
    sample_rate: int | None = None,
    hop: int | None = None,
) -> None:
    """Make your own encoder available under `name`.

    Caches and detectors record a digest of the calling file and of your modules that it imports,
    and refuse to go on with other code.

    Parameters
    ----------
    make
        A subclass of `Encoder`, or a function from `EncoderOptions` to an `Encoder` or to a torch
        module. The module maps waves (clips, samples) to (clips, time, dims) or
        (clips, time, bands, channels), and several threads call it at once.
    sample_rate, hop
        For a torch module: the rate of its waves, and the samples from one frame to the next.
    """
    if hasattr(make, "state_dict") and not isinstance(make, type):
        raise AsdpoolError(f"encoder {name} needs a function that makes the module from options")
    if not callable(make):
        raise AsdpoolError(f"encoder {name} needs a class or a function, not {type(make).__name__}")
    whole = all(isinstance(number, Integral) and number > 0 for number in (sample_rate, hop))
    if (sample_rate, hop) != (None, None) and not whole:
        raise AsdpoolError(f"encoder {name} needs both sample_rate and hop, as whole numbers")
    ENCODERS.check_name(name)
    code = UserCode.of(sys._getframe(1), make)
    ENCODERS.add(name, Plugin(name, make, sample_rate, hop, code), {})


def load_encoder(
    name: str = "logmel",
    *,
    weights: StrPath | None = None,
    device: str = EncoderOptions.device,
    layer: int | None = None,
    precision: str = EncoderOptions.precision,
    sample_rate: int | None = None,
) -> Encoder:
    """Load an encoder by name.

    Parameters
    ----------
    name
        ``logmel``, ``spectra``, ``beats``, ``eat-large``, ``eat-base``, ``dasheng``, ``openl3``,
        ``hf:<model id or folder>``, or a name from `register_encoder` or another package.
    weights
        A file or a folder. By default the official weights, downloaded once where that is possible.
    device
        ``auto``, ``cpu``, ``cuda``, ``cuda:N`` or ``mps``.
    layer
        Stop a transformer after this many blocks. By default all of them run. For ``spectra``,
        the view that `embed` gives: 1 (mel, the default), 2 (fine), 3 (fast) or 4 (modulation).
    precision
        ``fp32``, ``bf16`` or ``fp16``, for a network's products. Frames are always float32.
    sample_rate
        The rate that ``logmel`` or ``spectra`` runs at. A network has only its own.

    Examples
    --------
    >>> load_encoder("logmel").embed([0.0] * 160_000, 16_000).shape
    (311, 8, 16)
    """
    options = EncoderOptions(**options_among(locals()))
    if name.startswith(HF_PREFIX):
        return _load_network("hf:load_model", name, options, "hf", "transformers")
    encoder: Encoder = ENCODERS[name].code(options)
    return encoder


def find_plugin(name: str) -> Plugin | None:
    """The user's encoder of this name, if this process knows it. A Dask worker may know others."""
    with suppress(UnknownMethodError):
        if not name.startswith(HF_PREFIX) and isinstance(code := ENCODERS[name].code, Plugin):
            return code
    return None


def views_of(name: str) -> tuple[int, ...]:
    """The layers that an encoder gives together unless some are chosen. Most have none."""
    declaration = plugin.make if (plugin := find_plugin(name)) else BUILT_IN.get(name)
    return tuple(range(1, len(getattr(declaration, "views", ())) + 1))


def layer_to_load(name: str, layers: Layers) -> int | None:
    """The layer from which an encoder gives all of these: the deepest, or the first view."""
    return layers[0 if views_of(name) else -1] if layers and layers != "all" else None


def _load_network(
    factory: str, name: str, options: EncoderOptions, extra: str, library: str
) -> Encoder:
    for module in ("torch", library):
        import_extra(module, extra=extra, purpose=f"encoder {name}")
    from asdpool.encoders.networks.runtime import is_out_of_memory

    try:
        encoder: Encoder = pkgutil.resolve_name(f"{__package__}.networks.{factory}")(name, options)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise AsdpoolError(
            f"{name} ran out of memory while its weights were loaded ({brief(error)}); free some, "
            "or choose another --device"
        ) from None
    return encoder
