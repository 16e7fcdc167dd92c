import re

import click
import pytest

from asdpool.cli.app import app
from asdpool.cli.options import dropped_options
from tests.support import cli, ok


@pytest.mark.parametrize("command", app.commands.values(), ids=list(app.commands))
def test_every_option_keeps_its_values_or_says_what_it_drops(command):
    for option in command.params:
        if isinstance(option, click.Option) and not option.is_flag:
            flag = option.opts[0]
            notes = list(dropped_options(command, [flag, "1", "x", f"{flag}=2"]))
            assert [note.kind for note in notes] == ([] if option.multiple else ["option"])
            assert all(f"{flag} 2" in note and f"{flag} 1" in note for note in notes)
            assert not list(dropped_options(command, [flag, "1", flag, "1", "--", flag, "2"]))


def test_the_warning_names_the_used_value_and_then_the_dropped_one(tmp_path):
    said = cli("score", tmp_path, "--out", tmp_path / "out", "--pool", "mean", "--pool", "max").err
    assert re.search("warning: .*--pool max.*--pool mean", said)
    said = cli("extract", "--verify", "--skip-bad", "--skip-bad", "--no-verify").err
    assert said.count("warning") == 1
    assert re.search("--no-verify.*--verify", said)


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
