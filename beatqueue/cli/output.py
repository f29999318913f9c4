"""What commands print. Results go to standard output; questions, notes and progress to standard error.

Nothing here reads markup, and every value passes through `show`, so users' text stays text.
"""

import json
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from datetime import date, timedelta
from enum import Enum

import click
from rich.cells import cell_len, set_cell_size

from beatqueue.cli.errors import Failure
from beatqueue.cli.text import printable, show

NARROWEST_LAST_COLUMN = 30

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask first.")


def say(text: str = "", color: str | None = None) -> None:
    click.secho(printable(text), fg=color)


def note(text: str) -> None:
    click.echo(printable(text), err=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "None.") -> None:
    """One line a row, so that ids can be copied and piped. Only a terminal crops, and only the last cell."""
    values = list(rows)
    if not values:
        say(empty)
        return
    cells = [[heading.upper() for heading in headings], *([show(value) for value in row] for row in values)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    numeric = [any(type(value) is int for value in column) for column in zip(*values, strict=True)]
    room = sys.maxsize
    if sys.stdout.isatty():
        room = max(
            shutil.get_terminal_size().columns, sum(widths[:-1]) + 2 * len(widths) + NARROWEST_LAST_COLUMN
        )

    def line(row: list[str]) -> str:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True))
        padded = zip(row, gaps, numeric, strict=True)
        text = "  ".join(gap + cell if right else cell + gap for cell, gap, right in padded).rstrip()
        return text if cell_len(text) <= room else set_cell_size(text, room - 3) + "..."

    click.secho(line(cells[0]), bold=True)
    click.echo("\n".join(map(line, cells[1:])))


def print_fields(named: Mapping[str, object]) -> None:
    """One thing, as `name  value` lines. Empty values are left out, and text of many lines is indented."""
    present = {name: value for name, value in named.items() if value is not None and value != ""}
    width = max(map(len, present), default=0) + 2
    for name, value in present.items():
        lines = value.rstrip("\n").split("\n") if isinstance(value, str) else [value]
        text = f"\n{' ' * width}".join(map(show, lines))
        click.echo(click.style(name.ljust(width), bold=True) + text)


def print_json(value: object) -> None:
    """Dataclasses are objects, times are ISO 8601 and durations are seconds. An array is streamed."""
    encode = json.JSONEncoder(default=_jsonable).encode
    if not isinstance(value, list | tuple | Iterator):
        click.echo(encode(value))
        return
    opening = "["
    for item in value:
        sys.stdout.write(f"{opening}\n  {encode(item)}")
        opening = ","
    click.echo("[]" if opening == "[" else "\n]")


def _jsonable(value: object) -> object:
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    match value:
        case date():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
        case Enum():
            return value.value
        case Mapping():
            return dict(value)
        case set() | frozenset():
            return sorted(value)
    return str(value)


def confirm(question: str, yes: bool) -> None:
    """Return only if the answer is yes."""
    if yes:
        return
    try:
        agreed = click.confirm(printable(question), err=True)
    except click.Abort:
        click.echo(err=True)
        raise Failure("Nothing was changed. To go ahead without being asked, add --yes.") from None
    if not agreed:
        raise Failure("Nothing was changed.")


@contextmanager
def progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Yield `report(done, total)`, which draws a bar if standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(printable(label)), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
