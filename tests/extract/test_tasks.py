import hashlib
import math
import os

import pytest

from asdpool.common.errors import ClipError
from asdpool.extract import extract_frames, tasks
from asdpool.extract.sources import Item, file_fingerprint
from tests.extract.notes import noted
from tests.support import dcase_names, write_sounds


def number_of(item):
    if item.path == "13":
        raise ClipError("it is unlucky")
    return int(item.path)


@pytest.mark.parametrize("worth", [0, math.inf], ids=["on threads", "serial"])
@pytest.mark.parametrize("count", [0, 1, 32, 33, 1000])
def test_each_item_is_read_once_and_in_order(monkeypatch, worth, count):
    monkeypatch.setattr(tasks, "_WORTH_A_THREAD", worth)
    counted, items = [], [Item(str(number), "") for number in range(count)]
    found = tasks.scan(number_of, items, counted.append).values()
    assert sum(counted) == count
    assert [str(result) for result in found] == [
        "it is unlucky" if number == 13 else str(number) for number in range(count)
    ]


def test_files_are_compared_by_content_and_not_by_date(tmp_path):
    data, cache = tmp_path / "data", tmp_path / "cache"
    write_sounds(data, names := dcase_names(train=9, tests=2))
    extract_frames(data, cache)
    *_, changed, touched, gone = sorted(data.rglob("*.wav"))
    status, content = changed.stat(), changed.read_bytes()
    changed.write_bytes(content[:-2] + bytes([content[-2] ^ 1]) + content[-1:])
    os.utime(changed, ns=(status.st_atime_ns, status.st_mtime_ns))
    touched.touch()
    gone.unlink()
    gone.symlink_to("nowhere")
    with noted("input", gone.name):
        done = extract_frames(data, cache, skip_bad=True)
    assert (done.extracted, done.unchanged, len(done.skipped)) == (1, len(names) - 2, 1)


@pytest.mark.parametrize("size", [0, 2092, 1 << 18, (1 << 19) + 1])
def test_a_fingerprint_is_of_every_byte(tmp_path, size):
    (tmp_path / "a").write_bytes(content := os.urandom(size))
    assert file_fingerprint(str(tmp_path / "a")) == hashlib.sha256(content).hexdigest()[:32]


def test_only_a_regular_file_has_a_fingerprint(tmp_path):
    with pytest.raises(ClipError, match="not a regular file"):
        file_fingerprint(str(tmp_path))
    with pytest.raises(ClipError, match="No such file"):
        file_fingerprint(str(tmp_path / "a"))
