"""Filling the HTML templates. Every value is escaped, and nothing is loaded from elsewhere."""

import base64
from functools import cache
from pathlib import Path

import jinja2

import asdpool
from asdpool.common.escapes import printable_lines
from asdpool.common.files import refuse_foreign


def data_url(content: bytes, media_type: str) -> str:
    """An address that holds its content."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def render(template: str, **values: object) -> str:
    """One of the pages in ``templates/``."""
    page = _environment().get_template(template).render(version=asdpool.__version__, **values)
    return printable_lines(page)


def check_replaceable(path: Path) -> None:
    """Refuse to write a page over anything but an earlier one."""
    refuse_foreign(path, "a report", _is_page)


def _is_page(path: Path) -> bool:
    with path.open("rb") as file:
        return b'<meta name="generator" content="asdpool">' in file.read(1024)


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("asdpool.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
