"""Recordings of any length as a stream of pooled windows, in constant memory."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from asdpool.common.errors import AsdpoolError, ClipError
from asdpool.common.threads import map_ahead, serial_blas, thread_count
from asdpool.detector.inputs import ArrayRecording, Input
from asdpool.detector.sensor import Fault, sensor_fault
from asdpool.detector.sketch import Sketch, sketch
from asdpool.experiment.engine import Member, Vectors, pool_members, rows_of
from asdpool.extract.audio import Recording
from asdpool.extract.channels import check_channel, select_channel
from asdpool.extract.encoders.base import Encoder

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
class Window:
    """One stretch of a recording, with one row of vectors for each fused pooling."""

    start: float
    end: float
    fault: Fault | None
    frames: NDArray[np.float32]
    vectors: list[Vectors]
    sketch: Sketch | None  # of a recording's first window


@dataclass(frozen=True)
class End:
    """Follows a recording's last window. With an `error`, its windows do not count."""

    source: Input
    fingerprint: str = ""  # of the samples, so the same in any lossless format
    sample_rate: int = 0
    caveat: str | None = None
    error: str | None = None


@dataclass(frozen=True)
class Cut:
    """A window's samples, (time, channels), from `start` in samples."""

    start: int
    samples: NDArray[np.float32]
    rate: int


def stream_windows(
    inputs: Sequence[Input], encoder: Encoder, windowing: Windowing, members: Sequence[Member]
) -> Iterator[Window | End]:
    """Each input's windows in order, then its `End`. Decoding overlaps with encoding."""

    def analyse(cut: Cut | End) -> Window | End | ClipError:
        if isinstance(cut, End):
            return cut
        try:
            wave = select_channel(cut.samples, windowing.channel, cut.rate)
            frames = encoder.embed(wave, cut.rate)
            if not np.isfinite(frames).all():
                raise ClipError("the encoder gives NaN or infinity for it")
        except ClipError as error:
            return error
        return Window(
            start=cut.start / cut.rate,
            end=(cut.start + len(cut.samples)) / cut.rate,
            fault=sensor_fault(cut.samples, windowing.channel),
            frames=frames,
            vectors=rows_of(pool_members([[frames]], members, ["a window"]), members),
            sketch=None if cut.start else sketch(wave, cut.rate),
        )

    threads = min(thread_count(), 8) if encoder.parallel_calls else 1
    cuts = (cut for source in inputs for cut in _cut_input(source, windowing))
    failure = None
    with serial_blas:
        for item in map_ahead(analyse, cuts, ahead=threads, threads=threads):
            if isinstance(item, ClipError):
                failure = str(item)
            elif isinstance(item, End) and failure:
                yield End(item.source, error=failure)
                failure = None
            else:
                yield item


def _cut_input(source: Input, windowing: Windowing) -> Iterator[Cut | End]:
    digest = hashlib.sha256()
    try:
        with source.open() as recording:
            check_channel(windowing.channel, recording.channels)
            for cut in cut_windows(recording, windowing):
                digest.update(cut.samples.data)
                yield cut
    except ClipError as error:
        yield End(source, error=str(error))
    else:
        yield End(source, digest.hexdigest()[:32], recording.sample_rate, recording.caveat)


def cut_windows(recording: Recording | ArrayRecording, windowing: Windowing) -> Iterator[Cut]:
    """Whole windows, the last one moved back to end with the recording.

    Nothing is padded or left unheard. A recording shorter than a window is one window.
    """
    rate = recording.sample_rate
    size, hop = round(windowing.window * rate), math.ceil(windowing.hop * rate)
    start, samples = 0, recording.read(size)
    yield Cut(start, samples, rate)
    while len(samples) == size and len(new := recording.read(min(hop, size))):
        start, samples = start + len(new), np.concatenate([samples[len(new) :], new])
        yield Cut(start, samples, rate)
