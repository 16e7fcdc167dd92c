"""The disk and the time that a plan will take, and the lines that state it."""

from collections import Counter
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path

from humanize import naturalsize

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import free_bytes, nearest_existing
from asdpool.encoders.catalog import BUILT_IN
from asdpool.fetch.catalogue import DcaseArchive, select_archives
from asdpool.fetch.folder import EditionFolder
from asdpool.fetch.plan import GROWTH, DownloadPlan
from asdpool.reproduction.audio import entry_of
from asdpool.reproduction.pieces import StudyPiece
from asdpool.reproduction.plan import StudyPlan
from asdpool.reproduction.verdicts import is_run

_AUDIO_BYTES = 32_000  # in a second: the paper's editions are mono, at 16 kHz and 16 bits
_KEPT_BYTES = 200  # of records and scores, for each second of sound and each encoder
_EVERYTHING = frozenset({"frames", "audio"})


class Costs:
    """Estimates from the archives' sizes, which are exact for audio that is already unpacked."""

    def __init__(self, plan: StudyPlan) -> None:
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
        needed = (piece for piece in self._plan.pieces if piece.needs_audio)
        return all(one in self._audio for piece in needed for one in piece.portion.archives)

    def _frame_bytes(self, encoder: str) -> float:
        """For a second of sound."""
        if made := self._plan.provenances.get(encoder):
            return made.frame_bytes * (made.frame_rate or 0.0)
        full = BUILT_IN[encoder].bytes_per_hour / 3600 if encoder in BUILT_IN else 0.0
        return full / 2 if self._choices.dtype == "float16" else full

    def _seconds(self, piece: StudyPiece) -> float:
        """The sound that is still to be encoded."""
        if not piece.needs_audio:
            return 0.0
        whole = sum(self._audio.get(one, 0.0) for one in piece.portion.archives) / _AUDIO_BYTES
        return max(0.0, whole - piece.held / (self._frame_bytes(piece.encoder) or 1.0))

    def _changes(self, drop: Collection[str]) -> Iterator[tuple[Path, float]]:
        """Each gain or loss of bytes, and where, in the order of the work."""
        plan, frames = self._plan, self._choices.folder / "frames"

        def fetch(download: DownloadPlan) -> Iterator[tuple[Path, float]]:
            yield download.folder, download.disk_needed
            yield download.folder, _fetched(download) - download.disk_needed

        for download in () if "audio" in drop else plan.downloads:
            yield from fetch(download)
        for year in self._choices.archives:
            downloads = [one for one in plan.downloads if one.edition == year and "audio" in drop]
            for download in downloads:
                yield from fetch(download)
            for piece in plan.pieces_of(year):
                new = self._seconds(piece) * self._frame_bytes(piece.encoder)
                yield frames, new + self._seconds(piece) * _KEPT_BYTES
                if "frames" in drop and (piece.name in plan.made or not piece.held):
                    yield frames, -new - piece.held
            for download in downloads:
                ours = (
                    p for p in download.files if p in download.missing or self._is_ours(p.archive)
                )
                yield download.folder, -sum(self._audio[file.archive] for file in ours)

    def _is_ours(self, archive: DcaseArchive) -> bool:
        return entry_of(archive) in self._plan.made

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
        said = [line for one in plan.downloads if one.missing for line in one.describe()]
        lines = [
            line for start in credits for line in dict.fromkeys(said) if line.startswith(start)
        ]
        done = sum(piece.step == "nothing" for piece in plan.pieces)
        unknown = [name for name in choices.encoders if name not in plan.provenances]
        lines.append(
            f"Plan: DCASE {', '.join(map(self._extent, choices.archives))} with "
            f"{', '.join(choices.encoders)}; {done} of {len(plan.pieces)} caches are scored already"
            + f", counting none of {', '.join(unknown)}, which did not load"
            * bool(unknown)
        )
        lines += [f"Weights of {name}: {one.text}" for name, one in plan.origins.items() if one]
        if self._is_known:
            lines += [*self._download(), *self._disk_lines(), *self._times()]
        else:
            lines.append("Disk and time: unknown without the archives' sizes")
        return [*lines, self._yield()]

    def _extent(self, year: int) -> str:
        """An edition, and what of it is chosen if that is not all."""
        own = self._choices.archives[year]
        if len(own) == len(select_archives(year)):
            return str(year)
        parts = " and ".join(sorted({one.part for one in own}))
        return f"{year} ({parts} of {len({one.machine for one in own})} machine(s))"

    def _download(self) -> Iterator[str]:
        if count := sum(len(one.missing) for one in self._plan.downloads):
            size = sum(one.missing_size for one in self._plan.downloads)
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
            sound = sum(self._seconds(one) for one in self._plan.pieces if one.encoder == name)
            counts = Counter(speed.devices).items()
            devices = ", ".join(f"{count} x " * (count > 1) + device for device, count in counts)
            total += sound / speed.rate
            yield (
                f"Time for {name}: about {_duration(sound / speed.rate)} for {_duration(sound)} of "
                f"sound, at the {speed.rate:,.1f} times real time measured on {devices}"
            )
        if not (busy := {piece.encoder for piece in self._plan.pieces if piece.needs_audio}):
            yield "Time: nothing is left to extract"
        elif busy == self._plan.speeds.keys():
            yield f"Time: about {_duration(total)} to extract; downloading and scoring come on top"

    def _yield(self) -> str:
        chosen = self._choices.archives
        claims = [one for one in self._choices.readings.claims if one.value is not None]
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
    for unit, size in (("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return (
                f"{seconds / size:,.0f} {unit}"
                if seconds >= 10 * size
                else f"{seconds / size:.1f} {unit}"
            )
    return f"{seconds:.0f} s"
