"""What `detect` returns for a recording."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal


@dataclass(frozen=True)
class Reason:
    """Where to listen. Times are seconds from the start of the recording that they are about."""

    start: float
    end: float
    low_hz: float | None  # None for an encoder without frequency bands
    high_hz: float | None
    window_start: float
    window_end: float
    nearest: str  # the normal recording most like this window
    nearest_start: float
    nearest_file: Path | None


@dataclass(frozen=True)
class Event:
    """A stretch of abnormal sound or of a sensor fault, in seconds from the recording's start."""

    kind: Literal["alarm", "silent", "clipped"]
    start: float
    end: float
    score: float | None = None
    p_value: float | None = None
    reason: Reason | None = None


@dataclass(frozen=True)
class Detection:
    """The verdict on one recording. Only the status ``error`` has no score.

    A damaged recording in which something abnormal was heard has that status, and an `error` too.
    """

    path: str
    status: Literal["normal", "alarm", "sensor-fault", "error"]
    score: float | None = None
    p_value: float | None = None
    seconds: float | None = None
    events: tuple[Event, ...] = ()
    warning: str | None = None
    error: str | None = None

    @property
    def alarm(self) -> bool:
        """Whether somebody should listen: the sound is abnormal, or the sensor has failed."""
        return self.status in ("alarm", "sensor-fault")

    def to_json(self) -> dict[str, Any]:
        """One line of ``detect --json``."""
        record = asdict(self)
        for event in record["events"]:
            if event["reason"]:
                del event["reason"]["nearest_file"]
        return {"path": self.path, "status": self.status, "alarm": self.alarm} | record
