"""How the time of whole commands grows with the number of small files."""

import hashlib
import shutil
from collections.abc import Iterator
from pathlib import Path

import soundfile

from asdpool.bench.measure import Row, cost, race
from asdpool.bench.workload import Workload, noise
from asdpool.common.errors import AsdpoolError
from asdpool.extract import extract_frames, load_encoder
from asdpool.storage import PART_BYTES, Encoded, open_cache, open_writer

from .recordings import RATE, write_recordings


def nothing_to_extract(workload: Workload) -> Iterator[Row]:
    """`extract` on a full cache, which hashes every file and verifies every stored clip."""
    folder, samples = workload.scratch / "unchanged", load_encoder().min_samples
    few, many = workload.size(20_000, 24), workload.size(200_000, 240)
    extract_frames(write_recordings(folder / "model", 24, samples), folder / "model.zarr")
    for count in (few, many):
        _fill_like(folder / "model.zarr", write_recordings(folder / f"{count}", count, samples))

    def extract(count: int) -> None:
        workload.asdpool("extract", folder / f"{count}", "--cache", folder / f"{count}.zarr")

    def hash_files() -> None:
        for file in (folder / f"{many}").rglob("*.wav"):
            hashlib.sha256(file.read_bytes())

    runs = {"few": lambda: extract(few), "many": lambda: extract(many), "loop": hash_files}
    taken = race(runs, workload.size(3, 1))
    work = f"extract with nothing left to do, {many} clips"
    yield cost(work, taken["many"], f"{few} clips", taken["few"])
    yield cost(work, taken["many"], "a loop that only hashes them", taken["loop"])
    shutil.rmtree(folder)


def _fill_like(model: Path, data: Path) -> None:
    """Make the cache of `data`, whose files are all those of `model`, without encoding them."""
    with open_cache(model) as cache:
        provenance, clip, frames = cache.provenance, cache.clips[0], cache.frames(0).copy()
    clips = [
        Encoded(
            path=file.relative_to(data).as_posix(),
            frames=frames,
            fingerprint=clip.fingerprint,
            sample_rate=clip.sample_rate,
            audio_channels=clip.audio_channels,
        )
        for file in sorted(data.rglob("*.wav"))
    ]
    with open_writer(data.with_suffix(".zarr"), provenance) as writer:
        for first in range(0, len(clips), size := PART_BYTES // frames.nbytes):
            writer.commit(clips[first : first + size])
    if extract_frames(data, data.with_suffix(".zarr")).extracted:
        raise AsdpoolError(f"{data}: some clips were left to extract, so no timing is reported")


def fit(workload: Workload) -> Iterator[Row]:
    """`fit` on recordings of one length, so that any of them could be a copy of any other."""
    folder = workload.scratch / "fit"
    few, many = workload.size(300, 20), workload.size(3000, 40)
    for count in (few, many):
        (folder / f"{count}").mkdir(parents=True)
        for number in range(count):
            soundfile.write(folder / f"{count}" / f"{number}.wav", noise((RATE,), number), RATE)

    def run(count: int) -> None:
        workload.asdpool("fit", folder / f"{count}", "--out", folder / f"{count}.asd")

    run(few)  # compiles
    taken = race({"few": lambda: run(few), "many": lambda: run(many)}, workload.size(2, 1))
    yield cost(f"fit, {many} recordings of 1 s", taken["many"], f"{few} of them", taken["few"])
    shutil.rmtree(folder)
