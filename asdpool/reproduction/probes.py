"""Trying the encoders where they will run: here, or on every worker of a cluster."""

import asyncio
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import call
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from asdpool.common.cluster import run_tasks
from asdpool.common.code import code_digest
from asdpool.common.errors import AsdpoolError, some_of
from asdpool.common.files import nearest_existing
from asdpool.common.threads import MAX_THREADS, thread_count, use_threads
from asdpool.encoders.catalog import BUILT_IN
from asdpool.encoders.check import check_encoder
from asdpool.encoders.options import EncoderOptions
from asdpool.encoders.origin import WeightsOrigin, weights_origin
from asdpool.extract.recordings import RecordingSource
from asdpool.storage import Provenance

if TYPE_CHECKING:
    from distributed import Client

R = TypeVar("R")


def everywhere(client: "Client | None", probe: Callable[..., R], *arguments: object) -> list[R]:
    """A probe's result on each worker, or here without a cluster."""
    task = partial(probe, *arguments)
    if client is None:
        return [task()]
    # On a thread, so that a worker still answers its scheduler. Without one, a task waits.
    found = list(client.run(asyncio.to_thread, task).values())
    return found or [result for _, result in run_tasks(client, call, [task])]


def identify(source: RecordingSource, file: Path | None) -> tuple[Provenance, WeightsOrigin | None]:
    """Load an encoder, and tell its frames and where its weights are from."""
    try:
        return source.provenance(), weights_origin(source.encoder.info, file)
    finally:
        source.release()


def check_device(name: str, device: str) -> None:
    """Refuse a device that is not there. This needs no weights."""
    if name in BUILT_IN and BUILT_IN[name].weights:
        with suppress(ImportError):  # loading the weights says what to install
            from asdpool.encoders.networks.runtime import choose_device

            choose_device(device)


def measure(name: str, options: EncoderOptions, tasks: int) -> tuple[float, str]:
    """Seconds of sound for each second, and the device, whose frames must be the CPU's."""
    with use_threads(min(tasks * thread_count(), MAX_THREADS)):
        found = check_encoder(name, options)
    found.verify()
    return found.speed, found.device


def check_cluster(client: "Client", folder: Path) -> None:
    """Wait for a worker, and see that each has this asdpool and can write where `folder` lies."""
    list(run_tasks(client, bool, [True]))  # only a task makes an adaptive cluster start a worker
    with tempfile.TemporaryDirectory(prefix=".asdpool-", dir=nearest_existing(folder)) as mark:
        answers = client.run(_describe_worker, mark, on_error="return")
    if unfit := [name for name, found in answers.items() if found != (code_digest("."), True)]:
        raise AsdpoolError(
            f"the Dask worker {some_of(unfit)} lacks this version of asdpool, or cannot write to "
            f"{folder}; install it there, and put --to on storage that all share under one name"
        )


def _describe_worker(mark: str) -> tuple[str, bool]:
    return code_digest("."), os.access(mark, os.W_OK)
