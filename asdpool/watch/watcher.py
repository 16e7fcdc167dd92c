"""`Watcher`: the events of ``asdpool watch`` for blocks of samples in Python."""

import time as clock
from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from asdpool.audio.waves import check_rate
from asdpool.common.files import StrPath
from asdpool.detector.detector import Detector
from asdpool.detector.sampling import PAUSE_SECONDS
from asdpool.detector.signal.inputs import ArrayRecording
from asdpool.watch.events import WatchEvent
from asdpool.watch.monitor import Monitor
from asdpool.watch.sources.pieces import BlockStream, SoundPiece


class Watcher:
    """Listens to blocks of samples as they come, and raises and clears alarms.

    A window scores what it does in `Detector.detect`, whatever the size of the blocks. Memory does
    not grow with the sound. The events are those that ``asdpool watch`` prints: each has a
    ``type``, gives its fields as in ``event["score"]``, and all of them with ``to_json()``.

    Parameters
    ----------
    detector
        A fitted `Detector`, which is not changed, or its file. One with neither a budget of false
        alarms nor a rule is given a budget of ``"1/day"``.
    sample_rate
        That of the blocks, in Hz.

    Examples
    --------
    >>> random = np.random.default_rng(0)
    >>> normal = list(random.normal(0, 0.05, (19, 16_000)))
    >>> watcher = Watcher(Detector(rule="2/3").fit(normal, 16_000), 16_000)
    >>> whistle = random.normal(0, 0.05, 32_000) + 0.05 * np.sin(np.arange(32_000))
    >>> [event.type for block in np.split(whistle, 100) for event in watcher.feed(block)]
    ['window', 'window', 'raised']
    """

    def __init__(self, detector: Detector | StrPath, sample_rate: int) -> None:
        check_rate(sample_rate)
        loaded = detector if isinstance(detector, Detector) else Detector.load(detector)
        self._monitor = Monitor(loaded)
        self._stream, self._rate = BlockStream(), sample_rate
        self._ended = 0.0

    @property
    def alarm(self) -> bool:
        """Whether an alarm is open, the sensor is silent, or the sound has long been too quiet."""
        return bool(self._monitor.open)

    def feed(self, samples: ArrayLike, time: float | None = None) -> list[WatchEvent]:
        """The events of the windows that a block of (samples,) or (samples, channels) completes.

        Samples are floats, int16 or int32, and their buffer may be used again. `time` is when the
        last one was recorded, in seconds since 1970; by default it is now. It is needed to
        know the pauses of a recorder that samples.
        """
        if not (array := np.asarray(samples)).size:
            return []
        block, events = ArrayRecording(array, self._rate), list[WatchEvent]()
        pause = time - len(array) / self._rate - self._ended if time and self._ended else 0.0
        if pause > PAUSE_SECONDS:
            events, self._stream.pause = self._hear(self._stream.finish(self._ended)), pause
        floats, self._ended = block.read(len(array)), clock.time() if time is None else time
        windowing = self._monitor.detector.front_end.windowing
        pieces = self._stream.push(floats, self._rate, block.own_scale, self._ended, windowing)
        return events + self._hear(pieces)

    def finish(self) -> list[WatchEvent]:
        """The events of a last window that ends with the sound, as in `Detector.detect`.

        Call it also where sound was lost. What is fed after it is a new stream, which starts at 0,
        and in which an open alarm stays open.
        """
        stream, self._stream = self._stream, BlockStream()
        events = self._hear(stream.finish(self._ended))
        self._monitor.gap()
        return events

    def _hear(self, pieces: Iterable[SoundPiece]) -> list[WatchEvent]:
        return [event for piece in pieces for event in self._monitor.hear(piece)]
