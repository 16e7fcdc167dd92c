"""The plots and the page of `sweep`."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from asdpool.common.clips import PART_NAMES
from asdpool.report.page import render
from asdpool.report.plots import COLOURS, GREY, canvas, encode, label, svg_url
from asdpool.report.tables import Table
from asdpool.search.curves import Curve, HeatMap
from asdpool.search.tables import family_name

_LINES: dict[str, Literal["-", "--", ":"]] = {"dev": "-", "eval": "--", "unknown": ":"}
_WIDTH, _COLUMNS = 10.6, 4
_MOST_ROWS, _MOST_TICKS = 150, 80


def sweep_page(
    summary: str,
    notes: Sequence[str],
    tables: Sequence[Table],
    figure_1: bytes | None,
    heat_maps: Sequence[tuple[str, bytes]],
    more: Sequence[tuple[str, str, bytes]],
) -> str:
    """The tables, Figure 1 and a heat map for each encoder."""
    figures = [
        (
            f"Machines by setting: {encoder}",
            "Colour is the machine's official score less its mean over these settings, in points; "
            "the number after its name is that mean. A dot marks its best setting, which is chosen "
            "with its own labels and so is no fair result.",
            svg_url(plot),
        )
        for encoder, plot in heat_maps
    ]
    figures[:0] = [(title, caption, svg_url(plot)) for title, caption, plot in more]
    if figure_1:
        caption = (
            "Official score as a ratio to mean pooling: geometric means over the data sets, for "
            "each kind of part apart. Other parameters stay at the family's best setting."
        )
        figures.insert(
            0, ("Figure 1. Sensitivity to the hyperparameters", caption, svg_url(figure_1))
        )
    return render("sweep.html", summary=summary, notes=notes, tables=tables, figures=figures)


def draw_figure_1(curves: Sequence[Curve]) -> bytes:
    """One panel for each hyperparameter, one colour for each encoder."""
    from matplotlib.lines import Line2D
    from matplotlib.ticker import MaxNLocator

    panels = list(dict.fromkeys((curve.family, curve.parameter) for curve in curves))
    encoders = list(dict.fromkeys(curve.encoder for curve in curves))
    colours = {name: COLOURS[number % len(COLOURS)] for number, name in enumerate(encoders)}
    keys = [Line2D([], [], color=colours[name], label=f" {label(name)}") for name in encoders] + [
        Line2D([], [], color=GREY, linestyle=_LINES[part], label=name)
        for part, name in PART_NAMES.items()
        if any(curve.part == part for curve in curves)
    ]
    rows, legend = -(-len(panels) // _COLUMNS), 0.2 * -(-len(keys) // _COLUMNS) + 0.1
    height = 2.8 * rows + legend
    with canvas(_WIDTH, height) as figure:
        for number, (family, parameter) in enumerate(panels):
            row, column = divmod(number, _COLUMNS)
            bottom = (2.8 * (rows - 1 - row) + 0.5) / height
            axes = figure.add_axes((0.065 + 0.24 * column, bottom, 0.19, 2.0 / height))
            axes.axhline(1.0, color=GREY, linewidth=0.6)
            for curve in curves:
                if (curve.family, curve.parameter) == (family, parameter):
                    style = _LINES[curve.part]
                    axes.plot(curve.values, curve.ratios, style, color=colours[curve.encoder])
            axes.set(title=family_name(family), xlabel=parameter)
            axes.set_ylabel("" if column else "ratio to mean pooling")
            axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
            axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        figure.legend(handles=keys, loc="upper center", ncols=_COLUMNS)
        return encode(figure)


def draw_heat_map(heat: HeatMap) -> bytes:
    """Each machine's gain over its own mean, under each setting."""
    figures = np.ma.masked_invalid(100 * heat.figures[:_MOST_ROWS])
    means = figures.mean(axis=1).filled(np.nan)
    gains = figures - means[:, None]
    reach = max(float(np.abs(gains.filled(0)).max()), 0.1)
    body = max(0.22 * len(figures), 0.6)
    height = body + 1.5
    with canvas(_WIDTH, height) as figure:
        axes = figure.add_axes((0.25, 1.4 / height, 0.67, body / height))
        image = axes.imshow(
            gains, cmap="RdBu", vmin=-reach, vmax=reach, aspect="auto", interpolation="none"
        )
        axes.plot(
            figures.argmax(axis=1), range(len(figures)), ".", color="black", mec="white", ms=9
        )
        names = [
            f"{label(name, 34)} ({mean:.1f})"
            for name, mean in zip(heat.machines, means, strict=False)
        ]
        axes.set_yticks(range(len(names)), names, fontsize=8)
        # Each family's ends and middle are named, which keeps the plot quick and legible.
        families = heat.families
        starts = [n for n, family in enumerate(families) if not n or family != families[n - 1]]
        ticks = sorted(
            {
                tick
                for start, stop in zip(starts, [*starts[1:], len(families)], strict=True)
                for tick in (start, (start + stop - 1) // 2, stop - 1)
            }
        )[:_MOST_TICKS]
        specs = [heat.specs[tick] for tick in ticks]
        axes.set_xticks(ticks, [label(spec, 24) for spec in specs], rotation=90, fontsize=7)
        for start in starts[1:_MOST_TICKS]:
            axes.axvline(start - 0.5, color="black", linewidth=0.5)
        bar = figure.add_axes((0.935, 1.4 / height, 0.012, min(body, 2.0) / height))
        figure.colorbar(image, bar, ticks=[-reach, 0, reach], format="%+.1f")
        return encode(figure)
