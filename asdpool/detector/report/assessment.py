"""How a detector does on recordings that are known to be normal or faulty."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from asdpool.common.errors import AsdpoolError, Note, some_of, warn
from asdpool.common.files import StrPath, refuse_foreign, write_file
from asdpool.detector.alarms.events import Detection
from asdpool.detector.calibration.calibrated import Calibrated
from asdpool.score import threshold
from asdpool.score.arrays import Floats
from asdpool.score.metrics import auc

_RATES = (0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)
_SIGNATURE = "asdpool assess"


@dataclass(frozen=True)
class Tradeoff:
    """What one threshold gives. `rate` is the false-alarm rate that sets it, if any does."""

    threshold: float
    rate: float | None
    faults_caught: int
    false_alarms: int
    meaning: str = ""


@dataclass(frozen=True)
class Assessment:
    """The AUC, and a row for each threshold. A sensor fault is an alarm at any threshold."""

    auc: float
    threshold: float
    rows: Sequence[Tradeoff]
    normal: Sequence[Detection]
    faulty: Sequence[Detection]
    budget: str | None = None

    @property
    def in_a_row(self) -> dict[str, Any] | None:
        """Under a budget, what each kind of recording raises when they are heard as one stream."""
        if not self.budget:
            return None
        kinds = {"normal": self.normal, "faulty": self.faulty}
        return {"budget": self.budget} | {kind: _raised(heard) for kind, heard in kinds.items()}

    def to_json(self) -> dict[str, Any]:
        """What ``assess --json`` prints."""
        counts = {"normal": len(self.normal), "faulty": len(self.faulty)}
        rows = [asdict(row) for row in self.rows]
        stream = {"in_a_row": self.in_a_row} if self.budget else {}
        return {"auc": self.auc, "threshold": self.threshold, **counts, "rows": rows, **stream}

    def write_plot(self, path: StrPath) -> None:
        """Draw faults caught and false alarms against the threshold, as PNG or SVG."""
        from asdpool.report.plots import BLUE, GREY, ORANGE, canvas, encode  # slow to import

        check_plot(path := Path(path))
        scores = np.append(_scores([*self.normal, *self.faulty]), self.threshold)
        margin = np.ptp(scores) / 30 or 1
        steps = np.unique([scores.min() - margin, *scores, scores.max() + margin])
        with canvas(6.4, 3.6) as figure:
            axes = figure.subplots()
            figure.subplots_adjust(0.1, 0.14, 0.97, 0.84)
            for heard, name, colour in (
                (self.faulty, "faults caught", ORANGE),
                (self.normal, "false alarms", BLUE),
            ):
                shares = 100 * _alarms(heard, steps) / len(heard)
                label = f"{name}, of {len(heard)}"
                axes.step(steps, shares, where="post", color=colour, label=label)
            label = f"in force, {self.threshold:.2f}"
            axes.axvline(self.threshold, color=GREY, linestyle="--", label=label)
            axes.set(xlabel="threshold", ylabel="recordings with an alarm (%)", ylim=(-2, 102))
            axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
            figure.suptitle(f"AUC {100 * self.auc:.1f}%")
            write_file(path, encode(figure, path.suffix[1:].lower(), title=_SIGNATURE))


def check_plot(path: Path) -> None:
    """Refuse a name that is no picture's, and any file but an earlier plot."""
    if path.suffix.lower() not in (".png", ".svg"):
        raise AsdpoolError(f"{path}: a plot's name ends in .png or .svg")

    def is_ours(path: Path) -> bool:
        with path.open("rb") as file:
            return _SIGNATURE.encode() in file.read(1024)

    refuse_foreign(path, "a plot", is_ours)


def assess(
    fitted: Calibrated, normal: Sequence[Detection], faulty: Sequence[Detection]
) -> Assessment:
    """Compare the verdicts on both kinds of recording."""
    warn(*_notes(fitted, normal, faulty))
    normal, faulty = (
        [one for one in heard if one.status not in ("error", "off")] for heard in (normal, faulty)
    )
    if not normal or not faulty:
        raise AsdpoolError(f"no {'faulty' if normal else 'normal'} recording has a score; add some")
    in_force = fitted.rate if fitted.aim.by_rate else None
    chosen: dict[float, tuple[float | None, str]] = {fitted.threshold: (in_force, "in force")}
    for rate in _RATES:
        chosen.setdefault(threshold(fitted.held_out, rate), (rate, ""))
    chosen.setdefault(float(_scores(normal).max()), (None, "the highest normal score"))
    lowest = float(np.nextafter(_scores(faulty).min(), -np.inf))
    chosen.setdefault(lowest, (None, "below the lowest faulty score"))
    levels = np.array(sorted((one for one in chosen if np.isfinite(one)), reverse=True))
    counts = zip(*(_alarms(heard, levels).tolist() for heard in (faulty, normal)), strict=True)
    rows = [
        Tradeoff(level, chosen[level][0], caught, false, chosen[level][1])
        for level, (caught, false) in zip(levels.tolist(), counts, strict=True)
    ]
    labels = np.arange(len(normal) + len(faulty)) >= len(normal)
    area = float(auc(labels, _scores([*normal, *faulty])))
    budget = str(fitted.aim.budget) if fitted.aim.budget else None
    return Assessment(area, fitted.threshold, rows, normal, faulty, budget)


def _raised(heard: Sequence[Detection]) -> dict[str, float]:
    return {
        "seconds": sum(one.seconds or 0 for one in heard),
        "alarms": sum(event.kind == "alarm" for one in heard for event in one.events),
        "recordings_in_alarm": sum(one.alarm for one in heard),
    }


def _scores(heard: Sequence[Detection]) -> Floats:
    return np.array([one.anomaly_score for one in heard], np.float64)


def _has_sensor_fault(one: Detection) -> bool:
    return any(event.kind in ("silent", "clipped") for event in one.events)


def _alarms(heard: Sequence[Detection], thresholds: Floats) -> Floats:
    ordered = np.sort(np.where(list(map(_has_sensor_fault, heard)), np.inf, _scores(heard)))
    return np.asarray(len(ordered) - np.searchsorted(ordered, thresholds, "right"))


def _notes(
    fitted: Calibrated, normal: Sequence[Detection], faulty: Sequence[Detection]
) -> Iterator[Note]:
    heard = [*normal, *faulty]
    files = {one.path: Path(one.path).resolve() for one in heard if Path(one.path).is_file()}
    known = {one.file.resolve() for one in fitted.references if one.file}
    good = {files.get(one.path) for one in normal} - {None}
    found = {
        "among the detector's own references, so the figures are not those of new recordings": [
            one for one in heard if files.get(one.path) in known
        ],
        "given both as normal and as faulty": [o for o in faulty if files.get(o.path) in good],
        "silent or clipped, which is an alarm at any threshold": filter(_has_sensor_fault, heard),
        "left out, since the machine is off": [one for one in heard if one.status == "off"],
        "left out as unreadable": [one for one in heard if one.status == "error"],
    }
    for text, some in found.items():
        if names := [one.path for one in some]:
            yield Note(text, "input").about(some_of(names))
