"""The commands that fill, inspect, copy and pool a cache."""

from typing import TYPE_CHECKING, Any

import click

from asdpool.cli import options
from asdpool.cli.console import print_result
from asdpool.cli.info import is_detector, show_cache, show_detector
from asdpool.cli.sections import SectionedCommand, heading
from asdpool.common.cluster import connect

if TYPE_CHECKING:
    from asdpool.extract import Extraction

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
    if is_detector(cache):
        show_detector(cache, weights)
    else:
        show_cache(cache, verify)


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
