"""How the command's own process spends less time on imports and on compiling."""

import sys
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial

from asdpool.cli.console import print_note
from asdpool.common import hooks
from asdpool.common.threads import thread_count

COMPILING = "compiling the kernels for this machine, which takes some seconds"

_loading = ContextVar("loading", default=False)


class _Startup(hooks.KernelHooks):
    """Says when kernels are compiled, and has scoring's compiled while pooling's are."""

    def __init__(self) -> None:
        self._said = False
        self._scoring: Future[None] | None = None

    @contextmanager
    def loading(self, stage: str) -> Iterator[None]:
        if stage == "score" and self._scoring:
            wait([self._scoring])
        token = _loading.set(True)
        try:
            yield
        finally:
            _loading.reset(token)

    def compiling(self, stage: str) -> None:
        from asdpool.common.aside import send

        if not self._said:  # Numba compiles on one thread at a time
            self._said = True
            print_note(COMPILING)
            if stage == "pool":
                self._scoring = send(_compile_scoring)

    def find_spec(self, name: str, *_: object) -> None:
        """As a finder of modules: keep SciPy's linear algebra from Numba, and from nobody else.

        Numba imports it just to see whether it is installed. No kernel needs it.
        """
        if name == "scipy.linalg" and _loading.get():
            raise ImportError(name)


def own_process() -> None:
    """Set up a process that runs one command and nothing else."""
    hooks.kernel_hooks = startup = _Startup()
    sys.meta_path.insert(0, startup)


def second_core() -> AbstractContextManager[None]:
    """A second process, if there is a core for it and the command has a process of its own."""
    if thread_count() == 1 or not isinstance(hooks.kernel_hooks, _Startup):
        return nullcontext()
    from asdpool.common.aside import second_process

    return second_process()


@contextmanager
def drawing_aside(page: str) -> Iterator[None]:
    """Given a second core, have a second process get ready to draw the plots of module `page`."""
    with second_core():
        from asdpool.common.aside import send
        from asdpool.report.plots import rehearse

        send(partial(rehearse, page))
        yield


def _compile_scoring() -> None:
    import numpy as np

    from asdpool.score import KnnScorer

    own_process()
    KnnScorer().fit(np.random.default_rng(0).random((16, 4), np.float32))
