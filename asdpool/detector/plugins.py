"""Telling whether a user's operator, transform or scorer still gives what it gave at fitting."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from asdpool.common.errors import AsdpoolError
from asdpool.detector.fitted import FittedDetector
from asdpool.detector.signal.inputs import Input
from asdpool.detector.signal.windows import Cut


def probe(detector: FittedDetector) -> Iterator[list[float]]:
    """The vectors and score of one fixed sound, and the held-out scores, if there is a plug-in."""
    front_end, calibration = detector.front_end, detector.calibration
    if front_end.recipe.own_code:
        # The legacy generator's numbers are the same in every release of NumPy.
        random, rate = np.random.RandomState(0), front_end.sample_rate
        count = round(calibration.window_seconds * rate)
        levels = 10 ** np.resize(random.uniform(-3.5, -0.7, 16).repeat(count // 16), count)
        noise = (levels * random.normal(size=count)).astype(np.float32)
        samples = np.tile(noise[:, None], front_end.channels or 1)
        if window := front_end.analyse(Cut(0, samples, rate, own_scale=True)):
            yield from (vectors.ravel().tolist() for vectors in window.vectors)
            yield from ([calibration.score(window)], calibration.held_out.tolist())


def check_plugins(
    detector: FittedDetector, stored: Sequence[ArrayLike], threshold: float | None
) -> None:
    """Refuse a change of the `probe`, or without one, of the threshold or a reference's vectors."""
    if not (specs := detector.front_end.recipe.own_code):
        return
    pairs = zip(stored, probe(detector), strict=False) if stored else _clues(detector, threshold)
    # A network's sums are rounded differently on each device.
    tolerance = 1e-2 if detector.front_end.encoder.info.weights else 1e-4
    for old, new in (map(np.ravel, pair) for pair in pairs):
        if len(old) != len(new) or np.linalg.norm(old - new) > tolerance * np.linalg.norm(old):
            raise AsdpoolError(
                f"the plug-in {' or '.join(sorted({spec.operator for spec in specs}))} no longer "
                "gives what it did at fitting; restore its code, seed any randomness, or fit again"
            )


def _clues(detector: FittedDetector, threshold: float | None) -> Iterator[tuple[ArrayLike, ...]]:
    """The threshold, and the vectors of the first reference whose file is still there."""
    if threshold is not None:
        yield threshold, detector.calibration.threshold
    for kept in (reference for reference in detector.references if reference.file):
        for info, windows in detector.front_end.stream([Input(kept.name, kept.file)]):
            again = [window.vectors for window in windows if window.start == kept.spans[0, 0]]
            if again and info.fingerprint == kept.fingerprint:
                yield from zip((vectors[0] for vectors in kept.vectors), again[0], strict=True)
                return
