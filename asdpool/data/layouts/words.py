"""What the words in a free-form name suggest, as in ``AnomalousSound_IND`` or ``pump2_NG``."""

import re
from functools import lru_cache

from asdpool.common.clips import Label

FAULT_WORDS = frozenset(
    {"abnormal", "anomaly", "anomalies", "anomalous", "fault", "faults", "faulty", "bad", "ng"}
    | {"nok", "defect", "defects", "defective", "broken", "damaged", "failure", "failures"}
)
NORMAL_WORDS = frozenset({"normal", "healthy", "good", "ok"})

_PADDING = frozenset({"sound", "sounds", "audio", "data", "dir", "clips", "ind", "cnt"})
_NO_FAULT_BEFORE = frozenset({"no", "non", "not", "without"})
_NO_FAULT_AFTER = frozenset({"free", "detection"})
_WORD_BREAK = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")


def _split_words(name: str) -> list[str]:
    return [word.casefold() for word in _WORD_BREAK.split(name) if word]


@lru_cache(maxsize=4096)
def stated_label(name: str) -> Label:
    """The label of a name that says nothing else, like ``NG``, ``healthy`` or ``abnormal_dir``."""
    words = [word for word in _split_words(name) if word not in _PADDING]
    if len(words) != 1:
        return ""
    return "anomaly" if words[0] in FAULT_WORDS else "normal" if words[0] in NORMAL_WORDS else ""


@lru_cache(maxsize=4096)
def names_a_fault(name: str) -> bool:
    """Whether a name holds one of `FAULT_WORDS`, as ``engine2_broken`` and ``fault3`` do.

    ``no_fault``, ``fault-free`` and ``anomaly_detection`` do not count.
    """
    words = [word for word in _split_words(name) if word not in _PADDING]
    return any(
        word.rstrip("0123456789") in FAULT_WORDS
        and before not in _NO_FAULT_BEFORE
        and after not in _NO_FAULT_AFTER
        for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False)
    )
