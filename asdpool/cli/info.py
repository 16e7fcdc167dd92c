"""What ``asdpool info`` prints of a cache or a detector."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from asdpool.cli.console import print_result, print_table
from asdpool.common.clips import by_section
from asdpool.common.errors import AsdpoolError, warn

if TYPE_CHECKING:
    from asdpool.storage import Cache


def is_detector(location: str) -> bool:
    """Whether `location` is named .asd or is a ZIP file, as no cache is."""
    path = Path(location)
    if not path.is_file():
        return path.suffix.lower() == ".asd" and not path.is_dir()
    with path.open("rb") as file:
        return path.suffix.lower() == ".asd" or file.read(2) == b"PK"


def show_detector(path: str, weights: str | None) -> None:
    """Describe the detector, and list its recordings. Opening it checks its checksums."""
    from asdpool import Detector

    facts = Detector.load(path, weights=weights).info()
    recordings, notes, settings = (facts.pop(key) for key in ("recordings", "notes", "settings"))
    lines = [(name.replace("_", " "), value) for name, value in facts.items()]
    lines += [("settings", _assignments(member)) for member in settings]
    for name, value in [*lines, *(("note", note) for note in notes)]:
        if value is not None:
            print_result(f"{name:17} {_shown(value)}")
    columns = [key for key in recordings[0] if any(recording[key] for recording in recordings)]
    print_result("")
    rows = ([_shown(recording[key] or "-") for key in columns] for recording in recordings)
    print_table([key.replace("_", " ") for key in columns], rows)


def _assignments(settings: Mapping[str, object]) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items())


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def show_cache(location: str, verify: bool) -> None:
    """Describe the cache, and check each of its layers. One bad layer does not hide the others."""
    from asdpool.storage import cache_layers, open_cache
    from asdpool.storage.checks import check_complete

    layers = cache_layers(location)
    with ExitStack() as stack:
        caches, faults = [], []
        for layer in layers or (None,):
            try:
                caches.append(stack.enter_context(open_cache(location, layer=layer)))
            except AsdpoolError as error:
                faults.append(str(error))
        if not caches:
            raise AsdpoolError(faults[0])
        _describe(caches, layers)
        for cache in caches:
            faults += _verify(cache, bool(layers[1:])) if verify else []
            try:
                check_complete(cache)
            except AsdpoolError as error:
                faults.append(str(error))
    warn(*faults[verify:])
    if verify and faults:
        raise AsdpoolError(faults[0])
    if verify:
        where = f" in all {len(layers)} layers" if layers[1:] else ""
        print_result(f"All {len(caches[0])} clips match their checksums{where}.")


def _verify(cache: "Cache", names_layer: bool) -> list[str]:
    """List what is damaged or missing, and return the damage in one sentence."""
    damage, prefix = cache.verify(), f"layer {cache.provenance.layer}: " * names_layer
    for fault in damage:
        print_result(f"damaged: {prefix}{fault.path}: {fault.reason}")
    for absent in cache.absent:
        if absent.reason is None:
            print_result(f"missing: {prefix}{absent.entry.path}")
    lost = f"{sum(fault.is_clip for fault in damage) or 'no'} clips are lost"
    remedy = "extract or import again to repair it"
    return [f"{cache.name}: {fault.path} is damaged, and {lost}; {remedy}" for fault in damage[:1]]


def _shape(cache: "Cache") -> str:
    steps = [clip.n_frames for clip in cache.clips] or [0]
    time = f"{min(steps)}" + (f" to {max(steps)}" if max(steps) > min(steps) else "")
    return f"({time}, {cache.provenance.bands}, {cache.provenance.channels})"


def _describe(caches: "list[Cache]", layers: list[int]) -> None:
    import humanize

    cache = max(caches, key=len)
    provenance, clips = cache.provenance, cache.clips
    shapes = ", ".join(map(_shape, caches if provenance.views else [cache]))
    available = max((clip.audio_channels for clip in clips), default=0)
    facts = {
        "cache": f"{cache.location} ({cache.kind}, format version {cache.version})",
        "encoder": provenance.encoder + (" (imported)" if provenance.imported else ""),
        "weights": provenance.weights,
        "layers" if layers[1:] else "layer": ", ".join(map(str, layers)) or None,
        "channel": provenance.channel_among(available) or provenance.channel or None,
        "sample rate": provenance.sample_rate and f"{provenance.sample_rate} Hz",
        "settings": _assignments(provenance.settings) or None,
        "edition": cache.edition,
        "clips": len(clips),
        "frames": f"{shapes} {provenance.dtype}",
        "size": humanize.naturalsize(sum(layer.stored_bytes for layer in caches)),
    }
    for name, value in facts.items():
        if value is not None:
            print_result(f"{name:12} {value}")
    rows = []
    for (machine, section), positions in by_section(clips).items():
        members = [clips[position] for position in positions]
        tests = [clip.label for clip in members if clip.split in ("test", "")]
        counts = [sum(clip.split == "train" for clip in members)]
        counts += [tests.count(label) for label in ("normal", "anomaly", "")]
        rows.append([machine, section, members[0].part, *map(str, counts)])
    print_result("")
    print_table(["machine", "section", "part", "train", "normal", "anomalous", "unlabelled"], rows)
    skipped = ((absent.entry.path, absent.reason) for layer in caches for absent in layer.absent)
    for path, reason in dict.fromkeys(skipped):
        if reason:
            print_result(f"skipped: {path}: {reason}")
