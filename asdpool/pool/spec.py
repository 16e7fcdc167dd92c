"""One pooling setting, and the SPEC text that names it."""

from asdpool.common.ranges import expand_numbers as expand_numbers
from asdpool.common.specs import Spec
from asdpool.pool.operators import OPERATORS

# Raise this whenever a change to the kernels alters any vector, so that kept results are redone.
KERNEL_VERSION = 1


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
