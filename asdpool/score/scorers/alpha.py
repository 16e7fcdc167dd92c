"""The two estimators of alpha, the weight of the density in the score."""

from functools import partial

import numpy as np

from asdpool.common.threads import thread_map
from asdpool.score import neighbours
from asdpool.score.arrays import SAMPLE, Flags, Floats, Ints, sample
from asdpool.score.neighbours.density import Density
from asdpool.score.neighbours.scan import Ranking

LARGEST_VARMIN = 2.0
APPROXIMATE_SAMPLE = 1024
NO_VARIANCE = 1e-24  # of logs that differ by rounding alone


def _level(logs: Floats, log_unit: float | None) -> Floats:
    """What the score is linear in: the logs or, given a unit, the distances in that unit."""
    return logs if log_unit is None else np.exp(logs - log_unit)


def closed_form(density: Density, log_radii: Floats, log_unit: float | None) -> float:
    """``alpha = Cov(d, b_n) / Var(b_n)``, or 0 where the variance is 0.

    `d` is a reference's log distance to its raw nearest neighbour, and ``b_n`` is that
    neighbour's log radius.
    """
    level = partial(_level, log_unit=log_unit)
    d = level(density.space.log_distance(density.distance[density.active, 0]))
    b = level(log_radii[density.index[density.active, 0]])
    d, b = d - d.mean(), b - b.mean()
    variance = float((b * b).mean())
    return float((d * b).mean()) / variance if variance > NO_VARIANCE else 0.0


def varmin(density: Density, log_radii: Floats, log_unit: float | None) -> float:
    """``alpha* = argmin over [0, 2] of Var_Z(min over Y != Z of log D(Z, Y) - alpha b(Y))``.

    Each reference's own score is the lower envelope of straight lines in alpha, so the variance is
    quadratic between the envelopes' corners. Every such piece is minimised, which gives the global
    minimum. Of equally good values the nearest to 1 is taken, where scores don't depend on units.
    """
    space = density.space
    rows = sample(density.active, APPROXIMATE_SAMPLE if space.backend == "faiss-approx" else SAMPLE)
    widest_first = density.active[np.argsort(-log_radii[density.active], kind="stable")]
    parts = thread_map(
        lambda block: _own_score_lines(density, log_radii, log_unit, widest_first, rows[block]),
        space.references.row_blocks(space, len(rows)),
    )
    return _least_variance(*map(np.concatenate, zip(*parts, strict=True)))


def _own_score_lines(
    density: Density, log_radii: Floats, log_unit: float | None, widest_first: Ints, rows: Ints
) -> tuple[Ints, Floats, Floats, Floats]:
    """The pieces of these references' own scores: row, first alpha, distance, radius."""
    space, references = density.space, density.space.references
    norms, owners = references.norms, density.owners
    level = partial(_level, log_unit=log_unit)
    weights = Ranking(owners, -LARGEST_VARMIN * log_radii / space.power).weights
    products, at = references.products(space, rows)
    pairs = np.empty(len(rows) * len(norms), np.int32)
    count = neighbours.kernels.undominated(
        *products,
        at,
        norms[rows],
        norms,
        space.slack,
        widest_first,
        weights if log_unit is None else weights * np.nan,  # no factor ranks a difference
        owners,
        owners[rows],
        np.empty(len(norms)),
        pairs,
    )
    row, column = np.divmod(pairs[:count].astype(np.int64), len(norms))

    # Bounds first, so that only the lines that may reach an envelope are measured.
    reach = space.bounds(norms[rows][row] + norms[column], *(p[at[row], column] for p in products))
    lows, highs = (level(space.log_distance(distances)) for distances in reach)
    _, touches = _envelopes(row, highs, lows, level(log_radii[column]))
    row, column = rows[row[touches]], column[touches]

    exact = level(space.log_distance(references.distances(space, row, column)))
    slopes = level(log_radii[column])
    begins, _ = _envelopes(row, exact, exact, slopes)
    lines = np.flatnonzero(~np.isnan(begins))[::-1]  # in each row, by rising alpha
    lines = lines[np.argsort(row[lines], kind="stable")]
    return row[lines], begins[lines], exact[lines], slopes[lines]


def _envelopes(row: Ints, highs: Floats, lows: Floats, slopes: Floats) -> tuple[Floats, Flags]:
    starts = np.flatnonzero(np.diff(row, prepend=-1, append=-1))
    begins, touches = np.full(len(row), np.nan), np.zeros(len(row), bool)
    neighbours.kernels.lower_envelopes(starts, highs, lows, slopes, LARGEST_VARMIN, begins, touches)
    return begins, touches


def _least_variance(row: Ints, begins: Floats, d: Floats, b: Floats) -> float:
    """Minimise ``Var(d - alpha b)``, where each row's `d` and `b` change at its `begins`."""
    opens = np.diff(row, prepend=-1) != 0
    d, b = d - d[opens].mean(), b - b[opens].mean()
    moments = np.stack([d, b, d * d, d * b, b * b]) / opens.sum()
    corners = np.flatnonzero(~opens)
    corners = corners[np.argsort(begins[corners], kind="stable")]
    steps = [moments[:, opens].sum(axis=1)[:, None], moments[:, corners] - moments[:, corners - 1]]
    mean_d, mean_b, dd, db, bb = np.cumsum(np.concatenate(steps, axis=1), axis=1)
    var_d, covariance, var_b = dd - mean_d**2, db - mean_d * mean_b, bb - mean_b**2

    rounding = 1e-13 * (dd + bb) + NO_VARIANCE
    alphas = np.divide(covariance, var_b, out=np.ones(len(bb)), where=var_b > rounding)
    edges = np.concatenate([[0], begins[corners], [LARGEST_VARMIN]])
    alphas = np.clip(alphas, edges[:-1], edges[1:])
    variances = var_d - 2 * alphas * covariance + alphas**2 * var_b
    best = alphas[variances <= variances.min() + rounding]
    return float(best[np.abs(best - 1).argmin()])
