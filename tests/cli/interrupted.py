"""Runs a command that sends itself a signal at its Nth fsync: ``SIGNAL N ARGUMENT...``.

Every durable write syncs before and after its rename, so N walks through the moments that matter.
"""

import itertools
import os
import signal
import sys

from asdpool.cli import main
from asdpool.extract import tasks
from asdpool.storage import convert


def run(name, moment, *arguments):
    calls, fsync = itertools.count(1), os.fsync

    def sync(descriptor):
        if next(calls) == int(moment):
            os.kill(os.getpid(), signal.Signals[name])
        fsync(descriptor)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
    os.fsync = sync
    tasks.PART_BYTES = convert.PART_BYTES = 50_000  # several parts from little data
    sys.argv[1:] = arguments
    main()


if __name__ == "__main__":
    run(*sys.argv[1:])
