"""The outputs of ``watch``, and their options."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from asdpool.cli import options

if TYPE_CHECKING:
    from asdpool.watch.outputs.dispatch import WatchOutput

#: Each option that only modifies another, and that other.
_DETAILS = {"keep_size": "keep", "keep_seconds": "keep"}
_DETAILS |= {"events": "on_event", "event_timeout": "on_event"}
_SECONDS = click.FloatRange(0, 3600, min_open=True)

output_options = options.together(
    click.option("--json", "as_json", is_flag=True, help="Print JSON lines on a terminal too."),
    click.option("--report", metavar="FILE.html", help="Keep a page of the trend up to date."),
    click.option("--metrics", metavar="FILE.prom", help="Keep a file for Prometheus up to date."),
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


def make_outputs(arguments: dict[str, Any], once: bool, has_state: bool) -> "list[WatchOutput]":
    """The outputs that were asked for. Their options are taken out of `arguments`.

    They are closed in reverse order, so that the others still get the last ``kept`` event.
    """
    from asdpool.cli.watch.display import LiveDisplay
    from asdpool.cli.watch.lines import JsonLines
    from asdpool.common.memory import parse_size
    from asdpool.watch.events import START_AND_STOP
    from asdpool.watch.outputs.command import EventCommand, parse_types, split_command
    from asdpool.watch.outputs.sound_keeper import SoundKeeper

    names = ("as_json", "report", "metrics", "keep", "on_event", *_DETAILS)
    given = options.given({name: arguments.pop(name) for name in names})
    for name in given.keys() & _DETAILS.keys():
        detail, needed = (f"--{key.replace('_', '-')}" for key in (name, _DETAILS[name]))
        if _DETAILS[name] not in given or given[name] != given[name]:  # a range lets NaN pass
            raise click.UsageError(f"{detail} needs {needed}, and a value that is not NaN.")
    is_live = not given.get("as_json") and sys.stdout and sys.stdout.isatty()
    outputs: list[WatchOutput] = [LiveDisplay() if is_live else JsonLines(once)]
    if "on_event" in given:
        wanted = parse_types(given.get("events")) - (START_AND_STOP if once else set())
        words = split_command(given["on_event"])
        outputs.append(EventCommand(words, wanted, given.get("event_timeout", 30.0)))
    page, kept = (Path(given[name]) if name in given else None for name in ("report", "keep"))
    if page or has_state:
        from asdpool.watch.outputs.page import TrendPage

        outputs.append(TrendPage(page, kept or Path()))
    if "metrics" in given:
        from asdpool.watch.outputs.metrics import MetricsFile

        outputs.append(MetricsFile(Path(given["metrics"])))
    if kept:
        size = parse_size(given.get("keep_size", "1GB"), "--keep-size")
        outputs.append(SoundKeeper(kept, size, given.get("keep_seconds", 60.0)))
    return outputs
