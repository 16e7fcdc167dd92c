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
    for cause, remedy in _other_forms(cut, detector):
        raise ClipError(f"it sounds abnormal, but {cause}, which alone can do that; {remedy}")


def mismatches(cut: Cut, detector: FittedDetector) -> Iterator[Note]:
    """Say how little of a slow recording is compared."""
    rate, slowest = cut.rate, min(detector.sample_rates[0], detector.front_end.sample_rate)
    if rate < FLAT_SHARE * slowest and detector.calibration_at(rate).masks:
        text = f"recordings at {rate} Hz are heard only below {FLAT_SHARE * rate / 2:.0f} Hz"
        yield Note(text, "mismatch")


def _other_forms(cut: Cut, detector: FittedDetector) -> Iterator[tuple[str, str]]:
    """Each difference from the references that is not allowed for, with its remedy."""
    known, edge, usual = detector.sample_rates, detector.front_end.edge, detector.calibration
    if not detector.calibration_at(cut.rate).masks and not any(
        math.isclose(edge(cut.rate), edge(rate), rel_tol=CLOCK_DRIFT) for rate in known
    ):
        remedy = "record at that rate, or fit again with --encoder spectra"
        yield f"recordings at {cut.rate} Hz are compared with ones at {known[0]} Hz", remedy
    if cut.lossy is not None and all(kept.lossy != cut.lossy for kept in detector.references):
        kind = "lossy (such as MP3)" if cut.lossy else "lossless"
        remedy = "save all alike, or add normal files of this kind with fit --update --force"
        yield f"some files are {kind} and no normal one is", remedy
    seconds = usual.window_seconds
    is_filling = usual.target.budget and cut.seconds < seconds  # as a stream starts
    if not (is_filling or 1 / _UNLIKE_LENGTH <= cut.seconds / seconds <= _UNLIKE_LENGTH):
        unlike = f"far {'shorter' if cut.seconds < seconds else 'longer'} than the normal ones"
        remedy = f"fit with --window {min(cut.seconds, seconds):.3g}"
        yield f"some windows are {unlike} of {seconds:.3g} s", remedy
