"""The command that lists the encoders, and checks one on this machine."""

from typing import Any

import click

from asdpool.cli import options
from asdpool.cli.console import print_result, print_table
from asdpool.common.errors import AsdpoolError


@click.command()
@click.option("--check", metavar="NAME", help="Time it, and compare its frames with the CPU's.")
@options.setting("weights")
@options.setting("device")
@options.setting("precision")
@options.plugin
@options.threads
def encoders(check: str | None, **arguments: Any) -> None:
    """List the encoders and whether their weights are present, or check one."""
    chosen = options.given(arguments)
    if check is not None:
        _check(check, chosen)
    elif chosen:
        raise AsdpoolError(f"--{next(iter(chosen))} is for a check; add --check NAME")
    else:
        _list()


def _check(name: str, chosen: dict[str, Any]) -> None:
    from asdpool.common.threads import thread_count
    from asdpool.encoders.check import LIMITS, check_encoder
    from asdpool.encoders.options import EncoderOptions, options_among

    found = check_encoder(name, EncoderOptions(**options_among(vars(EncoderOptions()) | chosen)))
    info, on_cpu = found.info, found.device == "cpu"
    threads = f" with {thread_count()} thread(s)" * on_cpu
    lines = {
        "Encoder": f"{info.name}, with frames of {info.bands} x {info.channels}",
        "Weights": found.origin.text if found.origin else info.weights or "none",
        "Device": f"{found.device}{threads}, in {found.precision}",
        "Difference": f"{found.difference:.2g} of a frame's size from the CPU in fp32, where "
        f"{LIMITS[found.precision]:g} is allowed",
        "Speed": f"{found.speed:,.1f} times real time, in batches of {found.clips}",
    }
    for label, text in lines.items():
        print_result(f"{label + ':':<12}{text}")
    found.verify()
    caveat = "The device is the CPU itself. It shows nothing about a GPU."
    print_result(caveat if on_cpu else f"{found.device} agrees with the CPU.")


def _list() -> None:
    from humanize import naturalsize

    from asdpool.encoders.catalog import BUILT_IN
    from asdpool.encoders.registry import ENCODERS, HF_PATTERN
    from asdpool.encoders.weights import weights_status

    rows = [
        (
            encoder.name,
            f"{encoder.sample_rate / 1000:g} kHz",
            f"{encoder.frame_rate:g}",
            f"{encoder.bands} x {encoder.channels}",
            naturalsize(encoder.bytes_per_hour, format="%.0f"),
            encoder.licence,
            weights_status(encoder),
        )
        for encoder in BUILT_IN.values()
    ]
    unknown = ("-",) * 5
    rows.append((HF_PATTERN, *unknown, "a Transformers model"))
    origins = {name: point.module for name, point in ENCODERS.installed().items()}
    origins |= dict.fromkeys(ENCODERS.added, "a plug-in")
    rows.extend((name, *unknown, f"from {origin}") for name, origin in origins.items())
    print_result("A frame is bands x channels. Disk is for float32; float16 takes half.")
    print_table(("encoder", "rate", "frames/s", "frame", "disk/hour", "licence", "weights"), rows)
