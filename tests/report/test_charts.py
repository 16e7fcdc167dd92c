import re
from xml.etree import ElementTree

import numpy as np
import pytest

from asdpool.report.charts import Axis, Panel, Series, draw, rows_axis
from asdpool.report.plots import label


def drawn(x, y, y_axis=None, name=""):
    panel = Panel(Axis(400), y_axis or Axis(200), [Series(x, y, "red", name=name)])
    root = ElementTree.fromstring(draw(panel))
    texts = root.iterfind(".//{*}text")
    places = {t.text: re.findall(r"-?[\d.]+", t.get("transform"))[:2] for t in texts}
    return root.find(".//{*}path").get("d"), places


def test_a_point_lies_at_its_ticks_and_nan_breaks_a_line():
    path, at = drawn([0, 10, 15, 20], [0.5, 0.7, np.nan, 0.9])
    corners = (f"{at[x][0]} {at[y][1]}" for x, y in (("0", "0.5"), ("10", "0.7"), ("20", "0.9")))
    assert path == "M{}h0L{}M{}h0".format(*corners)
    assert float(at["0.9"][1]) < float(at["0.5"][1])


@pytest.mark.parametrize("y", [[0, 0], [1, 1 + 1e-15], [np.nan] * 2, [-1e30, 1e30], [1e-9, 3e-9]])
def test_any_range_has_ticks(y):
    path, at = drawn([1000, 2000], y)
    assert "n" not in path
    assert 2 <= sum(x == "-8.0" for x, _ in at.values()) <= 7


def test_names_stay_text():
    _, at = drawn([0, 1], [0, 1], rows_axis(["<b>&", "送風機"]), label("</svg>\x1b"))
    assert {"<b>&", "送風機", "</svg>?"} <= at.keys()
