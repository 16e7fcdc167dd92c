"""Quantities as people read them."""

HOUR, DAY = 3600.0, 86_400.0


def duration(seconds: float) -> str:
    """A length of time in the unit that people would choose."""
    for size, unit in ((365 * DAY, "years"), (DAY, "days"), (HOUR, "hours"), (60, "minutes")):
        if seconds >= 2 * size:
            return f"{round(seconds / size, 1):g} {unit}"
    return f"{seconds:.3g} s"
