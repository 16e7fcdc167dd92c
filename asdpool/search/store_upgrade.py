"""Finding the scores that asdpool 0.1 stored.

It named a section's folder after a hash of its own source, and an entry after the recipe's `repr`.
Both are fixed here, so that the classes of today can change.
"""

from collections.abc import Mapping
from typing import Any

#: By scoring version, the hash of that source with Unix and with Windows line ends.
CODE_DIGESTS = {
    1: (
        "491a6e23e35b4b51a513aef8106282cb08fe51e79872cda2b6f480cf083002f5",
        "c7ee0a1e5eff14f76e511c039b6acabe95c4fd7b3bbe1a76e4ddc8bdb044be96",
    )
}

# Each class by the field that holds it, with its fields in order and their defaults.
_CLASSES: dict[str, tuple[str, dict[str, Any]]] = {
    "recipe": ("Recipe", {"members": [], "fusion": "max", "sampling": {}}),
    "members": ("Member", {"pooler": {}, "scoring": {}, "weight": 1.0}),
    "pooler": ("Pooler", {"source": 0, "pooling": [], "preprocessing": {}, "band_weights": False}),
    "preprocessing": ("Preprocessing", {"low": "none", "high": "none"}),
    "sampling": ("Sampling", {"references": "all", "target_references": "all", "seed": 0}),
    "scoring": (
        "Scoring",
        {"alpha": "varmin", "k": 1, "metric": "euclidean", "bands": "concat", "density_cap": None}
        | {"drop_isolated": False, "backend": "auto", "scorer": "knn", "transform": "none"}
        | {"domains": "pooled"},
    ),
}


def recipe_text(recipe: Mapping[str, Any]) -> str:
    """That `repr` of a canonical recipe. One that sets a newer field matches no stored entry."""
    return _text("recipe", recipe)


def _text(field: str, value: Any) -> str:
    if field == "pooling":
        return f"Pooling({value[0]!r}, {value[1]})"
    if field == "members" and isinstance(value, list):
        return f"({', '.join(_text(field, member) for member in value)}{',' * (len(value) == 1)})"
    if field not in _CLASSES:
        return repr(value)
    name, defaults = _CLASSES[field]
    return f"{name}({', '.join(f'{k}={_text(k, v)}' for k, v in (defaults | value).items())})"
