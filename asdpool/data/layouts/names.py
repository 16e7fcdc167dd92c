"""What a file's or a folder's name says about a clip, in any letter case."""

import re
import unicodedata
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from asdpool.common.clips import Domain, Label, Split
from asdpool.common.errors import AsdpoolError

MAX_NESTING = 200  # folders within folders

# Sound and video. A file's format is told by its content.
AUDIO_SUFFIXES = (
    *(".wav", ".wave", ".bwf", ".rf64", ".w64", ".flac", ".aif", ".aiff", ".aifc", ".caf"),
    *(".au", ".snd", ".mp3", ".mp2", ".ogg", ".oga", ".opus"),
    *(".m4a", ".m4b", ".mp4", ".aac", ".wma", ".amr", ".3gp", ".webm", ".mka", ".ac3"),
    *(".ape", ".wv", ".alac", ".weba", ".3ga", ".3gpp", ".awb", ".spx"),
    *(".mkv", ".mov", ".m4v", ".avi", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".wmv", ".flv"),
)
ARRAY_SUFFIXES = (".npy", ".npz", ".pt", ".pth", ".safetensors")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")  # of tables of samples, as of manifests
_CLIP_SUFFIXES = frozenset({*AUDIO_SUFFIXES, *ARRAY_SUFFIXES})

LABEL_WORDS: dict[str, Label] = {
    "normal": "normal",
    **dict.fromkeys(("abnormal", "anomaly", "anomalous", "anomalies"), "anomaly"),
}
SPLIT_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    "supplemental": "supplemental",
}
DOMAIN_WORDS: dict[str, Domain] = {"source": "source", "target": "target"}
ROLE_WORDS: dict[str, Any] = {"split": SPLIT_WORDS, "domain": DOMAIN_WORDS, "label": LABEL_WORDS}

# Tables may also hold the evaluators' codes, and what spreadsheets in other languages make of them.
_FALSE = ("0", "false", "falsch", "faux", "falso", "onwaar", "fałsz", "ложь")
_TRUE = ("1", "true", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar", "prawda", "истина")
LABEL_CELLS: dict[str, Label] = {
    **LABEL_WORDS,
    **dict.fromkeys((*_FALSE, "ok", "good", "healthy", "pass"), "normal"),
    **dict.fromkeys((*_TRUE, "ng", "nok", "bad", "fault", "faulty", "defective"), "anomaly"),
    "fail": "anomaly",
}
DOMAIN_CELLS: dict[str, Domain] = {
    **DOMAIN_WORDS,
    **dict.fromkeys(_FALSE, "source"),
    **dict.fromkeys(_TRUE, "target"),
}

_ID_NAME = re.compile(r"(?:(?P<label>normal|anomaly)_)?id_(?P<section>\d\d)_\d+", re.ASCII)
_SECTION_NAME = re.compile(
    r"section_(?P<section>\d\d)(?:_(?P<domain>source|target))?(?:_(?P<split>train|test))?"
    r"(?:_(?P<label>normal|anomaly))?_\d+(?P<attributes>_.*)?",
    re.ASCII | re.DOTALL,
)
_LABEL_AND_NUMBER = re.compile(rf"({'|'.join(LABEL_WORDS)})[-_ (]*(?:\d.*)?", re.DOTALL)

# What toolkits add to a clip's name when they save its array.
_TAG = (
    r"(?:emb(?:ed|edding)?s?|feat(?:ure)?s?|frames|(?:last_)?hidden(?:_states?)?\d*|layer[-_]?\d+|logmel"
    r"|mel|fbank|beats|eat|dasheng|openl3|vggish|yamnet|panns|ast|clap|wav2vec2?|hubert|wavlm)"
)
TAG_FOLDER = re.compile(rf"/{_TAG}$", re.IGNORECASE)
_TAGGED_NAMES = tuple(
    re.compile(pattern, re.IGNORECASE | re.ASCII | re.DOTALL)
    for pattern in (
        rf"(.+?)(?:{'|'.join(map(re.escape, AUDIO_SUFFIXES))})[._-].+",
        rf"(?:{_TAG}[._-])+((?:section|normal|anomaly|id)_.+)",
        # These DCASE names end with their number. Labelled ones may go on, after an underscore.
        r"((?:(?:normal_|anomaly_)?id_\d\d|section_\d\d(?:_(?:source|target)_test)?)_\d+)[._-][a-z].*",
        r"(section_\d\d(?:_[a-z]+)+_\d+)[.-][a-z].*",
        rf"(.+?)(?:[._-]{_TAG}){{1,4}}",
    )
)

_FAULT_WORDS = frozenset(
    {"abnormal", "anomaly", "anomalies", "anomalous", "fault", "faults", "faulty", "bad", "ng"}
    | {"nok", "defect", "defects", "defective", "broken", "damaged", "fail", "failure", "failures"}
)
_NORMAL_WORDS = frozenset({"normal", "healthy", "good", "ok", "pass"})
_PADDING = frozenset({"sound", "sounds", "audio", "data", "dir", "clips", "ind", "cnt"})
_NEGATIONS = frozenset({"no", "non", "not", "without"})
_NO_FAULT_AFTER = frozenset({"free", "detection"})
# A UUID counts as a break, since its digits may spell bad4.
_WORD_BREAK = re.compile(
    r"(?i:[0-9a-f]{8}(?:-[0-9a-f]{4}){4}[0-9a-f]{8})|[\W_]+|(?<=[a-z])(?=[A-Z])"
)

Form = Literal["id", "section", ""]


class ClipName(NamedTuple):
    """`form` is "id" for DCASE 2020, "section" for later editions, and empty for other names."""

    stem: str
    form: Form = ""
    section: str = ""
    split: Split = ""
    domain: Domain = ""
    label: Label = ""
    has_attributes: bool = False


def parse_name(path: str) -> ClipName:
    """Read the last part of a path with forward slashes. The stem comes back case-folded."""
    stem = file_stem(path).casefold()
    return ClipName(stem, *read_stem(stem))


def read_stem(stem: str) -> tuple[Form, str, Split, Domain, Label, bool]:
    """The fields of a `ClipName` that follow its case-folded stem."""
    if match := _SECTION_NAME.fullmatch(stem):
        section, domain, split, label, attributes = match.groups()
        roles = SPLIT_WORDS[split or "test"], DOMAIN_WORDS.get(domain, "")
        return "section", section, *roles, LABEL_WORDS.get(label, ""), bool(attributes)
    if match := _ID_NAME.fullmatch(stem):
        label = LABEL_WORDS.get(match["label"], "")
        return "id", match["section"], "" if label else "test", "", label, False
    match = _LABEL_AND_NUMBER.fullmatch(stem)
    return "", "", "", "", LABEL_WORDS[match[1]] if match else "", False


def file_stem(path: str) -> str:
    """The clip's name: ``x`` for ``a/x.wav``, ``x.wav.npy`` and ``x_embedding.pt``."""
    name = path.rpartition("/")[2]
    stem, dot, suffix = name.partition(".")
    if (dot + suffix).lower() in AUDIO_SUFFIXES:  # a shortcut for nearly every name
        return stem
    name = name[: name.rfind(".")] if name.lower().endswith(TABLE_SUFFIXES) else name
    is_array = name.lower().endswith(ARRAY_SUFFIXES) and len(name) < 256
    for _ in range(2):
        if name[name.rfind(".") :].lower() in _CLIP_SUFFIXES:
            name = name[: name.rfind(".")]
    for pattern in _TAGGED_NAMES if is_array else ():
        if match := pattern.fullmatch(name):
            name = match[1]
    return name


def names_a_clip(text: str) -> bool:
    """Whether a table's cell is a clip's file name. DCASE names need no extension."""
    if text[text.rfind(".") :].lower() in _CLIP_SUFFIXES:
        return True
    if text.lower().endswith(TABLE_SUFFIXES):  # a title may name a table
        return False
    return not re.search(r"[\t;,|]", text) and bool(parse_name(text.replace("\\", "/")).form)


def portable(path: str) -> str:
    """One spelling on every system: composed accents, and ``%XX`` for bytes that are not text."""
    if path.isascii():
        return path
    escaped = re.sub(r"[\ud800-\udfff]", lambda match: f"%{ord(match[0]) & 0xFF:02X}", path)
    return unicodedata.normalize("NFC", escaped)


def check_nesting(path: str) -> None:
    """Refuse a path with forward slashes that leads through too many folders."""
    if path.count("/") > MAX_NESTING:
        raise AsdpoolError(
            f"{path[:100]}...: lies over {MAX_NESTING} folders deep, which is the limit; move it up"
        )


def section_label(text: str) -> str:
    """``id_01``, ``section_01`` and the ``1`` that a spreadsheet leaves are all section ``01``."""
    match = re.fullmatch(r"(?:(?:id|section)[-_ ]?)?(\d+)", text, re.IGNORECASE | re.ASCII)
    return match[1].zfill(2) if match else text


def _words(name: str) -> list[str]:
    words = map(str.casefold, _WORD_BREAK.split(name))
    return [word for word in words if word and word not in _PADDING]


@lru_cache(maxsize=4096)
def stated_label(name: str) -> Label:
    """The label of a name that says nothing else, like ``NG``, ``healthy`` or ``abnormal_dir``."""
    word = " ".join(_words(name))
    return "anomaly" if word in _FAULT_WORDS else "normal" if word in _NORMAL_WORDS else ""


@lru_cache(maxsize=4096)
def names_a_fault(name: str) -> bool:
    """Whether a name speaks of a fault, as ``engine2_broken``, ``fault3`` and ``not_ok`` do.

    ``no_fault``, ``fault-free`` and ``anomaly_detection`` do not count.
    """
    words = _words(name)
    return any(
        word.rstrip("0123456789") in (_NORMAL_WORDS if before in _NEGATIONS else _FAULT_WORDS)
        and after not in _NO_FAULT_AFTER
        for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False)
    )
