"""Finding out from the references whether those that follow each other are near copies.

Everything here takes the references in their order, as one array (N, bands, channels) for each
member, and knows nothing of the scorer. docs/method.md#stretches gives the reasons.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from asdpool.score.arrays import Flags, Floats, Ints, sample

Points = Sequence[NDArray[np.floating]]

CHANCE = 0.001  # of finding dependence in references whose order means nothing
_SHUFFLES = 1999
_NEIGHBOURS = 5
_ROWS = 256  # references whose neighbours are looked at, which keeps the time linear
_JUMP = 3.0  # standard deviations
_NEGLIGIBLE = 0.25  # standard deviations: a shift that turns a rate of 10% into 15%
_LARGEST_TAKE = 0.75  # of the references; holding out more leaves too little to compare with


def find_stretches(points: Points, targets: Flags) -> tuple[Ints, int] | None:
    """Each reference's stretch, and how many places on each side must be held out with a stretch.

    None if the references are independent, as far as their order shows. `targets` marks those of
    the target domain, which are known to stand together, so that this does not count.
    """
    count = len(targets)
    if not _reach(points, targets):
        return None
    takes = np.cumsum(_jumps(points))
    sizes = np.bincount(takes)
    if sizes.max() > _LARGEST_TAKE * count:
        # A few recordings of another way of running say nothing about all the others.
        body = takes == sizes.argmax()
        gap = _reach([member[body] for member in points], targets[body])
        return (np.arange(count) * (count // (gap + 1)) // count, gap) if gap else None
    starts = np.cumsum(sizes) - sizes
    means = [np.add.reduceat(member, starts) / sizes[:, None, None] for member in points]
    gap = _reach(means, targets[starts])
    return takes * (len(sizes) // (gap + 1)) // len(sizes), gap * count // len(sizes)


def _reach(points: Points, targets: Flags) -> int:
    """How many places away references still resemble each other enough to matter."""
    count = len(targets)
    if count <= _NEIGHBOURS + 1:
        return 0
    rows = sample(np.arange(count), _ROWS)
    distances = _distances(points, rows)
    distances[np.arange(len(rows)), rows] = np.inf
    if _chance_of_order(distances, rows, targets) > CHANCE:
        return 0
    gaps = np.unique(np.geomspace(1, count // 4 + 1, 16).round().astype(int)) - 1
    lags = np.abs(rows[:, None] - np.arange(count))
    # Leaving any references out makes the nearest one farther. Shuffled lags show by how much.
    shuffled = np.random.default_rng(0).permuted(lags, axis=1)
    nearest, by_chance = (
        np.array([np.where(apart > gap, distances, np.inf).min(axis=1) for gap in gaps])
        for apart in (lags, shuffled)
    )
    rise = (nearest - by_chance).mean(axis=1)
    return int(gaps[np.argmax(rise >= rise.max() - _NEGLIGIBLE * _deviation(nearest[-1]))])


def _chance_of_order(distances: Floats, rows: Ints, targets: Flags) -> float:
    """How often a shuffle puts the nearest neighbours as few places apart as they are.

    The logs of the lags are summed, so pairs, long takes and slow drift all count.
    """
    nearest = np.argpartition(distances, _NEIGHBOURS, axis=1)[:, :_NEIGHBOURS]
    nearest = np.take_along_axis(nearest, np.take_along_axis(distances, nearest, 1).argsort(), 1)
    involved, pairs = np.unique(np.column_stack([rows, nearest]), return_inverse=True)
    pairs, weights = pairs.reshape(len(rows), -1), 1 / np.arange(1, _NEIGHBOURS + 1)
    places, random = np.tile(involved, (_SHUFFLES + 1, 1)), np.random.default_rng(0)
    for domain in (targets[involved], ~targets[involved]):
        places[1:, domain] = random.permuted(places[1:, domain], axis=1)
    first = places[:, pairs[:, 0]]
    sums = weights @ [np.log(np.abs(first - places[:, other])).sum(axis=1) for other in pairs.T[1:]]
    return float(np.mean(sums <= sums[0] + 1e-9))


def _jumps(points: Points) -> Flags:
    """Where a new take starts: the two references before are all far from the two after.

    Far is measured against the steps on both sides, so neither drift nor one odd clip is a jump.
    """
    lag1, lag2, lag3 = (_steps(points, lag) for lag in (1, 2, 3))
    across = np.min([lag1[1:-1], lag2[:-1], lag2[1:], lag3], axis=0)
    beside = (lag1[:-2] + lag1[2:]) / 2
    within = np.minimum(lag1[:-1], lag1[1:])  # one of a clip's two steps stays in its take
    jumps = np.zeros(len(lag1) + 1, bool)
    least = max(_JUMP, np.sqrt(2 * np.log(len(jumps))))  # about the largest of so many by chance
    jumps[2:-1] = across - beside > least * _deviation(within)
    return jumps


def _deviation(values: Floats) -> float:
    """The standard deviation, from the quartiles."""
    return float(np.subtract(*np.quantile(values, [0.75, 0.25])) / 1.349)


def _bands(points: Points) -> list[NDArray[np.floating]]:
    return [band for member in points for band in member.transpose(1, 0, 2)]


def _distances(points: Points, rows: Ints) -> Floats:
    """(rows, N): the log distance, averaged over all bands so that their units do not matter."""
    total = np.zeros((len(rows), len(points[0])))
    for band in (bands := _bands(points)):
        centred = band - band.mean(axis=0, dtype=np.float64)
        norms = np.square(centred).sum(axis=1)
        total += _log(norms[rows, None] + norms - 2 * centred[rows] @ centred.T, norms.mean())
    return total / len(bands)


def _steps(points: Points, lag: int) -> Floats:
    """The same measure, from each reference to the one `lag` places on."""
    logs = [
        _log(np.square(band[lag:] - band[:-lag], dtype=float).sum(axis=1), band.var(axis=0).sum())
        for band in _bands(points)
    ]
    return np.asarray(np.mean(logs, axis=0))


def _log(squares: Floats, variance: float) -> Floats:
    """A band in which two references are equal, as in silence, must not outweigh the others."""
    return np.asarray(np.log(np.maximum(squares / (variance or 1), 1e-6)) / 2)
