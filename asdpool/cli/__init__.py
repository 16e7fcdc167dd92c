"""The command line. It parses and prints; every job that it runs is a library function.

Modules here import the library inside their commands, so that ``--help`` is instant.
"""

from asdpool.cli.app import main

__all__ = ["main"]
