"""What ``watch`` shows on a terminal: events scroll past, above a panel of the latest window."""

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
from asdpool.watch.events import ENDED_BY, HEADLINES, WatchEvent, clock
from asdpool.watch.outputs.dispatch import OutputLostError, Throttle, WatchOutput

_REDRAW_SECONDS = 0.5
_WIDEST, _LABEL = 100, 8
_BLOCKS, _PLAIN_BLOCKS = "▁▂▃▄▅▆▇█", "_.-:=+*#"
_FULL_BAR_DB, _MOVED_DB = 12.0, 1.0
_STYLES = {
    **dict.fromkeys(("alarm", *ENDED_BY, "open", "worsened"), "bold red"),
    **dict.fromkeys(("normal", *ENDED_BY.values()), "green"),
    **dict.fromkeys(("abnormal", "problem", "unfinished", "gap"), "yellow"),
}


class LiveDisplay(WatchOutput):
    """The live panel. A terminal that cannot move its cursor gets a line for each window."""

    name = "the display"

    def __init__(self, console: Console | None = None) -> None:
        self._console = console or Console(highlight=False)
        on_screen = sys.stderr.isatty()
        self._live = Live(console=self._console, auto_refresh=False, redirect_stderr=on_screen)
        self._recent: deque[tuple[float | None, str]] = deque(maxlen=_WIDEST)
        self._arrived, self._redraws = time.monotonic(), Throttle(_REDRAW_SECONDS)
        self._ended, self._is_plain = False, self._console.options.ascii_only

    def take(self, event: WatchEvent) -> None:
        kind, text = event.type, event.fields.get("text", "")
        if kind == "problem" and not sys.stderr.isatty():
            print_note(f"warning: {text}")
        if kind == "window":
            kind, text, self._arrived = event.fields["status"], _figures(event), time.monotonic()
            self._recent.append((event.fields["score"], kind))
            if self._console.is_interactive:
                return
        head = Text.assemble((clock(event.time), "dim"), " ", (kind, _STYLES.get(kind, "bold")))
        with _writing():
            self._console.print(head.append(f" {printable(text)}"))

    def tick(self) -> None:
        if not (self._console.is_interactive and (self._ended or self._redraws.is_due())):
            return
        width = min(self._console.width, _WIDEST)
        # A panel taller than the terminal could not be erased.
        lines = list(self._panel(width))[: max(1, self._console.height - 1)]
        for line in lines:
            line.truncate(width, overflow="crop")
        with _writing():
            self._live.update(Group(*lines), refresh=self._live.is_started)
            self._live.start(refresh=True)
            self._console.show_cursor()  # or a kill would leave the terminal without one

    def close(self) -> None:
        self._ended = True
        with suppress(OutputLostError, OSError):
            self.tick()
            self._live.stop()

    def _panel(self, width: int) -> Iterator[Text]:
        window, troubles = self.watch.window, self.watch.troubles
        kinds = [] if self._ended else list(troubles) or ([window["status"]] if window else [])
        headline = ", ".join(HEADLINES[kind] for kind in kinds)
        headline = headline or ("Not watching" if self._ended else "Waiting for sound")
        style = f"{_STYLES.get(kinds[0], 'bold') if kinds else 'bold'} reverse"
        yield Text(("-" if self._is_plain else "─") * width, "dim")
        yield Text.assemble((f" {headline} ", style), " ", printable(self.watch.machine or ""))
        for kind, event in troubles.items():
            text = (kind == "raised" and window and window.current) or event["text"]
            yield _row("since", f"{clock(event.began)} UTC: {printable(text)}", "red")
        if not window:
            return
        yield _row("score", _figures(window))
        yield _row("recent", "") + self._scores(width - _LABEL, window["threshold"])
        if window["level_db"] is not None:
            yield _row(
                "level", f"{window['level']:.1f} dBFS, {window['level_db']:+.1f} dB from normal"
            )
        if bands := window.fields["bands"]:
            yield from self._bands(bands)
        waited = duration(round(time.monotonic() - self._arrived))
        yield _row("heard", f"{waited} ago, up to {clock(window.time)} UTC")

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

    def _bands(self, bands: Mapping[str, float]) -> Iterator[Text]:
        """From low to high. Red is louder than normal, and blue quieter."""
        bars = _row("bands", "")
        for db in bands.values():
            style = "dim" if abs(db) < _MOVED_DB else "red" if db > 0 else "blue"
            bars.append(self._bar(abs(db) / _FULL_BAR_DB) * 2, style)
        yield bars
        moved = sorted(bands, key=lambda name: -abs(bands[name]))[:3]
        texts = [f"{n} Hz {bands[n]:+.1f} dB" for n in moved if abs(bands[n]) >= _MOVED_DB]
        yield _row("moved", ", ".join(texts) or f"none by {_MOVED_DB:g} dB or more")

    def _bar(self, share: float) -> str:
        blocks = _PLAIN_BLOCKS if self._is_plain else _BLOCKS
        return blocks[min(int(share * len(blocks)), len(blocks) - 1)]


def _row(label: str, text: str, style: str = "") -> Text:
    return Text.assemble((label.ljust(_LABEL), "dim"), (text, style))


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputLostError(f"the terminal is gone: {error.strerror}") from error


def _figures(window: WatchEvent) -> str:
    score = window.fields["score"]
    return f"{'none' if score is None else f'{score:.2f}'}, threshold {window['threshold']:.2f}"
