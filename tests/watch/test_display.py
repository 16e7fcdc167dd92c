"""What a watch shows on a terminal."""

import errno
import io
import re
from dataclasses import replace

import pytest
from rich.cells import cell_len
from rich.console import Console

from asdpool.cli.watch import display
from asdpool.cli.watch.display import LiveDisplay
from asdpool.watch.outputs.dispatch import OutputLostError
from tests.watch.staged import BANDS, Stage

STYLE = re.compile(r"\x1b\[[\d;]*m|\x1b\[\?25[lh]")
ERASED = re.compile(r"\r\x1b\[2K(?:\x1b\[1A\x1b\[2K)*")


class Terminal(Stage):
    def __init__(self, width=100, height=24, term="xterm", **surroundings):
        self.file = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="", write_through=True)
        size = {"width": width, "height": height}
        console = Console(file=self.file, force_terminal=True, _environ={"TERM": term}, **size)
        super().__init__(LiveDisplay(console), **surroundings)

    def written(self):
        self.outputs.tick()
        return STYLE.sub("", self.file.buffer.getvalue().decode())

    def panel(self):
        return ERASED.split(self.written())[-1]


@pytest.fixture(autouse=True)
def redrawn_at_once(monkeypatch):
    monkeypatch.setattr(display, "_REDRAW_SECONDS", 0.0)


def test_the_panel_follows_the_machine_and_events_stay_above_it():
    with Terminal() as terminal:
        assert "Waiting for sound" in terminal.panel()
        terminal.window(score=1.0), terminal.window(score=None, status="off")
        terminal.window(score=4.99)
        assert " Normal " in terminal.panel()
        terminal.window(score=9.0, status="alarm", bands=[0.0] * 15 + [7.0])
        terminal.alarm(text="a new tone")
        for words in (" Alarm ", "a new tone", "9.00, threshold 5.00", f"{BANDS[-1]} Hz +7.0 dB"):
            assert words in terminal.panel()
        assert "recent  ▁▆█" in terminal.panel()
        terminal.outputs.send([replace(terminal.window(status="alarm"), current="a loud tone")])
        assert "a loud tone" in terminal.panel()
        terminal.window(), terminal.alarm(kind="cleared"), terminal.send("silence", seconds=10.0)
        assert " No sound arrives " in terminal.panel()
        assert not re.search("Alarm|Normal", terminal.panel())
    assert "2026-01-05 00:00:00 raised a new tone\n" in terminal.written()
    assert "Not watching" in terminal.panel()


def test_a_window_without_figures_is_shown():
    with Terminal() as terminal:
        terminal.window(score=None, status="sensor-fault", bands=None, level=None, level_db=None)
        assert " Sensor fault " in terminal.panel()
        assert not terminal.problems()


def test_an_alarm_from_before_a_restart_is_shown():
    with Terminal() as terminal:
        terminal.send("open", event=Stage().alarm(text="a new tone").to_json())
        assert re.search(r"(?s) Alarm .*a new tone", terminal.panel())


@pytest.mark.parametrize(("width", "height"), [(30, 24), (7, 4)])
def test_the_panel_fits_a_small_terminal(width, height):
    with Terminal(width, height) as terminal:
        for _ in range(200):
            terminal.window(path="folder/" * 30)
        terminal.written()
        lines = terminal.panel().splitlines()
    assert 2 < len(lines) <= height
    assert max(map(cell_len, lines)) <= width
    assert not terminal.problems()


def test_control_characters_and_markup_stay_text(capsys):
    evil = "\x1b]0;x\x07\x9b2J[/red]\u202e\udcff"
    with Terminal(machine=evil) as terminal:
        terminal.window(path=evil), terminal.alarm(text=evil), terminal.send("problem", text=evil)
        assert terminal.written().count(r"\x1b]0;x\x07\x9b2J[/red]\u202e\udcff") == 3
    written = ERASED.sub("", terminal.written()) + (err := capsys.readouterr().err)
    assert written.replace("\n", "").isprintable()
    assert err.startswith("warning: ")  # as it is not the terminal


def test_a_dumb_terminal_gets_a_line_for_each_window():
    with Terminal(term="dumb") as terminal:
        terminal.window()
    assert terminal.written() == "2026-01-05 00:00:00 normal 1.00, threshold 5.00\n"


def test_a_terminal_that_is_gone_ends_the_watch(monkeypatch):
    def gone(text):
        raise OSError(errno.EIO, "Input/output error")

    with Terminal() as terminal:
        monkeypatch.setattr(terminal.file, "write", gone)
        with pytest.raises(OutputLostError, match="the terminal is gone"):
            terminal.alarm()
