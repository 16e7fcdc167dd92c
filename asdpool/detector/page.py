"""The report of `detect`: each alarm beside its nearest normal recording, to see and to hear."""

import io
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from matplotlib.patches import Rectangle
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from asdpool.common.errors import ClipError
from asdpool.detector.events import Detection, Event, Reason
from asdpool.detector.listing import describe_reason, detections_table, span
from asdpool.extract.audio import open_recording
from asdpool.extract.channels import check_channel, select_channel, used_channels
from asdpool.extract.encoders import filterbanks
from asdpool.extract.waves import resample
from asdpool.report.page import data_url, render
from asdpool.report.plots import canvas, encode

_MOST_ALARMS = 20  # each takes about a megabyte
_MOST_SECONDS = 30.0
_MELS, _RANGE_DB = 128, 60.0
_MARK = "#00e5ff"

Wave = NDArray[np.float32]


@dataclass(frozen=True)
class _Side:
    caption: str
    image: str | None = None
    audio: str | None = None


class _Place(NamedTuple):
    file: Path | None
    start: float
    seconds: float


def detections_page(
    detections: Sequence[Detection],
    *,
    description: str,
    channel: str,
    rate: int,
    csv_rate: int | None,
) -> str:
    """The page for these verdicts. `channel` and `rate` are how the detector heard the files."""
    alarms = [(one, event) for one in detections for event in one.events if event.reason]
    alarms.sort(key=lambda pair: -(pair[1].score or 0.0))
    shown = [(one, event, event.reason) for one, event in alarms[:_MOST_ALARMS] if event.reason]
    places = [place for one, _, reason in shown for place in _places(one, reason)]
    waves = _excerpts(places, channel, rate, csv_rate)
    statuses = Counter(one.status for one in detections)
    return render(
        "detections.html",
        detector=description,
        counts=[
            (name, statuses[name])
            for name in ("alarm", "sensor-fault", "error", "normal")
            if statuses[name] or name == "alarm"
        ],
        alarms=[_alarm(one, event, reason, waves, rate) for one, event, reason in shown],
        unshown=max(0, len(alarms) - _MOST_ALARMS),
        table=detections_table(detections),
    )


def _places(detection: Detection, reason: Reason) -> tuple[_Place, _Place]:
    """The stretch around an alarm, and as much of the nearest normal recording."""
    seconds = min(reason.window_end - reason.window_start, _MOST_SECONDS)
    start = max(reason.window_start, min(reason.start - seconds / 2, reason.window_end - seconds))
    own = _Place(Path(detection.path), start, seconds)
    return own, _Place(reason.nearest_file, reason.nearest_start, seconds)


def _alarm(
    detection: Detection, event: Event, reason: Reason, excerpts: Mapping[_Place, Wave], rate: int
) -> dict[str, object]:
    places = _places(detection, reason)
    captions = ["This recording", f"Nearest normal recording: {reason.nearest}"]
    waves = [excerpts.get(place) for place in places]
    found = [wave for wave in waves if wave is not None]
    top = max((np.quantile(_mel_image(wave, rate), 0.999) for wave in found), default=0.0)
    peak = max((float(np.abs(wave).max()) for wave in found), default=0.0) or 1.0
    sides = [
        _Side(f"{caption} (its file is not available, so it cannot be shown)")
        if wave is None
        else _Side(
            caption,
            _spectrogram(wave, rate, place.start, float(top), reason, mark_time=number == 0),
            _playable(0.9 * wave / peak, rate),
        )
        for number, (caption, place, wave) in enumerate(zip(captions, places, waves, strict=True))
    ]
    return {
        "title": detection.path,
        "summary": f"Alarm at {span(event.start, event.end)}, score {event.score:.2f}, p-value "
        f"{event.p_value:.3g}. Listen at {describe_reason(reason)}.",
        "sides": sides,
    }


def _excerpts(
    places: Sequence[_Place], channel: str, rate: int, csv_rate: int | None
) -> dict[_Place, Wave]:
    """The places that can still be read. Few formats seek exactly, so each file is read once."""
    waves = {}
    for file in {place.file for place in places if place.file}:
        with suppress(ClipError), open_recording(file, csv_rate) as recording:
            check_channel(channel, recording.channels)
            used = used_channels(channel, recording.channels)
            own, held, at = recording.sample_rate, recording.read(0), 0  # `held` starts at `at`
            for place in sorted({place for place in places if place.file == file}):
                start, count = round(place.start * own), round(place.seconds * own)
                while at + len(held) < start + count and len(new := recording.read(count)):
                    passed = min(len(held), start - at)
                    held, at = np.concatenate([held[passed:], new]), at + passed
                samples = held[start - at :][:count]
                samples = samples[np.isfinite(samples[:, used]).all(axis=1)]
                if len(samples) > own // 20:
                    wave = select_channel(samples, channel, own)
                    # An offset such as gravity would drown the sound, in the player too.
                    waves[place] = resample(wave - wave.mean(), own, rate)
    return waves


def _mel_image(wave: Wave, rate: int) -> NDArray[np.float64]:
    """Decibels of (mels, time), with a finer hop than the encoders' so that clicks show."""
    size = 2 * round(0.024 * rate)
    frames = sliding_window_view(np.pad(wave, size // 2), size)[:: size // 4]
    power = np.abs(np.fft.rfft(frames * filterbanks.periodic_hann(size))) ** 2
    return np.asarray(10 * np.log10(power @ filterbanks.htk_filters(_MELS, size, rate) + 1e-10).T)


def _spectrogram(
    wave: Wave, rate: int, start: float, top: float, reason: Reason, *, mark_time: bool
) -> str:
    end, ceiling = start + len(wave) / rate, float(filterbanks.htk_mel(rate / 2))
    with canvas(5.2, 2.8) as figure:
        axes = figure.add_axes((0.125, 0.16, 0.85, 0.81))
        axes.imshow(
            _mel_image(wave, rate),
            extent=(start, end, 0, ceiling),
            origin="lower",
            aspect="auto",
            cmap="magma",
            vmin=top - _RANGE_DB,
            vmax=top,
        )
        low, high = filterbanks.htk_mel([reason.low_hz or 0.0, reason.high_hz or rate / 2])
        for edge in (low, high):
            axes.axhline(edge, color=_MARK, linewidth=0.7, linestyle=":")
        if mark_time:
            margin = (end - start) / 100  # so that the frame does not hide a click
            corner, width = (reason.start - margin, low), reason.end - reason.start + 2 * margin
            axes.add_patch(Rectangle(corner, width, high - low, fill=False, color=_MARK, lw=1.5))
        ticks = [hertz for hertz in (0, *(250 * 2**n for n in range(10))) if hertz <= rate / 2]
        axes.set_yticks(filterbanks.htk_mel(ticks), [str(hertz) for hertz in ticks])
        axes.set(xlabel="seconds", ylabel="Hz", xlim=(start, end), ylim=(0, ceiling))
        return data_url(encode(figure, "png"), "image/png")


def _playable(wave: Wave, rate: int) -> str:
    buffer, playback = io.BytesIO(), min(rate, 48_000)
    soundfile.write(buffer, resample(wave, rate, playback), playback, "PCM_16", format="WAV")
    return data_url(buffer.getvalue(), "audio/wav")
