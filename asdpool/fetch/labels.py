"""An edition's evaluation labels: taken from what the organisers publish, and checked."""

import io
import re
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from asdpool.common.clips import section_name
from asdpool.common.errors import AsdpoolError, some_of
from asdpool.data.layouts.editions import machine_key, official_sections
from asdpool.data.receipt import md5_of
from asdpool.data.truth.files import read_truth
from asdpool.fetch.catalogue import LIST_NAME
from asdpool.fetch.records import ZenodoRecord
from asdpool.fetch.unpack import open_zip, refusal, safe_members

MAX_LABEL_BYTES = 16 << 20
LICENCE_FOLDER = "ground_truth_licence/"
# Not ground_truth_attributes, whose labels of 2022 are wrong for two machines.
_WANTED = re.compile(
    r"(?:[^/]+/)?(ground_truth_(?:data|domain)/ground_truth_\w+\.csv|LICEN[SC]E[\w.-]*)",
    re.ASCII,
)


@dataclass(frozen=True, repr=False)
class LabelFiles:
    """`files` go into the download's folder. They are from `published`, a file or a clone."""

    source: str
    files: Mapping[str, bytes]
    published: bytes | Path


def read_labels(
    edition: int, source: str, published: bytes | Path, record: ZenodoRecord | None
) -> LabelFiles:
    """The label files of the whole evaluation part. `record` is given if they are on Zenodo."""
    if isinstance(published, Path):
        files = _from_clone(published)
    elif record is None:
        files, commit = _from_zip(published, source)
        source += f" (commit {commit})" if commit and commit not in source else ""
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
    return match[1] if "/" in match[1] else LICENCE_FOLDER + match[1]


def _from_clone(folder: Path) -> dict[str, bytes]:
    paths = [*folder.glob("LICEN*"), *folder.glob("ground_truth_*/*.csv")]
    named = {_saved_as(path.relative_to(folder).as_posix()): path for path in paths}
    return {name: path.read_bytes() for name, path in named.items() if name and path.is_file()}


def _from_zip(content: bytes, source: str) -> tuple[dict[str, bytes], str]:
    """The files, and the commit that GitHub notes in the archive's comment."""
    with open_zip(io.BytesIO(content), source) as archive:
        # The repository's other files are not written, so they are not checked either.
        listed = [member for member in archive.infolist() if _saved_as(member.filename)]
        members = safe_members(listed, source)
        wanted = {name: members[path] for path in members if (name := _saved_as(path))}
        if sum(member.file_size for member in wanted.values()) > MAX_LABEL_BYTES:
            raise refusal(source, f"its labels take over {MAX_LABEL_BYTES >> 20} MiB")
        files = {}
        for name, member in wanted.items():
            with archive.open(member) as packed:
                files[name] = packed.read(member.file_size + 1)
        is_commit = re.fullmatch(rb"[0-9a-f]{40}", archive.comment)
        return files, archive.comment.decode() if is_commit else ""


def _check(edition: int, files: Mapping[str, bytes], source: str) -> None:
    """Read the labels as `run` will, so that a fault shows before any audio is fetched."""
    if not any(name.endswith(".csv") for name in files):
        raise AsdpoolError(f"{source}: holds no ground_truth_data/; give the edition's evaluator")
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
        or (edition > 2020 and {truth.domain for truth in clips.values()} != {"source", "target"})
    ]
    if lacking:
        raise AsdpoolError(
            f"{source}: lacks labels or domains for {some_of(lacking)}; give those of {edition}"
        )
