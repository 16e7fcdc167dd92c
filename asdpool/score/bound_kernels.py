"""The compiled loops of bounds.py. Import this module only where it is called."""

import math

import numpy as np

from asdpool.common.jit import kernel
from asdpool.score.kernels import UNDERFLOW, Array


@kernel(fastmath={"reassoc", "contract"})
def deviations(
    own: Array,
    first: Array,
    second: Array,
    origins: Array,
    scales: Array,
    weights: Array,
    out: Array,
) -> None:
    """Write each row's ``|M - w0 A - w1 B|`` and ``|A - B|`` to ``out[0]`` and ``out[1]``.

    M, A and B are the rows of `own`, `first` and `second`, less their origins, times their scales.
    """
    (unit_m, unit_a, unit_b), (weight_a, weight_b) = (
        (scales[0], scales[1], scales[2]),
        (weights[0], weights[1]),
    )
    for i in range(own.shape[0]):
        miss = step = 0.0
        for c in range(own.shape[1]):
            a = (np.float64(first[i, c]) - origins[1, c]) * unit_a
            b = (np.float64(second[i, c]) - origins[2, c]) * unit_b
            rest = (np.float64(own[i, c]) - origins[0, c]) * unit_m - weight_a * a - weight_b * b
            miss += rest * rest
            step += (a - b) * (a - b)
        out[0, i], out[1, i] = math.sqrt(miss), math.sqrt(step)


@kernel(fastmath={"nnan", "contract"})
def bound_products(
    first: Array,
    second: Array,
    factors: Array,
    slack: float,
    rows: Array,
    columns: Array,
    most: Array,
    least: Array,
) -> None:
    """Write bounds on the products, from the products `first` and `second` of two other settings.

    `rows` and `columns` hold four terms for each vector, as `Between.terms` describes them.
    """
    floor = UNDERFLOW * (factors[0] + factors[1])
    for i in range(most.shape[0]):
        norm, mixed, step, miss = rows[0, i], rows[1, i], rows[2, i], rows[3, i]
        for j in range(most.shape[1]):
            total = mixed + columns[1, j]
            square = total - 2.0 * (factors[0] * first[i, j] + factors[1] * second[i, j])
            error, misses = slack * total + floor, miss + columns[3, j]
            low = math.sqrt(max(square - error - (step + columns[2, j]) ** 2, 0.0)) - misses
            high = math.sqrt(max(square + error - (step - columns[2, j]) ** 2, 0.0)) + misses
            most[i, j] = (norm + columns[0, j] - max(low, 0.0) ** 2) / 2
            least[i, j] = (norm + columns[0, j] - high**2) / 2
