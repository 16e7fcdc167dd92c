"""Ways in which a recording is unlike the references, so that the false-alarm rate may not hold."""

import math
from collections.abc import Iterator, Sequence

from asdpool.common.errors import Note
from asdpool.detector.calibration.bandwidth import Narrowed, edge
from asdpool.detector.calibration.calibrated import Calibrated
from asdpool.detector.references import Reference
from asdpool.detector.signal.loudness import FLAT_SHARE
from asdpool.detector.signal.windows import Take

_UNLIKE_LENGTH = 2.0
_SLOW_RATE = 4000
_CLOCK_DRIFT = 0.01  # by which the rates that one logger's time columns give may differ


def other_bandwidth(rate: int, fitted: Calibrated, encoder_rate: int) -> Iterator[Note]:
    """Warn if no reference has this sample rate, unless `fitted` allows for that at little cost."""
    known = sorted({one.sample_rate for one in fitted.references})
    if isinstance(fitted, Narrowed):
        if rate < (1 - _CLOCK_DRIFT) * min(*known, encoder_rate):
            yield Note(f"recordings at {rate} Hz {_deaf(rate)}", "mismatch")
        return
    edges = [edge(one, encoder_rate) for one in known]
    if not any(math.isclose(edge(rate, encoder_rate), one, rel_tol=_CLOCK_DRIFT) for one in edges):
        stored = any(one.profiles is None for one in fitted.references)
        text = (
            f"recordings at {rate} Hz have another bandwidth than the normal ones at {known[0]} "
            "Hz, which alone can raise an alarm; record at that rate, or fit anew"
        )
        yield Note(text + ("" if stored else " with logmel or spectra"), "mismatch")


def mixed_references(fitted: Calibrated, encoder_rate: int) -> Iterator[Note]:
    """Warn if slower references cost all of them their highest frequencies, or some are lossy."""
    slowest = min(fitted.references, key=lambda one: one.sample_rate)
    rate, fastest = slowest.sample_rate, max(one.sample_rate for one in fitted.references)
    if isinstance(fitted, Narrowed) and rate < (1 - _CLOCK_DRIFT) * min(fastest, encoder_rate):
        text = f"it is at {rate} Hz, so faster recordings too {_deaf(rate)}"
        yield Note(text, "mismatch").about(slowest.name)
    if 0 < len(lossy := [one for one in fitted.references if one.lossy]) < len(fitted.references):
        text = (
            f"{len(lossy)} of the {len(fitted.references)} normal recordings are lossy, the first "
            f"being {lossy[0].name}; a codec changes the sound, so keep to one format"
        )
        yield Note(text, "mismatch")


def _deaf(rate: int) -> str:
    return (
        f"have less bandwidth, and are compared only below {FLAT_SHARE * rate / 2:.0f} Hz; "
        "a fault above that goes unheard"
    )


def other_codec(take: Take, references: Sequence[Reference]) -> Iterator[Note]:
    """Warn if a file is lossy and no reference is, or the reverse."""
    if take.source.file and all(one.lossy != take.lossy for one in references):
        kinds = ["lossless", "lossy (such as MP3)"]
        text = (
            f"some files are {kinds[take.lossy]} and the normal ones {kinds[not take.lossy]}; a "
            "codec changes the sound, which alone can raise an alarm, so keep to one format"
        )
        yield Note(text, "mismatch")


def slow_sensor(references: Sequence[Reference], encoder_rate: int) -> Iterator[Note]:
    """Warn if most bands lie above the sound, where they hold only the resampler's edges."""
    if (rate := min(one.sample_rate for one in references)) < min(_SLOW_RATE, encoder_rate):
        text = (
            f"recordings at {rate} Hz leave most of the encoder's bands empty, so faults are "
            f"missed and false alarms raised more often; fit with --encoder spectra "
            f"--sample-rate {rate}"
        )
        yield Note(text, "rate")


def other_window(seconds: float, fitted: Calibrated) -> Iterator[Note]:
    """Warn if windows are over twice as long or short as the references'."""
    ratio = seconds / fitted.window_seconds
    if fitted.aim.budget and ratio < 1 / _UNLIKE_LENGTH:
        text = (
            f"some recordings are far shorter than the windows of {fitted.window_seconds:.3g} s. "
            "Several in a row are taken to be unbroken sound, and each is scored with those "
            "before it. The first score high; fit on files as long as these to avoid that"
        )
        yield Note(text, "mismatch")
    elif not 1 / _UNLIKE_LENGTH <= ratio <= _UNLIKE_LENGTH:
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
