"""Ways in which a recording is unlike the references, so that the false-alarm rate may not hold."""

import math
from collections.abc import Iterator, Sequence

from asdpool.common.errors import Note
from asdpool.detector.calibration import Calibrated
from asdpool.detector.references import Reference

_UNLIKE_LENGTH = 2.0
_SLOW_RATE = 4000
_CLOCK_DRIFT = 0.01  # by which the rates that one logger's time columns give may differ


def other_bandwidth(
    rate: int, references: Sequence[Reference], encoder_rate: int
) -> Iterator[Note]:
    """Warn if no reference has this sample rate. Rates above the encoder's count as one."""
    known = {min(one.sample_rate, encoder_rate) for one in references}
    if not any(math.isclose(min(rate, encoder_rate), one, rel_tol=_CLOCK_DRIFT) for one in known):
        text = f"recordings at {rate} Hz have another bandwidth than the normal ones"
        yield Note(f"{text}, which alone can raise an alarm", "mismatch")


def slow_sensor(references: Sequence[Reference], encoder_rate: int) -> Iterator[Note]:
    """Warn if most bands lie above the sound, where they hold only the resampler's edges."""
    if (rate := min(one.sample_rate for one in references)) < min(_SLOW_RATE, encoder_rate):
        text = (
            f"recordings at {rate} Hz leave most of the encoder's bands empty, so faults are "
            "missed and false alarms raised more often; record at a higher rate if you can"
        )
        yield Note(text, "rate")


def other_window(seconds: float, fitted: Calibrated) -> Iterator[Note]:
    """Warn if windows are over twice as long or short as the references'."""
    ratio = seconds / fitted.window_seconds
    if not 1 / _UNLIKE_LENGTH <= ratio <= _UNLIKE_LENGTH:
        text = (
            f"some windows are far {'shorter' if ratio < 1 else 'longer'} than the normal ones "
            f"of {fitted.window_seconds:.3g} s, which alone can raise an alarm"
        )
        yield Note(text, "mismatch")


def more_chances(seconds: float, fitted: Calibrated) -> Iterator[Note]:
    """Warn if a recording is over twice as long as those that the rate was calibrated on."""
    if seconds > _UNLIKE_LENGTH * fitted.seconds:
        text = (
            f"the false-alarm rate of {fitted.rate:.3g} holds for each {fitted.seconds:.3g} s, so "
            "longer recordings raise more false alarms; a rule such as 2/3 quiets them"
        )
        yield Note(text, "rate")
