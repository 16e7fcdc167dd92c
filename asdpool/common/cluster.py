"""Running tasks on a Dask cluster. Dask does the scheduling and the retries."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

from asdpool.common.errors import AsdpoolError, import_extra

Client: TypeAlias = Any  # `distributed.Client`, which is optional and has no usable types
T = TypeVar("T")
R = TypeVar("R")

_CONNECT_SECONDS = 5


def _distributed() -> Any:
    return import_extra("distributed", extra="cluster", purpose="Working on a Dask cluster")


@contextmanager
def connect(address: str | None) -> Iterator[Client | None]:
    """A client of the scheduler at `address`, or None where there is no address."""
    if address is None:
        yield None
        return
    distributed = _distributed()
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise AsdpoolError(
            f"no Dask scheduler answers at {address} ({error}); check the address that "
            "`dask scheduler` printed"
        ) from error
    with client:
        yield client


def worker_count(client: Client) -> int:
    """How many workers the cluster has now. An adaptive cluster may have none yet."""
    return len(client.nthreads())


def run_tasks(
    client: Client, function: Callable[[T], R], items: Sequence[T]
) -> Iterator[tuple[T, R]]:
    """Yield each item with ``function(item)``, as the workers finish them.

    Dask runs a task again if its worker dies, so `function` must be safe to repeat.
    """
    distributed = _distributed()
    futures = {client.submit(function, item, pure=False): item for item in items}
    try:
        for future in distributed.as_completed(list(futures), loop=client.loop):
            yield futures.pop(future), future.result()
    except (distributed.KilledWorker, CancelledError, distributed.comm.CommClosedError) as error:
        raise AsdpoolError(
            f"the Dask scheduler was lost, or several workers for lack of memory ({error}); run "
            "the command again, which keeps what is finished"
        ) from error
    finally:
        for future in futures:
            future.release()


def worker_memory() -> tuple[int | None, int]:
    """Inside a task: the bytes that its worker may safely hold, and its tasks at a time."""
    worker = _distributed().get_worker()
    limit = worker.memory_manager.memory_limit
    # Dask pauses a worker at 80% of its limit.
    return int(0.7 * limit) if limit else None, worker.state.nthreads
