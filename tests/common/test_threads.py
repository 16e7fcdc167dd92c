import threading

import numpy  # noqa: F401  (loads the BLAS that is to be limited)
import pytest
from threadpoolctl import threadpool_info

from asdpool.common.threads import map_ahead, thread_count, thread_map, use_threads


def blas_threads():
    return [info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"]


def test_tasks_run_together_but_each_is_serial_inside():
    before, meeting = blas_threads(), threading.Barrier(3, timeout=60)

    def task(item):
        meeting.wait()
        return item, thread_count(), max(blas_threads(), default=1)

    with use_threads(3):
        assert thread_map(task, "abc") == [("a", 1, 1), ("b", 1, 1), ("c", 1, 1)]
    assert blas_threads() == before


def test_work_ahead_is_bounded_and_errors_arrive_in_order():
    taken = []
    results = map_ahead(lambda n: 1 / (5 - n), (taken.append(n) or n for n in range(99)), ahead=2)
    assert (next(results), taken) == (0.2, [0, 1, 2])
    with pytest.raises(ZeroDivisionError):
        list(results)
    assert len(taken) == 8


def test_idle_threads_help_a_task_that_maps_again_and_none_are_added():
    meeting = threading.Barrier(3, timeout=60)

    def inner(item):
        meeting.wait()
        return item, threading.get_ident()

    with use_threads(3):
        busy, idle = thread_map(lambda items: thread_map(inner, items), [range(6), []])
    assert ([item for item, _ in busy], idle) == ([*range(6)], [])
    assert len({thread for _, thread in busy}) == 3


def test_the_first_error_of_an_inner_map_reaches_the_caller():
    with use_threads(4), pytest.raises(KeyError, match="b"):
        thread_map(lambda keys: thread_map({"a": 1}.__getitem__, keys), ["aa", "abc", "d"])


def test_with_few_items_at_once_the_other_threads_help_with_those():
    running, most, meeting = [], [], threading.Barrier(4, timeout=60)

    def outer(item):
        running.append(item)
        most.append(len(running))
        thread_map(lambda _: meeting.wait(), range(2))  # needs all four threads
        running.remove(item)
        return item

    with use_threads(4):
        assert thread_map(outer, range(4), at_once=2) == [0, 1, 2, 3]
    assert max(most) == 2
