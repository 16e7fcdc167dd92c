"""Whole extractions, and how their memory and time grow."""

import itertools
import shutil
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import soundfile

from asdpool.bench.extraction import standin_encoder
from asdpool.bench.measure import Row, cost, race, speedup
from asdpool.bench.workload import Workload, noise
from asdpool.common.layers import name_layers
from asdpool.common.threads import use_threads
from asdpool.data.layouts.names import AUDIO_SUFFIXES
from asdpool.detector.detector import Detector
from asdpool.extract.destination import Destination
from asdpool.extract.jobs import list_files
from asdpool.extract.recordings import RecordingSource
from asdpool.extract.update import update_cache
from asdpool.storage.location import Address

from .recordings import RATE, write_recordings


def spectra(workload: Workload) -> Iterator[Row]:
    """A fitted detector on one thread, from files to verdicts."""
    folder, clips = workload.scratch / "spectra", workload.size(30, 5)
    folder.mkdir()
    files = [folder / f"{number}.wav" for number in range(2 * clips)]
    for file, wave in zip(files, noise((len(files), 10 * RATE)), strict=True):
        soundfile.write(file, wave, RATE)
    with use_threads(1):
        detector = Detector("spectra", false_alarm_rate=0.2).fit(files[:clips])
        taken = race({"detect": partial(detector.detect, files[clips:])}, workload.size(3, 1))
    work = f"detect with spectra on one thread, {clips} clips of 10 s"
    yield speedup(work, taken["detect"], {"their duration": 10.0 * clips})
    shutil.rmtree(folder)


def layers(workload: Workload) -> Iterator[Row]:
    """Whole extractions by a full-size BEATs, less the loading of its weights, which both share."""
    folder = workload.scratch / "layers"
    clips, seconds, depth = 12, workload.size(10, 1), workload.size(12, 4)
    data = write_recordings(folder / "data", clips, seconds * RATE)
    listing = list_files(data, AUDIO_SUFFIXES, None)
    source = RecordingSource(partial(standin_encoder, "beats", depth=depth), "0", "float32")
    provenance, runs = source.provenance(), itertools.count()

    def extract(chosen: Sequence[int]) -> None:
        address = Address.of(folder / f"{next(runs)}.zarr", None)
        update_cache(source, Destination(address, provenance, chosen), listing, relist=None)

    four = [depth * quarter // 4 for quarter in (1, 2, 3, 4)]
    contenders = {"four": partial(extract, four), "last": partial(extract, four[-1:])}
    taken = race(contenders, workload.size(3, 1))
    source.release()
    work = f"extract, {clips} clips of {seconds} s with beats, {name_layers(four)}"
    yield cost(work, taken["four"], "the last layer alone", taken["last"])
    shutil.rmtree(folder)


def growth(workload: Workload) -> Iterator[Row]:
    """Whole processes on little and on much audio."""
    folder = workload.scratch / "growth"
    few, many = workload.size(1200, 24), workload.size(4800, 48)
    small, big = (
        workload.asdpool(
            "extract",
            write_recordings(folder / f"{n}", n, 10 * RATE),
            "--cache",
            folder / f"{n}.zarr",
        )
        for n in (few, many)
    )
    work = f"extract, {many} clips of 10 s with logmel"
    yield speedup(work, big.seconds, {"their duration": 10.0 * many})
    yield cost(f"{work}: peak memory", big.megabytes, f"{few} clips", small.megabytes, "MB")

    normal, detector, minutes = folder / "normal.wav", folder / "a.asd", workload.size(60, 2)
    soundfile.write(normal, noise((200 * RATE,)), RATE)
    workload.asdpool("fit", normal, "--out", detector)
    peaks = []
    for length in (1, minutes):
        soundfile.write(folder / "new.wav", np.tile(noise((60 * RATE,)), length), RATE)
        peaks.append(workload.asdpool("detect", detector, folder / "new.wav").megabytes)
    yield cost(f"detect, {minutes} minutes: peak memory", peaks[1], "one minute", peaks[0], "MB")
    shutil.rmtree(folder)
