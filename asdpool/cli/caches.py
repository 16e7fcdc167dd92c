"""The commands that fill, inspect, copy and pool a cache."""

from typing import TYPE_CHECKING, Any

import click

from asdpool.cli import options
from asdpool.cli.console import print_result, print_table
from asdpool.common.clips import by_section
from asdpool.common.cluster import connect
from asdpool.common.errors import AsdpoolError, warn

if TYPE_CHECKING:
    from asdpool.extract import Extraction
    from asdpool.storage import Cache

_cache = click.option(
    "--cache", required=True, metavar="PATH", help="HDF5 if it ends in .h5 or .hdf5, else Zarr."
)


@click.command()
@click.argument("data")
@_cache
@options.encoding
@options.dtype
@options.edition
@options.skip_bad
@click.option(
    "--verify/--no-verify",
    default=True,
    help="Check the stored frames and repair them, which reads the cache.  [default: verify]",
)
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
    print_result(f"{done.extracted} clips extracted, {done.unchanged} unchanged{others}")


@click.command()
@click.argument("cache")
@click.option("--verify", is_flag=True, help="Check every clip against its checksum.")
@options.threads
def info(cache: str, verify: bool) -> None:
    """Show what a cache holds and what made it."""
    from asdpool.storage import open_cache
    from asdpool.storage.completeness import check_complete

    with open_cache(cache) as opened:
        _print_info(opened)
        if not verify:
            return
        damage = opened.verify()
        for one in damage:
            print_result(f"damaged: {one.path}: {one.reason}")
        if damage:
            raise AsdpoolError(
                f"{opened.location}: {sum(one.is_clip for one in damage)} clips are damaged, the "
                f"first being {damage[0].path}; extract or import again to repair them"
                if damage[0].is_clip
                else f"{opened.location}: {damage[0].path} is damaged, but no clip is lost; "
                "extract or import again to repair it"
            )
        for absent in opened.absent:
            if absent.reason is None:
                print_result(f"missing: {absent.entry.path}")
        check_complete(opened)
        print_result(f"All {len(opened)} clips match their checksums.")


def _print_info(cache: "Cache") -> None:
    from asdpool.storage.completeness import check_complete

    made, clips = cache.provenance, cache.clips
    steps = [clip.n_frames for clip in clips] or [0]
    time = f"{min(steps)}" + (f" to {max(steps)}" if max(steps) > min(steps) else "")
    facts = {
        "cache": f"{cache.location} ({cache.kind}, format version {cache.version})",
        "encoder": made.encoder + (" (imported)" if made.imported else ""),
        "weights": made.weights,
        "layer": made.layer,
        "channel": made.channel or None,
        "sample rate": made.sample_rate and f"{made.sample_rate} Hz",
        "settings": ", ".join(f"{name}={value}" for name, value in made.settings.items()) or None,
        "edition": cache.edition,
        "clips": len(clips),
        "frames": f"({time}, {made.bands}, {made.channels}) {made.dtype}",
        "size": f"{cache.stored_bytes / 1e6:,.1f} MB",
    }
    for name, value in facts.items():
        if value is not None:
            print_result(f"{name:12} {value}")
    rows = []
    for (machine, section), positions in by_section(clips).items():
        own = [clips[position] for position in positions]
        tests = [clip.label for clip in own if clip.split in ("test", "")]
        counts = [sum(clip.split == "train" for clip in own)]
        counts += [tests.count(label) for label in ("normal", "anomaly", "")]
        rows.append([machine, section, own[0].part, *map(str, counts)])
    print_result("")
    print_table(["machine", "section", "part", "train", "normal", "anomalous", "unlabelled"], rows)
    for absent in cache.absent:
        if absent.reason:
            print_result(f"skipped: {absent.entry.path}: {absent.reason}")
    try:
        check_complete(cache)
    except AsdpoolError as error:
        warn(str(error))


@click.command()
@click.argument("cache")
@click.argument("new_cache")
@options.dtype
def convert(cache: str, new_cache: str, **arguments: Any) -> None:
    """Copy a cache to Zarr, HDF5 or S3, without its outdated frames."""
    from asdpool.storage import convert_cache, open_cache

    convert_cache(cache, new_cache, **options.given(arguments))
    with open_cache(new_cache) as copy:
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
@click.option("--out", required=True, metavar="FILE.npz", help="Gets paths and an array per SPEC.")
@options.setting("preprocessing")
@options.setting("band_weights")
@options.plugin
@click.option(
    "--labels",
    is_flag=True,
    help="Also write the arrays labels, machines, sections, splits, domains and parts.",
)
@options.truth
@options.threads
def pool(cache: str, out: str, **arguments: Any) -> None:
    """Write each clip's pooled vectors."""
    from asdpool import pool_cache

    arrays = pool_cache(cache, out=out, **options.given(arguments))
    print_result(f"{len(arrays['paths'])} clips under {len(arrays) - 1} settings are in {out}")
