"""The pooling operators: their names, parameters and defaults."""

from collections.abc import Callable
from typing import Any

from asdpool.common.specs import Method, Registry
from asdpool.common.specs import Parameter as Parameter

POWER = Parameter(6, minimum=0, exclusive=True)

# Compiled kernels do the work of these. Their defaults are the paper's best settings across all
# encoders (Table III, column "All").
OPERATORS = Registry(
    "operator",
    {
        "mean": Method({}),
        "max": Method({}),
        "gwrp": Method({"r": Parameter(0.7, minimum=0, maximum=1)}),
        "gem": Method({"p": POWER}),
        "rdp": Method({"gamma": Parameter(10, minimum=0)}),
        "rdp-gem": Method(
            {"gamma": Parameter(9, minimum=0), "p": Parameter(3, minimum=0, exclusive=True)}
        ),
    },
)


def register_operator(
    name: str, function: Callable[..., Any], /, **parameters: float | Parameter
) -> None:
    """Make a plain NumPy function available under `name` wherever a SPEC is accepted.

    Parameters
    ----------
    name
        Lower-case letters, digits, ``-`` and ``_``. Registering it again replaces the function.
    function
        ``function(frames, **parameters)`` gets one clip as a float32 ``(time, values)`` array of
        its own, with the bands concatenated, and returns one row of numbers. Several rows of
        ``values`` joined, such as a mean and a deviation, keep their bands; any other width is one
        band. Threads call it at once.
    **parameters
        Each parameter's default, or a `Parameter` that gives its bounds too.

    Examples
    --------
    >>> import numpy as np
    >>> def quantile(frames, q):
    ...     return np.quantile(frames, q, axis=0)
    >>> register_operator("quantile", quantile, q=Parameter(0.9, minimum=0, maximum=1))
    """
    OPERATORS.add(name, function, parameters)
