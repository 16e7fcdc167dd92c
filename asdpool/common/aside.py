"""A second process, for slow Python that threads cannot share, such as drawing and compiling.

Only the command line starts one. It is a plain child on two pipes, because a process pool's worker
outlives a parent that is killed, and cannot be stopped in the middle of a call.
"""

import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Any, ParamSpec, TypeVar, cast

P = ParamSpec("P")
R = TypeVar("R")

_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_running: list[Callable[[Callable[[], Any]], Future[Any]]] = []


@contextmanager
def second_process() -> Iterator[None]:
    """Inside the block, `aside` and `send` hand their calls to a second process, in order."""
    child = subprocess.Popen(
        [sys.executable, "-c", _START, *sys.path],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )

    calls, answers = cast(IO[bytes], child.stdin), cast(IO[bytes], child.stdout)

    def ask(call: Callable[[], Any]) -> Any:
        try:
            calls.write(pickle.dumps(call))
            calls.flush()
            return pickle.load(answers)
        except Exception:
            child.kill()
            answers.close()  # or a late answer could pass for the next call's
            raise

    messenger = ThreadPoolExecutor(1, "asdpool-aside")
    _running.append(lambda call: messenger.submit(ask, call))
    try:
        yield
    finally:
        _running.pop()
        child.kill()
        messenger.shutdown(cancel_futures=True)
        with suppress(OSError), child:  # closes the pipes, in which a call may be stuck, and waits
            pass


def send(call: Callable[[], R]) -> Future[R] | None:
    """Start a call that can be pickled in the second process, if there is one."""
    return _running[-1](call) if _running else None


def aside(function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> Callable[[], R]:
    """Start a call that has no side effects, and return a function that gives its result.

    Without a second process, or if anything went wrong there, that function makes the call itself.
    """
    call = partial(function, *args, **kwargs)
    sent = send(call)
    return lambda: call() if sent is None or sent.exception() else sent.result()


def serve() -> None:
    """The second process. It ends at its first error, and when the first process is gone."""
    gc.set_threshold(100_000)
    answers, sys.stdout = sys.stdout.buffer, sys.stderr
    while True:
        answers.write(pickle.dumps(pickle.load(sys.stdin.buffer)()))
        answers.flush()
