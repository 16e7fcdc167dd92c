"""Ways in which a recording is unlike the references, so that the false-alarm rate may not hold."""

import math
from collections.abc import Iterator

from asdpool.common.errors import Note
from asdpool.detector.calibration.bandwidth import edge
from asdpool.detector.fitted import FittedDetector
from asdpool.detector.signal.loudness import FLAT_SHARE

_UNLIKE_LENGTH = 2.0
_SLOW_RATE = 4000
_CLOCK_DRIFT = 0.01  # by which the rates that one logger's time columns give may differ


def other_bandwidth(rate: int, detector: FittedDetector) -> Iterator[Note]:
    """Warn if no reference has this sample rate, unless allowing for that costs little."""
    known, encoder_rate = detector.sample_rates, detector.front_end.sample_rate
    heard = edge(rate, encoder_rate)
    if detector.calibration_at(rate).masks:
        if rate < (1 - _CLOCK_DRIFT) * min(known[0], encoder_rate):
            yield Note(f"recordings at {rate} Hz {_narrowed(rate)}", "mismatch")
    elif not any(math.isclose(heard, edge(r, encoder_rate), rel_tol=_CLOCK_DRIFT) for r in known):
        text = (
            f"recordings at {rate} Hz have another bandwidth than the normal ones at {known[0]} "
            "Hz, which alone can raise an alarm; record at that rate, or fit anew"
        )
        yield Note(text + " with logmel or spectra" * bool(len(detector.profiles)), "mismatch")


def mixed_references(detector: FittedDetector) -> Iterator[Note]:
    """Warn if slower references cost all of them their highest frequencies, or some are lossy."""
    references, rate = detector.references, detector.sample_rates[0]
    fastest = min(detector.sample_rates[-1], detector.front_end.sample_rate)
    if detector.calibration.masks and rate < (1 - _CLOCK_DRIFT) * fastest:
        slowest = next(reference for reference in references if reference.sample_rate == rate)
        text = f"it is at {rate} Hz, so faster recordings too {_narrowed(rate)}"
        yield Note(text, "mismatch").about(slowest.name)
    lossy = [reference.name for reference in references if reference.lossy]
    if 0 < len(lossy) < len(references):
        text = (
            f"{len(lossy)} of the {len(references)} normal recordings are lossy, the first "
            f"being {lossy[0]}; a codec changes the sound, so keep to one format"
        )
        yield Note(text, "mismatch")


def _narrowed(rate: int) -> str:
    return (
        f"have less bandwidth, and are compared only below {FLAT_SHARE * rate / 2:.0f} Hz; "
        "a fault above that goes unheard"
    )


def other_codec(lossy: bool, detector: FittedDetector) -> Iterator[Note]:
    """Warn if a file is `lossy` and no reference is, or the reverse."""
    if all(reference.lossy != lossy for reference in detector.references):
        kinds = ["lossless", "lossy (such as MP3)"]
        text = (
            f"some files are {kinds[lossy]} and the normal ones {kinds[not lossy]}; a "
            "codec changes the sound, which alone can raise an alarm, so keep to one format"
        )
        yield Note(text, "mismatch")


def slow_sensor(detector: FittedDetector) -> Iterator[Note]:
    """Warn if most bands lie above the sound, where they hold only the resampler's edges."""
    if (rate := detector.sample_rates[0]) < min(_SLOW_RATE, detector.front_end.sample_rate):
        text = (
            f"recordings at {rate} Hz leave most of the encoder's bands empty, so faults are "
            f"missed and false alarms raised more often; fit with --encoder spectra "
            f"--sample-rate {rate}"
        )
        yield Note(text, "rate")


def other_window(seconds: float, detector: FittedDetector) -> Iterator[Note]:
    """Warn if windows are over twice as long or short as the references'."""
    usual = detector.calibration.window_seconds
    if detector.calibration.target.budget and seconds / usual < 1 / _UNLIKE_LENGTH:
        text = (
            f"some recordings are far shorter than the windows of {usual:.3g} s. "
            "Several in a row are taken to be unbroken sound, and each is scored with those "
            "before it. The first score high; fit on files as long as these to avoid that"
        )
        yield Note(text, "mismatch")
    elif not 1 / _UNLIKE_LENGTH <= seconds / usual <= _UNLIKE_LENGTH:
        text = (
            f"some windows are far {'shorter' if seconds < usual else 'longer'} than the normal "
            f"ones of {usual:.3g} s, which alone can raise an alarm"
        )
        yield Note(text, "mismatch")


def more_chances(seconds: float, detector: FittedDetector) -> Iterator[Note]:
    """Warn if a recording is over twice as long as those that the rate was calibrated on."""
    calibration, usual = detector.calibration, detector.calibration.windows.unit_seconds
    if calibration.target.by_rate and calibration.rule.n == 1 and seconds > _UNLIKE_LENGTH * usual:
        text = (
            f"the false-alarm rate of {calibration.rate:.3g} holds for each {usual:.3g} s, so "
            "longer recordings raise more false alarms; a rule such as 2/3 quiets them"
        )
        yield Note(text, "rate")
