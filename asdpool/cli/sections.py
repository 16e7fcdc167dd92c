"""Help in sections, so that options are listed by task."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def heading(title: str) -> Callable[[F], F]:
    """Among the option decorators of a `SectionedCommand`: list those below under `title`."""

    def mark(command: F) -> F:
        # Decorators apply from the bottom up, so the option just below was added last.
        vars(command)["__click_params__"][-1].heading = title
        return command

    return mark


class SectionedCommand(click.Command):
    """A command whose help lists its options under their headings."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        title = "Options"
        for option in self.get_params(ctx):
            title = getattr(option, "heading", title) if option in self.params else "Options"
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                sections.setdefault(title, []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)
