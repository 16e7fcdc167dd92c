"""A plot in a sweep's report."""

import math
from collections.abc import Mapping
from typing import NamedTuple

WIDTH = 10.6  # inches


class Figure(NamedTuple):
    """`files` are what is written beside the page, such as the plot itself and its numbers."""

    title: str
    caption: str
    svg: bytes
    files: Mapping[str, str | bytes]


def finite(value: float | None) -> float | None:
    """A number as CSV and JSON files hold it."""
    return float(value) if value is not None and math.isfinite(value) else None
