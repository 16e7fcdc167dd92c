"""The command that answers a watch's alarm."""

from pathlib import Path

import click

from asdpool.common.escapes import printable


@click.command()
@click.argument("action", type=click.Choice(["acknowledge", "reset"]), metavar="acknowledge|reset")
@click.argument("state", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def alarm(action: str, state: Path) -> None:
    """Acknowledge or reset the open alarm of a watch.

    STATE is the watch's --state. An acknowledged alarm stays open, and counts as seen until it
    worsens. A reset one is cleared, and is raised anew if the abnormal sound lasts.
    """
    from asdpool.watch.events import clock
    from asdpool.watch.requests import leave_request

    raised = leave_request(state, action)
    click.echo(f"The alarm since {clock(raised.began)} UTC: {printable(raised['text'])}")
    click.echo(f"A running watch will {action} it at once, and a stopped one when it starts.")
