"""The file of ``watch --metrics``, for node_exporter's textfile collector."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from asdpool.common.escapes import printable
from asdpool.common.files import refuse_foreign, write_file
from asdpool.watch.events import HEADLINES, WatchEvent
from asdpool.watch.outputs.dispatch import Throttle, WatchOutput

SOONEST_SECONDS = 1.0  # the least time between two files


class MetricsFile(WatchOutput):
    """Its name is a label, as node_exporter refuses two files with the same series."""

    name = "--metrics"

    def __init__(self, path: Path) -> None:
        self._path, self.writes = path, [path]
        self._latest: dict[str, Any] = {"time": 0.0, "score": None, "status": None}
        self._written, self._writes = b"", Throttle(SOONEST_SECONDS)

    def open(self) -> None:
        refuse_foreign(self._path, "a file of metrics", _is_metrics)
        if self.watch.state:
            self._latest = self.watch.state.get("metrics", dict[str, Any], self._latest)

    def take(self, event: WatchEvent) -> None:
        if event.type == "window":
            self._latest = {"time": event.time} | {k: event.fields[k] for k in ("score", "status")}

    def state_parts(self, coming: Sequence[WatchEvent]) -> dict[str, Any]:
        return {"metrics": self._latest}

    def tick(self) -> None:
        if self._writes.is_due():
            self.close()

    def close(self) -> None:
        if (text := self._text()) != self._written or not self._path.exists():
            write_file(self._path, text)
            self._written = text

    def _text(self) -> bytes:
        latest, troubles, engine = self._latest, self.watch.troubles, self.watch.engine
        alarm = troubles["raised"].fields if "raised" in troubles else {}
        threshold = engine.alarm.policy.threshold if engine else None
        stem, registry = self._path.stem, CollectorRegistry()
        names, labels = ["machine", "watch"], [*map(printable, (self.watch.machine or stem, stem))]
        for name, meaning, value in (
            ("score", "The latest window's score.", latest["score"]),
            ("threshold", "A score above it counts.", threshold),
            ("alarm_open", "1 while an alarm is open.", bool(alarm)),
            ("alarm_acknowledged", "1 once it is seen.", alarm.get("acknowledged", False)),
            ("last_sound_timestamp_seconds", "The latest window's end, or 0.", latest["time"]),
        ):
            gauge = Gauge(f"asdpool_{name}", meaning, names, registry=registry)
            gauge.labels(*labels).set(math.nan if value is None else value)
        gauge = Gauge("asdpool_status", "1 for the present.", [*names, "status"], registry=registry)
        present = "silence" if "silence" in troubles else latest["status"]
        for status in sorted(HEADLINES.keys() - {"raised"}):
            gauge.labels(*labels, status).set(status == present)
        return generate_latest(registry)


def _is_metrics(path: Path) -> bool:
    with path.open("rb") as file:
        return b"# HELP asdpool_".startswith(file.read(15))
