"""The study's audio: fetching it, listing a machine's clips, and dropping it again."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from asdpool.common.clips import columns_of
from asdpool.common.errors import AsdpoolError
from asdpool.common.owned import OwnedFiles
from asdpool.common.progress import Say
from asdpool.data.dataset import find_dataset
from asdpool.extract.sources import Item
from asdpool.extract.update import Inventory
from asdpool.fetch.catalogue import DcaseArchive, select_archives
from asdpool.fetch.folder import EditionFolder
from asdpool.fetch.job import run_plan
from asdpool.fetch.plan import DownloadPlan, plan_download
from asdpool.reproduction.caches import MachinePart
from asdpool.reproduction.choices import Choices
from asdpool.reproduction.owned import DROPPING, MADE


def entry_of(archive: DcaseArchive) -> str:
    """An archive's name in the list of owned files."""
    return f"data/{archive.edition}/{archive.key}"


def plan_audio(choices: Choices, sources: Sequence[MachinePart]) -> DownloadPlan:
    """For machines of one edition and part."""
    year, machines = sources[0].year, [source.machine for source in sources]
    return plan_download(
        year, choices.audio(year), machines=machines, parts=sources[0].part, mirror=choices.mirror
    )


def fetch_audio(plan: DownloadPlan, made: OwnedFiles[str], log: Say) -> None:
    """Download, and record as ours the archives that nobody has unpacked there before."""
    folder = EditionFolder(plan.folder, plan.edition)
    archives = (missing.archive for missing in plan.missing)
    made.claim({entry_of(archive): MADE for archive in archives if not folder.contents(archive)})
    run_plan(plan, lambda line: log(f"DCASE {plan.edition}: {line}"))


def list_clips(choices: Choices, source: MachinePart) -> Inventory:
    """The train and test clips that its archives brought, with their labels."""
    folder = EditionFolder(choices.audio(source.year), source.year)
    brought = {name for archive in source.archives for name in folder.contents(archive)}
    dataset = find_dataset(folder.path / source.machine)
    found = [
        (replace(entry, path=f"{source.machine}/{entry.path}"), file)
        for entry, file in zip(dataset.entries, dataset.file_names(), strict=True)
        if entry.path in brought and entry.split in ("train", "test")
    ]
    entries = [entry for entry, _ in found]
    if not entries or not all(entry.label for entry in entries if entry.split == "test"):
        raise AsdpoolError(
            f"{folder.path / source.machine}: its {source.part} part lacks clips or labels; run "
            "the command again, which fetches them"
        )
    items = [Item(entry.path, file) for entry, file in found]
    return Inventory(columns_of(entries), items, source.year)


def drop_audio(choices: Choices, archives: Iterable[DcaseArchive], made: OwnedFiles[str]) -> None:
    """Delete what these archives brought, if they are ours."""
    ours = [archive for archive in archives if entry_of(archive) in made]
    made.claim(dict.fromkeys(map(entry_of, ours), DROPPING))
    for archive in ours:
        EditionFolder(choices.audio(archive.edition), archive.edition).remove(archive)
        made.release([entry_of(archive)])


def finish_dropping(choices: Choices, made: OwnedFiles[str]) -> None:
    """Delete the rest of what a killed run began to drop, which would spoil the listing."""
    archives = (archive for year in choices.archives for archive in select_archives(year))
    begun = [archive for archive in archives if made.records.get(entry_of(archive)) == DROPPING]
    drop_audio(choices, begun, made)
