"""Which files of a folder are recordings: all but those that plainly are something else.

So a file of an unknown kind is decoded by its content, or else named with the cause.
"""

import os
import re

from asdpool.common.files import StrPath
from asdpool.data.layouts.names import AUDIO_SUFFIXES
from asdpool.data.tables.samples import ascii_head, lists_files, sample_layout
from asdpool.data.walk import walk_relative

_NO_RECORDING = re.compile(
    r"(?is)(?:\.|~\$).*|thumbs\.db|.*\.(?:png|jpe?g|gif|bmp|tiff?|webp|heic|svg|thm|pdf|docx?|pptx?"
    r"|odt|rtf|md|tex|html?|pyc?|ipynb|sh|ya?ml|toml|ini|lnk|lock|md5|sha\d*|asd|pkf|reapeaks|sfk)"
)
_MANIFEST_HEADER = re.compile(r"(?im)\W*(?:file_?name|path)\b[^.\n]*$")


def may_be_recording(name: str) -> bool:
    """False for a hidden file, a picture, a document, a detector or an editor's sidecar."""
    if name.lower().endswith(AUDIO_SUFFIXES):
        return not name.startswith("._")
    return not _NO_RECORDING.fullmatch(name)


def is_recording(path: StrPath) -> bool:
    """False also for prose, a list of files, and an empty file that is not named like sound."""
    name = os.path.basename(path).lower()
    if not may_be_recording(name) or name.endswith(AUDIO_SUFFIXES):
        return may_be_recording(name)
    text, is_table = ascii_head(path), name.endswith((".csv", ".tsv"))
    if not text:  # it is binary or empty, or cannot be read
        return is_table or (os.path.isfile(path) and os.path.getsize(path) > 0)
    if text[0] not in "{<" and sample_layout(text):
        return True
    if _MANIFEST_HEADER.match(text) or lists_files(text.strip().split("\n")[-50:]):
        return False
    return is_table or 2 * len(re.findall(r"\d", text)) > len(text) > 256


def walk_recordings(folder: StrPath) -> list[str]:
    """The recordings below `folder`, as relative paths with forward slashes."""
    return [
        file
        for file in walk_relative(folder, "")
        if file.lower().endswith(AUDIO_SUFFIXES) or is_recording(os.path.join(folder, file))
    ]
