"""Defaults that can be told from the same value given on purpose."""

from typing import TypeVar

Value = TypeVar("Value")


class _Number(float):
    pass


class _Text(str):
    __slots__ = ()


DEFAULT_WINDOW: float = _Number(10)
DEFAULT_RATE: float = _Number(0.05)
DEFAULT_RULE: str = _Text("1/1")


def given(value: Value) -> Value | None:
    """None for one of these defaults."""
    return None if isinstance(value, _Number | _Text) else value
