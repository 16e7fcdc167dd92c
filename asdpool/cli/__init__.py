"""The command line. It parses and prints; every job that it runs is a library function.

Modules here import the library inside their commands, so that ``--help`` is instant.
"""

import os
import signal
import sys
from typing import NoReturn

__all__ = ["main"]


def main() -> NoReturn:
    """Run the command in ``sys.argv``, and exit with its status."""
    if sys.argv[1:2] == ["watch"]:  # SIGTERM must give status 0 during the imports too
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    from asdpool.cli import app

    app.main()
