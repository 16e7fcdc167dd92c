"""Ways in which a recording is unlike the references, so that the false-alarm rate may not hold."""

import math
from collections.abc import Iterator

from asdpool.common.errors import Note
from asdpool.detector.fitted import CLOCK_DRIFT, FittedDetector
from asdpool.detector.signal.loudness import FLAT_SHARE

_UNLIKE_LENGTH, _SLOW_RATE = 2.0, 4000
_MAY_ALARM = "which alone can raise an alarm"


def other_bandwidth(rate: int, detector: FittedDetector) -> Iterator[Note]:
    """Warn if no reference has this sample rate, unless allowing for that costs little."""
    known, edge, these = detector.sample_rates, detector.front_end.edge, f"recordings at {rate} Hz"
    if detector.calibration_at(rate).masks:
        if rate < FLAT_SHARE * min(known[0], detector.front_end.sample_rate):
            yield Note(f"{these} are heard only below {FLAT_SHARE * rate / 2:.0f} Hz", "mismatch")
    elif not any(math.isclose(edge(rate), edge(other), rel_tol=CLOCK_DRIFT) for other in known):
        yield Note(f"{these} are compared with ones at {known[0]} Hz, {_MAY_ALARM}", "mismatch")


def slow_sensor(detector: FittedDetector) -> Iterator[Note]:
    """Warn if most bands lie above the sound, where they hold only the resampler's edges."""
    if (rate := detector.sample_rates[0]) < min(_SLOW_RATE, detector.front_end.sample_rate):
        text = f"at {rate} Hz most bands are empty; fit with --encoder spectra --sample-rate {rate}"
        yield Note(text, "rate")


def other_codec(lossy: bool, detector: FittedDetector) -> Iterator[Note]:
    """Warn if a file is `lossy` and no reference is, or the reverse."""
    if all(reference.lossy != lossy for reference in detector.references):
        kind = "lossy (such as MP3)" if lossy else "lossless"
        yield Note(f"some files are {kind} and no normal one is, {_MAY_ALARM}", "mismatch")


def other_window(seconds: float, detector: FittedDetector) -> Iterator[Note]:
    """Warn if windows are over twice as long or short as the references'."""
    usual = detector.calibration.window_seconds
    if not 1 / _UNLIKE_LENGTH <= seconds / usual <= _UNLIKE_LENGTH:
        unlike = f"far {'shorter' if seconds < usual else 'longer'} than the normal ones"
        yield Note(f"some windows are {unlike} of {usual:.3g} s, {_MAY_ALARM}", "mismatch")


def more_chances(seconds: float, detector: FittedDetector) -> Iterator[Note]:
    """Warn if a recording is over twice as long as those that the rate was calibrated on."""
    calibration, usual = detector.calibration, detector.calibration.windows.unit_seconds
    if calibration.target.by_rate and calibration.rule.n == 1 and seconds > _UNLIKE_LENGTH * usual:
        text = (
            f"the false-alarm rate of {calibration.rate:.3g} holds for each {usual:.3g} s, so "
            "longer recordings raise more false alarms; a rule such as 2/3 quiets them"
        )
        yield Note(text, "rate")
