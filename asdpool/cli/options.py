"""Options that several commands share. Each has the name of the library's argument."""

import copy
from collections.abc import Callable
from typing import Any

import click

from asdpool.cli.sections import heading
from asdpool.common.plugins import load_plugin
from asdpool.common.settings import declared
from asdpool.common.threads import use_threads
from asdpool.encoders.options import EncoderOptions
from asdpool.pipeline.presets import PRESETS
from asdpool.pipeline.settings import FIELDS

Decorator = Callable[[Any], Any]

_ENCODER = declared(EncoderOptions)
# The setting at which each section of the help starts.
_HEADINGS = {
    "pool": "Pooling, for research",
    "alpha": "Scoring, for research",
    "members": "Ensembles, for research",
    "references": "Fewer references, for research",
}


def together(*decorators: Decorator) -> Decorator:
    """Several options as one decorator, listed in this order."""

    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def repeatable(flag: str, metavar: str, text: str, *name: str) -> Decorator:
    """An option that may be given several times. Its argument may have another `name`."""
    return click.option(flag, *name, multiple=True, metavar=metavar, help=f"Repeatable. {text}")


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that the user gave, so that all defaults are the library's."""
    return {name: value for name, value in options.items() if value not in (None, ())}


def refuse_repeats(command: click.Command, arguments: list[str]) -> None:
    """Refuse different values for an option that takes one, of which click would keep the last."""
    twins = [copy.copy(param) for param in command.params if isinstance(param, click.Option)]
    single = [option for option in twins if not option.multiple]
    for option in single:
        option.multiple = True
    twin = click.Command(command.name, params=list(twins))
    parser = twin.make_parser(click.Context(twin, resilient_parsing=True))
    values = parser.parse_args(list(arguments))[0]
    for option in single:
        if len(set(values.get(str(option.name), ()))) > 1:
            flag = "/".join(option.opts + option.secondary_opts)
            is_axis = option.name in FIELDS and command.name in ("run", "score")
            raise click.UsageError(
                f"{command.name} takes one {flag}, but it is repeated with another value; keep one"
                + (", or compare several with sweep." if is_axis else ".")
            )


def setting(name: str, *, multiple: bool = False) -> Decorator:
    """The option for a declared setting."""
    field = (FIELDS | _ENCODER)[name]
    flag, kind = "--" + name.replace("_", "-"), int if field.values is int else str
    text = field.help + f"  [default: {field.default}]" * bool(name in _ENCODER and field.default)
    return click.option(flag, metavar=field.metavar, help=text, multiple=multiple, type=kind)


def settings(default: str, *, multiple: bool = False) -> Decorator:
    """The preset, and an option for each of its fields."""
    text = f"{', '.join(PRESETS)}, or the best.json of a sweep.  [default: {default}]"
    preset = click.option("--preset", metavar="NAME", help=text, multiple=multiple)
    text = "Use a best.json that was chosen on another channel."
    any_channel = click.option("--any-channel", is_flag=True, default=None, help=text)
    decorators = [heading("Method"), preset, any_channel, plugin]
    for name in FIELDS:
        if name in _HEADINGS:
            decorators.append(heading(_HEADINGS[name]))
        decorators.append(setting(name, multiple=multiple))
    return together(*decorators)


def _load_plugins(context: click.Context, _: click.Parameter, files: tuple[str, ...]) -> None:
    for file in files:
        load_plugin(file)


plugin = click.option(
    "--plugin",
    multiple=True,
    metavar="FILE.py",
    expose_value=False,
    callback=_load_plugins,
    help="Run this file, which registers encoders, operators, transforms or scorers. Repeatable.",
)
threads = click.option(
    "--threads",
    type=int,
    metavar="N",
    expose_value=False,
    callback=lambda context, _, count: context.with_resource(use_threads(count)),
    help="Threads to compute with.  [default: all cores]",
)
out_folder = click.option("--out", required=True, metavar="DIR", help="The folder for the results.")
truth = repeatable(
    "--truth",
    "[YEAR=]DIR",
    "The labels of evaluation clips: your copy of the year's DCASE evaluator or, for 2020, "
    "eval_data_list.csv from Zenodo record 3951620. Data from `asdpool download` needs none.",
)
edition = click.option(
    "--edition", type=int, metavar="YEAR", help="The DCASE edition, 2020 to 2026."
)
dtype = click.option(
    "--dtype", type=click.Choice(["float32", "float16"]), help="How the frames are stored."
)
skip_bad = click.option(
    "--skip-bad", is_flag=True, help="Warn of unusable clips, instead of exiting with status 2."
)
scheduler = click.option("--scheduler", metavar="ADDRESS", help="Work on this Dask cluster.")
csv_rate = click.option(
    "--csv-rate", type=float, metavar="HZ", help="The rate of CSV samples that have no time column."
)
hardware = together(setting("weights"), setting("device"), plugin, threads)
listening = together(heading("Input and hardware"), skip_bad, csv_rate, hardware)

false_alarms = click.option(
    "--false-alarms",
    metavar="N/day",
    help="A budget of false alarms in running time: N/hour, N/day or N/week. An alarm then needs "
    "sound that lasts.",
)
threshold = click.option(
    "--threshold", type=float, metavar="SCORE", help="Overrides the calibrated threshold."
)
rule = click.option(
    "--rule",
    metavar="M/N",
    help="An alarm needs M of N windows in a row.  [default: auto, which is 1/1 or what a budget "
    "needs]",
)
alarms = together(false_alarms, threshold, rule)


def layers(text: str) -> Decorator:
    """The option that chooses one layer or several."""
    return repeatable("--layer", "N", f"Also a range such as 1..4, or all. {text}")


_layers = layers("A transformer's layers or an encoder's views, which take one pass.")


def encoding_options(encoder: str, channels: str) -> Decorator:
    """The options of stage 1, whose help names these defaults."""
    return together(
        heading("Encoding"),
        click.option(
            "--encoder", metavar="NAME", help=f"See `asdpool encoders`.  [default: {encoder}]"
        ),
        *(_layers if name == "layer" else setting(name) for name in _ENCODER),
        click.option(
            "--channel",
            metavar="N|NAME|mix|cancel|near-far",
            help="A channel, or a table's column. cancel subtracts from channel 0 what channel 1 "
            f"predicts, and near-far half of its embedding.  [default: {channels}, or a table's "
            "only signal]",
        ),
        csv_rate,
    )


encoding = encoding_options("logmel", "0")


def false_alarm_rate(default: float) -> Decorator:
    """The option that sets the threshold by a share of false alarms."""
    text = f"The share of normal recordings that may raise an alarm.  [default: {default}]"
    return click.option("--false-alarm-rate", type=float, metavar="R", help=text)
