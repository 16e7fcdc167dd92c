"""The registry of pooling operators: their names, parameters and defaults."""

import difflib
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real

from numpy.typing import ArrayLike

from asdpool.common.errors import AsdpoolError
from asdpool.pool.ranges import format_number

ENTRY_POINT_GROUP = "asdpool.operators"


@dataclass(frozen=True)
class Parameter:
    """A numeric parameter of an operator: its default and the closed interval that it lies in.

    With `exclusive`, the minimum itself is not allowed.
    """

    default: float
    minimum: float = -math.inf
    maximum: float = math.inf
    exclusive: bool = False

    def checked(self, name: str, value: object) -> float:
        """`value` as a float, if it is allowed."""
        try:
            number = float(value) if isinstance(value, Real) else math.nan
        except OverflowError:
            number = math.inf
        if not math.isfinite(number):
            raise AsdpoolError(f"{name} must be a finite number, not {value!r}")
        if number < self.minimum or (self.exclusive and number == self.minimum):
            bound = f"{'above' if self.exclusive else 'at least'} {self.minimum:g}"
        elif number > self.maximum:
            bound = f"at most {self.maximum:g}"
        else:
            return number + 0.0  # -0 is spelt 0
        raise AsdpoolError(f"{name} must be {bound}, not {format_number(number)}")


@dataclass(frozen=True)
class Operator:
    """A way to pool. The built-in ones have no `function`: compiled kernels do their work."""

    name: str
    parameters: Mapping[str, Parameter]
    function: Callable[..., ArrayLike] | None = None


POWER = Parameter(6, minimum=0, exclusive=True)

# The defaults are the paper's best settings across all encoders (Table III, column "All").
BUILT_IN = {
    operator.name: operator
    for operator in (
        Operator("mean", {}),
        Operator("max", {}),
        Operator("gwrp", {"r": Parameter(0.7, minimum=0, maximum=1)}),
        Operator("gem", {"p": POWER}),
        Operator("rdp", {"gamma": Parameter(10, minimum=0)}),
        Operator(
            "rdp-gem",
            {"gamma": Parameter(9, minimum=0), "p": Parameter(3, minimum=0, exclusive=True)},
        ),
    )
}

_registered: dict[str, Operator] = {}


def register_operator(
    name: str, function: Callable[..., ArrayLike], /, **parameters: float | Parameter
) -> None:
    """Make a plain NumPy function available under `name` wherever a SPEC is accepted.

    Parameters
    ----------
    name
        Lower-case letters, digits, ``-`` and ``_``. Registering it again replaces the function.
    function
        ``function(frames, **parameters)`` gets one clip as a float32 ``(time, values)`` array of
        its own, with the bands concatenated, and returns ``(values,)``. Threads call it at once.
    **parameters
        Each parameter's default, or a `Parameter` that gives its bounds too.

    Examples
    --------
    >>> import numpy as np
    >>> def quantile(frames, q):
    ...     return np.quantile(frames, q, axis=0)
    >>> register_operator("quantile", quantile, q=Parameter(0.9, minimum=0, maximum=1))
    """
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
        raise AsdpoolError(
            f"{name!r} cannot name an operator; use lower-case letters, digits, - and _"
        )
    if name in BUILT_IN:
        raise AsdpoolError(f"{name} is a built-in operator; choose another name")
    if not callable(function):
        raise AsdpoolError(f"operator {name} needs a function, not {type(function).__name__}")
    declared = {}
    for key, given in parameters.items():
        if not re.fullmatch(r"[a-z_][a-z0-9_]*", key):
            raise AsdpoolError(f"{key!r} cannot name a parameter; use a lower-case identifier")
        declared[key] = given if isinstance(given, Parameter) else Parameter(given)
        declared[key].checked(f"the default of {key}", declared[key].default)
    _registered[name] = Operator(name, declared, function)


def find_operator(name: str) -> Operator:
    """A built-in or registered operator, or one that an installed package provides."""
    return BUILT_IN.get(name) or _registered.get(name) or _load_operator(name)


def _load_operator(name: str) -> Operator:
    from importlib.metadata import entry_points  # slow to import and to scan

    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name not in installed.names:
        known = list(dict.fromkeys([*BUILT_IN, *_registered, *sorted(installed.names)]))
        close = difflib.get_close_matches(str(name), known, n=1)
        hint = f" (did you mean {close[0]}?)" if close else ""
        raise AsdpoolError(f"there is no operator {name!r}{hint}; choose from {', '.join(known)}")
    module = installed[name].value
    try:
        installed[name].load()
    except Exception as error:
        raise AsdpoolError(
            f"operator {name} cannot be loaded from {module}: {error!r}; "
            "repair or remove the package that provides it"
        ) from error
    if name not in _registered:
        raise AsdpoolError(f"importing {module} must call register_operator({name!r}, ...)")
    return _registered[name]
