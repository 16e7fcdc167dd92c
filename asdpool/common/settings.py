"""A setting is declared once, as a dataclass field with its default, help text and check.

The command line's options, keyword arguments, grid files and stored settings all follow from it.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any

from asdpool.common.errors import AsdpoolError
from asdpool.common.specs import Spec

_WORDS = {
    **dict.fromkeys(("yes", "true", "on"), True),
    **dict.fromkeys(("no", "false", "off"), False),
    "none": None,
}


@dataclass(frozen=True)
class Choice:
    """Allowed values: `words`, and the numbers for which `number` does not return None."""

    expected: str
    words: tuple[object, ...] = ()
    number: Callable[[float], float | None] = lambda value: None

    @classmethod
    def of(cls, *words: str) -> "Choice":
        return cls(f"one of {', '.join(words)}", words)

    @classmethod
    def whole(cls, least: int, *words: str) -> "Choice":
        expected = " or ".join([f"a whole number of {least} or more", *words])
        return cls(expected, words, lambda n: int(n) if n >= least and n % 1 == 0 else None)

    def checked(self, name: str, value: Any) -> Any:
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        if is_number and (number := self.number(float(value))) is not None:
            return number
        if value in self.words:
            return self.words[self.words.index(value)]
        raise AsdpoolError(f"{name} must be {self.expected}, not {value!r}")


SWITCH = Choice("yes or no", (True, False))


@dataclass(frozen=True)
class Setting:
    """`values` is a `Choice`, a kind of `Spec`, or a function that parses the setting's text."""

    metavar: str
    help: str
    values: Choice | Callable[[str], Any]
    default: Any

    @property
    def spec(self) -> type[Spec] | None:
        kind = self.values
        return kind if isinstance(kind, type) and issubclass(kind, Spec) else None

    def checked(self, name: str, value: object) -> Any:
        if isinstance(self.values, Choice):
            return self.values.checked(name, value)
        return str(self.spec.parse(str(value))) if self.spec else self.values(str(value))

    def parse(self, name: str, value: object) -> Any:
        """The checked value, from text or from a plain value."""
        value = text = str(value).strip()
        if isinstance(self.values, Choice):
            value = _WORDS.get(text.lower(), text.lower())
            with suppress(ValueError):
                value = float(text)
        return self.checked(name, value)


def setting(default: Any, metavar: str, help: str, values: Choice | Callable[[str], Any]) -> Any:
    """The field of a dataclass that declares a setting."""
    return field(default=default, metadata={"setting": Setting(metavar, help, values, default)})


def declared(*classes: type) -> dict[str, Setting]:
    """The settings of some dataclasses, by name."""
    entries = (entry for owner in classes for entry in fields(owner) if "setting" in entry.metadata)
    return {entry.name: entry.metadata["setting"] for entry in entries}
