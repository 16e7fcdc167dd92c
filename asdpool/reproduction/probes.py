"""Trying the encoders where they will run: here, or on every worker of a cluster."""

import asyncio
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from asdpool.common.cluster import run_tasks
from asdpool.common.code import code_digest
from asdpool.common.errors import AsdpoolError, some_of
from asdpool.common.files import nearest_existing
from asdpool.common.threads import MAX_THREADS, thread_count, use_threads
from asdpool.encoders.base import brief
from asdpool.encoders.catalog import BUILT_IN
from asdpool.encoders.check import check_encoder
from asdpool.encoders.options import EncoderOptions
from asdpool.encoders.origin import WeightsOrigin, weights_origin
from asdpool.encoders.registry import load_encoder
from asdpool.extract.jobs import Dtype
from asdpool.extract.recordings import RecordingSource
from asdpool.storage import Provenance

if TYPE_CHECKING:
    from distributed import Client

R = TypeVar("R")


@dataclass(frozen=True)
class Speed:
    """Seconds of sound for each second, summed over the `devices`."""

    rate: float
    devices: Sequence[str]


def recordings(name: str, options: EncoderOptions, dtype: Dtype) -> RecordingSource:
    """The encoder as a source of frames, from the first channel as in `extract`."""
    return RecordingSource(partial(load_encoder, name, **asdict(options)), "0", dtype)


def identify(
    name: str, options: EncoderOptions, dtype: Dtype, client: "Client | None"
) -> tuple[Provenance, WeightsOrigin | None]:
    """Load the weights on the CPU, so that a fault of the device hides none of theirs."""
    first, *others = _everywhere(client, partial(_identify, name, options, dtype))
    if any(provenance != first[0] for provenance, _ in others):
        raise AsdpoolError(f"the Dask workers have different weights for {name}; give all the same")
    return first


def _identify(
    name: str, options: EncoderOptions, dtype: Dtype
) -> tuple[Provenance, WeightsOrigin | None]:
    source = recordings(name, replace(options, device="cpu"), dtype)
    try:
        return source.provenance(), weights_origin(source.encoder.info, options.weights)
    finally:
        source.release()


def check_device(name: str, options: EncoderOptions, client: "Client | None") -> None:
    """Refuse a device that is not there. This needs no weights."""
    if name in BUILT_IN and BUILT_IN[name].weights:
        _everywhere(client, partial(_check_device, options.device))


def _check_device(device: str) -> None:
    try:
        from asdpool.encoders.networks.runtime import choose_device
    except ImportError:  # loading the weights says what to install
        return
    choose_device(device)


def measure(name: str, options: EncoderOptions, client: "Client | None") -> Speed:
    """The speed on the device, whose frames must be the CPU's."""
    tasks = min(client.nthreads().values(), default=1) if client else 1
    found = _everywhere(client, partial(_measure, name, options, tasks))
    return Speed(sum(rate for rate, _ in found), [device for _, device in found])


def _measure(name: str, options: EncoderOptions, tasks: int) -> tuple[float, str]:
    with use_threads(min(tasks * thread_count(), MAX_THREADS)):
        found = check_encoder(name, options)
    found.verify()
    return found.speed, found.device


def check_cluster(client: "Client", folder: Path) -> None:
    """Wait for a worker, and see that each has this asdpool and can write where `folder` lies."""
    list(run_tasks(client, bool, [True]))  # only a task makes an adaptive cluster start a worker
    nearest = nearest_existing(folder)
    with tempfile.TemporaryDirectory(prefix=".asdpool-", dir=nearest) as mark:
        try:
            answers = client.run(_describe_worker, mark)
        except Exception as error:  # whatever unpickling meets on a worker
            raise AsdpoolError(
                f"a Dask worker cannot run asdpool ({brief(error)}); install this version there"
            ) from error
    if other := [worker for worker, (code, _) in answers.items() if code != code_digest(".")]:
        raise AsdpoolError(
            f"another asdpool runs on the Dask worker {some_of(other)}; install this version there"
        )
    if unshared := [worker for worker, (_, writes) in answers.items() if not writes]:
        raise AsdpoolError(
            f"the Dask worker {some_of(unshared)} cannot write to {nearest}; put --to on storage "
            "that all machines share, under the same name"
        )


def _describe_worker(mark: str) -> tuple[str, bool]:
    return code_digest("."), os.access(mark, os.W_OK)


def _everywhere(client: "Client | None", task: Callable[[], R]) -> list[R]:
    if client is None:
        return [task()]
    # On a thread, so that a worker still answers its scheduler. Without one, a task waits.
    found = list(client.run(asyncio.to_thread, task).values())
    return found or [result for _, result in run_tasks(client, _call, [task])]


def _call(task: Callable[[], R]) -> R:
    return task()
