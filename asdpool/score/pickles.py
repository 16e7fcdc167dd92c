"""Opening pickles of earlier releases, whose models are fitted again from their vectors.

Such a pickle names classes that have since moved or gone. Each gets a stand-in that only holds its
attributes, from which `upgraded` takes what the model was fitted on.
"""

import sys
from types import ModuleType
from typing import Any

VERSION = 3  # raise it when any object that a fitted model holds changes its attributes

_FORMER_NAMES = {
    "band": "Band BandModel Matches",
    "domains": "Apart MemMixup Smote",
    "faiss_search": "Cells",
    "knn": "Knn",
    "linear": "Mahalanobis PcaResidual",
    "local": "Lof MeanKnn",
    "member": "Member MemberModel _Constant",
    "mixtures": "Gmm KMeans",
    "plugins": "_transform",
    "scan": "Neighbours Ranking",
    "scorer": "Transformed",
    "space": "Points Space",
    "span": "Span",
    "transforms": "_project _rescale",
}


class _StandIn:
    winners = None  # a pickled bound method is looked up by its name


def register_former_modules() -> None:
    """Let `pickle` import the modules that earlier releases had."""
    for name, members in _FORMER_NAMES.items():
        module = ModuleType(f"asdpool.score.{name}")
        vars(module).update(dict.fromkeys(members.split(), _StandIn))
        sys.modules[module.__name__] = module


def upgraded(model_class: type, state: dict[str, Any]) -> dict[str, Any]:
    """The attributes of today's model for a pickled `state` of any release."""
    if state.get("_version") == VERSION:
        return state
    members = state["_members"]
    if "values" not in state:  # the first release had one scoring for all members
        members = [(member, state["scoring"]) for member in members]
    model = model_class(
        [pooled.vectors for pooled, _ in members],
        [scoring for _, scoring in members],
        groups=state["_recordings"],
        vouched=state["_doubtful"] & (state["_groups"] >= 0),
        targets=state.get("_targets", False),
        fusion=state.get("_rule", "max"),
        weights=state.get("_weights", 1.0),
    )
    return {**vars(model), "notes": state["notes"]}
