"""A MkDocs hook that makes the reference pages from the commands' help and the docstrings."""

import importlib
import re

import click
from mkdocs.structure.files import File

from asdpool.cli.app import app
from asdpool.common.clips import Entry
from asdpool.common.errors import Note
from asdpool.detector.alarms.events import Detection, Event, Reason
from asdpool.detector.references import Finding
from asdpool.experiment.results import Results
from asdpool.search.results import SweepResults

PACKAGES = (
    *("asdpool", "asdpool.extract", "asdpool.extract.layouts", "asdpool.storage", "asdpool.pool"),
    *("asdpool.score", "asdpool.evaluation", "asdpool.bench", "asdpool.cli"),
)
# Classes that users receive but never import.
RECEIVED = (Detection, Event, Reason, Finding, Results, SweepResults, Entry, Note)


def commands_page() -> str:
    root = click.Context(app, info_name="asdpool", terminal_width=88, **app.context_settings)
    text = f"# Commands\n\n```text\n{root.get_help()}\n```\n"
    for name, command in app.commands.items():
        usage = click.Context(command, root, name).get_help()
        text += f"\n## {name}\n\n```text\n{usage}\n```\n"
    return text


def objects_page(title: str, paths: list[str]) -> str:
    return f"# {title}\n\n" + "".join(f"::: {path}\n\n" for path in paths)


def pages() -> dict[str, str]:
    made = {"commands": commands_page()}
    for package in PACKAGES:
        names = importlib.import_module(package).__all__
        made[package] = objects_page(package, [f"{package}.{name}" for name in names])
    received = [f"{kind.__module__}.{kind.__name__}" for kind in RECEIVED]
    made["results"] = objects_page("Returned objects", received)
    return {f"reference/{name}.md": text for name, text in made.items()}


def on_files(files, config):
    for path, text in pages().items():
        files.append(File.generated(config, path, content=text))
        config.nav[-1]["Reference"].append(path)
    return files


def on_page_markdown(markdown, page, **_):
    """In the built manual, the packages that reference.md names link to their pages."""
    if page.file.src_uri != "reference.md":
        return markdown
    markdown = markdown.replace("(#commands)", "(reference/commands.md)")
    return re.sub(r"(?m)^\| `(asdpool[\w.]*)`", r"| [`\1`](reference/\1.md)", markdown)
