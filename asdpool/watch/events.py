"""The events of a watch. Each is one line of JSON, as in docs/formats.md#output-of-watch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from asdpool.detector.signal.windows import Cut

#: The types of event that open an alarm or an outage, and the type that ends each.
ENDED_BY = {"raised": "cleared", "sensor-fault": "sensor-ok", "silence": "resumed"}
#: Left out of a run with ``--once``, which may be started every minute.
START_AND_STOP = {"started", "stopped"}


def utc(seconds: float) -> str:
    """A time in seconds since 1970, as ISO 8601."""
    text = datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
    return text.replace("+00:00", "Z")


@dataclass(frozen=True)
class WatchEvent:
    """One thing that happened. ``event["score"]`` reads a field of its JSON form.

    `time` is in seconds since 1970; for a window and what follows from it, it is the window's end.
    `path` and `start` say which sound it is about, if any: the file, and the seconds into that file
    or stream. `fields` are those of its `type`.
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

    def __getitem__(self, name: str) -> Any:
        return self.to_json()[name]

    def to_json(self) -> dict[str, Any]:
        """One line of ``asdpool watch``."""
        head = {"type": self.type, "time": utc(self.time), "machine": self.machine}
        return {**head, "path": self.path, "start": self.start, **self.fields}

    @classmethod
    def from_json(cls, line: Mapping[str, Any]) -> "WatchEvent":
        fields = dict(line)
        kind, time = fields.pop("type"), datetime.fromisoformat(fields.pop("time")).timestamp()
        machine, path, start = (fields.pop(name) for name in ("machine", "path", "start"))
        return cls(kind, time, machine, path, start, fields)
