import json
import re

import click
import pytest

from asdpool.cli.app import app
from asdpool.cli.options import refuse_repeats
from tests.support import cli, hum, ok, write


@pytest.mark.parametrize("command", app.commands.values(), ids=list(app.commands))
def test_every_option_takes_all_its_values_or_is_refused(command):
    for option in command.params:
        if isinstance(option, click.Option) and not option.is_flag:
            flag = option.opts[0]
            refuse_repeats(command, [flag, "1", flag, "1", "--", flag, "2"])
            if option.multiple:
                refuse_repeats(command, [flag, "1", "x", f"{flag}=2"])
            else:
                assert f"takes one {flag}," in cli(command.name, flag, 1, "x", f"{flag}=2").error


def test_a_flag_may_be_repeated_but_not_contradicted():
    refuse_repeats(app.commands["extract"], ["--skip-bad", "--skip-bad", "--verify", "--verify"])
    assert "--verify/--no-verify" in cli("extract", "--verify", "--no-verify").error


def test_each_of_several_lists_of_events_counts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(20):
        write(tmp_path / f"normal/{number}.wav", hum(number))
    for number in range(4):
        write(tmp_path / f"today/{number}.wav", hum(f"today {number}", faulty=True))
    ok("fit", "normal", "--out", "p.asd", "--rule", "2/3")
    events = ("--events", "raised", "--events", "window")
    ok("watch", "p.asd", "today", "--once", "--on-event", "tee -a told", *events)
    told = map(json.loads, (tmp_path / "told").read_text().splitlines())
    assert {event["type"] for event in told} == {"raised", "window"}


def listed(*command):
    """The first word of each entry in the help, by the title of its section."""
    sections = re.findall(r"(?m)^(\S.*):\n((?:  .*\n)+)", ok(*command, "--help").out)
    return {title: re.findall(r"(?m)^  ([\w-]+)", body) for title, body in sections}


def test_the_help_lists_each_command_once():
    _, *tasks = listed().values()
    assert sorted(name for task in tasks for name in task) == sorted(app.commands)


@pytest.mark.parametrize("name", app.commands)
def test_the_help_lists_each_option_once_in_short_sections(name):
    sections = listed(name)
    flags = [
        param.opts[0] for param in app.commands[name].params if isinstance(param, click.Option)
    ]
    assert sorted(flag for found in sections.values() for flag in found) == sorted([*flags, "-h"])
    assert "-h" in sections["Options"]
    assert max(map(len, sections.values())) <= 12
