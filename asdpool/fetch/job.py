"""The library's `download`: carrying out a plan."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from humanize import naturalsize

from asdpool.common.errors import AsdpoolError, Note, some_of, warn
from asdpool.common.files import StrPath, replacing, system_lock, write_file
from asdpool.common.progress import Say, progress, silent
from asdpool.data.dataset import find_dataset
from asdpool.data.receipt import md5_of
from asdpool.fetch.catalogue import labels_location, record_location
from asdpool.fetch.folder import WORK_FOLDER, EditionFolder
from asdpool.fetch.labels import LICENCE_FOLDER
from asdpool.fetch.origins import RemoteFile
from asdpool.fetch.plan import DownloadPlan, plan_download
from asdpool.fetch.unpack import BadArchive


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
    plan = plan_download(
        edition, to, machines, parts, mirror=mirror, labels=labels, as_mirror=as_mirror
    )
    for line in plan.describe():
        say(line)
    run_plan(plan, say)
    return plan.folder


def run_plan(plan: DownloadPlan, say: Say = silent) -> None:
    """Fetch what is missing. After an interruption of any kind, a new plan goes on from there."""
    plan.check_disk()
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
        raise AsdpoolError(
            f"{error.filename or plan.folder}: {error.strerror or error}; mend that and run the "
            "command again, and it goes on from here"
        ) from error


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
    with progress("Archives", len(files)) as advance:
        for number, remote in enumerate(files, 1):
            text = f"[{number}/{len(files)}] {remote.name}, {naturalsize(remote.size)}"
            say(Note(text, "download"))
            yield remote
            advance(1)


def _fill_folder(plan: DownloadPlan, say: Say) -> None:
    folder = EditionFolder(plan.folder, plan.edition)  # another download may have just ended
    missing = [remote for remote in plan.missing if folder.lacks(remote)]
    folder.register(missing, plan.records)
    if plan.lacks_labels:
        folder.add_labels(plan.labels)
    for remote in _announced(missing, say):
        partial = folder.partial(remote)
        file = plan.origin.obtain(remote, partial)
        try:
            folder.add(remote, file, remote.name if file == partial else str(file))
        except BadArchive:
            partial.unlink(missing_ok=True)
            raise
        partial.unlink(missing_ok=True)
    for remote in plan.files:  # left by a kill just after the archive was noted as done
        folder.partial(remote).unlink(missing_ok=True)
    statuses = folder.receipt.archives.values()
    if machines := sorted({status.machine for status in statuses if status.state != "done"}):
        text = (
            f"{some_of(machines)} is left half downloaded, so the folder as a whole cannot be "
            "scored; download that too, or delete it and run this command again"
        )
        warn(Note(text, "download").about(str(plan.folder)))
    # Clips that do not match their labels are found now, and not by the first run.
    for machine in sorted({remote.archive.machine for remote in plan.files}.difference(machines)):
        find_dataset(plan.folder / machine)


def _fill_mirror(plan: DownloadPlan, say: Say) -> None:
    root = plan.folder
    for record in plan.records:
        if record.text:
            write_file(root / record_location(record.number).path, record.text)
    if plan.lacks_labels:
        target, published = root / labels_location(plan.edition).path, plan.labels.published
        if isinstance(published, bytes):
            write_file(target, published)
        else:
            for name, content in plan.labels.files.items():
                write_file(root / published.name / name.removeprefix(LICENCE_FOLDER), content)
    missing = [file for file in plan.files if not _is_intact(file, root / file.location.path)]
    for remote in _announced(missing, say):
        target = root / remote.location.path
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = Path(f"{target}.part")
        if (file := plan.origin.obtain(remote, partial)) == partial:
            partial.replace(target)
        else:
            with replacing(target) as temporary:
                shutil.copyfile(file, temporary)


def _is_intact(remote: RemoteFile, path: Path) -> bool:
    with suppress(FileNotFoundError):
        return path.stat().st_size == remote.size and remote.md5 in (None, md5_of(path))
    return False
