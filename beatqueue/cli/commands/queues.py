"""`beatqueue queues`"""

import math
from dataclasses import astuple, fields, replace
from datetime import timedelta
from typing import TYPE_CHECKING

import click

from beatqueue.cli.commands._choosing import options, pass_queues
from beatqueue.cli.output import confirm, json_option, print_json, print_table, say, yes_option
from beatqueue.cli.text import counted, show
from beatqueue.cli.times import DURATION, parse_rate

if TYPE_CHECKING:
    from beatqueue.queues.queues import Queues
    from beatqueue.queues.records import Depth, Limit

_queue_arguments = options(
    click.argument("names", nargs=-1, metavar="QUEUE..."),
    click.option("--all", "everything", is_flag=True, help="Every queue."),
)


@click.group()
def command() -> None:
    """List, pause, limit and purge queues."""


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
        return
    columns = tuple(field.name for field in fields(Depth))
    rows = (
        [_show_limit(d.limit) if name == "limit" else getattr(d, name) for name in columns] for d in depths
    )
    print_table([name.removesuffix("_age") for name in columns], rows, "No queues.")


@command.command()
@click.option("--last", type=DURATION, default="1h", show_default=True, help="Up to 24h, in whole minutes.")
@json_option
@pass_queues
def throughput(queues: Queues, last: timedelta, as_json: bool) -> None:
    """Show how many tasks completed, retried and died."""
    found = queues.throughput(math.ceil(last / timedelta(minutes=1)))
    if as_json:
        print_json(found)
        return
    rows = ((it.queue, *astuple(it.recent), *astuple(it.ever)) for it in found)
    ends = ["completed", "retried", "dead"]
    print_table(["queue", *ends, *(f"{end} ever" for end in ends)], rows, "No queues.")


@command.command()
@click.argument("name", metavar="QUEUE")
@click.option("-c", "--concurrency", metavar="N", help="At most so many at once, or `none`.")
@click.option("--rate", metavar="RATE", help="At most so many starts, as in 100/m or 5/10s, or `none`.")
@click.option("--clear", is_flag=True, help="Lift both limits.")
@pass_queues
def limit(queues: Queues, name: str, concurrency: str | None, rate: str | None, clear: bool) -> None:
    """Limit a queue across all workers, or show its limits. A limit that is not named stays."""
    from beatqueue.queues.records import Limit

    depth = queues.depth(name)
    old = depth.limit or Limit()
    new = Limit() if clear else old
    if concurrency is not None:
        new = replace(new, concurrency=None if _means_none(concurrency) else _whole_number(concurrency))
    if rate is not None:
        new = replace(new, rate=None if _means_none(rate) else parse_rate(rate))
    if new != old:
        queues.limit(depth.queue, concurrency=new.concurrency, rate=new.rate)
    say(f"{depth.queue}: {_show_limit(new) or 'no limit'}.")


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


@command.command()
@click.argument("queue")
@pass_queues
def lists(queues: Queues, queue: str) -> None:
    """Print the keys that hold a queue's ready tasks, as JSON, for an autoscaler."""
    print_json(queues.lists(queue))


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


def _means_none(text: str) -> bool:
    return text.strip().lower() in ("none", "off", "unlimited")


def _whole_number(text: str) -> int:
    if not text.strip().isdecimal():
        raise ValueError(f"{text!r} is not a concurrency. Give a whole number, or `none`.")
    return int(text)


def _show_limit(limit: Limit | None) -> str | None:
    parts = [f"{limit.concurrency:,} at once"] if limit and limit.concurrency else []
    parts += [f"{limit.rate[0]:,} per {show(limit.rate[1])}"] if limit and limit.rate else []
    return ", ".join(parts) or None
