"""What ``watch`` shows on a terminal: events scroll past, above a panel of the latest window."""

import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from rich.console import Console
from rich.live import Live
from rich.text import Text

from asdpool.cli.console import print_note
from asdpool.common.escapes import printable
from asdpool.watch.events import ENDED_BY, HEADLINES, WatchEvent, clock
from asdpool.watch.outputs.dispatch import OutputLostError, Throttle, WatchOutput

_REDRAW_SECONDS, _RECENT, _BLOCKS = 0.5, 60, "▁▂▃▄▅▆▇█"
_STYLES = dict.fromkeys(("alarm", *ENDED_BY, "open", "worsened"), "bold red")
_STYLES |= dict.fromkeys(("normal", *ENDED_BY.values()), "green")


class LiveDisplay(WatchOutput):
    """The live panel. A terminal that cannot move its cursor gets a line for each window."""

    name = "the display"

    def __init__(self, console: Console | None = None) -> None:
        self._console, on_screen = console or Console(highlight=False), sys.stderr.isatty()
        self._live = Live(console=self._console, auto_refresh=False, redirect_stderr=on_screen)
        self._scores, self._redraws = deque[float](maxlen=_RECENT), Throttle(_REDRAW_SECONDS)

    def take(self, event: WatchEvent) -> None:
        kind, text = event.type, event.fields.get("text", "")
        if kind == "problem" and not sys.stderr.isatty():
            print_note(f"warning: {text}")
        if kind == "window":
            kind, text = event["status"], _figures(event)
            self._scores += [event["score"]] * (event["score"] is not None)
            if self._console.is_interactive:
                return
        head = Text.assemble((clock(event.time), "dim"), " ", (kind, _STYLES.get(kind, "bold")))
        try:
            self._console.print(head.append(f" {printable(text)}"))
        except OSError as error:
            raise OutputLostError(f"the terminal is gone: {error.strerror}") from error

    def tick(self) -> None:
        if self._console.is_interactive and self._redraws.is_due():
            panel = Text("\n").join([*self._headlines(), *self._details()])
            self._live.update(panel, refresh=self._live.is_started)
            self._live.start(refresh=True)
            self._console.show_cursor()  # or a kill would leave the terminal without one

    def close(self) -> None:
        with suppress(OSError):
            self._live.update(Text("\n").join([Text("Not watching"), *self._details()]))
            self._live.stop()

    def _headlines(self) -> Iterator[Text]:
        window, troubles = self.watch.window, self.watch.troubles
        for kind in troubles or [window["status"] if window else ""]:
            headline = f" {HEADLINES.get(kind, 'Waiting for sound')} "
            line = Text.assemble((headline, f"{_STYLES.get(kind, 'bold')} reverse"))
            if event := troubles.get(kind):
                text = (kind == "raised" and window and window.current) or event["text"]
                line.append(f" since {clock(event.began)} UTC: {printable(text)}")
            yield line

    def _details(self) -> Iterator[Text]:
        if not (window := self.watch.window):
            return
        # Only a score above the threshold has the full height.
        top = window["threshold"]
        low = min([top - 1e-9, *self._scores])
        bars = (_BLOCKS[7 if s > top else int(6 * (s - low) / (top - low))] for s in self._scores)
        moved = sorted((window["bands"] or {}).items(), key=lambda band: -abs(band[1]))[:3]
        yield Text(f"score   {_figures(window)}, at {clock(window.time)} UTC")
        yield Text(f"recent  {''.join(bars)}")
        yield Text(f"bands   {', '.join(f'{band} Hz {db:+.1f} dB' for band, db in moved)}")


def _figures(window: WatchEvent) -> str:
    score = window["score"]
    return f"{'none' if score is None else f'{score:.2f}'}, threshold {window['threshold']:.2f}"
