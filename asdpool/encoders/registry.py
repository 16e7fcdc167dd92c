"""Finding an encoder by its name, and registering users' encoders."""

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from pkgutil import resolve_name
from typing import Any, cast

from asdpool.common.errors import AsdpoolError, import_extra, warn
from asdpool.common.files import StrPath
from asdpool.common.layers import Layers
from asdpool.common.plugins import UserCode
from asdpool.common.specs import Method, Registry, UnknownMethodError
from asdpool.encoders.base import Encoder, brief
from asdpool.encoders.catalog import BUILT_IN
from asdpool.encoders.options import EncoderOptions, options_among
from asdpool.encoders.views import view_settings
from asdpool.encoders.weights import weight_notes

HF_PREFIX = "hf:"
HF_PATTERN = f"{HF_PREFIX}<id or folder>"


@dataclass(frozen=True)
class Plugin:
    """The arguments of `register_encoder`. A package's entry point has only the first two."""

    name: str
    make: Callable[[EncoderOptions], Any]
    sample_rate: int | None = None
    hop: int | None = None
    code: UserCode | None = None

    def __call__(self, options: EncoderOptions) -> Encoder:
        if self.code:
            self.code.check_unchanged()
        try:
            encoder = self.make(options)
        except AsdpoolError:
            raise
        except Exception as error:  # users' code can raise anything
            raise AsdpoolError(f"encoder {self.name} cannot be made ({brief(error)})") from error
        if self.sample_rate and self.hop and not isinstance(encoder, Encoder):
            from asdpool.encoders.networks.network import TorchModule

            encoder = TorchModule(self.name, options, self.sample_rate, self.hop, encoder)
        if not isinstance(encoder, Encoder) or not hasattr(encoder, "info"):
            raise AsdpoolError(
                f"encoder {self.name} must return an asdpool.extract.Encoder that has its `info`, "
                "or else be registered with the sample_rate and hop of its torch module"
            )
        settings = {**encoder.info.settings, **view_settings(encoder)}
        settings |= {"code": self.code.digest} if self.code else {}
        name = self.name if self.code else encoder.info.name
        encoder.info = replace(encoder.info, name=name, settings=settings)
        return encoder


def _load_built_in(name: str, options: EncoderOptions) -> Encoder:
    if name.startswith(HF_PREFIX):
        factory, extra, library = "hf:load_model", "hf", "transformers"
    elif BUILT_IN[name].weights:
        factory, extra, library = BUILT_IN[name].factory, "torch", "safetensors"
    else:
        return cast(Encoder, resolve_name(f"{__package__}.{BUILT_IN[name].factory}")(options))
    for module in ("torch", library):
        import_extra(module, extra=extra, purpose=f"encoder {name}")
    from asdpool.encoders.networks.runtime import is_out_of_memory

    try:
        encoder: Encoder = resolve_name(f"{__package__}.networks.{factory}")(name, options)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise AsdpoolError(
            f"{name} ran out of memory while loading; free some, or choose another --device"
        ) from None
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
    if not callable(make) or (hasattr(make, "state_dict") and not isinstance(make, type)):
        raise AsdpoolError(f"encoder {name} needs a class, or a function that makes the module")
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
        A file or a folder. By default the official weights, which are downloaded once.
    device
        ``auto``, ``cpu``, ``cuda``, ``cuda:N`` or ``mps``.
    layer
        Stop a transformer after this many blocks. By default all of them run. For ``spectra``,
        the view that `embed` gives: 1 (mel, the default), 2 (fine), 3 (fast) or 4 (modulation).
    precision
        ``fp32``, ``tf32``, ``bf16`` or ``fp16``, for a network's products. Frames are float32.
    sample_rate
        The rate that ``logmel`` or ``spectra`` runs at. A network has only its own.

    Examples
    --------
    >>> load_encoder("logmel").embed([0.0] * 160_000, 16_000).shape
    (311, 8, 16)
    """
    options = EncoderOptions(**options_among(locals()))
    if name.startswith(HF_PREFIX):
        return _load_built_in(name, options)
    return cast(Encoder, ENCODERS[name].code(options))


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
