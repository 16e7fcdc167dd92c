"""The default window, which follows references that are shorter than it."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice

from asdpool.common.errors import ClipError
from asdpool.detector.signal.inputs import Input
from asdpool.detector.signal.windows import MIN_WINDOW, Windowing

_MEASURED = 15  # recordings
_JITTER = 1.1  # clips this much longer than the median are meant to be as long


def follow_lengths(
    inputs: Iterable[Input], longest: Windowing, csv_rate: int | None
) -> tuple[Iterable[Input], Windowing]:
    """The same inputs, and windows as long as they typically are, up to those of `longest`."""
    if isinstance(inputs, Sequence):
        some = inputs[:: math.ceil(len(inputs) / _MEASURED)]
    else:
        some = list(islice(rest := iter(inputs), _MEASURED))
        inputs = chain(some, rest)
    lengths = []
    for one in some:
        with suppress(ClipError, MemoryError), one.open(csv_rate) as sound:  # the audit names it
            samples = sound.read(math.ceil(longest.window * sound.sample_rate))
            lengths.append(len(samples) / sound.sample_rate)
    if not lengths:
        return inputs, longest
    median = sorted(lengths)[len(lengths) // 2]
    length = max(one for one in lengths if one <= _JITTER * median)
    window = min(max(length, MIN_WINDOW), longest.window)
    return inputs, replace(longest, window=window, hop=min(longest.hop, window))
