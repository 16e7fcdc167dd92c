"""``asdpool watch``: the command, its outputs, and what it prints."""
