"""How a detector does on recordings that are known to be normal or faulty."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from asdpool.common.errors import AsdpoolError, Note, some_of, warn
from asdpool.common.files import StrPath, refuse_foreign, write_file
from asdpool.detector.alarms.events import Detection
from asdpool.detector.fitted import FittedDetector
from asdpool.detector.references import ReferenceSet
from asdpool.detector.signal.inputs import Input
from asdpool.detector.verdicts import judge_recordings
from asdpool.score import threshold
from asdpool.score.arrays import Floats
from asdpool.score.metrics import auc

_RATES = (0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)
_ALWAYS_ALARMS = ("silent", "clipped", "quiet")
_SIGNATURE = "asdpool assess"


@dataclass(frozen=True)
class Tradeoff:
    """What a threshold gives. `rate` is the false-alarm rate that sets it, if any does."""

    threshold: float
    rate: float | None
    faults_caught: int
    false_alarms: int
    meaning: str = ""


@dataclass(frozen=True)
class Assessment:
    """The AUC, and a row for each threshold. A sensor fault or ``quiet`` is an alarm at any."""

    auc: float
    threshold: float
    rows: Sequence[Tradeoff]
    normal: Sequence[Detection]
    faulty: Sequence[Detection]
    budget: str | None = None

    @property
    def in_a_row(self) -> dict[str, Any] | None:
        """Under a budget, what each kind of recording raises as a single stream."""
        raised = {"normal": _raised(self.normal), "faulty": _raised(self.faulty)}
        return {"budget": self.budget, **raised} if self.budget else None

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
            curves = (self.faulty, "faults caught", ORANGE), (self.normal, "false alarms", BLUE)
            for cases, name, colour in curves:
                shares = 100 * _alarms(cases, steps) / len(cases)
                label = f"{name}, of {len(cases)}"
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
    refuse_foreign(path, "a plot", lambda old: _SIGNATURE.encode() in old.read_bytes()[:1024])


def assess(
    detector: FittedDetector, good: Iterable[Input], bad: Iterable[Input], *, skip_bad: bool
) -> Assessment:
    """Compare the verdicts on both kinds of recording, of those that the detector does not know."""
    calibration = detector.calibration
    kinds = [list(_unknown(detector, inputs)) for inputs in (good, bad)]
    healthy = {fingerprint for fingerprint, _ in kinds[0]} - {""}
    if both := [source.name for fingerprint, source in kinds[1] if fingerprint in healthy]:
        raise AsdpoolError(f"{some_of(both)}: the same sound is given as normal and as faulty")
    judge = partial(judge_recordings, detector, skip_bad=skip_bad, scores_only=False)
    normal, faulty = (list(judge([source for _, source in kind])) for kind in kinds)
    unscored = (case for case in (*normal, *faulty) if case.score is None)
    warn(*(f"{case.path}: left out, as {case.error or 'the machine is off'}" for case in unscored))

    def levelled(case: Detection) -> Detection:
        """A long recording must pass a higher threshold, so its score counts for that much less."""
        higher = calibration.target.by_rate * (case.threshold - calibration.threshold)
        return replace(case, anomaly_score=(case.score or 0.0) - higher)

    normal = [levelled(case) for case in normal if case.score is not None]
    faulty = [levelled(case) for case in faulty if case.score is not None]
    if not normal or not faulty:
        kind = "faulty" if normal else "normal"
        raise AsdpoolError(f"no {kind} recording is left; give some that are not references")
    in_force = calibration.rate if calibration.target.by_rate else None
    chosen: dict[float, tuple[float | None, str]] = {calibration.threshold: (in_force, "in force")}
    for rate in _RATES:
        chosen.setdefault(threshold(calibration.held_out, rate), (rate, ""))
    chosen.setdefault(float(_scores(normal).max()), (None, "the highest normal score"))
    lowest = float(np.nextafter(_scores(faulty).min(), -np.inf))
    chosen.setdefault(lowest, (None, "below the lowest faulty score"))
    levels = np.array(sorted(filter(np.isfinite, chosen), reverse=True))
    counts = zip(*(_alarms(cases, levels).tolist() for cases in (faulty, normal)), strict=True)
    rows = [
        Tradeoff(level, chosen[level][0], caught, false, chosen[level][1])
        for level, (caught, false) in zip(levels.tolist(), counts, strict=True)
    ]
    labels = np.arange(len(normal) + len(faulty)) >= len(normal)
    area = float(auc(labels, _scores([*normal, *faulty])))
    budget = str(calibration.target.budget) if calibration.target.budget else None
    return Assessment(area, calibration.threshold, rows, normal, faulty, budget)


def _unknown(detector: FittedDetector, inputs: Iterable[Input]) -> Iterator[tuple[str, Input]]:
    """Those that are no copies of references, each after its fingerprint."""
    known, copies = ReferenceSet(detector.references), []
    for info in map(detector.front_end.identify, inputs):
        if not info.error and known.twin(info.fingerprint, info.sketch(), info.seconds):
            copies.append(info.source.name)
        else:
            yield info.fingerprint, info.source
    if copies:
        warn(Note(f"{some_of(copies)}: left out, as the detector's own references", "duplicate"))


def _raised(cases: Sequence[Detection]) -> dict[str, float]:
    return {
        "seconds": sum(case.seconds or 0 for case in cases),
        "alarms": sum(event.kind == "alarm" for case in cases for event in case.events),
        "recordings_in_alarm": sum(case.alarm for case in cases),
    }


def _scores(cases: Sequence[Detection]) -> Floats:
    return np.array([case.anomaly_score for case in cases], np.float64)


def _alarms(cases: Sequence[Detection], thresholds: Floats) -> Floats:
    failed = [any(event.kind in _ALWAYS_ALARMS for event in case.events) for case in cases]
    ordered = np.sort(np.where(failed, np.inf, _scores(cases)))
    return np.asarray(len(ordered) - np.searchsorted(ordered, thresholds, "right"))
