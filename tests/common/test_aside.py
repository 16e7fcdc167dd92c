import os
import subprocess
import sys
import time

import psutil
import pytest

from asdpool.common.aside import aside, second_process

ABANDON = """
import os
from asdpool.common.aside import aside, second_process
with second_process():
    print(aside(os.getpid)(), flush=True)
    os._exit(0)
"""


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_calls_go_to_the_second_process_only_while_there_is_one():
    with second_process():
        aside(print, "what it prints is no answer")
        other, power = aside(os.getpid), aside(pow, 2, exp=5)
        assert (power(), other() != os.getpid()) == (32, True)
    assert not psutil.pid_exists(other())
    assert aside(os.getpid)() == os.getpid()


@pytest.mark.parametrize("fault", ["error", "killed", "noise", "no pickle"])
def test_after_any_fault_there_the_calls_are_made_here(fault):
    with second_process():
        if fault == "error":
            with pytest.raises(ZeroDivisionError):
                aside(divmod, 1, 0)()
        elif fault == "killed":
            psutil.Process(aside(os.getpid)()).kill()
        elif fault == "noise":
            aside(os.write, 1, b"\xff")
        else:
            assert aside(lambda: 3)() == 3
        assert [call() for call in [aside(abs, -n) for n in range(4)]] == [0, 1, 2, 3]
        assert aside(os.getpid)() == os.getpid()


def test_leaving_stops_a_call_and_one_that_is_stuck_in_the_pipe():
    with second_process():
        pid = aside(os.getpid)()
        aside(time.sleep, 3600)
        aside(len, bytes(1 << 22))
    assert not psutil.pid_exists(pid)


def test_it_does_not_outlive_the_first_process():
    pid = int(subprocess.check_output([sys.executable, "-c", ABANDON]))
    for _ in range(3000):
        if has_ended(pid):
            break
        time.sleep(0.01)
    assert has_ended(pid)
