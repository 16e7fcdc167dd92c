"""The study's audio: fetched by `download`, listed by the portion, and dropped again."""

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
from asdpool.reproduction.choices import StudyChoices
from asdpool.reproduction.owned import DROPPING, MADE
from asdpool.reproduction.pieces import Portion


def entry_of(archive: DcaseArchive) -> str:
    """An archive's name in the list of owned files."""
    return f"data/{archive.edition}/{archive.key}"


def plan_audio(choices: StudyChoices, portions: Sequence[Portion]) -> DownloadPlan:
    """For portions of one edition and part."""
    year, machines = portions[0].year, [one.machine for one in portions]
    return plan_download(
        year, choices.audio(year), machines=machines, parts=portions[0].part, mirror=choices.mirror
    )


def fetch_audio(plan: DownloadPlan, made: OwnedFiles[str], log: Say) -> None:
    """Download, and enter as ours the archives that nobody has unpacked there before."""
    folder = EditionFolder(plan.folder, plan.edition)
    archives = (missing.archive for missing in plan.missing)
    made.claim({entry_of(archive): MADE for archive in archives if not folder.contents(archive)})
    run_plan(plan, lambda line: log(f"DCASE {plan.edition}: {line}"))


def list_portion(choices: StudyChoices, portion: Portion) -> Inventory:
    """The train and test clips that its archives brought, with their labels."""
    folder = EditionFolder(choices.audio(portion.year), portion.year)
    brought = {name for archive in portion.archives for name in folder.contents(archive)}
    dataset = find_dataset(folder.path / portion.machine)
    found = [
        (replace(entry, path=f"{portion.machine}/{entry.path}"), file)
        for entry, file in zip(dataset.entries, dataset.file_names(), strict=True)
        if entry.path in brought and entry.split in ("train", "test")
    ]
    entries = [entry for entry, _ in found]
    if not entries or not all(entry.label for entry in entries if entry.split == "test"):
        raise AsdpoolError(
            f"{folder.path / portion.machine}: its {portion.part} part lacks clips or labels; run "
            "the command again, which fetches them"
        )
    items = [Item(entry.path, file) for entry, file in found]
    return Inventory(columns_of(entries), items, portion.year)


def drop_audio(
    choices: StudyChoices, archives: Iterable[DcaseArchive], made: OwnedFiles[str]
) -> None:
    """Delete what these archives brought, if they are ours."""
    ours = [one for one in archives if entry_of(one) in made]
    made.claim(dict.fromkeys(map(entry_of, ours), DROPPING))
    for archive in ours:
        EditionFolder(choices.audio(archive.edition), archive.edition).remove(archive)
        made.release([entry_of(archive)])


def finish_dropping(choices: StudyChoices, made: OwnedFiles[str]) -> None:
    """Half an archive, as a kill leaves it, would spoil the listing of its machine."""
    archives = (one for year in choices.archives for one in select_archives(year))
    begun = [archive for archive in archives if made.records.get(entry_of(archive)) == DROPPING]
    drop_audio(choices, begun, made)
