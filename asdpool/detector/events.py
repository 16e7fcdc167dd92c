"""What `detect` returns for a recording."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from asdpool.detector.explanation import Reason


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
