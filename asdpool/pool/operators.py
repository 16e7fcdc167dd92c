"""The pooling operators with their parameters, and the settings that name them."""

from collections.abc import Callable
from typing import Any, NamedTuple

from asdpool.common.errors import AsdpoolError
from asdpool.common.ranges import expand_numbers as expand_numbers
from asdpool.common.specs import Declared, Method, Registry, Spec
from asdpool.common.specs import Parameter as Parameter

# Raise this whenever a change to the kernels alters any vector, so that kept results are redone.
KERNEL_VERSION = 2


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


class WithBands(NamedTuple):
    """The code of an operator that asked for the band axis."""

    function: Callable[..., Any]


def register_operator(
    name: str, function: Callable[..., Any], /, *, band_axis: bool = False, **parameters: Declared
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
    band_axis
        The function gets ``(time, bands, channels)`` instead, and may return a row for each band.
    **parameters
        Each parameter's default, a number or a word, or a `Parameter` with its bounds or choices.

    Examples
    --------
    >>> import numpy as np
    >>> def quantile(frames, q):
    ...     return np.quantile(frames, q, axis=0)
    >>> register_operator("quantile", quantile, q=Parameter(0.9, minimum=0, maximum=1))
    """
    OPERATORS.add(name, function, parameters)
    if band_axis:
        OPERATORS.added[name] = Method(OPERATORS[name].parameters, WithBands(function))


class Pooling(Spec):
    """An operator with a value for each of its parameters; omitted ones take their defaults.

    Examples
    --------
    >>> pooling = Pooling("rdp-gem", {"gamma": 16})
    >>> str(pooling), pooling["p"]
    ('rdp-gem:gamma=16,p=3', 3.0)
    """

    registry, _noun = OPERATORS, "pooling"

    @property
    def cache_key(self) -> str | None:
        """A key under which results may be kept between runs; equivalent settings share it.

        None for a user's operator, whose code may have changed by the next run.
        """
        return f"{self.simplest()}@{KERNEL_VERSION}" if self.is_built_in else None

    def check_band_weights(self, band_weights: bool) -> None:
        """Refuse them for a user's operator, which would give the same vectors without."""
        if band_weights and not self.is_built_in:
            raise AsdpoolError(
                f"band weights belong to RDP, and cannot change operator {self.operator}; give it "
                "--band-weights no, or register it with band_axis=True and weigh the bands there"
            )

    def simplest(self) -> "Pooling":
        """The plainest setting that gives the very same vectors, as max does for gwrp:r=0."""
        match self.operator, self.parameters:
            case "gwrp", {"r": 0}:
                return Pooling("max")
            case ("gwrp", {"r": 1}) | ("rdp", {"gamma": 0}):
                return Pooling("mean")
            case "rdp-gem", {"gamma": 0}:
                return Pooling("gem", {"p": self["p"]})
        return self


def parse_pooling(text: str | Pooling) -> Pooling:
    """The one setting that a SPEC such as ``rdp-gem:gamma=9,p=3`` names."""
    return Pooling.parse(text)


def expand_poolings(text: str) -> list[Pooling]:
    """Every setting of a SPEC whose values may be ranges, with the last one varying fastest.

    Examples
    --------
    >>> [str(pooling) for pooling in expand_poolings("gem:p=1..2:0.5")]
    ['gem:p=1', 'gem:p=1.5', 'gem:p=2']
    """
    return Pooling.expand(text)
