"""The manual's examples and the doctests run, its links lead somewhere, and it leaves nothing out.

docs/contributing.md explains the comments that mark a code block.
"""

import ast
import contextlib
import doctest
import glob
import html
import importlib
import inspect
import io
import os
import re
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest

from asdpool.cli.app import app
from asdpool.encoders.registry import ENCODERS
from asdpool.extract import extract_frames
from asdpool.pool.operators import OPERATORS
from asdpool.score.settings import SCORERS
from asdpool.storage import convert_cache
from tests.layered import Stack
from tests.release.surface import PACKAGES
from tests.support import cli, dcase_names, frames_for, write_sounds

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES = sorted((ROOT / "asdpool").rglob("*.py"))
BLOCK = re.compile(r"^(?:<!-- ([^\n]*) -->\n)?```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    mark: str
    language: str
    text: str


def read(path):
    return (ROOT / path).read_text(encoding="utf-8")


def blocks(page):
    return [Block(*found) for found in BLOCK.findall(read(page))]


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(ROOT)))


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """The files that the guides take for granted."""
    root = tmp_path_factory.mktemp("samples")
    write_sounds(root / "data")
    write_sounds(root / "normal", [f"{n}.wav" for n in range(20)])
    write_sounds(root, ["today/1.wav", "today/abnormal.wav", "false-alarm.wav"])
    write_sounds(root / "mill", ["monday/0001.wav", "friday/0001.wav", "friday/0002.wav"])
    for name, frames in frames_for(dcase_names()).items():
        (root / "arrays" / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(root / "arrays" / name, frames)
    extract_frames(root / "data", root / "frames.zarr")
    convert_cache(root / "frames.zarr", root / "frames.h5")
    with mock.patch("asdpool.extract.jobs.load_encoder", Stack):
        extract_frames(root / "data", root / "layers.zarr", layer="all")
    convert_cache(root / "layers.zarr", root / "layers.h5")
    return root


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """An empty working folder. What an example registers is forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(OPERATORS, "added", {})
    monkeypatch.setattr(SCORERS, "added", {})
    monkeypatch.setattr(ENCODERS, "added", {})
    return tmp_path


def shell_lines(text):
    lines = (shlex.split(line, comments=True) for line in text.replace("\\\n", "").splitlines())
    return [words for words in lines if words]


def run_shell(text):
    """Run `asdpool` and `cd` lines in this process, and return what they print."""
    printed = ""
    for program, *words in shell_lines(text):
        if program == "cd":
            os.chdir(*words)
            continue
        assert program == "asdpool", f"{program} cannot be run; mark the block as not run"
        outcome = cli(*(one for word in words for one in sorted(glob.glob(word)) or [word]))
        verdicts = (2,) if " undecided " in outcome.out else (0, 1)  # the samples are brief
        assert outcome.status in (verdicts if words[0] == "detect" else (0,)), outcome.err
        printed += outcome.out
    return printed


def check_output(shown, printed):
    """The lines that are shown were printed, in this order."""
    lines = (" ".join(line.split()) for line in printed.splitlines())
    for line in shown.splitlines():
        pattern = re.escape(" ".join(line.split())).replace(r"\.\.\.", ".*")
        assert any(re.fullmatch(pattern, one) for one in lines), f"{line}\nis not in\n{printed}"


def check_shell(text):
    subprocess.run(["bash", "-n"], input=text, text=True, check=True)
    for program, *words in shell_lines(text):
        if program == "asdpool":
            command = app.commands[words[0]]
            known = {name for one in command.params for name in (*one.opts, *one.secondary_opts)}
            assert {word for word in words if word.startswith("--")} <= known, words
        elif program == "make":
            assert f"\n{words[0]}:" in read("Makefile")
        elif program == "python":
            assert (ROOT / words[0]).is_file()


def check_python(text):
    """What the code takes from asdpool exists, and accepts the arguments that it is given."""
    nodes, names = list(ast.walk(ast.parse(text))), {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom) and "asdpool" in ast.unparse(node):
            exec(ast.unparse(node), names)
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        if (function := ast.unparse(call.func)).split(".")[0] in names:
            keywords = {one.arg: None for one in call.keywords}
            inspect.signature(eval(function, names)).bind(*call.args, **keywords)


@pytest.mark.slow
@each([page for page in PAGES if blocks(page)])
def test_the_examples_run(path, samples, scratch):
    shutil.copytree(samples, scratch, dirs_exist_ok=True)
    names, printed = {}, ""
    for mark, language, text in blocks(path):
        if mark.startswith("not run: "):
            {"sh": check_shell, "python": check_python}[language](text)
        elif mark.startswith("file: "):
            Path(mark.removeprefix("file: ")).write_text(text, encoding="utf-8")
        elif mark == "output":
            check_output(text, printed)
        elif language == "sh":
            printed = run_shell(text)
        elif language == "toml":
            groups = set(tomllib.loads(text)["project"]["entry-points"])
            assert groups <= {"asdpool.encoders", "asdpool.operators", "asdpool.scorers"}
        else:
            assert language == "python", f"nothing checks this block:\n{text}"
            with contextlib.redirect_stdout(io.StringIO()) as out:
                exec(compile(text, f"<an example in {path.name}>", "exec"), names)
            printed = out.getvalue()


@each([module for module in MODULES if ">>>" in read(module)])
def test_the_doctests_run(path, scratch):
    name = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    result = doctest.testmod(importlib.import_module(name), verbose=False)
    assert (result.failed, result.attempted) == (0, read(path).count(">>> "))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", read(page)), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]


@each(PAGES)
def test_links_options_and_extras_exist(path):
    text = BLOCK.sub("", read(path))
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = path.parent / file if file else path
        assert target.is_file(), file
        assert not anchor or anchor in anchors(target), (file, anchor)
    params = [one for command in app.commands.values() for one in command.params]
    known = {"--help", *(name for one in params for name in (*one.opts, *one.secondary_opts))}
    assert set(re.findall(r"(?<![\w<!-])--[a-z][a-z-]*", text)) <= known
    extras = tomllib.loads(read("pyproject.toml"))["project"]["optional-dependencies"]
    for named in re.findall(r'pip install "\.\[(.*?)\]"', read(path)):
        assert set(named.split(",")) <= set(extras)


def test_the_code_names_pages_and_headings_that_exist():
    files = [*MODULES, *ROOT.glob("scripts/**/*.py"), *ROOT.glob("tests/**/*.py")]
    files += [
        *ROOT.glob("asdpool/**/templates/*"),
        *ROOT.glob(".ci/*"),
        "pyproject.toml",
        "Makefile",
    ]
    named = set(re.findall(r"(docs/[\w-]+\.md)(?:#([\w-]+))?", "\n".join(map(read, files))))
    assert named
    for page, anchor in named:
        assert anchor in ["", *anchors(page)], (page, anchor)


def test_the_readme_lists_every_page_and_quotes_their_figures():
    readme = read("README.md")
    assert {page.name for page in PAGES if f"(docs/{page.name})" not in readme} == {
        "README.md",
        "CHANGELOG.md",
        "index.md",
    }
    claims = re.findall(r"(?ms)^- (.*?)\(\[\w+\]\((docs/\w+\.md)#[\w-]+\)\)", readme)
    assert len(claims) == 2
    for claim, page in claims:
        assert set(re.findall(r"\d+\.\d+", claim)) <= set(re.findall(r"\d+\.\d+", read(page)))


def test_every_kind_of_note_is_listed():
    calls = (
        node
        for module in MODULES
        if "Note(" in read(module) or "Finding(" in read(module)
        for node in ast.walk(ast.parse(read(module)))
        if isinstance(node, ast.Call) and ast.unparse(node.func) in ("Note", "Finding")
    )
    kinds = {one.value for call in calls for one in call.args[1:2] if isinstance(one, ast.Constant)}
    assert "rate" in kinds
    assert kinds <= set(re.findall(r"`([\w-]+)`", read("docs/limits.md")))


def test_the_built_reference_is_whole_and_needs_no_network(tmp_path):
    from mkdocs.commands.build import build
    from mkdocs.config import load_config

    build(load_config(str(ROOT / "mkdocs.yml"), site_dir=str(tmp_path)))
    overview = read("docs/reference.md")
    for package in PACKAGES:
        page = read(tmp_path / f"reference/{package}.html")
        for name in importlib.import_module(package).__all__:
            assert f'id="{package}.{name}"' in page
            assert f"`{name}`" in overview
    sections = html.unescape(read(tmp_path / "reference/commands.html")).split("<h2 ")
    for name, command in app.commands.items():
        [section] = [one for one in sections if one.startswith(f'id="{name}"')]
        options = {option for one in command.params for option in one.opts if option[:2] == "--"}
        assert options <= set(re.findall(r"--[\w-]+", section))
        assert f"`{name}`" in overview
    remote = re.compile(r'(?:\bsrc=|<link [^>]*href=|url\(|@import )["\']?(?:https?:)?//')
    assert [file for file in tmp_path.rglob("*.html") if remote.search(read(file))] == []
    assert [file for file in tmp_path.rglob("*.css") if remote.search(read(file))] == []
