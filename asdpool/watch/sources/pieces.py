"""What a source of sound hands to the watch."""

from collections.abc import Generator
from dataclasses import dataclass

from asdpool.audio.decoders import Samples
from asdpool.audio.waves import check_channel
from asdpool.common.errors import AsdpoolError
from asdpool.common.units import duration
from asdpool.detector.signal.windows import Cut, Cutter, Windowing

POLL_SECONDS = 0.1


class InputLostError(AsdpoolError):
    """No more sound can come."""


@dataclass(frozen=True)
class SoundPiece:
    """One window's samples, which ended at `time`. `overlap` is that of `WatchEvent`.

    `pause` is the seconds without sound just before it, whether they are regular or a gap.
    It is `late` if sound that was recorded after it has been heard already.
    """

    cut: Cut
    time: float
    overlap: int | None
    path: str | None = None
    pause: float = 0.0
    late: bool = False
    dated: bool = True  # or else `time` only says when its file arrived


@dataclass(frozen=True)
class Notice:
    """An event that the source reports. With `breaks`, the alarm rule starts afresh."""

    type: str
    text: str
    path: str | None = None
    seconds: float | None = None
    breaks: bool = False

    @classmethod
    def silence(cls, source: object, seconds: float, cause: str = "") -> "Notice":
        text = f"no sound has come from {source} for {duration(seconds)}{cause}; check the recorder"
        return cls("silence", text, seconds=seconds)


#: What a source yields, in order. While it waits, None comes every `POLL_SECONDS`. Its state counts
#: a piece as heard from the moment that it is yielded.
Pieces = Generator[SoundPiece | Notice | None, None, None]


class BlockStream:
    """Cuts an endless run of blocks into pieces."""

    def __init__(self) -> None:
        self._cutter: Cutter | None = None
        self._heard: int | None = None  # where the last window ended
        self.time = 0.0  # and when
        self.pause = 0.0  # before the next window

    def push(
        self, block: Samples, rate: int, own_scale: bool, arrived: float, windowing: Windowing
    ) -> Generator[SoundPiece, None, None]:
        """The windows that `block` completes. Its last sample was recorded at `arrived`."""
        form = rate, block.shape[1], own_scale
        if not self._cutter or self._cutter.form != form:
            check_channel(windowing.channel, block.shape[1])
            yield from self.finish(arrived - len(block) / rate)
            seconds = self._cutter.position / self._cutter.form[0] if self._cutter else 0
            self._cutter = Cutter(windowing, *form, round(seconds * rate))
        while len(block):
            if self._cutter.windowing != windowing and not self._cutter.unheard:
                self._cutter = Cutter(windowing, *form, self._cutter.position)
            part, block = block[: self._cutter.wanted], block[self._cutter.wanted :]
            for cut in self._cutter.push(part):
                # Sound that comes faster than it plays must not make the time run backwards.
                ended = max(arrived - len(block) / rate, min(self.time, arrived))
                yield self._piece(cut, ended)

    def finish(self, ended: float) -> Generator[SoundPiece, None, None]:
        """The last window, moved back to end with the sound. The next shares nothing with it."""
        if cutter := self._cutter:
            yield from (self._piece(cut, ended) for cut in cutter.finish())
            self._cutter = Cutter(cutter.windowing, *cutter.form, cutter.position)
            self._heard = None

    def _piece(self, cut: Cut, ended: float) -> SoundPiece:
        overlap = None if self._heard is None else self._heard - cut.start
        self._heard, self.time, pause, self.pause = cut.end, ended, self.pause, 0.0
        return SoundPiece(cut, ended, overlap, pause=pause)
