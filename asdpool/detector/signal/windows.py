"""Recordings of any length as a stream of pooled windows, in constant memory."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from asdpool.audio.channels import check_channel, select_channel, used_channels
from asdpool.audio.recording import Recording
from asdpool.common.errors import AsdpoolError, ClipError
from asdpool.common.threads import map_ahead, serial_blas, thread_count
from asdpool.detector.signal.inputs import ArrayRecording, Input
from asdpool.detector.signal.layers import Ears
from asdpool.detector.signal.loudness import Loudness
from asdpool.detector.signal.sensor import Fault, sensor_fault
from asdpool.detector.signal.sketch import Sketch, sketch
from asdpool.detector.signal.summary import Sound
from asdpool.pipeline.recipes import Pooler
from asdpool.pipeline.vectors import Vectors, pool_sources

MIN_WINDOW, MAX_WINDOW = 0.1, 600.0
_MOST_OVERLAP = 100
WHOLE = 0.95  # of a window: a recording as long as this counts as a whole one
NO_SOUND = "the samples contain NaN, infinity or values beyond 1e32"


def is_sound(samples: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Which samples are numbers that float32 can add up."""
    return np.abs(samples) <= 1e32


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

    def holds(self, abnormal: bool) -> bool:
        """What sounds normal is no standstill, unless it matches a recording of one."""
        return abnormal or (self.known and self.kind == "off")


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
    borrowed: float = 0.0  # seconds before `start`, of earlier recordings, that were heard with it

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
    borrowed: int = 0  # the first samples, which are of earlier recordings

    @property
    def end(self) -> int:
        return self.start + len(self.samples)


class Joiner:
    """Fills up short recordings in a row to `seconds`, each with the sound that came before it.

    Fewer frames pool to a noisier vector, so on its own a short window scores as abnormal.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._last: Cut | None = None

    def fill(self, cut: Cut) -> Cut:
        """The next window, as it is to be analysed."""
        last, self._last, own = self._last, None, cut.samples
        size = round(self._seconds * cut.rate)
        if len(own) >= WHOLE * size or not is_sound(own).all():
            return cut
        if last and (last.rate, last.samples.shape[1]) == (cut.rate, own.shape[1]):
            count = len(before := last.samples[len(own) - size :])
            samples = np.concatenate([before, own])
            cut = replace(cut, start=cut.start - count, samples=samples, borrowed=count)
        self._last = cut
        return cut


def stream_takes(
    inputs: Iterable[Input],
    ears: Ears,
    windowing: Windowing,
    poolers: Sequence[Pooler],
    csv_rate: int | None = None,
    joiner: Joiner | None = None,
) -> Iterator[tuple[Take, Iterator[Window]]]:
    """Each input with its windows. Read all of them before looking at the take, or going on.

    Decoding overlaps with encoding, across inputs too if they are given as a list.
    """

    def analyse(item: tuple[Take, Cut | None]) -> tuple[Take, Window | None]:
        take, cut = item
        try:
            return take, analyse_cut(cut, ears, windowing.channel, poolers) if cut else None
        except ClipError as error:
            take.error = str(error)
            return take, None

    threads = min(thread_count(), 8) if ears.encoder.parallel_calls else 1
    # Reading ahead in an iterator would hold back a verdict until the next recording arrives.
    for batch in [inputs] if isinstance(inputs, Sequence) else ([one] for one in inputs):
        cuts = (cut for source in batch for cut in _cut_input(source, windowing, csv_rate))
        if joiner:
            cuts = ((take, cut and joiner.fill(cut)) for take, cut in cuts)
        analysed = map_ahead(analyse, cuts, ahead=threads, threads=threads)
        for take, items in groupby(analysed, key=lambda item: item[0]):
            yield take, (window for _, window in items if window)


def analyse_cut(cut: Cut, ears: Ears, channel: str, poolers: Sequence[Pooler]) -> Window | None:
    """Encode and pool one window. None if most of its samples are no sound."""
    samples, encoder = cut.samples, ears.encoder
    if not is_sound(samples).all():
        used = samples[:, used_channels(channel, samples.shape[1])]
        samples = samples[is_sound(used).all(axis=1)]
        if 2 * len(samples) < len(cut.samples):
            return None
    wave = select_channel(samples, channel, cut.rate)
    with serial_blas:
        prepared = encoder.prepare(wave, cut.rate)
        signs = None if cut.start else sketch(wave, cut.rate)
        loudness = Loudness.of(prepared, encoder.info.sample_rate)
        if ears.ignore_gain:
            wave, prepared = loudness.levelled(wave), loudness.levelled(prepared)
        frames = encoder.frames_of(prepared, ears.layers)
    vectors = pool_sources([[own] for own in frames], poolers, ["a window"])
    return Window(
        start=(cut.start + cut.borrowed) / cut.rate,
        end=cut.end / cut.rate,
        fault=sensor_fault(samples[cut.borrowed :], channel, cut.own_scale),
        frames=frames[0],
        vectors=[vectors[pooler] for pooler in poolers],
        sketch=signs,
        wave=wave,
        loudness=loudness,
        rate=cut.rate,
        encoder_rate=encoder.info.sample_rate,
        borrowed=cut.borrowed / cut.rate,
    )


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
                if not take.error and not (finite := is_sound(cut.samples)[:, used]).all():
                    at = (cut.start + finite.all(axis=1).argmin()) / cut.rate
                    take.error = f"{NO_SOUND}, first at {at:.2f} s"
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
    """All of a recording's windows."""
    cutter = Cutter(windowing, recording.sample_rate, recording.channels, recording.own_scale)
    while len(block := recording.read(cutter.wanted)):
        yield from cutter.push(block)
    yield from cutter.finish()


class Cutter:
    """Cuts blocks of any size into whole windows, the last one moved back to end with the sound.

    Nothing is padded or left unheard. Sound that is shorter than a window is one window.
    `start` is the number of the first sample.
    """

    def __init__(
        self, windowing: Windowing, rate: int, channels: int, own_scale: bool, start: int = 0
    ) -> None:
        self.windowing, self.form = windowing, (rate, channels, own_scale)
        self._size = round(windowing.window * rate)
        self._hop = min(self._size, math.ceil(windowing.hop * rate))
        self._last, self._new = np.zeros((0, channels), np.float32), bytearray()
        self.position = start  # of the next sample
        self.unheard = 0  # samples that are in no window yet

    @property
    def wanted(self) -> int:
        """The samples that the next window still lacks."""
        return (self._hop if len(self._last) else self._size) - self.unheard

    def push(self, block: NDArray[np.float32]) -> Iterator[Cut]:
        """The windows that a block of (time, channels) completes. The block is not kept."""
        while len(block):
            piece, block = block[: self.wanted], block[self.wanted :]
            self._new += np.ascontiguousarray(piece).data
            self.position, self.unheard = self.position + len(piece), self.unheard + len(piece)
            if not self.wanted:
                yield from self.finish()

    def finish(self) -> Iterator[Cut]:
        """The window that ends here, unless all has been heard."""
        rate, channels, own_scale = self.form
        if self.unheard:
            new = np.frombuffer(self._new, np.float32).reshape(-1, channels)
            kept = self._last[self.unheard :]
            self._last = np.concatenate([kept, new]) if len(kept) else new
            self._new, self.unheard = bytearray(), 0
            yield Cut(self.position - len(self._last), self._last, rate, own_scale)
