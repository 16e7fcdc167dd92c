"""The list of the files that asdpool may replace or delete."""

import pytest

from asdpool.common.outputs import OwnedFiles


def test_claims_and_releases_are_saved_with_any_name(tmp_path):
    owned = OwnedFiles(tmp_path / "list.json", str)
    owned.claim({"a/b.csv": "score", "\udcff.csv": "score", "old.csv": "sweep"})
    owned.release(["old.csv", "never claimed"])
    expected = {"a/b.csv": "score", "\udcff.csv": "score"}
    assert owned.records == OwnedFiles(tmp_path / "list.json", str).records == expected


@pytest.mark.parametrize("text", ["", "{", "[]", '{"a": 1}', '{"../a": "x", "/a": "x"}'])
def test_a_damaged_list_owns_nothing(tmp_path, text):
    (tmp_path / "list.json").write_text(text)
    assert OwnedFiles(tmp_path / "list.json", str).records == {}
