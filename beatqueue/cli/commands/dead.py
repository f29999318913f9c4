"""`beatqueue dead`"""

import sys
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from beatqueue.cli.commands import _choosing as choosing
from beatqueue.cli.errors import Failure
from beatqueue.cli.output import (
    confirm,
    json_option,
    note,
    print_fields,
    print_json,
    print_table,
    progress,
    say,
    yes_option,
)
from beatqueue.cli.text import counted
from beatqueue.cli.times import PAST

if TYPE_CHECKING:
    from beatqueue.queues.filters import DeadFilter
    from beatqueue.queues.queues import Queues

_filter_options = choosing.options(
    choosing.task_options,
    click.option(
        "--reason", help="failed, worker-lost, too-many-deliveries, invalid, unknown-task or rejected."
    ),
    click.option("--error", metavar="TEXT", help="Only if the error contains this."),
    click.option("--group", metavar="KEY", help="Only this group of `list --by-error`."),
    click.option("--since", "--newer-than", "since", type=PAST, help="Died since: 2h, yesterday, a date."),
    click.option("--until", "--older-than", "until", type=PAST, help="Died before: 7d, today, a date."),
)


@click.group()
def command() -> None:
    """List, show, replay and delete dead letters."""


@command.command("list")
@_filter_options
@click.option("--by-error", is_flag=True, help="One line for each kind of error.")
@choosing.page_options
@json_option
@choosing.pass_queues
def list_(
    queues: Queues, /, by_error: bool, limit: int | None, offset: int, as_json: bool, **filters: Any
) -> None:
    """List dead letters, newest first."""
    from beatqueue.queues.filters import DeadFilter

    where, limit = DeadFilter(**filters), choosing.page_size(limit, as_json)
    if by_error:
        groups = queues.dead_by_error(where)
        page = groups[offset:][:limit]
        if as_json:
            return print_json(page)
        rows = ((g.key, g.count, g.task, g.reason, g.queues, g.last_at, g.error) for g in page)
        print_table(
            ["group", "count", "task", "reason", "queues", "latest", "error"], rows, "No dead letters."
        )
        return choosing.note_the_rest(len(page), offset, len(groups))
    letters = queues.dead(where, limit=limit, offset=offset)
    if as_json:
        return print_json(letters)
    print_table(
        ["id", "task", "queue", "reason", "died", "error"],
        ((d.task_id or d.id, d.task, d.queue, d.reason, d.died_at, d.error) for d in letters),
        "No dead letters.",
    )
    if len(letters) == limit:
        choosing.note_the_rest(len(letters), offset, queues.count_dead(where))
    return None


@command.command()
@click.argument("name", metavar="ID")
@click.option("--raw", is_flag=True, help="Print the whole message as it is stored, secrets included.")
@json_option
@choosing.pass_queues
def show(queues: Queues, name: str, raw: bool, as_json: bool) -> None:
    """Show a dead letter, by the id of its task or its own."""
    if not (letters := queues.dead(name)):
        raise Failure(f"No dead letter matches {name!r}. `beatqueue find ID` tells where a task is.")
    letter, *older = letters
    if older:
        note(f"This is the task's latest letter. The others are {', '.join(other.id for other in older)}.")
    if raw:
        _print_raw(queues.raw_message(letter) or b"")
    elif as_json:
        print_json(letter)
    else:
        print_fields(
            {
                "Task id": letter.task_id,
                "Task": letter.task,
                "Args": letter.args,
                "Kwargs": letter.kwargs,
                "Queue": letter.queue,
                "Reason": letter.reason,
                "Died": letter.died_at,
                "Worker": letter.worker,
                "Letter id": letter.id,
                "Error": letter.error,
                "Traceback": letter.traceback,
            }
        )


@command.command()
@choosing.target_options
@_filter_options
@yes_option
@choosing.pass_queues
def replay(queues: Queues, /, ids: tuple[str, ...], everything: bool, yes: bool, **filters: Any) -> None:
    """Run dead tasks again, under the same ids."""
    where, total = _choose(queues, ids, everything, filters)
    if total:
        lost = replace(where, reason="worker-lost")
        doubtful = not yes and where.reason in (None, lost.reason) and queues.count_dead(lost)
        warning = (
            f" {doubtful:,} lost their worker, and may have done their work already." if doubtful else ""
        )
        confirm(f"Run {counted(total, 'dead task')} again?{warning}", yes)
        with progress("Replaying") as report:
            total = queues.replay(where, report)
    say(f"Replayed {counted(total, 'dead letter')}.")


@command.command()
@choosing.target_options
@_filter_options
@yes_option
@choosing.pass_queues
def delete(queues: Queues, /, ids: tuple[str, ...], everything: bool, yes: bool, **filters: Any) -> None:
    """Delete dead letters for good."""
    where, total = _choose(queues, ids, everything, filters)
    if total:
        confirm(f"Delete {counted(total, 'dead letter')} for good?", yes)
        with progress("Deleting") as report:
            total = queues.delete_dead(where, report)
    say(f"Deleted {counted(total, 'dead letter')}.")


def _choose(
    queues: Queues, ids: tuple[str, ...], everything: bool, filters: dict[str, Any]
) -> tuple[DeadFilter, int]:
    from beatqueue.queues.filters import DeadFilter

    choosing.require_a_target(ids, everything, filters)
    # What dies while the question is on the screen was not agreed to.
    now = queues.now()
    where = DeadFilter(ids=ids or None, **filters)
    where = replace(where, until=min(where.until or now, now))
    if ids:
        found = {name for letter in queues.dead(where) for name in (letter.id, letter.task_id)}
        choosing.require_each(ids, found, "dead letter")
    return where, queues.count_dead(where)


def _print_raw(message: bytes) -> None:
    """Byte for byte into a file or a pipe. On a terminal, control characters are spelt out."""
    if sys.stdout.isatty():
        say(message.decode(errors="backslashreplace"))
    else:
        click.echo(message, nl=False)
