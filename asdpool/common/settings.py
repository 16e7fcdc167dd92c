"""A setting is declared once, as a dataclass field with its default, help text and check.

The command line's options, keyword arguments, grid files and stored settings all follow from it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from numbers import Real
from typing import Any

from asdpool.common.errors import AsdpoolError

_WORDS = {
    **dict.fromkeys(("yes", "true", "on"), True),
    **dict.fromkeys(("no", "false", "off"), False),
    "none": None,
}


@dataclass(frozen=True)
class Choice:
    """Allowed values: some words, and the numbers that `number` returns in place of None."""

    expected: str
    words: tuple[object, ...] = ()
    number: Callable[[float], float | None] = lambda value: None

    @classmethod
    def of(cls, *words: str) -> "Choice":
        return cls(f"one of {', '.join(words)}", words)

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
    """`values` is a `Choice`, or a function that parses the setting's text."""

    metavar: str
    help: str
    values: Choice | Callable[[str], Any]
    default: Any

    def checked(self, name: str, value: object) -> Any:
        values = self.values
        return values.checked(name, value) if isinstance(values, Choice) else values(str(value))

    def parse(self, name: str, value: object) -> Any:
        """The checked value, from text or from a plain value."""
        text = str(value).strip()
        if not isinstance(self.values, Choice):
            return self.values(text)
        try:
            value = float(text)
        except ValueError:
            value = _WORDS.get(text.lower(), text.lower())
        return self.values.checked(name, value)


def setting(default: Any, metavar: str, help: str, values: Choice | Callable[[str], Any]) -> Any:
    """The field of a dataclass that declares a setting."""
    return field(default=default, metadata={"setting": Setting(metavar, help, values, default)})


def declared(*classes: type) -> dict[str, Setting]:
    """The settings of some dataclasses, by name."""
    found = (one for owner in classes for one in fields(owner))
    return {one.name: one.metadata["setting"] for one in found if "setting" in one.metadata}
