"""What the commands on dead letters and delayed tasks share."""

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate

import click

from beatqueue.cli.app import current_app
from beatqueue.cli.errors import Failure
from beatqueue.cli.output import note

if TYPE_CHECKING:
    from beatqueue.queues.queues import Queues

TABLE_ROWS = 100

type Decorator = Callable[[Any], Any]


def options(*decorators: Decorator) -> Decorator:
    def decorate(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


task_options = options(
    click.option("-Q", "--queue", help="Only of this queue."),
    click.option("--task", help="Only of this task. * matches any text."),
)
page_options = options(
    click.option(
        "-n",
        "--limit",
        type=click.IntRange(0, 2**60),
        help=f"At most so many. A table stops at {TABLE_ROWS}.",
    ),
    click.option("--offset", type=click.IntRange(0, 2**60), default=0, help="Skip so many."),
)
target_options = options(
    click.argument("ids", nargs=-1),
    click.option("--all", "everything", is_flag=True, help="All of them."),
)


def pass_queues[**P, T](command: Callable[Concatenate[Queues, P], T]) -> Callable[P, T]:
    @wraps(command)
    def with_queues(*args: P.args, **kwargs: P.kwargs) -> T:
        from beatqueue.queues.queues import Queues

        with Queues(current_app()) as queues:
            return command(queues, *args, **kwargs)

    return with_queues


def page_size(limit: int | None, as_json: bool) -> int | None:
    return TABLE_ROWS if limit is None and not as_json else limit


def note_the_rest(shown: int, offset: int, total: int) -> None:
    if shown and offset + shown < total:
        note(f"{offset + 1:,} to {offset + shown:,} of {total:,}. For more, use --limit or --offset.")


def require_a_target(ids: tuple[str, ...], everything: bool, filters: dict[str, Any]) -> None:
    if not (ids or everything or any(value is not None for value in filters.values())):
        raise click.UsageError("Say which: give ids, a filter such as --queue, or --all.")
    if ids and everything:
        raise click.UsageError("Give ids or --all, not both.")


def require_each(ids: tuple[str, ...], found: set[str | None], noun: str) -> None:
    from beatqueue.queues.filters import spellings_of

    if missing := [name for name in ids if not spellings_of(name) & found]:
        raise Failure(
            f"No {noun} matches {', '.join(map(repr, missing))}, so nothing was changed. "
            "`beatqueue find ID` tells where a task is."
        )
