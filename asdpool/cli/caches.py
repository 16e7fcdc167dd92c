"""The commands that fill, inspect, copy and pool a cache. `info` also inspects a detector."""

import zipfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from asdpool.cli import options
from asdpool.cli.console import print_result, print_table
from asdpool.cli.sections import SectionedCommand, heading
from asdpool.common.clips import by_section
from asdpool.common.cluster import connect
from asdpool.common.errors import AsdpoolError, warn

if TYPE_CHECKING:
    from asdpool.extract import Extraction
    from asdpool.storage import Cache

_cache = click.option(
    "--cache", required=True, metavar="PATH", help="HDF5 if it ends in .h5 or .hdf5, else Zarr."
)


@click.command(cls=SectionedCommand)
@click.argument("data")
@_cache
@options.dtype
@options.edition
@options.skip_bad
@click.option(
    "--verify/--no-verify",
    default=True,
    help="Check the stored frames and repair them, which reads the cache.  [default: verify]",
)
@options.encoding
@options.plugin
@heading("Working in parallel")
@click.option("--shard", metavar="I/N", help="Do one share, while other jobs do the rest.")
@options.scheduler
@options.threads
def extract(data: str, cache: str, scheduler: str | None, **arguments: Any) -> None:
    """Encode recordings into a cache of frames.

    DATA is a folder or a CSV manifest. Only new, changed and damaged clips are encoded.
    """
    from asdpool.extract import extract_frames

    with connect(scheduler) as client:
        _print_extraction(extract_frames(data, cache, client=client, **options.given(arguments)))


@click.command("import")
@click.argument("arrays")
@_cache
@click.option("--encoder", metavar="NAME", help="Where the arrays came from, for preset paper.")
@click.option("--axes", metavar="NAMES", help="The axes in order, as in batch,time,dims.")
@click.option("--key", metavar="NAME", help="The frames, in files that hold several arrays.")
@click.option("--unpadded", is_flag=True, help="Take every frame, whatever masks lie beside.")
@options.dtype
@options.edition
@options.skip_bad
def import_(arrays: str, cache: str, **arguments: Any) -> None:
    """Fill a cache from your own .npy, .npz, .pt or .safetensors files.

    ARRAYS is a folder or manifest, laid out and named like the audio, with one array of
    (time, dims) or (time, bands, channels) for each clip. Other shapes take --axes.
    """
    from asdpool.extract import import_arrays

    _print_extraction(import_arrays(arrays, cache, **options.given(arguments)))


def _print_extraction(done: "Extraction") -> None:
    rare = {"repaired": done.repaired, "removed": done.removed, "skipped": len(done.skipped)}
    others = "".join(f", {count} {what}" for what, count in rare.items() if count)
    heard = f"; channel {done.channel}" if done.channel else ""
    line = f"{done.extracted} clips extracted, {done.unchanged} unchanged{others}{heard}"
    if done.extracted:
        rate = done.extracted / done.seconds
        line += f"; {rate:.{0 if rate >= 10 else 2}f} clips/s, held back by {done.bottleneck}"
    print_result(line)


@click.command()
@click.argument("cache")
@click.option("--verify", is_flag=True, help="Check every clip against its checksum.")
@options.setting("weights")
@options.plugin
@options.threads
def info(cache: str, verify: bool, weights: str | None) -> None:
    """Show what a cache or a detector holds and what made it."""
    if _is_detector(cache):
        _show_detector(cache, weights)
    else:
        _show_cache(cache, verify)


@click.command()
@click.argument("cache")
@click.argument("new_cache")
@options.dtype
@options.layers("The layers to copy.  [default: all]")
def convert(cache: str, new_cache: str, **arguments: Any) -> None:
    """Copy a cache to Zarr, HDF5 or S3, without its outdated frames."""
    from asdpool.storage import cache_layers, convert_cache, open_cache

    convert_cache(cache, new_cache, **options.given(arguments))
    with open_cache(new_cache, layer=min(cache_layers(new_cache), default=None)) as copy:
        print_result(f"{len(copy)} clips are in {copy.location}")


@click.command()
@click.argument("cache")
@click.option(
    "--pool",
    multiple=True,
    required=True,
    metavar="SPEC",
    help="Repeatable. A value may be a range, as in rdp:gamma=0..20.",
)
@click.option("--out", required=True, metavar="FILE", help="Ends in .npz, .parquet or .csv.")
@options.layers("The layers to pool.")
@options.setting("preprocessing")
@options.setting("band_weights")
@options.plugin
@click.option(
    "--labels",
    is_flag=True,
    help="Add labels, machines, sections, splits, domains and parts to an .npz.",
)
@options.truth
@options.threads
def pool(cache: str, out: str, **arguments: Any) -> None:
    """Write each clip's pooled vectors."""
    from asdpool import pool_cache

    arrays = pool_cache(cache, out=out, **options.given(arguments))
    print_result(f"{len(arrays['paths'])} clips under {len(arrays) - 1} settings are in {out}")


def _is_detector(location: str) -> bool:
    """Whether `location` is named .asd or is a ZIP file, as no cache is."""
    path = Path(location)
    is_named = path.suffix.lower() == ".asd" and not path.is_dir()
    return is_named or (path.is_file() and zipfile.is_zipfile(path))


def _show_detector(path: str, weights: str | None) -> None:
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


def _show_cache(location: str, verify: bool) -> None:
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
