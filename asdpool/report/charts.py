"""Line and dot charts, written as SVG. Importing matplotlib alone takes longer than a report."""

import math
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asdpool.report.plots import BLUE, GREY
from asdpool.report.tables import Change

MOST_ROWS = 150  # in one plot
ROW = 22  # pixels, of an axis with named rows
MARKS = ("dot", "square", "diamond", "triangle", "cross")
_LETTER, _LINE, _PAGE = 7.4, 18, 1050  # pixels: of a letter, a legend's line, a row of panels
# The path that is drawn at each point, or None to join the points, and its attributes.
_STYLES = {
    "solid": (None, ""),
    "dashed": (None, 'stroke-dasharray="7 4"'),
    "dotted": (None, 'stroke-dasharray="2 3"'),
    "thin": (None, 'stroke-width="1"'),
    "area": (None, 'stroke-width="0" fill="currentColor" opacity=".13"'),
    "cell": (None, f'stroke-width="{ROW}" shape-rendering="crispEdges"'),
    "dot": ("h0", 'stroke-width="7" stroke-linecap="round"'),
    "faint dot": ("h0", 'stroke-width="5" stroke-linecap="round" opacity=".7"'),
    "square": ("h0", 'stroke-width="6" stroke-linecap="square"'),
    "diamond": ("m-4 0l4-4 4 4-4 4z", 'fill="currentColor"'),
    "triangle": ("m-3 2h6l-3-5z", 'fill="currentColor"'),
    "cross": ("m-3-3l6 6m0-6l-6 6", ""),
    "ring": ("m-6 0a6 6 0 0 0 12 0a6 6 0 0 0-12 0", 'stroke-width="1.3"'),
}


class Series(NamedTuple):
    """Points in one style. NaN breaks a line, and a `name` puts it in the legend."""

    x: Any
    y: Any
    colour: str
    style: str = "solid"
    name: str = ""


class Axis(NamedTuple):
    """By default it spans the series, and has round numbers for ticks."""

    length: float
    title: str = ""
    ticks: Mapping[Any, str] | None = None
    limits: tuple[float, float] | None = None


class Panel(NamedTuple):
    x: Axis
    y: Axis
    series: Sequence[Series]
    title: str = ""


def rows_axis(names: Sequence[str], row: float = ROW) -> Axis:
    """Named rows, from 0 at the top."""
    return Axis(row * len(names), "", dict(enumerate(names)), (len(names) - 0.5, -0.5))


def draw(*panels: Panel) -> bytes:
    """An SVG file of the panels, side by side as far as they fit a page.

    Users' names in them must have passed `plots.label`.
    """
    groups, left, top, width, height = [], 0.0, 0.0, 0.0, 0.0
    for panel in panels:
        markup, across, down = _panel(panel)
        if left + across > _PAGE:
            left, top = 0, height
        groups.append(f'<g transform="translate({left:.0f} {top:.0f})">{markup}</g>')
        left += across
        width, height = max(width, left), max(height, top + down)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height:.0f}" '
        f'viewBox="0 0 {width:.0f} {height:.0f}" font-family="DejaVu Sans, Verdana, sans-serif" '
        f'font-size="11.5" stroke-width="2" style="background:#fff">\n{"".join(groups)}</svg>\n'
    ).encode()


def draw_changes(rows: Sequence[tuple[str, Change | None, bool]], meaning: str) -> bytes:
    """A named row for each change and its interval, black if it stands out. None is drawn at 0."""
    rows = rows[:MOST_ROWS]
    series = [Series([0, 0], [-0.5, len(rows) - 0.5], GREY, "thin")]
    for row, (_, change, stands_out) in enumerate(rows):
        colour, mark = ("black", "diamond") if stands_out else (BLUE, "dot")
        x = 100 * np.array([change.low, change.value, change.high] if change else [0, 0, 0])
        series += [Series(x, [row] * 3, colour), Series(x[1:2], [row], colour, mark)]
    return draw(Panel(Axis(500, meaning), rows_axis([name for name, _, _ in rows]), series))


def _panel(panel: Panel) -> tuple[str, float, float]:
    """Its markup, and its width and height with the margins that its texts need."""
    (x_of, x_ticks), (y_of, y_ticks) = (
        _scale(axis, np.concatenate([series[side] for series in panel.series]), upwards=side == 1)
        for side, axis in enumerate(panel[:2])
    )
    width, height, across, down = panel.x.length, panel.y.length, *map(_width, (x_ticks, y_ticks))
    upright = across * len(x_ticks) > 1.2 * width
    left, top = down + 12 + 18 * bool(panel.y.title), 10 + 18 * bool(panel.title)
    bottom = height + (across if upright else 12) + 14 + 20 * bool(panel.x.title)
    parts = [_path(x_of(s.x), y_of(s.y), s) for s in panel.series]
    ticks = [f"M{x:.1f} {height}v4" for x in x_ticks] + [f"M0 {y:.1f}h-4" for y in y_ticks]
    frame = f"M0 0V{height}H{width}{''.join(ticks)}"
    parts.append(f'<path d="{frame}" fill="none" stroke="#000" stroke-width="1"/>')
    for x, text in x_ticks.items():
        place = (x, height + 8, "end", -90) if upright else (x, height + 14, "middle", 0)
        parts.append(_text(text, *place))
    parts += [_text(text, -8, y, "end") for y, text in y_ticks.items()]
    parts += [_text(panel.title, width / 2, -16), _text(panel.x.title, width / 2, bottom - 13)]
    parts.append(_text(panel.y.title, 9 - left, height / 2, turn=-90))
    named = {_LINE * n + 6: s for n, s in enumerate(s for s in panel.series if s.name)}
    for y, series in named.items():
        xs = np.array([29.0] if _STYLES[series.style][0] else [18.0, 40.0]) + width
        parts += [_path(xs, xs * 0 + y, series), _text(series.name, width + 46, y, "start")]
    right = 14 + (_width({y: s.name for y, s in named.items()}) + 40 if named else 0)
    markup = f'<g transform="translate({left:.0f} {top})">{"".join(parts)}</g>\n'
    return markup, left + width + right, top + max(bottom, _LINE * len(named))


def _scale(axis: Axis, values: NDArray[Any], *, upwards: bool) -> tuple[Any, dict[float, str]]:
    """The function from values to pixels, and the ticks' texts by their pixels."""
    finite = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    margin = np.ptp(finite) / 20 if np.ptp(finite) > 1e-9 * abs(finite[0]) else abs(finite[0]) / 20
    low, high = axis.limits or (finite.min() - (margin or 1), finite.max() + (margin or 1))

    def pixels(values: Any) -> Any:
        share = (np.asarray(values, float) - low) / (high - low)
        return axis.length * (1 - share if upwards else share)

    ticks = axis.ticks or dict(
        round_numbers(low, high, max(axis.length / (32 if upwards else 48), 5))
    )
    return pixels, {float(pixels(value)): text for value, text in ticks.items()}


def round_numbers(low: float, high: float, most: float) -> Iterator[tuple[float, str]]:
    """Up to about `most` ticks, with their texts."""
    unit = 10.0 ** math.floor(math.log10((high - low) / most))
    step = next(unit * size for size in (1, 2, 5, 10, 20) if unit * size * most >= high - low)
    for count in range(math.ceil(low / step), math.floor(high / step) + 1):
        yield count * step, f"{count * step:.11g}"


def path_through(xs: NDArray[Any], ys: NDArray[Any], mark: str | None = None) -> str:
    """An SVG path with a mark at each point, or else a line that breaks at NaN."""
    known = np.isfinite(xs + ys)
    joined = np.r_[False, known][:-1] & (mark is None)
    points = zip(xs[known].tolist(), ys[known].tolist(), joined[known].tolist(), strict=True)
    steps = (f"M{{:.1f}} {{:.1f}}{mark or 'h0'}", "L{:.1f} {:.1f}")
    return "".join(steps[goes_on].format(x, y) for x, y, goes_on in points)


def _path(xs: NDArray[Any], ys: NDArray[Any], series: Series) -> str:
    mark, attributes = _STYLES[series.style]
    colours = f'color="{series.colour}" stroke="currentColor" fill="none"'
    return f'<g {colours}><path d="{path_through(xs, ys, mark)}" {attributes}/></g>\n'


def _text(text: str, x: float, y: float, anchor: str = "middle", turn: int = 0) -> str:
    place = f'transform="translate({x:.1f} {y:.1f}) rotate({turn})" y="4" text-anchor="{anchor}"'
    return f"<text {place}>{escape(text, quote=False)}</text>\n" if text else ""


def _width(texts: Mapping[Any, str]) -> float:
    """In pixels, generously. A letter outside ASCII may be twice as wide."""
    sizes = (2 * len(text) - sum(map(str.isascii, text)) for text in texts.values())
    return _LETTER * max(sizes, default=0)
