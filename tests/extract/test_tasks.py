import hashlib
import math
import os

import pytest

from asdpool.common.errors import ClipError
from asdpool.extract import tasks
from asdpool.extract.sources import file_fingerprint


@pytest.mark.parametrize("worth", [0, math.inf], ids=["on threads", "serial"])
@pytest.mark.parametrize("count", [0, 1, 8, 9, 8192, 8193, 20_000])
def test_a_survey_sees_each_item_once_and_in_order(monkeypatch, worth, count):
    monkeypatch.setattr(tasks, "_WORTH_A_THREAD", worth)
    batches = tasks._in_batches(list, range(count))
    assert [item for batch in batches for item in batch] == list(range(count))


@pytest.mark.parametrize("size", [0, 2092, 1 << 18, (1 << 19) + 1])
def test_a_fingerprint_is_of_every_byte(tmp_path, size):
    (tmp_path / "a").write_bytes(content := os.urandom(size))
    assert file_fingerprint(str(tmp_path / "a")) == hashlib.sha256(content).hexdigest()[:32]


def test_only_a_regular_file_has_a_fingerprint(tmp_path):
    with pytest.raises(ClipError, match="not a regular file"):
        file_fingerprint(str(tmp_path))
    with pytest.raises(ClipError, match="No such file"):
        file_fingerprint(str(tmp_path / "a"))
