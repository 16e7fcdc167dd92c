"""The timeline, spectrograms and sounds of the page, as data URLs of a bounded size."""

import io
from collections.abc import Sequence
from itertools import accumulate
from pathlib import PurePath

import numpy as np
import soundfile
from numpy.typing import NDArray

from asdpool.audio.waves import resample
from asdpool.detector.alarms.events import Detection, Reason
from asdpool.detector.signal.sensor import Wave
from asdpool.detector.signal.summary import decibels, power_frames
from asdpool.encoders.filterbanks import htk_filters, htk_mel
from asdpool.report.page import data_url
from asdpool.report.plots import BLUE, GREY, ORANGE, PINK, canvas, encode, label

_MELS, _RANGE_DB, _MARK = 128, 60.0, "#00e5ff"
_MOST_NAMES = 8
_UNITS = {"hours": 3600, "minutes": 60}
_SHADES = {"silent": "black", "clipped": PINK, "quiet": ORANGE, "off": GREY}


def timeline(heard: Sequence[Detection]) -> str:
    """Every window's score against the threshold, with the recordings one after another."""
    *offsets, total = accumulate((found.timeline[-1].end for found in heard), initial=0.0)
    unit, length = next((pair for pair in _UNITS.items() if total >= 3 * pair[1]), ("seconds", 1))
    rows = [
        ((offset + part.start) / length, (offset + part.end) / length, part.score, found.threshold)
        for offset, found in zip(offsets, heard, strict=True)
        for part in found.timeline
    ]
    start, end, score, bar = np.array(rows, float).T  # NaN where there is no score
    faults = np.array([part.fault for found in heard for part in found.timeline])
    with canvas(11, 2.7) as figure:
        axes = figure.add_axes((0.06, 0.17, 0.79, 0.73))
        axes.step([*start, end[-1]], [*bar, bar[-1]], "k--", lw=1, where="post", label="threshold")
        for chosen, colour, name in ((score > bar, ORANGE, "above"), (score <= bar, BLUE, "below")):
            lines = score[chosen], start[chosen], end[chosen]
            axes.hlines(*lines, colour, label=name, lw=2.5, capstyle="round")
        for fault, colour in _SHADES.items():
            if spans := np.column_stack([start, end - start])[faults == fault].tolist():
                height = axes.get_xaxis_transform()
                axes.broken_barh(spans, (0, 1), transform=height, color=(colour, 0.3), label=fault)
        for offset, found in zip(offsets, heard, strict=True) if len(heard) <= _MOST_NAMES else ():
            axes.axvline(offset / length, color=GREY, linewidth=0.5)
            if (room := int(130 * found.timeline[-1].end / total)) >= 8:
                name, place = label(PurePath(found.path).name, room), (offset / length, 1.03)
                axes.annotate(name, place, xycoords=("data", "axes fraction"), size=8)
        # One violent fault must not flatten all that lies near the threshold.
        if (np.abs(score) > 10 * (near := max(np.abs(bar).max(), 0.1))).any():
            axes.set_yscale("symlog", linthresh=10 ** np.floor(np.log10(near)))
            axes.yaxis.set_major_formatter("{x:g}")
        axes.set(xlabel=f"{unit} of sound", ylabel="score", xlim=(0, total / length), ymargin=0.08)
        axes.legend(loc="upper left", bbox_to_anchor=(1.0, 1.0))
        return data_url(encode(figure, "png"), "image/png")


def mel_image(wave: Wave, rate: int) -> NDArray[np.float64]:
    """Decibels of (mels, time)."""
    size = 2 * round(0.024 * rate)
    power = power_frames(np.pad(wave, size // 4), size)
    return decibels(power @ htk_filters(_MELS, size, rate)[:-1]).T


def spectrogram(
    wave: Wave, rate: int, start: float, top: float, reason: Reason, *, mark_time: bool
) -> str:
    """An excerpt from `start`, with the reason's band marked. `top` is the brightest level."""
    from matplotlib.patches import Rectangle  # a watch plays sounds without matplotlib

    end, ceiling = start + len(wave) / rate, float(htk_mel(rate / 2))
    with canvas(5.2, 2.8) as figure:
        axes = figure.add_axes((0.125, 0.16, 0.85, 0.81))
        image, extent = mel_image(wave, rate)[::-1], (start, end, 0, ceiling)
        axes.imshow(image, "magma", aspect="auto", extent=extent, clim=(top - _RANGE_DB, top))
        low, high = htk_mel([reason.low_hz or 0.0, reason.high_hz or rate / 2])
        # A tone's band is thinner than the lines, which would hide it.
        low, high = low - ceiling / 80, high + ceiling / 80
        axes.hlines([low, high], start, end, _MARK, "dotted", linewidth=0.7)
        if mark_time:
            margin = (end - start) / 100  # so that the frame does not hide a click
            corner, width = (reason.start - margin, low), reason.end - reason.start + 2 * margin
            axes.add_patch(Rectangle(corner, width, high - low, fill=False, color=_MARK, lw=1.5))
        ticks = [hertz for hertz in (0, *(250 * 2**n for n in range(10))) if hertz <= rate / 2]
        axes.set_yticks(htk_mel(ticks), [str(hertz) for hertz in ticks])
        axes.set(xlabel="seconds", ylabel="Hz", xlim=(start, end), ylim=(0, ceiling))
        return data_url(encode(figure, "jpeg"), "image/jpeg")


def playable(wave: Wave, rate: int) -> str:
    """MP3, which every browser plays, at a constant rate that bounds its size."""
    buffer = io.BytesIO()
    playback = 16_000 if rate <= 16_000 else 32_000 if rate <= 32_000 else 48_000
    codec = {"format": "MP3", "bitrate_mode": "CONSTANT", "compression_level": 0.75}
    soundfile.write(buffer, resample(wave, rate, playback), playback, **codec)
    return data_url(buffer.getvalue(), "audio/mpeg")
