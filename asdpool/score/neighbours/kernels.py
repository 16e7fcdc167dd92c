"""The compiled loops of the neighbour search. Reach them as ``neighbours.kernels``.

Float32 products only shortlist pairs: with n = |x|^2 + |y|^2, a squared distance lies within
``slack * n`` of ``n - 2 x.y``. Every distance that reaches a score comes from `measure`. A norm of
NaN stands for "unknown", so comparisons are written to keep a pair where they meet one.

Where only bounds on the products are known, `products` holds the upper ones and `least` the lower.
Otherwise the two are the same array.

The callers allocate all arrays, which keeps compilation short.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asdpool.common.jit import kernel
from asdpool.score.neighbours.rows import BLOCK, LARGEST_NORM, Rows
from asdpool.score.neighbours.simd import PAIRS, squared_distances

Array = NDArray[Any]

UNDERFLOW = 2.0**-100  # covers what float32 products lose near zero
STRETCH = 64


@kernel(fastmath=False)
def _centred(value: Any, factor: Any, origin: Any, scale: Any) -> Any:
    """A function of its own, so that the loops may reorder their sums but not these steps."""
    return (value * factor - origin) * scale


@kernel(fastmath={"reassoc"})
def inverse_lengths(vectors: Array, out: Array) -> None:
    """Write ``1 / |row|``, or 0 for a row of zeros."""
    for i in range(vectors.shape[0]):
        total = 0.0
        for first in range(0, vectors.shape[1], BLOCK):
            square = 0.0
            for c in range(np.uint64(first), np.uint64(min(first + BLOCK, vectors.shape[1]))):
                square += np.float64(vectors[i, c]) * np.float64(vectors[i, c])
            total += square
        out[i] = 0.0 if total == 0 else 1 / math.sqrt(total)


@kernel(fastmath={"reassoc"})
def centre(rows: Rows, probe: Array, out: Array, norms: Array, keys: Array) -> None:
    """Write the centred rows, their squared norms and their products with `probe`.

    The norm is unknown for a huge row, and for a row that has no direction.
    """
    vectors, factors, origin, scale = rows
    for i in range(vectors.shape[0]):
        factor, norms[i], keys[i] = factors[i], 0, 0
        for first in range(0, len(origin), BLOCK):
            norm = key = scale - scale
            for c in range(np.uint64(first), np.uint64(min(first + BLOCK, len(origin)))):
                out[i, c] = value = _centred(vectors[i, c], factor, origin[c], scale)
                norm += value * value
                key += value * probe[c]
            norms[i] += norm
            keys[i] += key
        if factor == 0 or not norms[i] < LARGEST_NORM:
            norms[i], keys[i] = np.nan, 0
            for c in range(len(origin)):
                out[i, c] = 0


@kernel()
def measure(
    queries: Array,
    references: Array,
    factors: tuple[Array, Array] | None,
    rows: Array,
    columns: Array,
    memo: Array,
    mirrored: bool,
    due: Array,
    out: Array,
) -> None:
    """The Euclidean distance of each pair, in float64, remembered in ``memo[row]``.

    Under the cosine metric, `factors` scale the queries and the references to length 1. A vector
    of zeros points along an extra axis.

    A slot holds a distance's bits, and those bits XOR the column, so that a slot which two
    threads wrote at once is a miss and never a wrong distance. `mirrored` says that the queries
    are the references. `due` (3, PAIRS) is zeros, for the pairs that wait: rows, columns, places.
    """
    slots, waiting = memo.shape[1], 0
    for p in range(rows.shape[0]):
        i, j = rows[p], columns[p]
        bits = memo[i, j % slots, 0]
        known = bits ^ memo[i, j % slots, 1] == j + 1
        if mirrored and not known:
            bits = memo[j, i % slots, 0]
            known = bits ^ memo[j, i % slots, 1] == i + 1
        out[p] = np.int64(bits).view(np.float64)
        if not known:
            due[0, waiting], due[1, waiting], due[2, waiting] = i, j, p
            waiting += 1
        if waiting < (PAIRS if p + 1 < rows.shape[0] else 1):
            continue
        squares = squared_distances(queries, references, factors, due)
        for n in range(waiting):
            i, j, a, b = due[0, n], due[1, n], 1.0, 1.0
            if factors is not None:
                a, b = factors[0][i], factors[1][j]
            distance = math.sqrt(2.0 if (a == 0) != (b == 0) else squares[n])
            if not 1e-140 < distance < 1e140:  # the squares may have left float64's range
                unit = 2.0**600 if distance < 1 else 2.0**-600
                total = 0.0
                for c in range(queries.shape[1]):
                    difference = (queries[i, c] * a - references[j, c] * b) * unit
                    total += difference * difference
                distance = math.sqrt(total) / unit
            out[due[2, n]] = distance
            bits = np.float64(distance).view(np.int64)
            memo[i, j % slots, 0] = bits
            memo[i, j % slots, 1] = bits ^ (j + 1)
        waiting = 0


@kernel()
def shortlist(
    products: Array,
    least: Array,
    at: Array,
    row_norms: Array,
    norms: Array,
    slack: float,
    weights: Array,
    owners: Array,
    barred: Array,
    limits: Array,
    ceilings: Array,
    lows: Array,
    out: Array,
) -> int:
    """List each pair that may be among a row's k smallest weighted squared distances.

    Row i is ``products[at[i]]``. It skips the columns whose owner is negative or in
    ``barred[i]``, and already has k pairs within ``limits[i]``. `ceilings` (k,) and `lows`
    (columns,) are scratch. A pair is written as ``i * columns + j``, and the count is returned.
    """
    width, last = norms.shape[0], ceilings.shape[0] - 1
    count = 0
    for i in range(at.shape[0]):
        row, norm, start = products[at[i]], row_norms[i], count
        for place in range(last + 1):
            ceilings[place] = limits[i]
        ceiling = limits[i]
        for offset in range(0, width, STRETCH):
            # Unsigned indices let this first look be vectorised; most stretches end with it.
            first, end, hopeful = np.uint64(offset), np.uint64(min(offset + STRETCH, width)), 0
            for j in range(first, end):
                lows[j] = ((norm + norms[j]) * (1 - slack) - UNDERFLOW - 2.0 * row[j]) * weights[j]
                hopeful += not lows[j] > ceiling
            if hopeful == 0:
                continue
            for j in range(first, end):
                owner = owners[j]
                if lows[j] > ceiling or owner < 0 or owner == barred[i, 0] or owner == barred[i, 1]:
                    continue
                out[count] = j
                count += 1
                high = (
                    (norm + norms[j]) * (1 + slack) + UNDERFLOW - 2.0 * least[at[i], j]
                ) * weights[j]
                if high < ceiling:
                    place = last
                    while place > 0 and ceilings[place - 1] > high:
                        ceilings[place] = ceilings[place - 1]
                        place -= 1
                    ceilings[place] = high
                    ceiling = ceilings[last]
        stop, count = count, start
        for p in range(start, stop):
            if not lows[out[p]] > ceiling:
                out[count] = i * width + out[p]
                count += 1
    return count


@kernel()
def keep_best(
    rows: Array,
    columns: Array,
    distances: Array,
    penalties: Array,
    best: Array,
    best_distances: Array,
    best_keys: Array,
) -> None:
    """Merge pairs into each row's sorted k best by ``log(distance) + penalties[column]``.

    Ties go to the lower column, so the order in which pairs arrive does not matter.
    """
    for p in range(rows.shape[0]):
        i, j = rows[p], columns[p]
        key = math.log(distances[p]) + penalties[j]
        place = best.shape[1]
        while place > 0 and (
            key < best_keys[i, place - 1]
            or (key == best_keys[i, place - 1] and j < best[i, place - 1])
        ):
            place -= 1
        if place < best.shape[1]:
            for later in range(best.shape[1] - 1, place, -1):
                best[i, later] = best[i, later - 1]
                best_distances[i, later] = best_distances[i, later - 1]
                best_keys[i, later] = best_keys[i, later - 1]
            best[i, place] = j
            best_distances[i, place] = distances[p]
            best_keys[i, place] = key


@kernel()
def undominated(
    products: Array,
    least: Array,
    at: Array,
    row_norms: Array,
    norms: Array,
    slack: float,
    widest_first: Array,
    weights: Array,
    owners: Array,
    barred: Array,
    lows: Array,
    out: Array,
) -> int:
    """List the pairs that may win at some alpha from 0 to the largest, which has these `weights`.

    A pair cannot if a reference of wider radius is surely nearer, or if one of narrower radius
    surely wins even at the largest alpha. The arguments and the result are as for `shortlist`.
    """
    count = 0
    for i in range(at.shape[0]):
        row, norm, ceiling, start = products[at[i]], row_norms[i], np.inf, count
        for column in range(norms.shape[0]):  # in memory's order, which is vectorised
            lows[column] = (norm + norms[column]) * (1 - slack) - UNDERFLOW - 2.0 * row[column]
        for place in range(widest_first.shape[0]):
            j = np.uint32(widest_first[place])
            if lows[j] > ceiling:
                continue
            if owners[j] != barred[i]:
                high = (norm + norms[j]) * (1 + slack) + UNDERFLOW - 2.0 * least[at[i], j]
                while (
                    count > start
                    and lows[out[count - 1]] * weights[out[count - 1]] > high * weights[j]
                ):
                    count -= 1
                out[count] = j
                count += 1
                if high < ceiling:
                    ceiling = high
        for p in range(start, count):
            out[p] += i * norms.shape[0]
    return count


@kernel()
def lower_envelopes(
    starts: Array,
    highs: Array,
    lows: Array,
    slopes: Array,
    end: float,
    begins: Array,
    touches: Array,
) -> None:
    """Trace the minimum of the lines ``highs - alpha * slopes`` from alpha = 0 to `end`.

    Row i has the lines from ``starts[i]`` to ``starts[i + 1]``, steepest first. `begins` gets the
    alpha from which a line is the minimum, for those that ever are. `touches` is set where a line
    would reach the minimum if it started from `lows`; checking the corners is enough for that.
    """
    for i in range(starts.shape[0] - 1):
        first, stop = starts[i], starts[i + 1]
        line, alpha = first, 0.0
        for p in range(first, stop):
            if highs[p] < highs[line]:
                line = p
        while first < stop:
            level = highs[line] - alpha * slopes[line] + 1e-9
            for p in range(first, stop):
                touches[p] |= not lows[p] - alpha * slopes[p] > level
            if alpha >= end:
                break
            begins[line] = alpha
            successor, corner = line, end
            for p in range(first, line):
                if slopes[p] > slopes[line]:
                    crossing = (highs[p] - highs[line]) / (slopes[p] - slopes[line])
                    if crossing < corner:
                        successor, corner = p, crossing
            line = successor
            if corner > alpha:
                alpha = corner


@kernel(fastmath={"reassoc"})
def deviations(
    middle: Rows, first: Rows, second: Rows, weights: Array, probe: Array, out: Array
) -> None:
    """Add each row's ``|M|^2``, ``M . probe``, ``|M - u A - v B|^2`` and ``|A - B|^2`` to `out`.

    M, A and B are the centred rows of `middle`, `first` and `second`, and `weights` is (u, v).
    """
    m_rows, m_factors, m_origin, m_scale = middle
    a_rows, a_factors, a_origin, a_scale = first
    b_rows, b_factors, b_origin, b_scale = second
    u, v = weights[0], weights[1]
    for i in range(m_rows.shape[0]):
        m_factor, a_factor, b_factor = m_factors[i], a_factors[i], b_factors[i]
        for start in range(0, len(probe), BLOCK):
            norm = key = miss = step = u - u
            for c in range(np.uint64(start), np.uint64(min(start + BLOCK, len(probe)))):
                m = _centred(m_rows[i, c], m_factor, m_origin[c], m_scale)
                a = _centred(a_rows[i, c], a_factor, a_origin[c], a_scale)
                b = _centred(b_rows[i, c], b_factor, b_origin[c], b_scale)
                rest = m - u * a - v * b
                norm += m * m
                key += m * probe[c]
                miss += rest * rest
                step += (a - b) * (a - b)
            out[i, 0] += norm
            out[i, 1] += key
            out[i, 2] += miss
            out[i, 3] += step


@kernel(fastmath={"nnan", "contract"})
def bound_products(
    first: Array, second: Array, constants: Array, rows: Array, columns: Array, out: Array
) -> None:
    """Write upper and lower bounds on the products, from those of two other settings.

    All is float32. `rows` and `columns` hold the four terms of each vector, and `constants` the
    numbers, that `Distances.bound` describes.
    """
    u, v, slack, floor = constants[0], constants[1], constants[2], constants[3]
    spare, zero, half = constants[4], np.float32(0), np.float32(0.5)
    for i in range(first.shape[0]):
        norm, mixed, step, miss = rows[0, i], rows[1, i], rows[2, i], rows[3, i]
        for j in range(first.shape[1]):
            total, norms = mixed + columns[1, j], norm + columns[0, j]
            square = total - (u * first[i, j] + v * second[i, j])
            error, misses = slack * total + floor, miss + columns[3, j]
            most, least = step + columns[2, j], step - columns[2, j]
            low = max(np.sqrt(max(square - error - most * most, zero)) - misses, zero)
            high = np.sqrt(max(square + error - least * least, zero)) + misses
            out[0, i, j] = (norms - spare * norms - low * low) * half
            out[1, i, j] = (norms + spare * norms - high * high) * half
