"""EAT's pre-processing: a floor under low values, and a tanh on spikes."""

import math

from asdpool.common.jit import kernel
from asdpool.pool.inputs import Floats
from asdpool.pool.kernels.elementary import tanh
from asdpool.pool.kernels.lanes import (
    LANES,
    if_less,
    load,
    maximum,
    multiply_add,
    pointer_to,
    store,
)
from asdpool.pool.kernels.walk import Clips
from asdpool.pool.preprocessing import Preprocessing

LOW = 0.1
HIGH = 0.5


def constants(preprocessing: Preprocessing) -> tuple[float, float, bool, float]:
    """The `low`, `floor`, `squash` and `knee` of `preprocess`."""
    return (
        -math.inf if preprocessing.low == "none" else LOW,
        LOW if preprocessing.low == "clamp" else 0.0,
        preprocessing.high != "none",
        HIGH if preprocessing.high == "smooth-tanh" else 0.0,
    )


@kernel()
def preprocess(
    clips: Clips, low: float, floor: float, squash: bool, knee: float, treated: Floats
) -> None:
    """x = floor where x < low; then, if `squash`, x = knee + tanh(x - knee) where x > 0.5."""
    for clip in range(len(clips.starts) - 1):
        frames = pointer_to(clips.addresses[clip], clips.like)
        start = clips.starts[clip] * clips.width
        for at in range(0, clips.starts[clip + 1] * clips.width - start, LANES):
            raw = load(frames, at, LANES)
            x = if_less(raw, low, floor, raw)
            if squash:
                x = if_less(HIGH, x, knee + tanh(maximum(x, HIGH) - knee), x)
            # Both steps would hide an infinity from the check that follows; 0 times it is NaN.
            store(treated, start + at, multiply_add(raw, 0.0, x))
