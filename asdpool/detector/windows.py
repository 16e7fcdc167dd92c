"""Recordings of any length as a stream of pooled windows, in constant memory."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from asdpool.common.errors import AsdpoolError, ClipError
from asdpool.common.threads import map_ahead, serial_blas, thread_count
from asdpool.detector.inputs import ArrayRecording, Input
from asdpool.detector.loudness import Loudness
from asdpool.detector.sensor import Fault, sensor_fault
from asdpool.detector.sketch import Sketch, sketch
from asdpool.detector.sources import Ears
from asdpool.detector.summary import Sound
from asdpool.extract.audio import Recording
from asdpool.extract.channels import check_channel, select_channel, used_channels
from asdpool.pipeline.recipes import Pooler
from asdpool.pipeline.vectors import Vectors, pool_sources

MIN_WINDOW, MAX_WINDOW = 0.1, 600.0
_MOST_OVERLAP = 100


@dataclass(frozen=True)
class Windowing:
    """How recordings are cut, in seconds, and which channel is heard."""

    window: float
    hop: float
    channel: str

    def __post_init__(self) -> None:
        if not MIN_WINDOW <= self.window <= MAX_WINDOW:
            raise AsdpoolError(
                f"a window is from {MIN_WINDOW} to {MAX_WINDOW:g} s long, not {self.window}"
            )
        if not self.window / _MOST_OVERLAP <= self.hop <= self.window:
            raise AsdpoolError(
                f"the hop must be from 1/{_MOST_OVERLAP} of the window to the whole of it "
                f"({self.window:g} s), not {self.hop}"
            )


@dataclass(frozen=True)
class Stop:
    """Why the machine is taken not to run throughout a window."""

    kind: Literal["off", "start-stop"]
    below: float  # the quietest running sound, in dB
    known: bool  # from recordings of the stopped machine, not just from the level
    sure: bool  # that this is no machine that has only become quieter


@dataclass(frozen=True)
class Window:
    """One stretch of a recording, with one row of vectors for each fused pooling."""

    start: float
    end: float
    fault: Fault | None
    frames: NDArray[np.float32]  # of the first layer
    vectors: list[Vectors]
    sketch: Sketch | None  # of a recording's first window
    wave: NDArray[np.float32]
    rate: int  # the recording's
    encoder_rate: int
    loudness: Loudness  # as recorded, even where the gain is ignored
    stop: Stop | None = None

    def sound(self) -> Sound:
        """What a reason is made from. Only references and abnormal windows need it."""
        return Sound.of(self.wave, self.rate, self.encoder_rate)


@dataclass(eq=False)
class Take:
    """What is learnt about a recording while its windows are read. An `error` cuts it short."""

    source: Input
    fingerprint: str = ""  # of the samples, so the same in any lossless format
    sample_rate: int = 0
    lossy: bool = False
    note: str | None = None
    error: str | None = None


@dataclass(frozen=True)
class Cut:
    """A window's samples, (time, channels), from `start` in samples."""

    start: int
    samples: NDArray[np.float32]
    rate: int
    own_scale: bool


def stream_takes(
    inputs: Iterable[Input],
    ears: Ears,
    windowing: Windowing,
    poolers: Sequence[Pooler],
    csv_rate: int | None = None,
) -> Iterator[tuple[Take, Iterator[Window]]]:
    """Each input with its windows. Read all of them before looking at the take, or going on.

    Decoding overlaps with encoding, across inputs too if they are given as a list.
    """
    encoder = ears.encoder

    def analyse(item: tuple[Take, Cut | None]) -> tuple[Take, Window | None]:
        take, cut = item
        if cut is None:
            return take, None
        samples = cut.samples
        try:
            if not np.isfinite(samples).all():
                used = samples[:, used_channels(windowing.channel, samples.shape[1])]
                samples = samples[np.isfinite(used).all(axis=1)]
                if 2 * len(samples) < len(cut.samples):
                    return take, None
            wave = select_channel(samples, windowing.channel, cut.rate)
            with serial_blas:
                prepared = encoder.prepare(wave, cut.rate)
                signs = None if cut.start else sketch(wave, cut.rate)
                loudness = Loudness.of(prepared, encoder.info.sample_rate)
                if ears.ignore_gain:
                    wave, prepared = loudness.levelled(wave), loudness.levelled(prepared)
                frames = encoder.frames_of(prepared, ears.layers)
        except ClipError as error:
            take.error = str(error)
            return take, None
        vectors = pool_sources([[own] for own in frames], poolers, ["a window"])
        return take, Window(
            start=cut.start / cut.rate,
            end=(cut.start + len(cut.samples)) / cut.rate,
            fault=sensor_fault(samples, windowing.channel, cut.own_scale),
            frames=frames[0],
            vectors=[vectors[pooler] for pooler in poolers],
            sketch=signs,
            wave=wave,
            loudness=loudness,
            rate=cut.rate,
            encoder_rate=encoder.info.sample_rate,
        )

    threads = min(thread_count(), 8) if encoder.parallel_calls else 1
    # Reading ahead in an iterator would hold back a verdict until the next recording arrives.
    for batch in [inputs] if isinstance(inputs, Sequence) else ([one] for one in inputs):
        cuts = (cut for source in batch for cut in _cut_input(source, windowing, csv_rate))
        analysed = map_ahead(analyse, cuts, ahead=threads, threads=threads)
        for take, items in groupby(analysed, key=lambda item: item[0]):
            yield take, (window for _, window in items if window)


def _cut_input(
    source: Input, windowing: Windowing, csv_rate: int | None
) -> Iterator[tuple[Take, Cut | None]]:
    take, digest = Take(source), hashlib.sha256()
    try:
        with source.open(csv_rate) as recording:
            check_channel(windowing.channel, recording.channels)
            take.sample_rate, take.lossy = recording.sample_rate, recording.lossy
            used = used_channels(windowing.channel, recording.channels)
            for cut in cut_windows(recording, windowing):
                digest.update(cut.samples.data)
                if not take.error and not (finite := np.isfinite(cut.samples)[:, used]).all():
                    at = (cut.start + finite.all(axis=1).argmin()) / cut.rate
                    take.error = f"the samples contain NaN or infinity, first at {at:.2f} s"
                yield take, cut
    except ClipError as error:
        take.error = str(error)
        yield take, None
    except MemoryError:
        take.error = "it is too large for the free memory; cut it, or use shorter windows"
        yield take, None
    else:
        take.fingerprint, take.note = digest.hexdigest()[:32], recording.note


def cut_windows(recording: Recording | ArrayRecording, windowing: Windowing) -> Iterator[Cut]:
    """Whole windows, the last one moved back to end with the recording.

    Nothing is padded or left unheard. A recording shorter than a window is one window.
    """
    rate = recording.sample_rate
    size, hop = round(windowing.window * rate), math.ceil(windowing.hop * rate)
    start, samples = 0, recording.read(size)
    yield Cut(start, samples, rate, recording.own_scale)
    while len(samples) == size and len(new := recording.read(min(hop, size))):
        start, samples = start + len(new), np.concatenate([samples[len(new) :], new])
        yield Cut(start, samples, rate, recording.own_scale)
