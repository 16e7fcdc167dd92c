"""Parallel computing, always as serial GIL-free tasks on threads.

Numba's own parallel kernels abort when called from two threads or after a fork, and BLAS threads
would compete with ours. So tasks are serial and BLAS is held to one thread while they run. Cut
work into tasks without regard to the thread count, so that no result depends on it.
"""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from itertools import pairwise
from typing import Any, Generic, TypeVar, cast

from asdpool.common.errors import AsdpoolError

T = TypeVar("T")
R = TypeVar("R")

MAX_THREADS = 1024
_chosen: ContextVar[int | None] = ContextVar("threads", default=None)
# Inside a task of `thread_map`: that map's executor, and the number of its other threads.
_outer_map: ContextVar[tuple[ThreadPoolExecutor, int] | None] = ContextVar(
    "outer_map", default=None
)


def thread_count() -> int:
    """The threads to use: `use_threads`, ASDPOOL_THREADS, OMP_NUM_THREADS, or all usable cores."""
    if (chosen := _chosen.get()) is not None:
        return chosen
    for value in (os.getenv("ASDPOOL_THREADS", ""), os.getenv("OMP_NUM_THREADS", "")):
        if value.isdecimal() and int(value) > 0:
            return min(int(value), MAX_THREADS)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def use_threads(count: int | None) -> Iterator[None]:
    """Use `count` threads inside the block; None leaves the choice as it is."""
    if count is not None and not 1 <= count <= MAX_THREADS:
        raise AsdpoolError(f"the thread count must be from 1 to {MAX_THREADS}, not {count}")
    token = _chosen.set(_chosen.get() if count is None else count)
    try:
        yield
    finally:
        _chosen.reset(token)


@lru_cache(maxsize=1)
def _libraries(_module_count: int) -> Any:
    """Scanning takes milliseconds, so it is repeated only after something new was imported."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


class _SerialBlas:
    """Holds BLAS to one thread. The limit is process-wide, so the last user to leave lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._limits: dict[Any, Any] = {}  # by controller; an import may load another BLAS

    def __enter__(self) -> None:
        with self._lock:
            if (libraries := _libraries(len(sys.modules))) not in self._limits:
                self._limits[libraries] = libraries.select(user_api="blas").limit(limits=1)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            while self._limits and not self._users:
                self._limits.popitem()[1].restore_original_limits()


serial_blas = _SerialBlas()


@contextmanager
def serial_libraries() -> Iterator[None]:
    """Hold BLAS and this thread's OpenMP to one thread, around a call into another library."""
    with serial_blas, _libraries(len(sys.modules)).select(user_api="openmp").limit(limits=1):
        yield


def _executor(threads: int, *, shares_work: bool = False) -> ThreadPoolExecutor:
    def start() -> None:
        _chosen.set(1)  # so nesting never multiplies the threads
        _outer_map.set((executor, threads - 1) if shares_work else None)

    executor = ThreadPoolExecutor(threads, "asdpool", initializer=start)
    return executor


def even_slices(count: int, most: int) -> list[slice]:
    """``range(count)`` in as few near-equal slices of at most `most` as can be."""
    parts = max(1, -(-count // max(1, most)))
    return [slice(*ends) for ends in pairwise(count * part // parts for part in range(parts + 1))]


def thread_map(
    function: Callable[[T], R], items: Iterable[T], *, at_once: int = MAX_THREADS
) -> list[R]:
    """``[function(item) for item in items]`` on `thread_count` threads.

    A nested call starts no threads, but shares its items with the outer call's idle ones. With
    at most `at_once` items in progress, the other threads only help with those.
    """
    items, threads = list(items), thread_count()
    with serial_blas:
        if (at_once := min(at_once, len(items))) > 1 and (outer := _outer_map.get()):
            return _nested_map(function, items, outer[0], min(outer[1], at_once - 1))
        if min(threads, at_once) <= 1:
            return [function(item) for item in items]
        executor, outcomes = _executor(threads, shares_work=True), [Future[R]() for _ in items]
        queue = deque((function, *pair) for pair in zip(items, outcomes, strict=True))
        try:
            for _ in range(min(threads, at_once)):
                executor.submit(_drain, queue)
            return [outcome.result() for outcome in outcomes]
        finally:
            queue.clear()
            executor.shutdown(cancel_futures=True)


def _nested_map(
    function: Callable[[T], R], items: list[T], executor: ThreadPoolExecutor, others: int
) -> list[R]:
    """Helpers queue behind the outer tasks and may start late, so they refer only to the queue."""
    outcomes: list[Future[R]] = [Future() for _ in items]
    queue = deque((function, *pair) for pair in zip(items, outcomes, strict=True))
    for _ in range(others):
        executor.submit(_drain, queue)
    _drain(queue)
    wait(outcomes)
    return [outcome.result() for outcome in outcomes]


def _drain(queue: deque[tuple[Callable[[T], R], T, Future[R]]]) -> None:
    with suppress(IndexError):
        while True:
            function, item, outcome = queue.popleft()
            try:
                outcome.set_result(function(item))
            except BaseException as error:
                outcome.set_exception(error)


def map_ahead(
    function: Callable[[T], R], items: Iterable[T], *, ahead: int, threads: int | None = None
) -> Generator[R, None, None]:
    """Yield ``function(item)`` in order, working at most `ahead` items ahead of the consumer.

    This is how the steps of a pipeline overlap in bounded memory.
    """
    executor = _executor(threads or thread_count())
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)


class cached_attribute(Generic[R]):
    """`cached_property` without Python 3.11's lock, which all objects of a class share.

    Under that lock threads take turns, and a property that waits for other threads never ends.
    """

    def __init__(self, compute: Callable[[Any], R]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> R:
        if instance is None:
            return cast(R, self)
        return cast(R, vars(instance).setdefault(self._compute.__name__, self._compute(instance)))
