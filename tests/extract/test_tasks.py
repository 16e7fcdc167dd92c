import hashlib
import math
import os

import pytest

from asdpool.bench.workload import write_recordings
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
    ask_all(count)


def test_changes_to_tiny_files_are_noticed(monkeypatch, tmp_path):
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
    with pytest.warns(AsdpoolWarning, match="cached frames are kept"):
        done = extract_frames(data, cache, skip_bad=True)
    assert (done.extracted, done.unchanged, len(done.skipped)) == (1, 22, 1)


@pytest.mark.parametrize("size", [0, 2092, 1 << 18, (1 << 19) + 1])
def test_a_fingerprint_is_of_every_byte(tmp_path, size):
    (tmp_path / "a").write_bytes(content := os.urandom(size))
    assert file_fingerprint(str(tmp_path / "a")) == hashlib.sha256(content).hexdigest()[:32]


def test_only_a_regular_file_has_a_fingerprint(tmp_path):
    with pytest.raises(ClipError, match="not a regular file"):
        file_fingerprint(str(tmp_path))
    with pytest.raises(ClipError, match="No such file"):
        file_fingerprint(str(tmp_path / "a"))
