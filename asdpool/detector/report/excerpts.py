"""Short stretches of recordings, as pictures and sounds that are small enough for a page."""

import io
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from matplotlib.patches import Rectangle
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from asdpool.audio.channels import check_channel, select_channel, used_channels
from asdpool.audio.recording import open_recording
from asdpool.audio.waves import resample
from asdpool.common.errors import ClipError
from asdpool.detector.alarms.events import Reason
from asdpool.encoders import filterbanks
from asdpool.report.page import data_url
from asdpool.report.plots import canvas, encode

_MELS, _RANGE_DB = 128, 60.0
_MARK = "#00e5ff"

Wave = NDArray[np.float32]


class Excerpt(NamedTuple):
    file: Path | None
    start: float
    seconds: float


def read_excerpts(
    places: Sequence[Excerpt], channel: str, rate: int, csv_rate: int | None
) -> dict[Excerpt, Wave]:
    """The places that can still be read. Few formats seek exactly, so each file is read once."""
    waves = {}
    for file in {place.file for place in places if place.file}:
        with suppress(ClipError), open_recording(file, csv_rate) as recording:
            check_channel(channel, recording.channels)
            used = used_channels(channel, recording.channels)
            file_rate, held, at = (
                recording.sample_rate,
                recording.read(0),
                0,
            )  # `held` starts at `at`
            for place in sorted({place for place in places if place.file == file}):
                start, count = round(place.start * file_rate), round(place.seconds * file_rate)
                while at + len(held) < start + count and len(new := recording.read(count)):
                    passed = min(len(held), start - at)
                    held, at = np.concatenate([held[passed:], new]), at + passed
                samples = held[start - at :][:count]
                samples = samples[np.isfinite(samples[:, used]).all(axis=1)]
                if len(samples) > file_rate // 20:
                    wave = select_channel(samples, channel, file_rate)
                    # An offset such as gravity would drown the sound, in the player too.
                    waves[place] = resample(wave - wave.mean(), file_rate, rate)
    return waves


def mel_image(wave: Wave, rate: int) -> NDArray[np.float64]:
    """Decibels of (mels, time), with a finer hop than the encoders' so that clicks show."""
    size = 2 * round(0.024 * rate)
    frames = sliding_window_view(np.pad(wave, size // 2), size)[:: size // 4]
    power = np.abs(np.fft.rfft(frames * filterbanks.periodic_hann(size))) ** 2
    return np.asarray(10 * np.log10(power @ filterbanks.htk_filters(_MELS, size, rate) + 1e-10).T)


def spectrogram(
    wave: Wave, rate: int, start: float, top: float, reason: Reason, *, mark_time: bool
) -> str:
    end, ceiling = start + len(wave) / rate, float(filterbanks.htk_mel(rate / 2))
    with canvas(5.2, 2.8) as figure:
        axes = figure.add_axes((0.125, 0.16, 0.85, 0.81))
        axes.imshow(
            mel_image(wave, rate),
            extent=(start, end, 0, ceiling),
            origin="lower",
            aspect="auto",
            cmap="magma",
            vmin=top - _RANGE_DB,
            vmax=top,
        )
        low, high = filterbanks.htk_mel([reason.low_hz or 0.0, reason.high_hz or rate / 2])
        # A tone's band is thinner than the lines, which would hide it.
        low, high = low - ceiling / 80, high + ceiling / 80
        for edge in (low, high):
            axes.axhline(edge, color=_MARK, linewidth=0.7, linestyle=":")
        if mark_time:
            margin = (end - start) / 100  # so that the frame does not hide a click
            corner, width = (reason.start - margin, low), reason.end - reason.start + 2 * margin
            axes.add_patch(Rectangle(corner, width, high - low, fill=False, color=_MARK, lw=1.5))
        ticks = [hertz for hertz in (0, *(250 * 2**n for n in range(10))) if hertz <= rate / 2]
        axes.set_yticks(filterbanks.htk_mel(ticks), [str(hertz) for hertz in ticks])
        axes.set(xlabel="seconds", ylabel="Hz", xlim=(start, end), ylim=(0, ceiling))
        return data_url(encode(figure, "jpeg"), "image/jpeg")


def playable(wave: Wave, rate: int) -> str:
    """MP3, which every browser plays, at a constant rate that bounds its size."""
    buffer, playback = io.BytesIO(), 16_000 if rate <= 16_000 else 32_000
    soundfile.write(
        buffer,
        resample(wave, rate, playback),
        playback,
        format="MP3",
        bitrate_mode="CONSTANT",
        compression_level=0.75,
    )
    return data_url(buffer.getvalue(), "audio/mpeg")
