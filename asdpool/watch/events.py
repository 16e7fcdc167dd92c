"""The events of a watch. Each is one line of JSON, as in docs/formats.md#output-of-watch."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any

from asdpool.detector.signal.windows import Cut

#: The types of event that open an alarm or an outage, and the type that ends each.
ENDED_BY = {
    "raised": "cleared",
    "sensor-fault": "sensor-ok",
    "silence": "resumed",
    "quiet": "quiet-ended",
}
#: Those that must reach somebody. Each has an ``id``.
VITAL = (*ENDED_BY, *ENDED_BY.values(), "worsened", "acknowledged")
#: Left out of a run with ``--once``, which may be started every minute.
START_AND_STOP = {"started", "stopped"}
_HEAD = "type", "time", "machine", "path", "start"
#: In words, the type of an event that opens an alarm or an outage, or the status of a window.
HEADLINES = {
    "raised": "Alarm",
    "silence": "No sound arrives",
    "sensor-fault": "Sensor fault",
    "quiet": "Far quieter than normal",
    "normal": "Normal",
    "abnormal": "Above the threshold, no alarm",
    "alarm": "Alarm",
    "off": "The machine is off",
}


def utc(seconds: float) -> str:
    """A time in seconds since 1970, as ISO 8601."""
    text = datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
    return text.replace("+00:00", "Z")


def clock(seconds: float) -> str:
    """A time in UTC, for people."""
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S}"


@dataclass(frozen=True)
class WatchEvent:
    """One thing that happened. ``event["score"]`` reads a field of its JSON form.

    `time` is in seconds since 1970; for a window and what follows from it, it is the window's end.
    `path` and `start` say which sound it is about, if any: the file, and the seconds into that file
    or stream. `fields` are those of its `type`. Where they have ``arrived``, `time` is only that.
    """

    type: str
    time: float
    machine: str | None = None
    path: str | None = None
    start: float | None = None
    fields: Mapping[str, Any] = field(default_factory=dict)
    #: Of a window: its samples as they were recorded, with all channels.
    cut: Cut | None = field(default=None, repr=False, compare=False)
    #: Of a window: how many of its first samples the window before held too. None after a break.
    overlap: int | None = field(default=None, repr=False, compare=False)
    #: Of a window during an alarm: the latest reason in words, if there is a newer one.
    current: str | None = field(default=None, repr=False, compare=False)

    def __getitem__(self, name: str) -> Any:
        return self.to_json()[name]

    @property
    def dated(self) -> bool:
        """False if it is about sound whose time of recording is not known."""
        return "arrived" not in self.fields

    @property
    def began(self) -> float:
        """When an alarm's abnormal sound or a silence began, and otherwise `time`."""
        if self.type == "raised" and self.dated:
            return datetime.fromisoformat(self["since"]).timestamp()
        return self.time - float(self["seconds"] if self.type == "silence" else 0)

    def to_json(self) -> dict[str, Any]:
        """One line of ``asdpool watch``."""
        time = utc(self.time) if self.dated else None
        head = self.type, time, self.machine, self.path, self.start
        return {**dict(zip(_HEAD, head, strict=True)), **self.fields}

    @classmethod
    def from_json(cls, line: Mapping[str, Any]) -> "WatchEvent":
        fields = dict(line)
        kind, time, machine, path, start = map(fields.pop, _HEAD)
        seconds = datetime.fromisoformat(time or line["arrived"]).timestamp()
        return cls(kind, seconds, machine, path, start, fields)


def still_open(troubles: Mapping[str, WatchEvent], event: WatchEvent) -> dict[str, WatchEvent]:
    """The events that opened an alarm or an outage, by type, once `event` has happened.

    An alarm that worsens takes the new reason, and is no longer acknowledged.
    """
    if event.type in ("worsened", "acknowledged") and (raised := troubles.get("raised")):
        changed = ("score", "fault", "text", "reason") if event.type == "worsened" else ()
        news = {name: event[name] for name in changed} | {"acknowledged": not changed}
        event = replace(raised, fields={**raised.fields, **news})
    event = WatchEvent.from_json(event["event"]) if event.type == "open" else event
    left = {kind: began for kind, began in troubles.items() if ENDED_BY[kind] != event.type}
    return left | {event.type: event} if event.type in ENDED_BY else left
