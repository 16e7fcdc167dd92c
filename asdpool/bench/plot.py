"""The plot of `bench`."""

from collections.abc import Sequence

from asdpool.bench.measure import Row
from asdpool.report.plots import BLUE, GREY, ORANGE, canvas, encode


def draw_ratios(rows: Sequence[Row]) -> bytes:
    """One bar for each ratio, with a tick at its target."""
    height = 0.22 * len(rows) + 0.8
    with canvas(11, height) as figure:
        axes = figure.add_axes((0.53, 0.6 / height, 0.43, 1 - 0.7 / height))
        for number, row in enumerate(rows):
            colour = {True: BLUE, False: ORANGE, None: GREY}[row.met]
            axes.barh(number, row.ratio, height=0.7, color=colour)
            reach = max(row.ratio, row.target or 0.0)
            axes.text(1.08 * reach, number, f"{row.ratio:.2f}", va="center", fontsize=8)
            if row.target:
                axes.plot(row.target, number, "<" if row.at_most else "|", color="black")
        axes.set_yticks(
            range(len(rows)), [f"{row.work} / {row.against}" for row in rows], fontsize=8
        )
        axes.set(xscale="log", xlim=(0.1, 2 * max(10, *(row.ratio for row in rows))))
        axes.set(
            ylim=(len(rows) - 0.4, -0.6), xlabel="ratio (| least and < most allowed; orange missed)"
        )
        axes.xaxis.set_major_formatter("{x:g}")
        return encode(figure)
