"""Ways in which a recording is unlike the references, so that the false-alarm rate may not hold."""

from collections.abc import Iterator, Sequence

from asdpool.common.errors import Note
from asdpool.detector.calibration import Calibrated
from asdpool.detector.references import Reference

_UNLIKE_LENGTH = 2.0


def other_bandwidth(
    rate: int, references: Sequence[Reference], encoder_rate: int
) -> Iterator[Note]:
    """Warn if no reference has this sample rate. Rates above the encoder's count as one."""
    if min(rate, encoder_rate) not in {min(one.sample_rate, encoder_rate) for one in references}:
        text = f"recordings at {rate} Hz have another bandwidth than the normal ones"
        yield Note(f"{text}, which alone can raise an alarm", "mismatch")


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
