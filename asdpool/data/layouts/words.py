"""What the words in a free-form name suggest, as in ``AnomalousSound_IND`` or ``pump2_NG``."""

import re
import unicodedata
from functools import lru_cache

from asdpool.common.clips import Label
from asdpool.data.layouts.editions import MACHINES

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


_SOUNDS = r"(?:sounds?|data|audio)?"
_PLAIN_FAULT = (
    rf"(?:ab ?normal|anomal(?:y|ies|ous|ie)?|anormal){_SOUNDS}|fault[sy]?|defect(?:s|ive)?|defekt"
    r"|damaged|broken|failures?|unhealthy|bad|ng|nok|n ?i ?o|異常|异常|故障|不良|비정상"
)
_FAULT = (
    rf"(?:{_PLAIN_FAULT}|\w*(?<!de)faults?|\w*leak(?:s|y|age|ing)?|worn|crack(?:s|ed)?|alarms?"
    r"|(?:abnorm|anomal|anormal|fault|defe[ck]t|damag|malfunct|misalign|imbalanc|unbalanc|degrad"
    r"|cavitat|fehler|schad|storung|unwucht|аномал|дефект|неисправ)\w*|fail(?:s|ed|ing)?|outliers?"
    r"|loose(?:ness)?|reject(?:s|ed)?|breakdowns?|(?:inner|outer) ?race|clogged|seeded|suspect"
    r"|suspicious|kaputt|defauts?|pannes?|fall[ao]s?|averias?|guast[io])"
)
_FINE = rf"(?:normal[es]?{_SOUNDS}|healthy|good|ok|okay|i ?o|gut|intact|nominal|正常|정상)"
_NOT = r"(?:no|non|not|without|zero|false|un|ohne|kein|nicht|sans|sin)"

_FAULT_DENIED = re.compile(rf"\b(?:{_NOT} ?{_FAULT}|{_FAULT} ?(?:free|less|frei|los))\b")
_FINE_DENIED = re.compile(rf"\b{_NOT} ?{_FINE}\b")
_HAS_FAULT = re.compile(rf"\b{_FAULT}\b|異常|异常|故障|不良|비정상|고장")
_HAS_FINE = re.compile(rf"\b{_FINE}\b|正常|정상")
# "Anomaly detection" is the subject of a project, and not the state of a machine.
_SUBJECT = re.compile(
    rf"\b{_FAULT} ?(?:sounds? ?|audio ?)?"
    r"(?:detect(?:ion|ors?)|diagnos|classif|monitor|prediction|project|challenge)\w*"
)
_TOYADMOS_FAULT = re.compile(r"_ab\d\d_")
_MACHINE = re.compile(
    rf"\b(?:{'|'.join(sorted(MACHINES))}|machine|maschine|motor|engine|compressor|turbine|blower"
    r"|conveyor|mill|press|lathe|drill|saw|spindle|robot|generator|chiller|mixer|crusher|extruder"
    r"|pumpe|cnc|toy|unit|asset|device|line|case|id)\b"
)
_OCCASION = re.compile(
    r"(?<![a-z\d])(?:^20\d\d$|20\d\d(?:[-_.T]?\d\d){1,5}|\d\d[-_.]\d\d[-_.]\d{2,4}|\d+ ?rpm"
    r"|(?:(?:mon|tues|wednes|thurs|fri|satur|sun|to|yester)?day|mon|tue|wed|thu|fri|sat|sun|week"
    r"|month|year|shift|morning|afternoon|evening|night|spring|summer|autumn|winter|january|february"
    r"|march|april|may|june|july|august|september|october|november|december|batch|run|session|take"
    r"|part|speed|rpm|load|idle|low|high|slow|fast"
    r"|normal|healthy|good|ok)(?:[-_ ]?\d+)?)(?![a-z\d])",
    re.IGNORECASE,
)
# Letters that are no words: those of a hash, and the "no" of "pump_no1".
_NUMBER = re.compile(
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){4}[0-9a-f]{8}|(?=\d*[a-f]+\d)[0-9a-f]{8,}(?![a-z])|no[-_. ]?\d",
    re.IGNORECASE,
)
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")


def _words(name: str) -> str:
    """The name's words in lower case, without accents or numbers, with a space between them."""
    plain = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFD", name[:255]))
    parted = _CAMEL_HUMP.sub(" ", _NUMBER.sub(" ", unicodedata.normalize("NFC", plain)))
    return " ".join(re.findall(r"[^\W\d_]+", parted.casefold()))


@lru_cache(maxsize=4096)
def _label_in(words: str) -> Label:
    words = _FINE_DENIED.sub("bad", _FAULT_DENIED.sub("good", _SUBJECT.sub("", words)))
    return "anomaly" if _HAS_FAULT.search(words) else "normal" if _HAS_FINE.search(words) else ""


def suggested_label(name: str) -> Label:
    """The label that any word of the name hints at. It is enough for a warning, and no more."""
    return "anomaly" if _TOYADMOS_FAULT.search(name) else _label_in(_words(name))


def suggests_machine(name: str) -> bool:
    """Whether a folder is named like a machine, as ``pump2`` and ``Motor A`` are."""
    return bool(_MACHINE.search(_words(name)))


def without_occasion(name: str) -> str:
    """A folder's name less its dates, shifts and operating points: ``pump`` for ``pump_day2``."""
    return _OCCASION.sub("", name).strip("-_. ")
