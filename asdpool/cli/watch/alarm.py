"""The command that answers a watch's alarm."""

from pathlib import Path
from typing import Any

import click

from asdpool.common.errors import AsdpoolError
from asdpool.common.escapes import printable


@click.command()
@click.argument("action", type=click.Choice(["acknowledge", "reset"]), metavar="acknowledge|reset")
@click.argument("state", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def alarm(action: str, state: Path) -> None:
    """Acknowledge or reset the open alarm of a watch.

    STATE is the watch's --state. An acknowledged alarm stays open, and counts as seen until it
    worsens. A reset one is cleared, and is raised anew if the abnormal sound lasts.
    """
    from asdpool.watch.requests import request_file
    from asdpool.watch.state import StateFile

    (stored := StateFile(state, Path(), None)).load()
    lines = stored.get("engine", dict[str, Any], {}).get("open", [])
    if not (raised := next((line for line in lines if line["type"] == "raised"), None)):
        raise AsdpoolError(f"{state} has no open alarm to {action}")
    request_file(state, action, raised["alarm"]).touch()
    click.echo(f"The alarm since {raised['since']}, last reported as: {printable(raised['text'])}")
    click.echo(f"A running watch will {action} it at once, and a stopped one when it starts.")
