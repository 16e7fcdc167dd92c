"""The compiled loops of the neighbour search. Import this module only where it is called.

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
from asdpool.score.neighbours.simd import PAIRS, squared_distances

Array = NDArray[Any]

LARGEST_NORM = 2.0**80  # leaves room for FAISS's weights in float32
UNDERFLOW = 2.0**-100  # covers what float32 products lose near zero
STRETCH = 64


@kernel(fastmath={"reassoc"})
def centre(
    vectors: Array, origin: Array, scale: float, probe: Array, out: Array, norms: Array, keys: Array
) -> None:
    """Write ``(vectors - origin) * scale``, its squared norms and its products with `probe`.

    `out` has a single row if the vectors are not wanted.
    """
    for i in range(vectors.shape[0]):
        norm = key = 0.0
        row = i if out.shape[0] > 1 else 0
        for c in range(vectors.shape[1]):
            value = (np.float64(vectors[i, c]) - origin[c]) * scale
            out[row, c] = value
            norm += value * value
            key += value * probe[c]
        if not norm < LARGEST_NORM:
            norm, key = np.nan, 0.0
            for c in range(vectors.shape[1]):
                out[row, c] = 0.0
        norms[i] = norm
        keys[i] = key


@kernel()
def measure(
    queries: Array,
    references: Array,
    rows: Array,
    columns: Array,
    memo: Array,
    mirrored: bool,
    due: Array,
    out: Array,
) -> None:
    """The Euclidean distance of each pair, in float64, remembered in ``memo[row]``.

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
        squares = squared_distances(queries, references, due)
        for n in range(waiting):
            i, j, distance = due[0, n], due[1, n], math.sqrt(squares[n])
            if not 1e-140 < distance < 1e140:  # the squares may have left float64's range
                unit = 2.0**600 if distance < 1 else 2.0**-600
                total = 0.0
                for c in range(queries.shape[1]):
                    difference = (np.float64(queries[i, c]) - np.float64(references[j, c])) * unit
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
    owners: Array,
    barred: Array,
    lows: Array,
    out: Array,
) -> int:
    """List the pairs for which no reference is surely both nearer and of wider radius.

    Only those can win at some alpha >= 0. The arguments and the result are as for `shortlist`.
    """
    count = 0
    for i in range(at.shape[0]):
        row, norm, ceiling = products[at[i]], row_norms[i], np.inf
        for column in range(norms.shape[0]):  # in memory's order, which is vectorised
            lows[column] = (norm + norms[column]) * (1 - slack) - UNDERFLOW - 2.0 * row[column]
        for place in range(widest_first.shape[0]):
            j = np.uint32(widest_first[place])
            if lows[j] > ceiling:
                continue
            if owners[j] != barred[i]:
                out[count] = i * norms.shape[0] + j
                count += 1
                high = (norm + norms[j]) * (1 + slack) + UNDERFLOW - 2.0 * least[at[i], j]
                if high < ceiling:
                    ceiling = high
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


@kernel(fastmath={"reassoc", "contract"})
def deviations(
    middle: Array,
    first: Array,
    second: Array,
    origins: Array,
    scales: Array,
    weights: Array,
    out: Array,
) -> None:
    """Write each row's ``|M - w0 A - w1 B|`` and ``|A - B|`` to ``out[0]`` and ``out[1]``.

    M, A and B are the rows of `middle`, `first` and `second`, each as ``(row - origin) * scale``.
    """
    unit_m, unit_a, unit_b = scales[0], scales[1], scales[2]
    weight_a, weight_b = weights[0], weights[1]
    for i in range(middle.shape[0]):
        miss = step = 0.0
        for c in range(middle.shape[1]):
            a = (np.float64(first[i, c]) - origins[1, c]) * unit_a
            b = (np.float64(second[i, c]) - origins[2, c]) * unit_b
            rest = (np.float64(middle[i, c]) - origins[0, c]) * unit_m - weight_a * a - weight_b * b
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
