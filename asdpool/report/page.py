"""Filling the HTML templates. Every value is escaped, and nothing is loaded from elsewhere."""

import base64
import os
from functools import cache, partial
from pathlib import Path
from typing import Any

import asdpool
from asdpool.common.escapes import printable_lines
from asdpool.common.files import refuse_loop
from asdpool.common.outputs import page_writer, refuse_replacing


def data_url(content: bytes, media_type: str) -> str:
    """An address that holds its content."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def render(template: str, **values: object) -> str:
    """One of the pages in ``templates/``."""
    page = _environment().get_template(template).render(version=asdpool.__version__, **values)
    return printable_lines(page)


def check_replaceable(path: Path, command: str) -> None:
    """Refuse to write a page over anything but an earlier one of the same command."""
    refuse_loop(path)
    if os.path.lexists(path):
        refuse_replacing(path, page_writer(path), command)


@cache
def _environment() -> Any:
    import jinja2  # slow to import, and only pages need it

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("asdpool.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["svg_url"] = partial(data_url, media_type="image/svg+xml")
    return environment
