"""`asdpool encoders`."""

import click

from asdpool.cli.console import print_table


@click.command()
def encoders() -> None:
    """List the encoders, the size of their frames, and whether their weights are present."""
    from asdpool.extract.encoders.catalog import BUILT_IN
    from asdpool.extract.encoders.registry import plugins
    from asdpool.extract.encoders.weights import weights_status

    rows = [
        (
            encoder.name,
            f"{encoder.sample_rate / 1000:g} kHz",
            f"{encoder.frame_rate:g}",
            f"{encoder.bands} x {encoder.channels}",
            f"{encoder.bytes_per_hour / 1e6:.0f} MB",
            encoder.licence,
            weights_status(encoder),
        )
        for encoder in BUILT_IN.values()
    ]
    unknown = ("-",) * 5
    rows.append(("hf:<id or folder>", *unknown, "a Transformers model"))
    rows.extend((name, *unknown, f"from {point.module}") for name, point in plugins().items())
    print_table(
        ("encoder", "rate", "frames/s", "frame", "disk/hour", "licence", "weights"),
        rows,
        title="A frame is bands x channels. Disk is for float32; float16 takes half.",
    )
