"""The command that listens to a machine day and night."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click

from asdpool.cli import options
from asdpool.cli.sections import SectionedCommand, heading
from asdpool.cli.watch.outputs import make_outputs, output_options

_INTERRUPTED = 130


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
@output_options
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
        outputs, path = (
            make_outputs(arguments, once, state is not None),
            None if state is None else Path(state),
        )
        written = [file for output in outputs for file in output.writes]
        written += [Path(f"{state}{end}") for end in FILE_ENDINGS if state]
        sound = open_source(source, once, written, arguments)
        listener = Watch(Path(detector), options.given(arguments), sound)
        listener.run(outputs, path, lambda: bool(received))
    return _INTERRUPTED if signal.SIGINT in received else 0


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
