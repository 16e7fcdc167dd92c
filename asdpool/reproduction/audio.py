"""The study's audio: fetching it, listing a machine's clips, and dropping it again."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from asdpool.common.clips import columns_of, entries_of
from asdpool.common.errors import AsdpoolError
from asdpool.common.progress import Say
from asdpool.common.threads import thread_map
from asdpool.data.dataset import find_dataset
from asdpool.extract.sources import Item, file_fingerprint
from asdpool.extract.update import Inventory
from asdpool.fetch.catalogue import DcaseArchive, select_archives
from asdpool.fetch.job import run_plan
from asdpool.fetch.plan import DownloadPlan
from asdpool.reproduction.caches import MachinePart
from asdpool.reproduction.choices import DROPPING, MADE, Choices


def entry_of(archive: DcaseArchive) -> str:
    """An archive's name in the list of owned files."""
    return f"data/{archive.edition}/{archive.key}"


def plan_audio(choices: Choices, sources: Sequence[MachinePart]) -> DownloadPlan:
    """For machines of one edition and part."""
    year, machines = sources[0].year, [source.machine for source in sources]
    archives = select_archives(year, machines, sources[0].part)
    return DownloadPlan(year, choices.audio(year).path, archives, choices.mirror)


def fetch_audio(choices: Choices, plan: DownloadPlan, log: Say) -> None:
    """Download, and record as ours the archives that nobody has unpacked there before."""
    folder = choices.audio(plan.edition)
    new = (file.archive for file in plan.missing if not folder.contents(file.archive))
    choices.made.claim(dict.fromkeys(map(entry_of, new), MADE))
    run_plan(plan, lambda line: log(f"DCASE {plan.edition}: {line}"))


def list_clips(choices: Choices, source: MachinePart) -> Inventory:
    """The train and test clips that its archives brought, with their labels."""
    folder = choices.audio(source.year)
    brought = {name for archive in source.archives for name in folder.contents(archive)}
    dataset = find_dataset(folder.path / source.machine)
    files = {
        replace(entry, path=f"{source.machine}/{entry.path}"): file
        for entry, file in zip(dataset.entries, dataset.file_names(), strict=True)
        if entry.path in brought and entry.split in ("train", "test")
    }
    if not files or not all(entry.label for entry in files if entry.split == "test"):
        raise AsdpoolError(f"{source} lacks clips or labels; run the command again to fetch them")
    items = [Item(entry.path, file) for entry, file in files.items()]
    return Inventory(columns_of(files), items, source.year)


def clips_on_disk(choices: Choices, source: MachinePart) -> dict[str, tuple[str, ...]]:
    """The content hash, label and domain of each clip that is there, by its path."""
    with suppress(AsdpoolError):  # the audio was dropped, or has not come yet
        listing = list_clips(choices, source)
        hashes = thread_map(file_fingerprint, [item.file_name for item in listing.items])
        known = dict(zip((item.path for item in listing.items), hashes, strict=True))
        return {e.path: (known[e.path], e.label, e.domain) for e in entries_of(listing.columns)}
    return {}


def drop_audio(choices: Choices, archives: Iterable[DcaseArchive]) -> None:
    """Delete what these archives brought, if they are ours."""
    ours = [archive for archive in archives if entry_of(archive) in choices.made]
    choices.made.claim(dict.fromkeys(map(entry_of, ours), DROPPING))
    for archive in ours:
        choices.audio(archive.edition).remove(archive)
        choices.made.release([entry_of(archive)])
