"""Commands in forked processes, which save the imports but skip Python's own shutdown."""

import multiprocessing
import os
import resource
import sys
import tempfile

from asdpool.cli import main
from tests.support import Outcome

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        *(__name__, "tests.cli.interrupted", "pytest", "h5py", "matplotlib.figure", "scipy.linalg"),
        *("asdpool.detector.detector", "asdpool.extract.jobs", "asdpool.search.sweeping"),
    ]
)


def command(*arguments):
    sys.argv[1:] = arguments
    main()


def command_on_full_disk(*arguments):
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
    command(*arguments)


def _logged(log, target, arguments):
    os.dup2(os.open(log, os.O_WRONLY), 2)
    target(*arguments)


def start(target, *arguments):
    """Start `target` with the arguments as text. The returned function waits for its outcome."""
    log = tempfile.NamedTemporaryFile("r")  # noqa: SIM115
    words = list(map(str, arguments))
    child = _FORKS.Process(target=_logged, args=(log.name, target, words), daemon=True)
    child.start()

    def wait():
        with log:
            child.join()
            return Outcome(child.exitcode, "", log.read())

    return wait
