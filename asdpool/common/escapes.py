"""Keeping control characters in users' names out of the terminal and of the files that we write."""

import re

_CONTROL = r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
_CODE = r"U\+([0-9A-F]{4})>"
_IN_LINE, _IN_CELL = re.compile(_CONTROL), re.compile(f"{_CONTROL}|<(?={_CODE})")


def printable(text: str) -> str:
    """For people: control characters as Python writes them, such as ``\\x1b``."""
    return _IN_LINE.sub(lambda match: ascii(match[0])[1:-1], text)


def printable_lines(text: str) -> str:
    """`printable`, but line feeds stay."""
    return "\n".join(map(printable, text.split("\n")))


def escape_cell(text: str) -> str:
    """For CSV, where a backslash parts folders: as ``<U+001B>``, which `unescape_cell` undoes."""
    return _IN_CELL.sub(lambda match: f"<U+{ord(match[0]):04X}>", text)


def unescape_cell(text: str) -> str:
    return re.sub(f"<{_CODE}", lambda match: chr(int(match[1], 16)), text) if "<" in text else text
