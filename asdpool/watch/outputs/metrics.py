"""The file of ``watch --metrics``, for node_exporter's textfile collector."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily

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
        if (text := generate_latest(self)) != self._written or not self._path.exists():
            write_file(self._path, text)
            self._written = text

    def collect(self) -> Iterator[GaugeMetricFamily]:
        """Makes this a collector for prometheus_client."""
        latest, troubles, detector = self._latest, self.watch.troubles, self.watch.detector
        raised, stem = troubles.get("raised"), self._path.stem
        gauges = {
            "score": ("The latest window's score.", latest["score"]),
            "threshold": ("A score above it counts.", detector and detector.calibration.threshold),
            "alarm_open": ("Whether an alarm is open.", bool(raised)),
            "alarm_acknowledged": (
                "Whether it was acknowledged, and has not worsened since.",
                bool(raised and raised.fields.get("acknowledged")),
            ),
            "last_sound_timestamp_seconds": ("The latest window's end, or 0.", latest["time"]),
        }
        names, labels = ["machine", "watch"], [*map(printable, (self.watch.machine or stem, stem))]
        for name, (meaning, value) in gauges.items():
            gauge = GaugeMetricFamily(f"asdpool_{name}", meaning, labels=names)
            gauge.add_metric(labels, math.nan if value is None else value)
            yield gauge
        gauge = GaugeMetricFamily("asdpool_status", "1 for the present.", labels=[*names, "status"])
        present = "silence" if "silence" in troubles else latest["status"]
        for status in sorted(HEADLINES.keys() - {"raised"}):
            gauge.add_metric([*labels, status], status == present)
        yield gauge


def _is_metrics(path: Path) -> bool:
    with path.open("rb") as file:
        return b"# HELP asdpool_".startswith(file.read(15))
