"""An edition's evaluation labels: taken from what the organisers publish, and checked."""

import io
import re
import tempfile
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from asdpool.common.clips import section_name
from asdpool.common.errors import AsdpoolError, some_of
from asdpool.data.downloads import md5_of
from asdpool.data.layouts.editions import machine_key, official_sections
from asdpool.data.truth.files import read_truth
from asdpool.fetch.catalogue import LIST_NAME, ZenodoRecord
from asdpool.fetch.unpack import is_plain, open_zip, refusal

MAX_LABEL_BYTES = 16 << 20
# Not ground_truth_attributes, whose labels of 2022 are wrong for two machines.
_LABELS = r"ground_truth_(?:data|domain)/ground_truth_\w+\.csv"
_LICENCE = r"(?i:LI[CS]EN[CS]E)[\w. ()-]*"  # LISENCE in 2023 and 2024
_WANTED = re.compile(rf"(?:[^/]+/)?({_LABELS}|{_LICENCE})", re.ASCII)


@dataclass(frozen=True, repr=False)
class LabelFiles:
    """`files` go into the download's folder. They are from the file `published`."""

    source: str
    files: Mapping[str, bytes]
    published: bytes


def read_labels(
    edition: int, source: str, published: bytes, record: ZenodoRecord | None
) -> LabelFiles:
    """The label files of the whole evaluation part. `record` is given if they are on Zenodo."""
    if record is None:
        with open_zip(io.BytesIO(published), source) as archive:
            wanted = {name: m for m in archive.infolist() if (name := _saved_as(m.filename))}
            size = sum(member.file_size for member in wanted.values())
            if size > MAX_LABEL_BYTES or not all(map(is_plain, wanted.values())):
                cause = f"its labels are oddly packed, or over {MAX_LABEL_BYTES:,} bytes"
                raise refusal(source, cause)
            files = {name: archive.open(member).read(size + 1) for name, member in wanted.items()}
            commit = archive.comment.decode("latin-1")  # as GitHub notes it
        if re.fullmatch("[0-9a-f]{40}", commit) and commit not in source:
            source += f" (commit {commit})"
    else:
        listed = record.files.get(LIST_NAME)
        if listed and listed.md5 != md5_of(published):
            raise AsdpoolError(f"{source}: lacks the MD5 that its record states; fetch it again")
        files = {LIST_NAME: published}
    _check(edition, files, source)
    return LabelFiles(source, files, published)


def _saved_as(path: str) -> str | None:
    """A wanted file's name in the download. The licence gets a folder, as it is the labels'."""
    if not (match := _WANTED.fullmatch(path)):
        return None
    return match[1] if "/" in match[1] else f"ground_truth_licence/{match[1]}"


def pack_clone(folder: Path) -> bytes:
    """The wanted files of a clone, as GitHub would send them."""
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for path in (*folder.glob("*"), *folder.glob("ground_truth_*/*")):
            if _saved_as(name := path.relative_to(folder).as_posix()) and path.is_file():
                archive.writestr(name, path.read_bytes())
    return content.getvalue()


def _check(edition: int, files: Mapping[str, bytes], source: str) -> None:
    """Read the labels as `run` will, so that a fault shows before any audio is fetched."""
    with tempfile.TemporaryDirectory() as temporary:
        for name, content in files.items():
            (path := Path(temporary, name)).parent.mkdir(exist_ok=True)
            path.write_bytes(content)
        try:
            sections = read_truth(Path(temporary))[0].sections
        except AsdpoolError as error:
            raise AsdpoolError(str(error).replace(temporary, source)) from error
    lacking = [
        section_name(machine, section)
        for machine, section in official_sections(edition, "eval")
        if not (clips := sections.get((machine_key(machine), section)))
        or (edition > 2020 and {domain for _, domain in clips.values()} != {"source", "target"})
    ]
    if lacking:
        raise AsdpoolError(
            f"{source}: lacks labels or domains for {some_of(lacking)}; give those of {edition}"
        )
