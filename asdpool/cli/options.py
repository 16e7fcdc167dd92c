"""Options that several commands share. Each is named as the library's argument is."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from asdpool.common.threads import use_threads

F = TypeVar("F", bound=Callable[..., Any])
Decorator = Callable[[F], F]

_SETTINGS = {
    "pool": (
        "SPEC",
        "mean, max, gwrp:r=0.7, gem:p=6, rdp:gamma=10 or rdp-gem:gamma=9,p=3; a+b fuses two.",
    ),
    "alpha": ("A", "varmin, closed-form or a number. 0 is the plain nearest neighbour."),
    "k": ("K", "Neighbours over which a reference's density is taken."),
    "metric": ("NAME", "euclidean or cosine."),
    "bands": ("MODE", "concat, mean, or each to score band by band."),
    "band-weights": ("yes|no", "Take RDP's weights in each band apart."),
    "preprocessing": ("NAME", "none, clamp, zero, tanh, smooth-tanh, or two, as in clamp+tanh."),
    "density-cap": ("Q", "Cap the references' radii at this quantile, or none."),
    "drop-isolated": ("yes|no", "Leave out references that lie far from all others."),
    "backend": ("NAME", "auto, dense, faiss, or the inexact faiss-approx."),
}


def together(*decorators: Decorator[Any]) -> Decorator[Any]:
    """Several options as one decorator, listed in this order."""

    def apply(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that the user gave, so that all defaults are the library's."""
    return {name: value for name, value in options.items() if value not in (None, ())}


def setting(name: str, *, multiple: bool = False) -> Decorator[Any]:
    """The option that replaces one field of the preset."""
    metavar, text = _SETTINGS[name]
    return click.option(f"--{name}", metavar=metavar, help=text, multiple=multiple)


def settings(default: str, *, multiple: bool = False) -> Decorator[Any]:
    """The preset, and an option for each of its fields."""
    text = f"paper, robust, or the best.json of a sweep.  [default: {default}]"
    return together(
        click.option("--preset", metavar="NAME", help=text),
        *(setting(name, multiple=multiple) for name in _SETTINGS),
    )


def _use_threads(context: click.Context, _: click.Parameter, count: int | None) -> None:
    context.with_resource(use_threads(count))


threads = click.option(
    "--threads",
    type=int,
    metavar="N",
    expose_value=False,
    callback=_use_threads,
    help="Threads to compute with.  [default: all cores]",
)
out_folder = click.option("--out", required=True, metavar="DIR", help="The folder for the results.")
truth = click.option(
    "--truth",
    multiple=True,
    metavar="[YEAR=]DIR",
    help="Your copy of the year's DCASE evaluator, for the labels of evaluation clips.",
)
edition = click.option(
    "--edition", type=int, metavar="YEAR", help="The DCASE edition, 2020 to 2026."
)
dtype = click.option(
    "--dtype", type=click.Choice(["float32", "float16"]), help="How the frames are stored."
)
skip_bad = click.option(
    "--skip-bad", is_flag=True, help="Exit with status 0 although unusable clips were left out."
)
scheduler = click.option("--scheduler", metavar="ADDRESS", help="Work on this Dask cluster.")
weights = click.option("--weights", metavar="PATH", help="The encoder's weights: a file or folder.")
device = click.option("--device", metavar="D", help="auto, cpu, cuda[:N] or mps.  [default: auto]")
encoding = together(
    click.option("--encoder", metavar="NAME", help="See `asdpool encoders`.  [default: logmel]"),
    weights,
    device,
    click.option("--layer", type=int, metavar="N", help="The transformer block to stop after."),
    click.option("--precision", metavar="P", help="fp32, bf16 or fp16.  [default: fp32]"),
    click.option(
        "--sample-rate", type=int, metavar="HZ", help="The rate logmel runs at.  [default: 16000]"
    ),
    click.option(
        "--channel",
        metavar="N|mix|cancel",
        help="cancel subtracts from channel 0 what channel 1 predicts.  [default: 0]",
    ),
)


def false_alarm_rate(default: float) -> Decorator[Any]:
    """The rate at which decisions are drawn."""
    text = f"The share of normal recordings that may raise an alarm.  [default: {default}]"
    return click.option("--false-alarm-rate", type=float, metavar="R", help=text)
