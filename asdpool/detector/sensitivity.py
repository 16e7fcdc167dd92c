"""The faintest tone, hiss and knocks that raise an alarm, found by adding them to references.

Each trial takes another window and another sound of the kind, and the level rises until that
raises an alarm too. The result is the highest of N trials' levels, so on average it is enough for
N of N + 1 new windows. No sound is stored: the windows are read from their files again.
"""

import zlib
from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from asdpool.audio.waves import PAIRED, used_channels
from asdpool.common.errors import AsdpoolError
from asdpool.detector.calibration.calibration import Calibration
from asdpool.detector.signal.frontend import FrontEnd, WindowStream
from asdpool.detector.signal.inputs import Input
from asdpool.detector.signal.plain_sounds import SOUNDS, with_sound
from asdpool.detector.signal.windows import Cut, Window

FAINTEST_DB, LOUDEST_DB = -30, 18
_THOROUGH, _QUICK = (9, 3), (4, 6)  # trials and dB a step: about 80 windows to encode, or 40
_SPARE = 20  # windows that are kept, since some will be left out of the references


@dataclass(frozen=True)
class Sensitivity:
    """For each kind of sound, its RMS in dB against the machine's. None if none was enough."""

    levels: dict[str, int | None]
    trials: int
    threshold: float  # that it was measured against


class Excerpts(dict[int, Cut]):
    """A few windows of recordings that cannot be read again, such as arrays, by `_lot`."""

    def tap(self, stream: WindowStream) -> WindowStream:
        """The same stream, of which this keeps the windows that trials will take first."""
        for recording, windows in stream:
            file = recording.source.file
            yield recording, windows if file and file.is_file() else map(self._keep, windows)

    def _keep(self, window: Window) -> Window:
        self[_lot(window.vectors[0][0])] = window.cut
        if len(self) > _SPARE:
            del self[max(self)]
        return window


def _lot(vector: NDArray[np.float32]) -> int:
    """Orders windows at random, but alike in every run. No mask hides band 0."""
    return zlib.crc32(vector[0].tobytes())


def measure(
    front_end: FrontEnd, calibration: Calibration, excerpts: Mapping[int, Cut]
) -> list[Sensitivity]:
    """At each of the `Calibration.thresholds`, if the trials' recordings are still there."""
    count, step = _QUICK if front_end.encoder.info.weights else _THOROUGH
    if not calibration.rate or not (cuts := _choose(front_end, calibration, excerpts, count)):
        return []
    trials, bars = (list(cuts) * count)[:count], calibration.thresholds
    found = [Sensitivity(dict.fromkeys(SOUNDS, FAINTEST_DB), count, bar) for bar in bars]

    def score(held_out: Calibration, seed: int, kind: str, db: int) -> float:
        window = front_end.analyse(_added(cuts[trials[seed]], front_end, kind, db, seed))
        return held_out.score(window) if window else -np.inf

    for kept, held in (fold for fold in calibration.folds() if fold[1][trials].any()):
        try:
            scored = cache(partial(score, calibration.only(kept, front_end.recipe)))
        except AsdpoolError:  # too few are left for this scorer
            return []
        for seed, kind, at in product(np.flatnonzero(held[trials]).tolist(), SOUNDS, found):
            while (db := at.levels[kind]) is not None and scored(seed, kind, db) <= at.threshold:
                at.levels[kind] = db + step if db < LOUDEST_DB else None
    return found


def _choose(
    front_end: FrontEnd, calibration: Calibration, excerpts: Mapping[int, Cut], count: int
) -> dict[int, Cut]:
    """The samples of `count` rows, or of all. One that raises an alarm as it is shows nothing."""
    windows = calibration.windows
    calm = np.flatnonzero(calibration.window_scores <= min(calibration.thresholds)).tolist()
    lots = sorted((_lot(windows.members[0][row]), row) for row in calm)[:count]
    cuts = {row: excerpts[lot] for lot, row in lots if lot in excerpts}
    for owner in {windows.owners[row] for _, row in lots if row not in cuts}:
        starts = {windows.spans[row, 0]: row for _, row in lots if windows.owners[row] is owner}
        fingerprint, found = read_again(front_end, owner.file, starts)
        if fingerprint == owner.fingerprint:
            cuts |= {starts[start]: cut for start, cut in found.items()}
    return {row: cuts[row] for _, row in lots} if len(cuts) == len(lots) else {}


def read_again(
    front_end: FrontEnd, file: Path | None, starts: Container[float]
) -> tuple[str, dict[float, Cut]]:
    """A file's fingerprint, and its windows at these seconds. Both are empty if it is gone."""
    if not (file and file.is_file()):
        return "", {}
    cuts = front_end.cuts(Input(str(file), file))
    found = [(info, cut) for info, cut in cuts if cut and cut.start / cut.rate in starts]
    return found[0][0].fingerprint if found else "", {cut.start / cut.rate: cut for _, cut in found}


def _added(cut: Cut, front_end: FrontEnd, kind: str, db: float, seed: int) -> Cut:
    """The trials take turns among the channels, but leave alone the one that is subtracted."""
    samples, channel = cut.samples.copy(), front_end.windowing.channel
    heard = [0] if channel in PAIRED else used_channels(channel, samples.shape[1])
    machine = max((samples[:, column] for column in heard), key=np.var)  # another may be empty
    samples[:, heard[seed % len(heard)]] += with_sound(machine, cut.rate, kind, db, seed) - machine
    return replace(cut, samples=samples)
