"""SPECs such as ``gem:p=6``: a method's name with its parameters, and the registry behind them."""

import itertools
import math
import pkgutil
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Self, cast

from asdpool.common.errors import AsdpoolError
from asdpool.common.ranges import MAX_GRID, check_text, expand_numbers, format_number


@dataclass(frozen=True)
class Parameter:
    """A parameter of an operator or scorer, with its default and inclusive bounds.

    With `exclusive`, the minimum itself is not allowed. A `whole` parameter is an int. One whose
    default is None is passed on only where it is given. With `choices`, or with a word as its
    default, it takes a lower-case word instead of a number.
    """

    default: float | str | None
    minimum: float = -math.inf
    maximum: float = math.inf
    exclusive: bool = False
    whole: bool = False
    choices: tuple[str, ...] = ()

    @property
    def is_word(self) -> bool:
        return bool(self.choices) or isinstance(self.default, str)

    def checked(self, name: str, value: object) -> Any:
        """`value` as a number or a word, if it is allowed."""
        if self.is_word:
            if _is_word(value) and (not self.choices or value in self.choices):
                return value
            allowed = " or ".join(self.choices) or "a word of a-z, digits, - and _"
            raise AsdpoolError(f"{name} must be {allowed}, not {value!r}")
        number = math.nan
        with suppress(OverflowError):
            number = float(value) if isinstance(value, Real) else number
        reaches = number > self.minimum if self.exclusive else number >= self.minimum
        is_inside = math.isfinite(number) and reaches and number <= self.maximum
        if is_inside and not (self.whole and number % 1):
            return int(number) if self.whole else number + 0.0  # -0 is spelt 0
        bounds = {"above" if self.exclusive else "at least": self.minimum, "at most": self.maximum}
        limits = "".join(f", {word} {end:g}" for word, end in bounds.items() if math.isfinite(end))
        allowed = f"a {'whole' if self.whole else 'finite'} number{limits}"
        raise AsdpoolError(f"{name} must be {allowed}, not {repr(value).removesuffix('.0')}")


Declared = float | str | Parameter  # a default stands for a `Parameter` without bounds


def _is_word(value: object) -> bool:
    return isinstance(value, str) and re.fullmatch(r"[a-z][a-z0-9_-]*", value) is not None


class UnknownMethodError(AsdpoolError):
    """A name is not registered, perhaps only because its plug-in was not loaded."""


class Method(NamedTuple):
    """An entry of a registry. What `code` is, the registry's owner decides."""

    parameters: Mapping[str, Parameter]
    code: Any = None


@dataclass(eq=False)
class Registry:
    """The built-in methods of one kind, and those that users or installed packages add.

    An entry point names a module that registers the method. With `adopt`, it may instead name the
    method's code, which ``adopt(name, code)`` makes ready for use.
    """

    kind: str
    built_in: Mapping[str, Method]
    adopt: Callable[[str, Any], Any] | None = None
    added: dict[str, Method] = field(default_factory=dict)

    def check_name(self, name: str) -> None:
        """Refuse a name that a user's method cannot have."""
        if not _is_word(name):
            raise AsdpoolError(f"{name!r} cannot name the {self.kind}; use a-z, digits, - and _")
        if name in self.built_in:
            raise AsdpoolError(f"{name} is a built-in {self.kind}; choose another name")

    def add(self, name: str, code: Callable[..., Any], parameters: Mapping[str, Declared]) -> None:
        self.check_name(name)
        if not callable(code):
            raise AsdpoolError(f"{self.kind} {name} needs a function, not {type(code).__name__}")
        declared = {}
        for key, given in parameters.items():
            if not re.fullmatch(r"[a-z_][a-z0-9_]*", key):
                raise AsdpoolError(f"{key!r} cannot name a parameter; use a lower-case identifier")
            declared[key] = given if isinstance(given, Parameter) else Parameter(given)
            if declared[key].default is not None:
                declared[key].checked(f"the default of {key}", declared[key].default)
            for choice in declared[key].choices:
                Parameter("").checked(f"each choice of {key}", choice)
        self.added[name] = Method(declared, code)

    def __getitem__(self, name: str) -> Method:
        return self.built_in.get(name) or self.added.get(name) or self._load(name)

    def installed(self) -> dict[str, Any]:
        """Other packages' entry points, not yet imported. None can replace a built-in method."""
        from importlib.metadata import entry_points  # slow to import, and seldom needed

        points = sorted(entry_points(group=f"asdpool.{self.kind}s"), key=lambda point: point.name)
        return {point.name: point for point in points if point.name not in self.built_in}

    def _load(self, name: str) -> Method:
        kind, installed = self.kind, self.installed()
        if name not in installed:
            known = ", ".join(dict.fromkeys([*self.built_in, *self.added, *installed]))
            remedy = "join several in --members" if "+" in name else "load yours with --plugin"
            raise UnknownMethodError(
                f"there is no {kind} {name!r}; choose from {known}, or {remedy}"
            )
        try:
            loaded = installed[name].load()
            if name not in self.added and self.adopt and callable(loaded):
                return Method({}, self.adopt(name, loaded))
            if name not in self.added:
                raise LookupError(f"it must call register_{kind}({name!r}, ...)")
        except Exception as error:
            raise AsdpoolError(
                f"{kind} {name} cannot be loaded from {installed[name].value}: {error!r}; "
                "repair or remove the package that provides it"
            ) from error
        return self.added[name]


@dataclass(frozen=True, init=False)
class Spec:
    """A registered method with a value for each parameter. Omitted ones take their defaults."""

    registry: ClassVar[Registry]
    _noun: ClassVar[str]  # for messages

    operator: str
    _values: tuple[tuple[str, Any], ...]

    def __init__(self, operator: str, parameters: Mapping[str, float | str] | None = None) -> None:
        declared = self.registry[operator].parameters
        given = dict(parameters or {})
        if unknown := [name for name in given if name not in declared]:
            takes = " and ".join(declared) or "none"
            raise AsdpoolError(f"{operator} has no parameter {unknown[0]!r}; it takes {takes}")
        values = tuple(
            (name, parameter.checked(name, given.get(name, parameter.default)))
            for name, parameter in declared.items()
            if name in given or parameter.default is not None
        )
        vars(self).update(operator=operator, _values=values)

    @property
    def parameters(self) -> dict[str, Any]:
        """Every parameter's value, in the order in which they were declared."""
        return dict(self._values)

    @property
    def code(self) -> Any:
        """What was registered. Built-in code may be registered by its import path."""
        code = self.registry[self.operator].code
        return pkgutil.resolve_name(code) if isinstance(code, str) else code

    @property
    def is_built_in(self) -> bool:
        """False for a user's own method, whose code may change between runs."""
        return self.operator in self.registry.built_in

    def __getitem__(self, name: str) -> Any:
        return self.parameters[name]

    def __str__(self) -> str:
        values = ",".join(
            f"{name}={value if isinstance(value, str) else format_number(value)}"
            for name, value in self._values
        )
        return f"{self.operator}:{values}" if values else self.operator

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.operator!r}, {self.parameters})"

    @classmethod
    def parse(cls, text: str | Self) -> Self:
        """The one setting that a SPEC such as ``rdp-gem:gamma=9,p=3`` names."""
        if isinstance(text, Spec):
            return text
        if isinstance(text, str) and (known := _BUILT_IN.get((cls, text))):
            return cast(Self, known)
        first = cls.expand(text)[0]
        if ".." in text:
            raise AsdpoolError(f"{text!r}: a range cannot be used here; give one, as in {first}")
        if first.is_built_in and len(_BUILT_IN) < MAX_GRID:
            _BUILT_IN[cls, text] = first
        return first

    @classmethod
    def expand(cls, text: str) -> list[Self]:
        """Every setting of a SPEC whose values may be ranges. The last range varies fastest."""
        check_text(text, f"a {cls._noun} SPEC")
        operator, colon, assignments = (part.strip() for part in text.lower().partition(":"))
        try:
            axes = _read_axes(cls(operator), assignments) if colon else {}
            grid = itertools.product(*axes.values())
            return [cls(operator, dict(zip(axes, values, strict=True))) for values in grid]
        except AsdpoolError as error:
            raise type(error)(f"{cls._noun} {text!r}: {error}") from error.__cause__


# A sweep parses the same few texts thousands of times. Only users' methods can be replaced.
_BUILT_IN: dict[tuple[type, str], Spec] = {}


def _read_axes(example: Spec, assignments: str) -> dict[str, list[Any]]:
    axes: dict[str, list[Any]] = {}
    for assignment in assignments.split(","):
        name, equals, values = (part.strip() for part in assignment.partition("="))
        if not equals or name in axes:
            raise AsdpoolError(f"give NAME=VALUE once each, as in {example}, with decimal points")
        parameter = example.registry[example.operator].parameters.get(name)
        is_numeric = parameter is not None and not parameter.is_word
        axes[name] = expand_numbers(values) if is_numeric else [values]
        if math.prod(map(len, axes.values())) > MAX_GRID:
            raise AsdpoolError(f"the grid has more than {MAX_GRID} settings; take larger steps")
    return axes
