"""What ``watch`` shows on a terminal: events scroll past, above a panel of the latest window."""

import math
import sys
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from asdpool.cli.console import print_note
from asdpool.common.escapes import printable
from asdpool.common.units import duration
from asdpool.watch.events import ENDED_BY, WatchEvent
from asdpool.watch.outputs.dispatch import OutputLostError, WatchContext, WatchOutput
from asdpool.watch.outputs.wording import HEADLINES, TROUBLES, clock

_REDRAW_SECONDS = 0.5
_WIDEST, _LABEL = 100, 8
_BLOCKS, _PLAIN_BLOCKS = "▁▂▃▄▅▆▇█", "_.-:=+*#"
_FULL_BAR_DB, _MOVED_DB = 12.0, 1.0
_STYLES = {
    **dict.fromkeys(("alarm", *ENDED_BY, "open"), "bold red"),
    **dict.fromkeys(("normal", *ENDED_BY.values()), "green"),
    **dict.fromkeys(("abnormal", "problem", "unfinished", "gap"), "yellow"),
}


class LiveDisplay(WatchOutput):
    """The live panel. A terminal that cannot move its cursor gets a line for each window."""

    name = "the display"

    def __init__(self, console: Console | None = None) -> None:
        self._console = console or Console(highlight=False)
        self._live = Live(
            console=self._console, auto_refresh=False, redirect_stderr=sys.stderr.isatty()
        )
        self._recent: deque[tuple[float | None, str]] = deque(maxlen=_WIDEST)
        self._troubles: dict[str, WatchEvent] = {}
        self._window: WatchEvent | None = None
        self._arrived, self._drawn, self._ended = time.monotonic(), -math.inf, False

    def open(self, context: WatchContext) -> None:
        self._machine = context.machine

    def take(self, event: WatchEvent) -> None:
        self._machine = event.machine
        if event.type == "window":
            self._window, self._arrived = event, time.monotonic()
            self._recent.append((event.fields["score"], event.fields["status"]))
            if not self._console.is_interactive:
                self._print_line(event.time, event.fields["status"], _figures(event))
            return
        opened = WatchEvent.from_json(event["event"]) if event.type == "open" else event
        if opened.type in ENDED_BY:
            self._troubles[opened.type] = opened
        self._troubles = {
            kind: began for kind, began in self._troubles.items() if ENDED_BY[kind] != event.type
        }
        self._print_line(event.time, event.type, event["text"])
        if event.type == "problem" and not sys.stderr.isatty():
            print_note(f"warning: {event['text']}")

    def tick(self) -> None:
        if time.monotonic() - self._drawn >= _REDRAW_SECONDS:
            self._draw()

    def close(self) -> None:
        self._ended = True
        with suppress(OutputLostError, OSError):
            self._draw()
        with suppress(OSError):
            self._live.stop()

    def _print_line(self, moment: float, kind: str, text: str) -> None:
        line = Text.assemble((clock(moment), "dim"), " ", (kind, _STYLES.get(kind, "bold")), " ")
        with self._writing():
            self._console.print(line.append(printable(text)))

    def _draw(self) -> None:
        self._drawn = time.monotonic()
        if not self._console.is_interactive:
            return
        width = min(self._console.width, _WIDEST)
        # A panel taller than the terminal could not be erased.
        lines = list(self._panel(width))[: max(1, self._console.height - 1)]
        for line in lines:
            line.truncate(width, overflow="crop" if self._is_plain else "ellipsis")
        with self._writing():
            self._live.update(Group(*lines), refresh=self._live.is_started)
            if not self._live.is_started:
                self._live.start(refresh=True)
                self._console.show_cursor()  # or a kill would leave the terminal without one

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OutputLostError(f"the terminal is gone: {error.strerror}") from error

    @property
    def _is_plain(self) -> bool:
        return self._console.options.ascii_only

    def _panel(self, width: int) -> Iterator[Text]:
        window, name = self._window, Text(printable(self._machine or ""), "bold")
        status = window.fields["status"] if window else None
        if self._ended:
            headline, style = "Not watching", "bold"
        elif self._troubles:
            headline, style = ", ".join(TROUBLES[kind] for kind in self._troubles), "bold red"
        else:
            headline, style = HEADLINES.get(status or "", "Waiting for sound"), "bold"
            style = _STYLES.get(status or "", style)
        yield Text(("-" if self._is_plain else "─") * width, "dim")
        yield Text.assemble((f" {headline} ", f"{style} reverse"), " ", name)
        for kind, event in self._troubles.items():
            yield _row("alarm" if kind == "raised" else "since", _trouble(event), "red")
        if not window:
            return
        yield _row("score", _figures(window))
        yield _row("recent", "") + self._scores(width - _LABEL, window["threshold"])
        if (level := window.fields["level"]) is not None:
            above = window.fields["level_db"]
            against = "" if above is None else f", {above:+.1f} dB from normal"
            yield _row("level", f"{level:.1f} dBFS{against}")
        if bands := window.fields["bands"]:
            yield from self._bands(bands, width - _LABEL)
        waited = duration(round(time.monotonic() - self._arrived))
        ago = "" if self._ended else f"{waited} ago, "
        yield _row("heard", f"{ago}up to {clock(window.time)} UTC")
        if window.path:
            yield _row("file", printable(window.path)[_LABEL - width :])

    def _scores(self, room: int, threshold: float) -> Text:
        """A bar for each recent window. Only one above the threshold has the full height."""
        recent = list(self._recent)[-max(room, 1) :]
        low = min([threshold - 1e-9, *(score for score, _ in recent if score is not None)])
        bars = Text()
        for score, status in recent:
            if score is None:
                bars.append("o" if status == "off" else "x", _STYLES.get(status, "dim"))
            else:
                share = 1.0 if score > threshold else 0.87 * (score - low) / (threshold - low)
                bars.append(self._bar(share), _STYLES.get(status, ""))
        return bars

    def _bands(self, bands: Mapping[str, float], room: int) -> Iterator[Text]:
        """From low to high. Red is louder than normal, and blue quieter."""
        cells, bars = max(1, min(3, room // len(bands))), _row("bands", "")
        for db in bands.values():
            style = "dim" if abs(db) < _MOVED_DB else "red" if db > 0 else "blue"
            bars.append(self._bar(abs(db) / _FULL_BAR_DB) * cells, style)
        names = list(bands)
        yield bars.append(f" {names[0].split('-')[0]} to {names[-1].split('-')[-1]} Hz", "dim")
        moved = sorted(bands, key=lambda name: -abs(bands[name]))[:3]
        texts = [f"{n} Hz {bands[n]:+.1f} dB" for n in moved if abs(bands[n]) >= _MOVED_DB]
        yield _row("moved", ", ".join(texts) or f"none by {_MOVED_DB:g} dB or more")

    def _bar(self, share: float) -> str:
        blocks = _PLAIN_BLOCKS if self._is_plain else _BLOCKS
        return blocks[min(int(share * len(blocks)), len(blocks) - 1)]


def _row(label: str, text: str, style: str = "") -> Text:
    return Text.assemble((label.ljust(_LABEL), "dim"), (text, style))


def _trouble(event: WatchEvent) -> str:
    if event.type == "raised":
        return printable(event["text"])
    return f"{clock(event.time - (event.fields.get('seconds') or 0.0))} UTC"


def _figures(window: WatchEvent) -> str:
    score = window.fields["score"]
    return f"{'none' if score is None else f'{score:.2f}'}, threshold {window['threshold']:.2f}"
