"""The disk and the time that a plan will take, and the lines that state it."""

from collections import Counter
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path

from humanize import naturalsize, precisedelta

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import free_bytes, nearest_existing
from asdpool.encoders.catalog import BUILT_IN
from asdpool.fetch.catalogue import DcaseArchive, select_archives
from asdpool.fetch.folder import EditionFolder
from asdpool.fetch.plan import GROWTH, DownloadPlan
from asdpool.reproduction.audio import entry_of
from asdpool.reproduction.caches import PlannedCache
from asdpool.reproduction.plan import Plan
from asdpool.reproduction.verdicts import is_run

_AUDIO_BYTES = 32_000  # in a second: the paper's editions are mono, at 16 kHz and 16 bits
_KEPT_BYTES = 200  # of records and scores, for each second of sound and each encoder
_EVERYTHING = frozenset({"frames", "audio"})


class Costs:
    """Estimates from the archives' sizes, which are exact for audio that is already unpacked."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._choices = plan, plan.choices

    @cached_property
    def _audio(self) -> dict[DcaseArchive, float]:
        """The unpacked bytes of each archive that is needed."""
        sizes = {}
        for download in self._plan.downloads:
            folder = EditionFolder(download.folder, download.edition)
            for file in download.files:
                held = () if file in download.missing else folder.contents(file.archive).values()
                sizes[file.archive] = sum(held) or GROWTH * file.size
        return sizes

    @property
    def _is_known(self) -> bool:
        needed = (planned.source for planned in self._plan.caches if planned.needs_audio)
        return all(archive in self._audio for source in needed for archive in source.archives)

    def _frame_bytes(self, encoder: str) -> float:
        """For a second of sound."""
        if frames := self._plan.provenances.get(encoder):
            return frames.frame_bytes * (frames.frame_rate or 0.0)
        full = BUILT_IN[encoder].bytes_per_hour / 3600 if encoder in BUILT_IN else 0.0
        return full / 2 if self._choices.dtype == "float16" else full

    def _seconds(self, planned: PlannedCache) -> float:
        """The sound that is still to be encoded."""
        if not planned.needs_audio:
            return 0.0
        whole = sum(self._audio.get(a, 0.0) for a in planned.source.archives) / _AUDIO_BYTES
        return max(0.0, whole - planned.held / (self._frame_bytes(planned.encoder) or 1.0))

    def _changes(self, drop: Collection[str]) -> Iterator[tuple[Path, float]]:
        """Each gain or loss of bytes, and where, in the order of the work."""
        plan, frames = self._plan, self._choices.folder / "frames"

        def fetch(download: DownloadPlan) -> Iterator[tuple[Path, float]]:
            yield download.folder, download.disk_needed
            yield download.folder, _fetched(download) - download.disk_needed

        for download in () if "audio" in drop else plan.downloads:
            yield from fetch(download)
        for year in self._choices.archives:
            downloads = [d for d in plan.downloads if d.edition == year and "audio" in drop]
            for download in downloads:
                yield from fetch(download)
            for planned in plan.caches_of(year):
                new = self._seconds(planned) * self._frame_bytes(planned.encoder)
                yield frames, new + self._seconds(planned) * _KEPT_BYTES
                if "frames" in drop and (planned.name in plan.made or not planned.held):
                    yield frames, -new - planned.held
            for download in downloads:
                fetched = {file.archive for file in download.missing}
                archives = (file.archive for file in download.files)
                ours = (a for a in archives if a in fetched or entry_of(a) in plan.made)
                yield download.folder, -sum(self._audio[archive] for archive in ours)

    def _peaks(self, drop: Collection[str]) -> dict[Path, float]:
        """The most that is ever added, by a folder on each disk. Links may lead to several."""
        disks = {_disk(self._choices.folder): self._choices.folder}
        peaks, added = {self._choices.folder: 0.0}, dict[Path, float]()
        for place, change in self._changes(drop):
            folder = disks.setdefault(_disk(place), place)
            added[folder] = added.get(folder, 0.0) + change
            peaks[folder] = max(peaks.get(folder, 0.0), added[folder])
        return peaks

    def check_space(self) -> None:
        for folder, peak in self._peaks(self._choices.drop).items():
            if peak <= (free := free_bytes(folder)):
                continue
            remedies = ["make room", "choose another disk"]
            if (least := self._peaks(_EVERYTHING).get(folder, 0.0)) < peak:
                remedies.append(f"add --drop frames,audio to need only {naturalsize(least)}")
            raise AsdpoolError(
                f"{folder}: the study needs about {naturalsize(peak)} more, but only "
                f"{naturalsize(free)} are free; {', '.join(remedies)}, or choose fewer editions or "
                "encoders"
            )

    def describe(self) -> list[str]:
        """The plan, as lines to print."""
        plan, choices = self._plan, self._choices
        credits = ("Licence:", "Labels:", "Cite:")
        described = [line for d in plan.downloads if d.missing for line in d.describe()]
        lines = [
            line for start in credits for line in dict.fromkeys(described) if line.startswith(start)
        ]
        done = sum(planned.step == "nothing" for planned in plan.caches)
        unknown = [name for name in choices.encoders if name not in plan.provenances]
        lines.append(
            f"Plan: DCASE {', '.join(map(self._extent, choices.archives))} with "
            f"{', '.join(choices.encoders)}; {done} of {len(plan.caches)} caches are scored already"
            + f", counting none of {', '.join(unknown)}, which did not load"
            * bool(unknown)
        )
        lines += [f"Weights of {name}: {o.text}" for name, o in plan.origins.items() if o]
        if self._is_known:
            lines += [*self._download(), *self._disk_lines(), *self._times()]
        else:
            lines.append("Disk and time: unknown without the archives' sizes")
        return [*lines, self._coverage()]

    def _extent(self, year: int) -> str:
        """An edition, and what of it is chosen if that is not all."""
        archives = self._choices.archives[year]
        if len(archives) == len(select_archives(year)):
            return str(year)
        parts = " and ".join(sorted({a.part for a in archives}))
        return f"{year} ({parts} of {len({a.machine for a in archives})} machine(s))"

    def _download(self) -> Iterator[str]:
        if count := sum(len(download.missing) for download in self._plan.downloads):
            size = sum(download.missing_size for download in self._plan.downloads)
            yield f"Download: {naturalsize(size)} in {count} archive(s)"

    def _disk_lines(self) -> Iterator[str]:
        least = self._peaks(_EVERYTHING)
        for folder, peak in self._peaks(self._choices.drop).items():
            less = f"; {naturalsize(least[folder])} with --drop frames,audio"
            yield (
                f"Disk: up to about {naturalsize(peak)} more in {folder}, where "
                f"{naturalsize(free_bytes(folder))} are free{less * (least[folder] < peak)}"
            )

    def _times(self) -> Iterator[str]:
        total = 0.0
        for name, speed in self._plan.speeds.items():
            sound = sum(self._seconds(c) for c in self._plan.caches if c.encoder == name)
            counts = Counter(speed.devices).items()
            devices = ", ".join(f"{count} x " * (count > 1) + device for device, count in counts)
            total += sound / speed.rate
            yield (
                f"Time for {name}: about {_duration(sound / speed.rate)} for {_duration(sound)} of "
                f"sound, at the {speed.rate:,.1f} times real time measured on {devices}"
            )
        if not (busy := {planned.encoder for planned in self._plan.caches if planned.needs_audio}):
            yield "Time: nothing is left to extract"
        elif busy == self._plan.speeds.keys():
            yield f"Time: about {_duration(total)} to extract; downloading and scoring come on top"

    def _coverage(self) -> str:
        chosen = self._choices.archives
        claims = [claim for claim in self._choices.readings.claims if claim.value is not None]
        count = sum(
            is_run(claim, self._choices)
            and all({*select_archives(y, (), claim.parts)} <= {*chosen[y]} for y in claim.years)
            for claim in claims
        )
        return f"Figures: this run covers {count} of the {len(claims)} published ones"


def _fetched(download: DownloadPlan) -> float:
    return GROWTH * sum(file.size for file in download.missing) - download.arrived


def _disk(path: Path) -> int:
    return nearest_existing(path).stat().st_dev


def _duration(seconds: float) -> str:
    unit = "minutes" if seconds >= 3600 else "seconds"
    return precisedelta(round(seconds), unit, suppress=["months", "years"], format="%.0f")
