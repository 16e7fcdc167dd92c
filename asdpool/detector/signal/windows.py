"""Cutting sound into windows, and what is known of each."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from asdpool.audio.recording import Recording
from asdpool.audio.waves import ALL, select_channel, used_channels
from asdpool.common.errors import AsdpoolError
from asdpool.detector.signal.inputs import ArrayRecording
from asdpool.detector.signal.loudness import Loudness
from asdpool.detector.signal.sensor import Fault, Signs
from asdpool.detector.signal.summary import Sound, Summary
from asdpool.pipeline.vectors import Vectors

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

    def at_most(self, seconds: float) -> "Windowing":
        window = min(max(seconds, MIN_WINDOW), self.window)
        return replace(self, window=window, hop=min(self.hop, window))


@dataclass(frozen=True)
class Window:
    """One stretch of a recording, with one row of vectors for each fused pooling."""

    start: float
    end: float
    signs: Signs
    fault: Fault | None  # by those signs, against the references'
    frames: NDArray[np.float32]  # of the first layer. Each channel has bands of its own
    vectors: list[Vectors]
    waves: list[NDArray[np.float32]]  # of each channel that is heard
    encoder_rate: int
    loudness: Loudness  # as recorded, even where the gain is ignored
    cut: "Cut"

    def sound(self, channel: int = 0) -> Sound:
        """What a reason is made from. Only references and abnormal windows need it."""
        return Sound(self.waves[channel], self.cut.rate, self.encoder_rate)

    def summary(self) -> Summary:
        """The summaries of all channels, one after another."""
        return np.concatenate([self.sound(number).summary() for number in range(len(self.waves))])


@dataclass(frozen=True)
class Cut:
    """A window's samples, (time, channels), from `start` in samples."""

    start: int
    samples: NDArray[np.float32]
    rate: int
    own_scale: bool
    borrowed: int = 0  # the first samples, which are of earlier recordings
    lossy: bool | None = None  # None unless it comes from a file

    @property
    def end(self) -> int:
        return self.start + len(self.samples)

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate

    def valid(self, channel: str) -> NDArray[np.bool_]:
        """At which times all that `channel` reads is a number."""
        used = used_channels(channel, self.samples.shape[1])
        return np.asarray(is_sound(self.samples)[:, used].all(axis=1))

    def wave(self, channel: str) -> NDArray[np.float32]:
        """One wave to play or to recognise, in which `ALL` channels are mixed."""
        samples = self.samples[self.valid(channel)]
        return select_channel(samples, "mix" if channel == ALL else channel, self.rate)


class Joiner:
    """Extends each of consecutive short recordings to `seconds` with the sound before it.

    Fewer frames pool to a noisier vector, so on its own a short window scores as abnormal.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._last: Cut | None = None

    def fill(self, cut: Cut) -> Cut:
        """The next window, as it is to be analysed."""
        last, self._last, new = self._last, None, cut.samples
        size = round(self._seconds * cut.rate)
        if len(new) >= WHOLE * size or not is_sound(new).all():
            return cut
        if last and (last.rate, last.samples.shape[1]) == (cut.rate, new.shape[1]):
            count = len(before := last.samples[len(new) - size :])
            samples = np.concatenate([before, new])
            cut = replace(cut, start=cut.start - count, samples=samples, borrowed=count)
        self._last = cut
        return cut


def cut_windows(recording: Recording | ArrayRecording, windowing: Windowing) -> Iterator[Cut]:
    """All of a recording's windows."""
    cutter = Cutter(windowing, recording.sample_rate, recording.channels, recording.own_scale)
    while len(block := recording.read(cutter.wanted)):
        yield from (replace(cut, lossy=recording.lossy) for cut in cutter.push(block))
    yield from (replace(cut, lossy=recording.lossy) for cut in cutter.finish())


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
