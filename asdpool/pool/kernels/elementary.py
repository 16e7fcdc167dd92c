"""Logarithms and powers on lanes, to within a few float32 roundings."""

from asdpool.pool.kernels.lanes import (
    Lanes,
    building_block,
    exponent,
    if_less,
    mantissa,
    minimum,
    multiply_add,
    power_of_two,
)

SMALLEST_NORMAL = 2.0**-126
_ROUNDER = 1.5 * 2**23 + 127  # adding it rounds to a whole number, and puts that in the lowest bits


@building_block
def log2(x: Lanes) -> Lanes:
    """log2(x) for a positive normal x, from the series of atanh on its mantissa."""
    fraction = mantissa(x)
    s = (fraction - 1.0) / (fraction + 1.0)
    square = s * s
    series = multiply_add(multiply_add(square, 0.59575961, 0.96158895), square, 2.88539042)
    return multiply_add(s, series, exponent(x))


@building_block
def exp2(x: Lanes) -> Lanes:
    """2^x, for x from -127 to 127. It is 0 from -126.5 down."""
    rounded = x + _ROUNDER
    rest = x - (rounded - _ROUNDER)
    series = multiply_add(rest, 0.00015453163, 0.0013390863)  # Chebyshev's, for (2^x - 1) / x
    series = multiply_add(series, rest, 0.0096180826)
    series = multiply_add(series, rest, 0.055503571)
    series = multiply_add(series, rest, 0.24022651)
    series = multiply_add(series, rest, 0.69314719)
    return multiply_add(series, rest, 1.0) * power_of_two(rounded)


@building_block
def tanh(x: Lanes) -> Lanes:
    """tanh(x) for x >= 0, to an absolute 1e-7."""
    decay = exp2(minimum(x, 10.0) * -2.8853900817779268)  # e^(-2x)
    return (1.0 - decay) / (1.0 + decay)


@building_block
def log2_of_positive_part(x: Lanes) -> Lanes:
    """log2(max(x, 0)) for any finite x, with -1e30 standing for minus infinity."""
    lift = if_less(x, SMALLEST_NORMAL, 2.0**24, 1.0)
    return if_less(0.0, x, log2(x * lift) - if_less(x, SMALLEST_NORMAL, 24.0, 0.0), -1e30)
