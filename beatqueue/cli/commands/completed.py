"""`beatqueue completed`"""

from typing import TYPE_CHECKING, Any

import click

from beatqueue.cli.commands import _choosing as choosing
from beatqueue.cli.output import json_option, print_json, print_table
from beatqueue.cli.times import PAST

if TYPE_CHECKING:
    from beatqueue.queues.queues import Queues


@click.group()
def command() -> None:
    """List the completed runs of tasks that set keep_completed."""


@command.command("list")
@choosing.task_options
@click.option("--since", type=PAST, help="Completed since: 2h, yesterday, a date.")
@click.option("--until", type=PAST, help="Completed before: 7d, today, a date.")
@choosing.page_options
@json_option
@choosing.pass_queues
def list_(queues: Queues, /, limit: int | None, offset: int, as_json: bool, **filters: Any) -> None:
    """List completed tasks, newest first."""
    from beatqueue.queues.filters import TaskFilter

    where, limit = TaskFilter(**filters), choosing.page_size(limit, as_json)
    tasks = queues.completed(where, limit=limit, offset=offset)
    if as_json:
        print_json(tasks)
        return
    print_table(
        ["id", "task", "queue", "completed", "worker", "arguments"],
        ((t.task_id, t.task, t.queue, t.completed_at, t.worker, [t.args, t.kwargs]) for t in tasks),
        "No completed tasks are kept. A task asks for that with keep_completed.",
    )
    if len(tasks) == limit:
        choosing.note_the_rest(len(tasks), offset, queues.count_completed(where))
