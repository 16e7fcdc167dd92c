import re

import click
import pytest

from asdpool.cli.app import app
from tests.support import ok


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
