"""One look for all plots, drawn without a display and without touching the user's settings.

matplotlib is slow to import, so it is imported only when something is drawn.
"""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from asdpool.common.escapes import printable_lines

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#56b4e9", "#e69f00", "#000000")
BLUE, ORANGE, GREEN, PINK = COLOURS[:4]
GREY = "#8a8f98"

_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titley": 1.0,
    "axes.formatter.useoffset": False,
    "font.size": 9,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "legend.frameon": False,
    "svg.fonttype": "none",  # the browser sets the text, in any script
    "svg.hashsalt": "asdpool",  # the same plot gives the same bytes
    "text.parse_math": False,  # a dollar sign in a name stays one
    "text.usetex": False,
}


@contextmanager
def canvas(width: float, height: float) -> Iterator["Figure"]:
    """A figure, in inches, to draw and to save inside the block.

    Callers set margins themselves, as automatic layout doubles the time of a plot.
    """
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure((width, height))


def encode(figure: "Figure", kind: str = "svg", title: str | None = None) -> bytes:
    """The figure as the content of an SVG, PNG or JPEG file."""
    buffer = io.BytesIO()
    metadata: dict[str, str | None] = {"Title": title} if title else {}
    metadata |= {"Date": None} if kind == "svg" else {}
    figure.savefig(buffer, format=kind, dpi=120, metadata=metadata or None)
    content = buffer.getvalue()
    return printable_lines(content.decode()).encode() if kind == "svg" else content


def label(text: str, most: int = 40) -> str:
    """A name that is short enough for a plot, and has no character that XML forbids."""
    text = "".join(letter if letter.isprintable() else "?" for letter in text)
    return text if len(text) <= most else f"{text[: most // 2 - 1]}…{text[-most // 2 :]}"
