import click
import pytest

from asdpool.cli.app import app
from asdpool.cli.options import dropped_options
from tests.support import cli


@pytest.mark.parametrize("command", app.commands.values(), ids=list(app.commands))
def test_every_option_keeps_its_values_or_says_what_it_drops(command):
    for option in command.params:
        if isinstance(option, click.Option) and not option.is_flag:
            flag = option.opts[0]
            notes = list(dropped_options(command, [flag, "1", "x", f"{flag}=2"]))
            assert len(notes) == (not option.multiple)
            assert all(f"{flag} 2 is used, and {flag} 1 is dropped" in note for note in notes)
            assert not list(dropped_options(command, [flag, "1", flag, "1", "--", flag, "2"]))


def test_the_warning_reaches_the_user(tmp_path):
    said = cli("score", tmp_path, "--out", tmp_path / "out", "--pool", "mean", "--pool", "max").err
    assert "warning: --pool is repeated, but score takes only one: --pool max is used" in said
    said = cli("extract", "--verify", "--skip-bad", "--skip-bad", "--no-verify").err
    assert said.count("warning") == 1
    assert "--no-verify is used, and --verify is dropped" in said
