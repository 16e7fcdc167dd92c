"""The picture of every window's score against the threshold."""

from collections.abc import Sequence
from itertools import accumulate
from pathlib import PurePath

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, SymmetricalLogLocator

from asdpool.detector.alarms.events import Detection
from asdpool.detector.alarms.timeline import Stretch, Timeline
from asdpool.report.plots import BLUE, GREY, ORANGE, PINK, canvas, encode, label, svg_url

_MOST_NAMES = 8
_UNITS = (("hours", 3600), ("minutes", 60), ("seconds", 1))


def timeline_picture(detections: Sequence[Detection], threshold: float) -> str | None:
    """The recordings one after another. None if there is no window."""
    heard = [found for found in detections if found.timeline]
    if not heard:
        return None
    *starts, total = accumulate((found.timeline[-1].end for found in heard), initial=0.0)
    unit, length = next((pair for pair in _UNITS if total >= 3 * pair[1]), _UNITS[-1])
    stretches = Timeline(
        part._replace(
            start=(start + part.start) / length,
            end=(start + part.end) / length,
            threshold=threshold if detection.threshold is None else detection.threshold,
        )
        for start, detection in zip(starts, heard, strict=True)
        for part in detection.timeline
    ).stretches
    with canvas(11, 2.7) as figure:
        axes = figure.add_axes((0.06, 0.17, 0.79, 0.73))
        _draw(axes, stretches, threshold)
        if len(heard) <= _MOST_NAMES:
            for start, found in zip(starts, heard, strict=True):
                axes.axvline(start / length, color=GREY, linewidth=0.5)
                if (room := int(130 * found.timeline[-1].end / total)) >= 8:
                    name, place = label(PurePath(found.path).name, room), (start / length, 1.03)
                    axes.annotate(name, place, xycoords=("data", "axes fraction"), size=8)
        joined = f", with the {len(heard)} recordings one after another" * (len(heard) > 1)
        axes.set(xlabel=unit + joined, ylabel="score", xlim=(0, total / length))
        axes.legend(loc="upper left", bbox_to_anchor=(1.0, 1.0))
        return svg_url(encode(figure))


def _draw(axes: Axes, stretches: Sequence[Stretch], threshold: float) -> None:
    start, end, score, bar = np.array(
        [(part.start, part.end, part.score, part.threshold) for part in stretches], float
    ).T  # NaN where there is no score
    axes.plot([*start, end[-1]], [*bar, bar[-1]], "k--", lw=1, ds="steps-post", label="threshold")
    for chosen, colour, name in ((score > bar, ORANGE, "above"), (score <= bar, BLUE, "below")):
        if chosen.any():
            axes.hlines(
                score[chosen],
                start[chosen],
                end[chosen],
                colour,
                lw=2.5,
                capstyle="round",
                label=name,
            )
    for fault in dict.fromkeys(part.fault for part in stretches if part.fault):
        colour = {"silent": "black", "clipped": PINK}.get(fault, GREY)
        axes.broken_barh(
            [(part.start, part.end - part.start) for part in stretches if part.fault == fault],
            (0, 1),
            transform=axes.get_xaxis_transform(),
            color=(colour, 0.3),
            linewidth=0.5,
            label=fault,
        )
    # One violent fault must not flatten all that lies near the threshold.
    near = max(abs(threshold), 0.1)
    if (np.abs(score) > 10 * near).any():
        linear = 10 ** np.floor(np.log10(near))
        axes.set_yscale("symlog", linthresh=linear)
        axes.yaxis.set_major_locator(SymmetricalLogLocator(base=10, linthresh=linear, subs=(1, 3)))
        axes.yaxis.set_major_formatter("{x:g}")
    else:
        axes.yaxis.set_major_locator(MaxNLocator(5))
