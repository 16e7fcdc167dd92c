"""What a watch shows on a terminal."""

import errno
import io
import re
from dataclasses import replace

import pytest
from rich.console import Console

from asdpool.cli.watch.lines import TerminalLines
from asdpool.watch.outputs.dispatch import OutputLostError
from tests.watch.staged import BANDS, Stage

STYLE = re.compile(r"\x1b\[[\d;]*m")


class Terminal(Stage):
    def __init__(self, **surroundings):
        self.file = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="", write_through=True)
        console = Console(
            file=self.file, force_terminal=True, _environ={"TERM": "xterm"}, width=100
        )
        super().__init__(TerminalLines(console), **surroundings)

    def written(self):
        self.outputs.tick()
        return STYLE.sub("", self.file.buffer.getvalue().decode())


def test_each_window_and_event_has_a_line():
    with Terminal() as terminal:
        terminal.window(bands=[0.0] * 15 + [7.0]), terminal.alarm(text="a new tone")
        terminal.outputs.send([replace(terminal.window(status="alarm"), current="a loud tone")])
        terminal.alarm(kind="cleared")
        terminal.window(score=None, status="sensor-fault", bands=None, level=None, level_db=None)
        assert not terminal.problems()
    assert terminal.written().replace("2026-01-05 00:00:00 ", "").splitlines() == [
        f"normal 1.00, threshold 5.00, {BANDS[-1]} Hz +7.0 dB",
        "raised a new tone",
        "alarm 1.00, threshold 5.00, a new tone",
        "alarm 1.00, threshold 5.00, a loud tone",
        "cleared cleared",
        "sensor-fault no score, threshold 5.00",
    ]


def test_an_alarm_from_before_a_restart_is_shown():
    with Terminal() as terminal:
        terminal.send("open", event=Stage().alarm(text="a new tone").to_json())
        terminal.window(status="alarm")
    assert "a new tone" in terminal.written()


def test_control_characters_and_markup_stay_text(capsys):
    evil = "\x1b]0;x\x07\x9b2J[/red]\u202e\udcff"
    with Terminal(machine=evil) as terminal:
        terminal.window(path=evil), terminal.alarm(text=evil), terminal.send("problem", text=evil)
        assert terminal.written().count(r"\x1b]0;x\x07\x9b2J[/red]\u202e\udcff") == 2
    written = terminal.written() + (err := capsys.readouterr().err)
    assert written.replace("\n", "").isprintable()
    assert err.startswith("warning: ")  # as it is not the terminal


def test_a_terminal_that_is_gone_ends_the_watch(monkeypatch):
    def gone(text):
        raise OSError(errno.EIO, "Input/output error")

    with Terminal() as terminal:
        monkeypatch.setattr(terminal.file, "write", gone)
        with pytest.raises(OutputLostError, match="the terminal is gone"):
            terminal.alarm()
