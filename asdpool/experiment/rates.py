"""Which false-alarm rates a set of references can vouch for."""

import math
from numbers import Real

from asdpool.common.errors import AsdpoolError


def check_false_alarm_rate(rate: object) -> None:
    """Refuse a rate that is no probability, such as one given in per cent."""
    if not isinstance(rate, Real) or not 1e-9 <= float(rate) < 1:
        raise AsdpoolError(f"the false-alarm rate is a fraction such as 0.05, not {rate!r}")


def needed_for(rate: float) -> int:
    """The fewest held-out scores that support a rate: n support none below 1 / (n + 1)."""
    count = max(1, math.ceil(1 / rate) - 2)
    while 1 / (count + 1) > rate:
        count += 1
    return count


def supported_rate(rate: float, count: int, unit: str) -> tuple[float, str | None]:
    """The rate to use with `count` held-out scores, and a caveat if it is not the one asked for.

    Keeping to too low a rate would mean never raising an alarm. With no scores at all it is 0.
    """
    if not count:
        return 0.0, f"too few {unit} to hold one out, so no alarm can be calibrated; add more"
    if rate >= (lowest := 1 / (count + 1)):
        return rate, None
    return lowest, (
        f"{count} {unit} support no false-alarm rate below {lowest:.3g}, so that rate is used; "
        f"{rate:g} needs {needed_for(rate)}"
    )
