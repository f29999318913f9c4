"""`beatqueue delayed`"""

from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from beatqueue.cli.commands import _choosing as choosing
from beatqueue.cli.output import confirm, json_option, print_json, print_table, progress, say, yes_option
from beatqueue.cli.text import counted
from beatqueue.cli.times import FUTURE

if TYPE_CHECKING:
    from beatqueue.queues.filters import TaskFilter
    from beatqueue.queues.queues import Queues

_filter_options = choosing.options(
    choosing.task_options,
    click.option("--since", "--due-after", "since", type=FUTURE, help="Due after: 2h, tomorrow, a date."),
    click.option("--until", "--due-before", "until", type=FUTURE, help="Due before: 2h, tomorrow, a date."),
)


@click.group()
def command() -> None:
    """List, run and cancel tasks that wait for their time, or for a limit."""


@command.command("list")
@_filter_options
@choosing.page_options
@json_option
@choosing.pass_queues
def list_(queues: Queues, /, limit: int | None, offset: int, as_json: bool, **filters: Any) -> None:
    """List delayed tasks, soonest first."""
    from beatqueue.queues.filters import TaskFilter

    where, limit = TaskFilter(**filters), choosing.page_size(limit, as_json)
    tasks = queues.delayed(where, limit=limit, offset=offset)
    if as_json:
        print_json(tasks)
        return
    now = queues.now()
    rows = ((t.task_id, t.task, t.queue, t.due_at, _wait(t.due_at, now), [t.args, t.kwargs]) for t in tasks)
    print_table(["id", "task", "queue", "due", "in", "arguments"], rows, "No delayed tasks.")
    if len(tasks) == limit:
        choosing.note_the_rest(len(tasks), offset, queues.count_delayed(where))


@command.command()
@choosing.target_options
@_filter_options
@yes_option
@choosing.pass_queues
def run(queues: Queues, /, ids: tuple[str, ...], everything: bool, yes: bool, **filters: Any) -> None:
    """Run delayed tasks now."""
    where, total = _choose(queues, ids, everything, filters)
    queued = 0
    if total:
        confirm(f"Run {counted(total, 'delayed task')} now?", yes)
        with progress("Queueing") as report:
            queued = queues.run_now(where, report)
    say(f"Queued {counted(queued, 'task')} to run now.")
    if queued < total:
        say(f"The other {total - queued:,} wait for a limit, or were no longer delayed.")


@command.command()
@choosing.target_options
@_filter_options
@yes_option
@choosing.pass_queues
def cancel(queues: Queues, /, ids: tuple[str, ...], everything: bool, yes: bool, **filters: Any) -> None:
    """Revoke delayed tasks."""
    where, total = _choose(queues, ids, everything, filters)
    if total:
        confirm(f"Cancel {counted(total, 'delayed task')} for good?", yes)
        with progress("Cancelling") as report:
            total = queues.cancel(where, report)
    say(f"Cancelled {counted(total, 'task')}.")


def _wait(due_at: datetime | None, now: datetime) -> object:
    if due_at is None:
        return "waiting for a limit"
    return due_at - now if due_at > now else "now"


def _choose(
    queues: Queues, ids: tuple[str, ...], everything: bool, filters: dict[str, Any]
) -> tuple[TaskFilter, int]:
    from beatqueue.queues.filters import TaskFilter

    choosing.require_a_target(ids, everything, filters)
    where = TaskFilter(ids=ids or None, **filters)
    if ids:
        choosing.require_each(ids, {task.task_id for task in queues.delayed(where)}, "delayed task")
    return where, queues.count_delayed(where)
