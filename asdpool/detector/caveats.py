"""Ways in which a recording is unlike the references, so that the false-alarm rate may not hold."""

from collections.abc import Iterator, Sequence

from asdpool.detector.calibration import Calibrated
from asdpool.detector.references import Reference

_UNLIKE_LENGTH = 2.0


def other_bandwidth(rate: int, references: Sequence[Reference], encoder_rate: int) -> Iterator[str]:
    """Rates above the encoder's own all sound the same to it."""
    if min(rate, encoder_rate) not in {min(one.sample_rate, encoder_rate) for one in references}:
        yield (
            f"recordings at {rate} Hz have another bandwidth than the normal ones, which alone "
            "can raise an alarm"
        )


def other_window(seconds: float, fitted: Calibrated) -> Iterator[str]:
    """A maximum, for one, grows with the time that it is taken over."""
    ratio = seconds / fitted.window_seconds
    if not 1 / _UNLIKE_LENGTH <= ratio <= _UNLIKE_LENGTH:
        yield (
            f"some windows are far {'shorter' if ratio < 1 else 'longer'} than the normal ones "
            f"of {fitted.window_seconds:.3g} s, which alone can raise an alarm"
        )


def more_chances(seconds: float, fitted: Calibrated) -> Iterator[str]:
    """Each further stretch of a recording is another chance of a false alarm."""
    if seconds > _UNLIKE_LENGTH * fitted.seconds:
        yield (
            f"the false-alarm rate of {fitted.rate:.3g} holds for each {fitted.seconds:.3g} s, so "
            "longer recordings raise more false alarms; a rule such as 2/3 quiets them"
        )
