"""Moved to `asdpool.data.layouts.names`."""

from asdpool.data.layouts.names import names_a_fault, stated_label

__all__ = ["names_a_fault", "stated_label"]
