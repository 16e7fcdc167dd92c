"""Finding an encoder by its name."""

import pkgutil
from importlib.metadata import EntryPoint, entry_points

from asdpool.common.errors import AsdpoolError, import_extra, warn
from asdpool.common.files import StrPath
from asdpool.common.layers import Layers
from asdpool.encoders.base import Encoder, brief
from asdpool.encoders.catalog import BUILT_IN
from asdpool.encoders.logmel import LogMel
from asdpool.encoders.options import EncoderOptions, options_among
from asdpool.encoders.origin import weight_notes
from asdpool.encoders.spectra import Spectra

ENTRY_POINT_GROUP = "asdpool.encoders"
HF_PREFIX = "hf:"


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
        ``hf:<model id or folder>``, or a name that another package has registered.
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
    if name == "logmel":
        return LogMel(options)
    if name == "spectra":
        return Spectra(options)
    if name.startswith(HF_PREFIX):
        return _load_network("hf:load_model", name, options, "hf", "transformers")
    if name in BUILT_IN:
        encoder = _load_network(BUILT_IN[name].factory, name, options, "torch", "safetensors")
        warn(*weight_notes(name, options.weights))
        return encoder
    return _load_plugin(name, options)


def views_of(name: str) -> tuple[int, ...]:
    """The layers that an encoder gives together unless some are chosen. Most have none."""
    return tuple(range(1, len(BUILT_IN[name].views) + 1)) if name in BUILT_IN else ()


def layer_to_load(name: str, layers: Layers) -> int | None:
    """The layer from which an encoder gives all of these: the deepest, or the first view."""
    return layers[0 if views_of(name) else -1] if layers and layers != "all" else None


def plugins() -> dict[str, EntryPoint]:
    """Other packages' encoders by name, not yet imported. None can replace a built-in one."""
    return {
        point.name: point
        for point in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda point: point.name)
        if point.name not in BUILT_IN and not point.name.startswith(HF_PREFIX)
    }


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


def _load_plugin(name: str, options: EncoderOptions) -> Encoder:
    known = plugins()
    if name not in known:
        names = ", ".join([*BUILT_IN, *known])
        raise AsdpoolError(f"unknown encoder {name!r}; choose {names} or hf:<model id or folder>")
    origin = known[name].value
    try:
        factory = known[name].load()
    except Exception as error:  # an import runs the other package's code, so anything can come up
        raise AsdpoolError(
            f"encoder {name}: {origin} cannot be imported ({brief(error)}); reinstall its package"
        ) from error
    encoder = factory(options)
    if not isinstance(encoder, Encoder) or not hasattr(encoder, "info"):
        raise AsdpoolError(
            f"encoder {name}: {origin} must return an asdpool.extract.Encoder that has its `info`"
        )
    return encoder
