"""What `detect` returns for a recording."""

import math
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from asdpool.common.errors import Note

Status = Literal["normal", "alarm", "sensor-fault", "quiet", "undecided", "off", "error"]
MOST_STRETCHES = 1000
UNSCORED_TEXTS = {
    "silent": "no sound arrives; check the microphone and its cable",
    "clipped": "too loud for the recorder: a violent fault, or too much gain",
    "quiet": "far quieter than normal: a covered microphone, a weak machine, or a standstill, "
    "which fit --update --off can teach",
    "off": "the machine is not running",
    "start-stop": "the machine starts or stops, which is not judged",
}


@dataclass(frozen=True)
class Reason:
    """What happened, and where to listen. Times are seconds into the recording they are about."""

    start: float
    end: float
    low_hz: float | None  # None for an encoder without frequency bands
    high_hz: float | None
    window_start: float
    window_end: float
    nearest: str  # the normal recording most like this window
    nearest_start: float
    nearest_file: Path | None
    kind: str = "other"  # or "bang", "tone", "louder-tone", "speed", "level", "range" or "peaks"
    text: str = ""  # the same in words
    db: float | None = None  # above normal; for a bang, above the window's background
    hz: float | None = None  # of a tone
    seconds: float | None = None  # None for what lasts throughout the window
    count: int = 1  # of bangs or tones; the other fields are of the strongest
    per_second: float | None = None  # of bangs that come regularly
    percent: float | None = None  # by which the machine runs faster than normal
    channel: int | None = None  # counted from 0, if several are heard


@dataclass(frozen=True)
class Event:
    """A stretch of abnormal sound, a sensor fault or a standstill, in seconds from the start.

    Under a budget, an alarm that began in an earlier recording is ``ongoing``.
    """

    kind: Literal["alarm", "ongoing", "silent", "clipped", "quiet", "off", "start-stop"]
    start: float
    end: float
    score: float | None = None
    p_value: float | None = None
    reason: Reason | None = None

    @property
    def text(self) -> str | None:
        """What happened, in words."""
        return self.reason.text if self.reason else UNSCORED_TEXTS.get(self.kind)


class Stretch(NamedTuple):
    """One window, or several in a row, with the highest score among those that have one."""

    start: float
    end: float
    score: float | None
    fault: str | None = None  # why some of it has no score

    def joined(self, later: "Stretch") -> "Stretch":
        scores = [part.score for part in (self, later) if part.score is not None]
        fault = later.fault if later.fault and self.fault in (None, "off") else self.fault
        return Stretch(self.start, later.end, max(scores, default=None), fault)


class Timeline:
    """Keeps each window until there are too many, and then joins neighbours. No peak is lost."""

    def __init__(self) -> None:
        self.stretches: list[Stretch] = []
        self._width, self._count = 1, 0

    def add(self, new: Stretch) -> None:
        held = self.stretches
        if self._count % self._width:
            new = held.pop().joined(new)
        elif len(held) == MOST_STRETCHES:
            held[:] = map(Stretch.joined, held[::2], held[1::2])
            self._width *= 2
        held.append(new)
        self._count += 1


@dataclass(frozen=True)
class Detection:
    """The verdict on one recording. Only ``error`` and ``off`` have no `score`.

    A damaged recording in which something abnormal was heard has that status, and an `error` too.
    """

    path: str
    status: Status
    score: float | None = None
    p_value: float | None = None
    seconds: float | None = None
    events: tuple[Event, ...] = ()
    warning: str | None = None
    error: str | None = None
    threshold: float = math.inf
    notes: tuple[Note, ...] = ()
    level_db: float | None = None  # above the references' median, where the gain is ignored
    timeline: tuple[Stretch, ...] = field(default=(), repr=False)
    #: What `Detector.anomaly_score` gives: a number for a machine that is off too.
    anomaly_score: float | None = field(default=None, repr=False)
    #: For how long the threshold must be passed, in words.
    persistence: str = field(default="", repr=False)

    @property
    def alarm(self) -> bool:
        """Whether somebody should listen: the sound is abnormal or quiet, or the sensor failed."""
        return self.status in ("alarm", "sensor-fault", "quiet")

    def to_json(self) -> dict[str, Any]:
        """One line of ``detect --json``."""
        record = asdict(replace(self, timeline=()))
        del record["timeline"], record["anomaly_score"], record["persistence"]
        record["notes"] = [{"kind": note.kind, "text": str(note)} for note in self.notes]
        for event, source in zip(record["events"], self.events, strict=True):
            event["text"] = source.text
            if event["reason"]:
                del event["reason"]["nearest_file"]
        return {"path": self.path, "status": self.status, "alarm": self.alarm} | record
