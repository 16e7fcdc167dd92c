"""The commands that listen to a machine day and night, and answer its alarms."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from asdpool.cli import options
from asdpool.cli.sections import SectionedCommand, heading
from asdpool.common.errors import AsdpoolError
from asdpool.common.escapes import printable

if TYPE_CHECKING:
    from asdpool.watch.outputs.dispatch import WatchOutput

_INTERRUPTED = 130
#: Each option that only modifies another, and that other.
_DETAILS = {"keep_size": "keep", "keep_seconds": "keep"}
_DETAILS |= {"events": "on_event", "event_timeout": "on_event"}
_SECONDS = click.FloatRange(0, 3600, min_open=True)


@click.command(cls=SectionedCommand)
@click.argument("detector")
@click.argument("source", metavar="DIR|-")
@click.option("--raw", type=int, metavar="RATE", help="The pipe has mono 16-bit samples, no WAV.")
@click.option("--state", metavar="PATH", help="Keep here what a restart needs to go on.")
@click.option("--once", is_flag=True, help="Hear what the folder or the pipe holds, and exit.")
@click.option(
    "--silence",
    type=float,
    metavar="S",
    help="Report when no sound has come for this many seconds.  "
    "[default: 10, and for a folder the time of two files more]",
)
@click.option("--time-format", metavar="FORMAT", help="In the names, as in %y%m%d_%H%M%S; or none.")
@click.option("--name", help="The machine's name.  [default: the detector's]")
@heading("When to raise an alarm")
@options.alarms
@heading("Outputs")
@click.option("--json", "as_json", is_flag=True, help="Print JSON lines on a terminal too.")
@click.option("--report", metavar="FILE.html", help="Keep a page of the trend up to date.")
@click.option("--metrics", metavar="FILE.prom", help="Keep a file for Prometheus up to date.")
@click.option("--keep", metavar="DIR", help="Keep the sound around each alarm in this folder.")
@click.option("--keep-size", metavar="SIZE", help="The most to keep there.  [default: 1GB]")
@click.option("--keep-seconds", type=_SECONDS, metavar="S", help="Before and after.  [default: 60]")
@click.option(
    "--on-event",
    metavar="COMMAND",
    help="Run this, without a shell, with each event's JSON on its standard input.",
)
@click.option(
    "--events",
    multiple=True,
    callback=lambda _context, _option, lists: ",".join(lists) if lists else None,
    metavar="TYPES",
    help="The command's events, such as raised,cleared or all.  [default: all but window]",
)
@click.option(
    "--event-timeout", type=_SECONDS, metavar="S", help="Then it is killed.  [default: 30]"
)
@heading("Input and hardware")
@options.csv_rate
@options.hardware
def watch(detector: str, source: str, state: str | None, once: bool, **arguments: Any) -> int:
    """Listen to a machine day and night, and raise and clear alarms.

    The sound is a folder that a recorder fills, or WAV on standard input (-) or a named pipe. A
    detector without a budget or a rule is given --false-alarms 1/day. Exit status: 0 after SIGTERM
    or --once, whatever was heard; 2 if the input is lost, or for an error.
    """
    with _signals() as received, ExitStack() as stack:
        from asdpool.cli.watch.lines import unblocked
        from asdpool.watch.loop import Watch, open_source
        from asdpool.watch.state import FILE_ENDINGS

        stack.enter_context(unblocked())
        outputs = _make_outputs(arguments, once, state is not None)
        written = [file for output in outputs for file in output.writes]
        written += [Path(f"{state}{end}") for end in FILE_ENDINGS if state]
        sound = open_source(source, once, written, arguments)
        listener = Watch(Path(detector), options.given(arguments), sound)
        listener.run(outputs, None if state is None else Path(state), lambda: bool(received))
    return _INTERRUPTED if signal.SIGINT in received else 0


@click.command()
@click.argument("action", type=click.Choice(["acknowledge", "reset"]), metavar="acknowledge|reset")
@click.argument("state", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def alarm(action: str, state: Path) -> None:
    """Acknowledge or reset the open alarm of a watch.

    STATE is the watch's --state. An acknowledged alarm stays open, and counts as seen until it
    worsens. A reset one is cleared, and is raised anew if the abnormal sound lasts.
    """
    from asdpool.watch.state import StateFile

    (stored := StateFile(state, Path(), None)).load()
    lines = stored.get("engine", dict[str, Any], {}).get("open", [])
    if not (raised := next((line for line in lines if line["type"] == "raised"), None)):
        raise AsdpoolError(f"{state} has no open alarm to {action}")
    stored.request(action, raised["alarm"]).touch()
    since = raised["since"] or raised["path"]
    click.echo(printable(f"The alarm since {since}, last reported as: {raised['text']}"))
    click.echo(f"A running watch will {action} it at once, and a stopped one when it starts.")


def _make_outputs(arguments: dict[str, Any], once: bool, has_state: bool) -> "list[WatchOutput]":
    """The outputs that were asked for. Their options are taken out of `arguments`.

    They are closed in reverse order, so that the others still get the last ``kept`` event.
    """
    from asdpool.cli.watch.lines import JsonLines, TerminalLines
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
    in_words = not given.get("as_json") and sys.stdout and sys.stdout.isatty()
    outputs: list[WatchOutput] = [TerminalLines() if in_words else JsonLines(once)]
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


@contextmanager
def _signals() -> Iterator[list[int]]:
    """The first signal lets the watch finish its window. After it, Ctrl-C ends the process."""
    received: list[int] = []

    def on_signal(number: int, _: object) -> None:
        received.append(number)
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if is_main else ()
    before = {number: signal.signal(number, on_signal) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            # A second signal must not turn an orderly end into a kill.
            signal.signal(number, signal.SIG_IGN if received else handler)
