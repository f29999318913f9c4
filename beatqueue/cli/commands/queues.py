"""`beatqueue queues`"""

from dataclasses import astuple, fields
from typing import TYPE_CHECKING

import click

from beatqueue.cli.commands._choosing import options, pass_queues
from beatqueue.cli.output import confirm, json_option, print_json, print_table, say, yes_option
from beatqueue.cli.text import counted

if TYPE_CHECKING:
    from beatqueue.queues.queues import Queues
    from beatqueue.queues.records import Depth

_queue_arguments = options(
    click.argument("names", nargs=-1, metavar="QUEUE..."),
    click.option("--all", "everything", is_flag=True, help="Every queue."),
)


@click.group()
def command() -> None:
    """List, pause, resume and purge queues."""


@command.command("list")
@click.argument("names", nargs=-1, metavar="[QUEUE]...")
@json_option
@pass_queues
def list_(queues: Queues, names: tuple[str, ...], as_json: bool) -> None:
    """Show what each queue holds."""
    from beatqueue.queues.records import Depth

    depths = _chosen(queues, names, everything=not names)
    if as_json:
        print_json(depths)
    else:
        print_table(
            [field.name.removesuffix("_age") for field in fields(Depth)], map(astuple, depths), "No queues."
        )


@command.command()
@_queue_arguments
@pass_queues
def pause(queues: Queues, names: tuple[str, ...], everything: bool) -> None:
    """Stop workers fetching from queues. Tasks can still be sent to them."""
    for depth in _chosen(queues, names, everything):
        queues.pause(depth.queue)
        held = depth.running + depth.prefetched
        rest = f" Workers will finish the {counted(held, 'task')} that they hold." if held else ""
        say(f"{depth.queue} {'was already' if depth.paused else 'is'} paused.{rest}")


@command.command()
@_queue_arguments
@pass_queues
def resume(queues: Queues, names: tuple[str, ...], everything: bool) -> None:
    """Let workers fetch from queues again."""
    for depth in _chosen(queues, names, everything):
        queues.resume(depth.queue)
        say(f"{depth.queue} {'is resumed' if depth.paused else 'was not paused'}.")


@command.command()
@_queue_arguments
@yes_option
@pass_queues
def purge(queues: Queues, names: tuple[str, ...], everything: bool, yes: bool) -> None:
    """Delete the ready and delayed tasks of queues."""
    depths = _chosen(queues, names, everything)
    ready, delayed = sum(depth.ready for depth in depths), sum(depth.delayed for depth in depths)
    listed = ", ".join(depth.queue for depth in depths)
    confirm(f"Delete {ready:,} ready and {delayed:,} delayed tasks of {listed} for good?", yes)
    for depth in depths:
        say(f"Deleted {counted(queues.purge(depth.queue), 'task')} of {depth.queue}.")


def _chosen(queues: Queues, names: tuple[str, ...], everything: bool) -> list[Depth]:
    """Every name is checked before anything is changed."""
    from beatqueue.queues.errors import UnknownQueue

    if bool(names) == everything:
        raise click.UsageError("Name the queues, or give --all.")
    if everything:
        return queues.depths()
    depths = []
    for name in names:
        try:
            depths.append(queues.depth(name))
        except UnknownQueue:
            # As `celery worker -Q` takes them.
            if "," not in name.strip(", "):
                raise
            depths += [queues.depth(part) for part in name.split(",") if part.strip()]
    return list({depth.queue: depth for depth in depths}.values())
