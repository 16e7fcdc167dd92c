"""What a file's name says about its clip, whatever the extension and the letter case."""

import re
import unicodedata
from typing import Literal, NamedTuple

from asdpool.common.clips import Domain, Label, Split

# The formats in the last two rows cannot be decoded. Listing them lets the decoder name them.
AUDIO_SUFFIXES = (
    *(".wav", ".wave", ".bwf", ".rf64", ".w64", ".flac", ".aif", ".aiff", ".aifc", ".caf"),
    *(".au", ".snd", ".mp3", ".mp2", ".ogg", ".oga", ".opus"),
    *(".m4a", ".m4b", ".mp4", ".aac", ".wma", ".amr", ".3gp", ".webm", ".mka", ".ac3"),
    *(".ape", ".wv", ".alac"),
)
_CLIP_SUFFIXES = frozenset({*AUDIO_SUFFIXES, ".npy"})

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

# Tables may also hold the evaluators' codes.
LABEL_CELLS: dict[str, Label] = {
    **LABEL_WORDS,
    **dict.fromkeys(("0", "false"), "normal"),
    **dict.fromkeys(("1", "true"), "anomaly"),
}
DOMAIN_CELLS: dict[str, Domain] = {
    **DOMAIN_WORDS,
    **dict.fromkeys(("0", "false"), "source"),
    **dict.fromkeys(("1", "true"), "target"),
}

_ID_NAME = re.compile(r"(?:(?P<label>normal|anomaly)_)?id_(?P<section>\d\d)_\d+", re.ASCII)
_SECTION_NAME = re.compile(
    r"section_(?P<section>\d\d)(?:_(?P<domain>source|target))?(?:_(?P<split>train|test))?"
    r"(?:_(?P<label>normal|anomaly))?_\d+(?P<attributes>_.*)?",
    re.ASCII | re.DOTALL,
)
_LABEL_AND_NUMBER = re.compile(rf"({'|'.join(LABEL_WORDS)})[-_ (]*(?:\d.*)?", re.DOTALL)


class Name(NamedTuple):
    """`form` is "id" for DCASE 2020, "section" for later editions, and empty for other names."""

    stem: str
    form: Literal["id", "section", ""] = ""
    section: str = ""
    split: Split = ""
    domain: Domain = ""
    label: Label = ""
    has_attributes: bool = False


def parse_name(path: str) -> Name:
    """Read the last part of a path with forward slashes. The stem comes back case-folded."""
    stem = file_stem(path).casefold()
    if match := _SECTION_NAME.fullmatch(stem):
        return Name(
            stem,
            "section",
            match["section"],
            SPLIT_WORDS[match["split"] or "test"],
            DOMAIN_WORDS.get(match["domain"], ""),
            LABEL_WORDS.get(match["label"], ""),
            bool(match["attributes"]),
        )
    if match := _ID_NAME.fullmatch(stem):
        label = LABEL_WORDS.get(match["label"], "")
        return Name(stem, "id", match["section"], "" if label else "test", "", label)
    match = _LABEL_AND_NUMBER.fullmatch(stem)
    return Name(stem, label=LABEL_WORDS[match[1]]) if match else Name(stem)


def file_stem(path: str) -> str:
    """The file's name without its audio and array extensions: ``a/x.wav.npy`` gives ``x``."""
    name = path.rpartition("/")[2]
    for _ in range(2):
        if name[name.rfind(".") :].lower() in _CLIP_SUFFIXES:
            name = name[: name.rfind(".")]
    return name


def names_a_clip(text: str) -> bool:
    """Whether a table's cell is a clip's file name. DCASE names need no extension."""
    if text[text.rfind(".") :].lower() in _CLIP_SUFFIXES:
        return True
    return not re.search(r"[\t;,|]", text) and bool(parse_name(text.replace("\\", "/")).form)


def portable(path: str) -> str:
    """One spelling on every system: composed accents, and ``%XX`` for bytes that are not text."""
    if path.isascii():
        return path
    escaped = re.sub(r"[\ud800-\udfff]", lambda match: f"%{ord(match[0]) & 0xFF:02X}", path)
    return unicodedata.normalize("NFC", escaped)


def section_label(text: str) -> str:
    """``id_01``, ``section_01`` and the ``1`` that a spreadsheet leaves are all section ``01``."""
    match = re.fullmatch(r"(?:(?:id|section)[-_ ]?)?(\d+)", text, re.IGNORECASE | re.ASCII)
    return match[1].zfill(2) if match else text
