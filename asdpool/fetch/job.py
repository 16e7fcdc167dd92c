"""The library's `download`: carrying out a plan."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from humanize import naturalsize

from asdpool.common.errors import AsdpoolError, Note, some_of, warn
from asdpool.common.files import StrPath, system_lock, write_file
from asdpool.common.progress import Say, silent
from asdpool.data.dataset import find_dataset
from asdpool.data.downloads import md5_of
from asdpool.fetch.catalogue import labels_path, record_path, select_archives
from asdpool.fetch.folder import WORK_FOLDER, EditionFolder, check_room
from asdpool.fetch.origins import RemoteFile
from asdpool.fetch.plan import DownloadPlan


def download(
    edition: int,
    to: StrPath,
    *,
    machines: str | Iterable[str] = (),
    parts: str | Iterable[str] = (),
    mirror: StrPath | None = None,
    labels: bool = True,
    as_mirror: bool = False,
    say: Say = silent,
) -> Path:
    """Fetch what the folder `to` lacks of an edition of DCASE Task 2, and return that folder.

    `run` and `extract_frames` then take the edition and the evaluation labels from it.

    Parameters
    ----------
    edition
        The year, 2020 to 2026. A folder holds one edition.
    machines, parts
        Only these machines, and only ``"dev"`` or ``"eval"``. A later call can add others.
    mirror
        An address or a folder that stands in for Zenodo and GitHub. By default ASDPOOL_MIRROR.
    labels
        False leaves out the evaluation labels.
    as_mirror
        Keep the files packed, so that `to` can be another machine's `mirror`.
    say
        Gets the size, licence and citation first, and then a line for each archive: try `print`.
    """
    archives = select_archives(edition, machines, parts)
    plan = DownloadPlan(edition, to, archives, mirror, labels, as_mirror)
    for line in plan.describe():
        say(line)
    run_plan(plan, say)
    return plan.folder


def run_plan(plan: DownloadPlan, say: Say = silent) -> None:
    """Fetch what is missing. After an interruption of any kind, a new plan goes on from there."""
    check_room(plan.folder, plan.disk_needed, "the download")
    plan.check_labels("download --no-labels goes on without labels")
    if unchecked := [remote.name for remote in plan.missing if remote.md5 is None]:
        text = (
            f"no checksum is known for {some_of(unchecked)}, so only the archives' own CRCs are "
            "checked; a mirror that download --as-mirror fills has them all"
        )
        warn(Note(text, "download"))
    try:
        with _locked(plan.folder, say):
            (_fill_mirror if plan.as_mirror else _fill_folder)(plan, say)
    except OSError as error:
        cause = f"{error.filename or plan.folder}: {error.strerror or error}"
        raise AsdpoolError(f"{cause}; mend that, and the same command goes on from here") from error


@contextmanager
def _locked(folder: Path, say: Say) -> Iterator[None]:
    (folder / WORK_FOLDER).mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        try:
            held.enter_context(system_lock(folder / WORK_FOLDER / "lock", timeout=0))
        except TimeoutError:
            say(Note(f"Waiting for another download to {folder}", "download"))
            held.enter_context(system_lock(folder / WORK_FOLDER / "lock", timeout=-1))
        except (OSError, NotImplementedError):
            warn(Note(f"{folder}: cannot be locked; run one download to it at a time", "download"))
        yield


def _announced(files: list[RemoteFile], say: Say) -> Iterator[RemoteFile]:
    for number, remote in enumerate(files, 1):
        say(Note(f"[{number}/{len(files)}] {remote.name}, {naturalsize(remote.size)}", "download"))
        yield remote


def _fill_folder(plan: DownloadPlan, say: Say) -> None:
    folder = EditionFolder(plan.folder, plan.edition)  # another download may have just ended
    missing = [remote for remote in plan.missing if folder.unpacked_from(remote.archive) != remote]
    folder.register(missing, plan.records.values())
    if plan.lacks_labels:
        folder.add_labels(plan.labels)
    for remote in _announced(missing, say):
        file = plan.origin.obtain(remote, partial := folder.partial(remote))
        folder.add(remote, file, remote.name if file == partial else str(file))
        partial.unlink(missing_ok=True)
    for remote in plan.files:  # left by a kill just after the archive was noted as done
        folder.partial(remote).unlink(missing_ok=True)
    unfinished = {s.machine for s in folder.receipt.archives.values() if s.state != "done"}
    if names := some_of(sorted(unfinished)):
        text = f"{plan.folder}: {names} is left half downloaded, so the whole cannot be scored"
        warn(Note(f"{text}; download that too, or delete it and run this again", "download"))
    # Clips that do not match their labels are found now, and not by the first run.
    for machine in sorted({remote.archive.machine for remote in plan.files} - unfinished):
        find_dataset(plan.folder / machine)


def _fill_mirror(plan: DownloadPlan, say: Say) -> None:
    root = plan.folder
    for record in plan.records.values():
        if record.text:
            write_file(root / record_path(record.number), record.text)
    if plan.lacks_labels:
        write_file(root / labels_path(plan.edition), plan.labels.published)
    missing = [file for file in plan.files if not _is_intact(file, root / file.path)]
    for remote in _announced(missing, say):
        target = root / remote.path
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = Path(f"{target}.part")
        if (file := plan.origin.obtain(remote, partial)) != partial:
            shutil.copyfile(file, partial)
        partial.replace(target)


def _is_intact(remote: RemoteFile, path: Path) -> bool:
    is_whole = path.is_file() and path.stat().st_size == remote.size
    return is_whole and remote.md5 in (None, md5_of(path))
