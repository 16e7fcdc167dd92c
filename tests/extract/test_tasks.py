import hashlib
import math
import os
import sys
import time
from concurrent.futures import wait
from functools import partial

import pytest

from asdpool.bench.workload import write_recordings
from asdpool.common.aside import second_process, send
from asdpool.common.errors import AsdpoolWarning, ClipError
from asdpool.extract import extract_frames, glance
from asdpool.extract.sources import Item, file_fingerprint


def number_and_process(item):
    if item.path == "13":
        raise ClipError("it is unlucky")
    return int(item.path), os.getpid()


def ask_all(count, meanwhile=lambda: None, **options):
    counted = []
    items = [Item(str(number), "") for number in range(count)]
    started = glance.Glance(number_and_process, items, **options)
    meanwhile()
    found = list(started.answers(counted.append))
    assert sum(counted) == count
    assert [str(one) if isinstance(one, ClipError) else one[0] for one in found] == [
        "it is unlucky" if number == 13 else number for number in range(count)
    ]
    return {one[1] for one in found if isinstance(one, tuple)}


@pytest.mark.parametrize("worth", [0, math.inf], ids=["on threads", "serial"])
@pytest.mark.parametrize("count", [0, 1, 8, 9, 4096, 4097, 10_000])
def test_each_item_is_answered_once_and_in_order(monkeypatch, worth, count):
    monkeypatch.setattr(glance, "_WORTH_A_THREAD", worth)
    ask_all(count, share=True)


@pytest.mark.parametrize(
    ("first", "share", "processes"),
    [(os.getpid, True, 2), (os.getpid, False, 1), (sys.exit, True, 1)],
    ids=["shared", "not shared", "the second process is dead"],
)
def test_a_second_process_takes_tiny_files(monkeypatch, first, share, processes):
    monkeypatch.setattr(glance, "_WORTH_A_THREAD", math.inf)
    monkeypatch.setattr(glance, "_STRETCH", 10)
    with second_process():
        send(first)
        assert len(ask_all(35, lambda: wait([send(os.getpid)]), share=share)) == processes


def test_the_second_process_is_not_waited_for(monkeypatch):
    monkeypatch.setattr(glance, "_WORTH_A_THREAD", math.inf)
    monkeypatch.setattr(glance, "_STRETCH", 10)
    with second_process():
        send(partial(time.sleep, 3600))
        assert ask_all(35, share=True) == {os.getpid()}


def test_what_the_second_process_hashes_is_noticed(monkeypatch, tmp_path):
    data, cache = write_recordings(tmp_path / "data", 24, 1024), tmp_path / "cache"
    extract_frames(data, cache)
    *_, changed, touched, gone = sorted(data.rglob("*.wav"))
    status = changed.stat()
    changed.write_bytes(changed.read_bytes()[:-1] + b"\x55")
    os.utime(changed, ns=(status.st_atime_ns, status.st_mtime_ns))
    touched.touch()
    gone.unlink()
    gone.symlink_to("nowhere")
    monkeypatch.setattr(glance, "_WORTH_A_THREAD", math.inf)
    monkeypatch.setattr(glance, "_STRETCH", 10)
    sent = []

    def send_and_wait(call):
        sent.append(send(call))
        sent[-1].result()
        return sent[-1]

    monkeypatch.setattr(glance, "send", send_and_wait)
    with second_process(), pytest.warns(AsdpoolWarning, match="cached frames are kept"):
        done = extract_frames(data, cache, skip_bad=True)
    assert (len(sent), done.extracted, done.unchanged, len(done.skipped)) == (2, 1, 22, 1)


@pytest.mark.parametrize("size", [0, 2092, 1 << 18, (1 << 19) + 1])
def test_a_fingerprint_is_of_every_byte(tmp_path, size):
    (tmp_path / "a").write_bytes(content := os.urandom(size))
    assert file_fingerprint(str(tmp_path / "a")) == hashlib.sha256(content).hexdigest()[:32]


def test_only_a_regular_file_has_a_fingerprint(tmp_path):
    with pytest.raises(ClipError, match="not a regular file"):
        file_fingerprint(str(tmp_path))
    with pytest.raises(ClipError, match="No such file"):
        file_fingerprint(str(tmp_path / "a"))
