"""The manual's examples run, its links lead somewhere, and its commands exist."""

import re
import shlex
from pathlib import Path

import pytest

from asdpool.cli.app import app
from asdpool.extract import import_arrays
from asdpool.search.grid import build_grid
from tests.support import dcase_names, frames_for

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    text = page.read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")
@pytest.mark.parametrize(
    "name", ["../README", "running", "sweep", "detector", "extraction", "scoring"]
)
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    import_arrays(frames_for(dcase_names()), "frames.zarr")
    examples = blocks(ROOT / f"docs/{name}.md", "python")
    assert examples
    for example in examples:
        exec(example, {})


def test_the_example_grid(tmp_path):
    (tmp_path / "grid.toml").write_text(blocks(ROOT / "docs/sweep.md", "toml")[0])
    assert len(build_grid(tmp_path / "grid.toml", {})) == 12 * 4 * 3 * 2 * 3 * 2


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_commands(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = (page.parent / file if file else page).read_text(encoding="utf-8")
        headings = re.findall(r"^#+ (.*)", target, re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]
        assert anchor in ["", *anchors], file
    for block in blocks(page, "sh"):
        for line in re.findall(r"^\s*asdpool (.*)", block.replace("\\\n", ""), re.MULTILINE):
            name, *words = shlex.split(line, comments=True)
            known = {option for one in app.commands[name].params for option in one.opts}
            assert {word for word in words if word.startswith("--")} <= known, line
