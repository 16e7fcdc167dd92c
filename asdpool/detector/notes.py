"""Ways in which a recording is unlike the references: what is refused, and what is noted."""

import math
from collections.abc import Iterator

from asdpool.common.errors import ClipError, Note
from asdpool.detector.fitted import CLOCK_DRIFT, FittedDetector
from asdpool.detector.signal.loudness import FLAT_SHARE
from asdpool.detector.signal.windows import Cut

_UNLIKE_LENGTH = 2.0


def check_comparable(cut: Cut, detector: FittedDetector) -> None:
    """Refuse an abnormal window whose form alone could have made it so. A normal one stands."""
    if not detector.front_end.model_only and (cause := next(_other_forms(cut, detector), None)):
        raise ClipError(f"it sounds abnormal, but perhaps only because it {cause}")


def mismatches(cut: Cut, detector: FittedDetector) -> Iterator[Note]:
    """Say how little of a slow recording is compared.

    A detector that an earlier release stored keeps its decisions, and notes what is now refused.
    """
    rate, slowest = cut.rate, min(detector.sample_rates[0], detector.front_end.sample_rate)
    if rate < FLAT_SHARE * slowest and detector.calibration_at(rate).masks:
        text = f"recordings at {rate} Hz are heard only below {FLAT_SHARE * rate / 2:.0f} Hz"
        yield Note(text, "mismatch")
    for cause in _other_forms(cut, detector) if detector.front_end.model_only else ():
        yield Note(f"a recording may raise an alarm only because it {cause}", "mismatch")


def _other_forms(cut: Cut, detector: FittedDetector) -> Iterator[str]:
    """Each difference from the references that is not allowed for, with its remedy."""
    known, edge, usual = detector.sample_rates, detector.front_end.edge, detector.calibration
    if not detector.calibration_at(cut.rate).masks and not any(
        math.isclose(edge(cut.rate), edge(rate), rel_tol=CLOCK_DRIFT) for rate in known
    ):
        remedy = "record at their rate, or fit again with --encoder spectra"
        yield f"is at {cut.rate} Hz and the references at {known[0]} Hz; {remedy}"
    if cut.lossy is not None and all(kept.lossy != cut.lossy for kept in detector.references):
        remedy = "save it as they were saved, or add normal files like it by fit --update --force"
        yield f"is {'lossy, as MP3 is,' if cut.lossy else 'lossless'} and no reference is; {remedy}"
    seconds = usual.window_seconds
    is_filling = usual.target.budget and cut.seconds < seconds  # as a stream starts
    if not (is_filling or 1 / _UNLIKE_LENGTH <= cut.seconds / seconds <= _UNLIKE_LENGTH):
        remedy = f"fit with --window {min(cut.seconds, seconds):.3g}"
        yield f"has windows of {cut.seconds:.3g} s and the references of {seconds:.3g} s; {remedy}"


def more_chances(seconds: float, detector: FittedDetector) -> Iterator[Note]:
    """Warn if a recording is over twice as long as those that the rate was calibrated on."""
    calibration, usual = detector.calibration, detector.calibration.windows.unit_seconds
    if calibration.target.by_rate and calibration.rule.n == 1 and seconds > _UNLIKE_LENGTH * usual:
        text = (
            f"the false-alarm rate of {calibration.rate:.3g} holds for each {usual:.3g} s, so "
            "longer recordings raise more false alarms; a rule such as 2/3 quiets them"
        )
        yield Note(text, "rate")
