import numpy as np
import pytest

from asdpool.common.clips import Entry
from asdpool.common.errors import AsdpoolError
from asdpool.evaluation.score_table import ScoreTable, matching_rows

CLIP = "section_00_0001.wav"


def table(paths):
    return ScoreTable("table", [Entry(path) for path in paths], np.zeros(len(paths)))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (["z/a.wav", "y/b.npy", "y/ c.wav"], ["a.wav", "b.wav", "c.wav"]),
        (["x/a.wav", "y/a.wav"], ["data/x/a.flac", "data/y/a.flac"]),
        (["x/a.wav", "x/a.flac"], ["a.wav", "a.flac"]),
        ([f"x/{CLIP}", "a.wav"], [f"y/{CLIP}", "a.wav"]),
        ([f"x/{CLIP}", f"y/{CLIP}"], [f"data/x/{CLIP}", f"data/y/{CLIP}"]),
    ],
)
def test_a_path_may_be_the_end_of_the_other(ours, theirs):
    rows, others = matching_rows(table(ours), table(theirs[::-1]))
    assert sorted(rows) == list(range(len(ours)))
    assert [len(ours) - 1 - row for row in others] == rows


@pytest.mark.parametrize(
    ("ours", "theirs", "alone"),
    [
        (["a.wav", "b.wav"], ["a.wav"], "b.wav"),
        (["x/a.wav"], ["y/a.wav"], "x/a.wav"),
        (["a.wav"], ["x/a.wav", "y/a.wav"], "y/a.wav"),
        ([f"x/{CLIP}", f"y/{CLIP}"], [f"y/{CLIP}", f"z/{CLIP}"], f"x/{CLIP}"),
    ],
)
def test_a_clip_without_a_partner_is_named(ours, theirs, alone):
    for sides in ((ours, theirs), (theirs, ours)):
        with pytest.raises(AsdpoolError, match=f"has {alone}"):
            matching_rows(*map(table, sides))
