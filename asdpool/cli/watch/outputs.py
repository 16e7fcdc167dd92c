"""The outputs of ``watch``, and their options."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from asdpool.cli import options

if TYPE_CHECKING:
    from asdpool.watch.outputs.dispatch import WatchOutput

#: Each option that only modifies another, and its default.
_DETAILS: dict[str, dict[str, Any]] = {
    "keep": {"keep_size": "1GB", "keep_seconds": 60.0},
    "on_event": {"events": None, "event_timeout": 30.0},
}
_SECONDS = click.FloatRange(0, 3600, min_open=True)

output_options = options.together(
    click.option("--json", "as_json", is_flag=True, help="Print JSON lines on a terminal too."),
    click.option("--report", metavar="FILE.html", help="Keep a page of the trend up to date."),
    click.option("--keep", metavar="DIR", help="Keep the sound around each alarm in this folder."),
    click.option("--keep-size", metavar="SIZE", help="The most to keep there.  [default: 1GB]"),
    click.option(
        "--keep-seconds", type=_SECONDS, metavar="S", help="Before and after.  [default: 60]"
    ),
    click.option(
        "--on-event",
        metavar="COMMAND",
        help="Run this, without a shell, with each event's JSON on its standard input.",
    ),
    click.option(
        "--events",
        multiple=True,
        callback=lambda _context, _option, lists: ",".join(lists) if lists else None,
        metavar="TYPES",
        help="The command's events, such as raised,cleared or all.  [default: all but window]",
    ),
    click.option(
        "--event-timeout", type=_SECONDS, metavar="S", help="Then it is killed.  [default: 30]"
    ),
)


def make_outputs(arguments: dict[str, Any], once: bool) -> "list[WatchOutput]":
    """The outputs that were asked for. Their options are taken out of `arguments`.

    They are closed in reverse order, so that the others still get the last ``kept`` event.
    """
    from asdpool.cli.watch.lines import JsonLines
    from asdpool.watch.events import START_AND_STOP

    outputs: list[WatchOutput] = [JsonLines(once)]
    if not arguments.pop("as_json") and sys.stdout.isatty():
        from asdpool.cli.watch.display import LiveDisplay

        outputs = [LiveDisplay()]
    if command := _with_details("on_event", arguments):
        from asdpool.watch.outputs.command import EventCommand, parse_types, split_command

        text, types, timeout = command
        wanted = parse_types(types) - (START_AND_STOP if once else set())
        outputs.append(EventCommand(split_command(text), wanted, timeout))
    if (report := arguments.pop("report")) is not None:
        from asdpool.watch.outputs.page import TrendPage

        outputs.append(TrendPage(Path(report)))
    if keep := _with_details("keep", arguments):
        from asdpool.common.memory import parse_size
        from asdpool.watch.outputs.sound_keeper import SoundKeeper

        folder, size, seconds = keep
        outputs.append(SoundKeeper(Path(folder), parse_size(size, "--keep-size"), seconds))
    return outputs


def _with_details(name: str, arguments: dict[str, Any]) -> list[Any]:
    """An option's value and those of its details, or nothing if it was not given."""
    value, given = arguments.pop(name), options.given({k: arguments.pop(k) for k in _DETAILS[name]})
    if value is None and given:
        detail, needed = (f"--{key.replace('_', '-')}" for key in (next(iter(given)), name))
        raise click.UsageError(f"{detail} needs {needed}.")
    if odd := [key for key, number in given.items() if number != number]:  # a range lets NaN pass
        raise click.UsageError(f"--{odd[0].replace('_', '-')} must be a number.")
    return [] if value is None else [value, *(_DETAILS[name] | given).values()]
