"""The disk and the time that a plan will take, estimated from the archives' sizes."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from humanize import naturalsize

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import free_bytes, nearest_existing
from asdpool.common.units import duration
from asdpool.encoders.catalog import BUILT_IN
from asdpool.fetch.catalogue import DcaseArchive
from asdpool.fetch.plan import GROWTH
from asdpool.reproduction.caches import PlannedCache
from asdpool.reproduction.plan import Plan

_AUDIO_BYTES = 32_000  # in a second: the paper's editions are mono, at 16 kHz and 16 bits
_KEPT_BYTES = 200  # of records and scores, for each second of sound and each encoder


class Costs:
    """The estimates are exact for audio that is already unpacked."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._choices = plan, plan.choices
        self._audio: dict[DcaseArchive, float] = {}
        for download in plan.downloads:
            folder = self._choices.audio(download.edition)
            for file in download.files:
                held = () if file in download.missing else folder.contents(file.archive).values()
                self._audio[file.archive] = sum(held) or GROWTH * file.size

    def _left(self, planned: PlannedCache) -> tuple[float, float]:
        """The seconds of sound that are still to be encoded, and the bytes of their frames."""
        if not planned.needs_audio:
            return 0.0, 0.0
        if frames := self._plan.provenances.get(planned.encoder):
            rate = frames.frame_bytes * (frames.frame_rate or 1.0)
        else:  # its weights did not load
            listed = BUILT_IN.get(planned.encoder, BUILT_IN["logmel"])
            rate = listed.bytes_per_hour / 3600 / (2 if self._choices.dtype == "float16" else 1)
        whole = sum(self._audio.get(a, 0.0) for a in planned.source.archives) / _AUDIO_BYTES
        seconds = max(0.0, whole - planned.held / rate)
        return seconds, seconds * rate

    def _peaks(self, drop: Collection[str]) -> dict[Path, float]:
        """The most that is added, by a folder on each disk, as links may lead to several.

        Of what is dropped, only the largest edition's audio and the largest cache count.
        """
        disks = {_disk(self._choices.folder): self._choices.folder}
        sizes: dict[tuple[Path, str], dict[object, float]] = defaultdict(lambda: defaultdict(float))

        def add(place: Path, kind: str, batch: object, size: float) -> None:
            sizes[disks.setdefault(_disk(place), place), kind][batch if kind in drop else 0] += size

        for download in self._plan.downloads:
            add(download.folder, "audio", download.edition, download.disk_needed)
        for planned in self._plan.caches:
            seconds, size = self._left(planned)
            is_ours = planned.name in self._choices.made or not planned.held
            add(self._choices.folder / "frames", "frames" if is_ours else "kept", planned, size)
            add(self._choices.folder, "kept", planned, seconds * _KEPT_BYTES)
        return {
            disk: sum(max(batches.values()) for key, batches in sizes.items() if key[0] == disk)
            for disk in disks.values()
        }

    def lines(self) -> Iterator[str]:
        """The licences, the extent, the time and the disk. What does not fit is then refused."""
        yield from self._extent()
        needed = (a for c in self._plan.caches if c.needs_audio for a in c.source.archives)
        if not all(archive in self._audio for archive in needed):
            yield "Disk and time: unknown without the archives' sizes"
            return
        yield from self._times()
        least = self._peaks(("frames", "audio"))
        for folder, peak in self._peaks(self._choices.drop).items():
            free = free_bytes(folder)
            text = f"about {naturalsize(peak)} more in {folder}, where {naturalsize(free)} are free"
            if least[folder] < peak:
                text += f"; {naturalsize(least[folder])} with --drop frames,audio"
            yield f"Disk: up to {text}"
            if peak > free:
                raise AsdpoolError(f"the study needs {text}; make room, or narrow the study")

    def _extent(self) -> Iterator[str]:
        plan, choices = self._plan, self._choices
        downloads = [download for download in plan.downloads if download.missing]
        described = dict.fromkeys(line for download in downloads for line in download.describe())
        for start in ("Licence:", "Labels:", "Cite:"):
            yield from (line for line in described if line.startswith(start))
        done = sum(planned.step == "nothing" for planned in plan.caches)
        yield (
            f"Plan: DCASE {', '.join(map(str, choices.archives))} with "
            f"{', '.join(choices.encoders)}; {done} of {len(plan.caches)} caches are scored already"
        )
        yield from (f"Weights of {name}: {o.text}" for name, o in plan.origins.items() if o)
        if downloads:
            yield f"Download: {naturalsize(sum(download.missing_size for download in downloads))}"

    def _times(self) -> Iterator[str]:
        plan = self._plan
        if not any(planned.needs_audio for planned in plan.caches):
            yield "Time: nothing is left to extract"
        for name, speeds in plan.speeds.items():
            sound = sum(self._left(cache)[0] for cache in plan.caches if cache.encoder == name)
            rate, devices = sum(rate for rate, _ in speeds), Counter(device for _, device in speeds)
            yield (
                f"Time for {name}: about {duration(sound / rate)} to extract {duration(sound)} of "
                f"sound, measured on {', '.join(f'{n} x {kind}' for kind, n in devices.items())}"
            )


def _disk(path: Path) -> int:
    return nearest_existing(path).stat().st_dev
