"""Names that plainly say normal or faulty, like ``AnomalousSound_IND`` and ``pump2_NG``."""

import re
from functools import lru_cache

from asdpool.common.clips import Label

FAULT_WORDS = frozenset(
    {"abnormal", "anomaly", "anomalies", "anomalous", "fault", "faults", "faulty", "bad", "ng"}
    | {"nok", "defect", "defects", "defective", "broken", "damaged", "failure", "failures"}
)
NORMAL_WORDS = frozenset({"normal", "healthy", "good", "ok"})

_PADDING = frozenset({"sound", "sounds", "audio", "data", "dir", "clips", "ind", "cnt"})
_NEGATIONS = frozenset({"no", "non", "not", "without"})
_NO_FAULT_AFTER = frozenset({"free", "detection"})
# A UUID counts as a break, since its digits may spell bad4.
_WORD_BREAK = re.compile(
    r"(?i:[0-9a-f]{8}(?:-[0-9a-f]{4}){4}[0-9a-f]{8})|[\W_]+|(?<=[a-z])(?=[A-Z])"
)


def _words(name: str) -> list[str]:
    words = map(str.casefold, _WORD_BREAK.split(name))
    return [word for word in words if word and word not in _PADDING]


@lru_cache(maxsize=4096)
def stated_label(name: str) -> Label:
    """The label of a name that says nothing else, like ``NG``, ``healthy`` or ``abnormal_dir``."""
    word = " ".join(_words(name))
    return "anomaly" if word in FAULT_WORDS else "normal" if word in NORMAL_WORDS else ""


@lru_cache(maxsize=4096)
def names_a_fault(name: str) -> bool:
    """Whether a name speaks of a fault, as ``engine2_broken``, ``fault3`` and ``not_ok`` do.

    ``no_fault``, ``fault-free`` and ``anomaly_detection`` do not count.
    """
    words = _words(name)
    return any(
        word.rstrip("0123456789") in (NORMAL_WORDS if before in _NEGATIONS else FAULT_WORDS)
        and after not in _NO_FAULT_AFTER
        for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False)
    )
