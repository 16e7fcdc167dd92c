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

name, moment = sys.argv.pop(1), int(sys.argv.pop(1))
calls, fsync = itertools.count(1), os.fsync


def sync(descriptor):
    if next(calls) == moment:
        os.kill(os.getpid(), signal.Signals[name])
    fsync(descriptor)


signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
os.fsync = sync
tasks.PART_BYTES = convert.PART_BYTES = 50_000  # several parts from little data
main()
