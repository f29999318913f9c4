"""Tasks that wait on the server for their time."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

from beatqueue.broker import interventions, revokes
from beatqueue.broker.delays import Delayed, count_delayed, read_delayed, waiting_lanes
from beatqueue.broker.envelope import summarize
from beatqueue.broker.keys import Lane
from beatqueue.broker.limits import NO_DUE_TIME
from beatqueue.broker.rewriting import LONG_AGO, with_fields
from beatqueue.broker.search import search_delayed
from beatqueue.broker.server import Server
from beatqueue.queues.filters import TaskFilter
from beatqueue.queues.records import DelayedTask, moment, server_time
from beatqueue.queues.shown import shown_arguments

type Entry = tuple[Lane, str]


def select(server: Server, where: TaskFilter) -> Iterator[Delayed]:
    """Soonest first."""
    lanes = _lanes(server, where)
    found: Iterable[Delayed]
    if where.ids is None:
        found = read_delayed(server, lanes)
    else:
        found = sorted(item for lane in lanes for item in search_delayed(server, lane, where.ids))
    if (until := where.until) is not None:
        found = takewhile(lambda item: item.due <= server_time(until), found)
    if where.since or where.until:
        found = (item for item in found if item.due != NO_DUE_TIME)
    for item in found:
        if where.admits(None if where.task is None else summarize(item.message).task, item.due):
            yield item


def count(server: Server, where: TaskFilter) -> int:
    if where == TaskFilter(queue=where.queue):
        return sum(count_delayed(server, lane) for lane in _lanes(server, where))
    return sum(1 for _ in select(server, where))


def describe(item: Delayed) -> DelayedTask:
    summary = summarize(item.message)
    args, kwargs = shown_arguments(summary)
    return DelayedTask(
        task_id=summary.task_id,
        task=summary.task,
        queue=item.lane.queue,
        due_at=None if item.due == NO_DUE_TIME else moment(item.due),
        sent_at=summary.sent_at,
        args=args,
        kwargs=kwargs,
    )


def run_now(server: Server, entries: Sequence[Entry]) -> int:
    """A task that waits for a limit would only lose its place in the line."""
    items = [item for item in _reread(server, entries) if not summarize(item.message).stamp.turn]
    return _release(server, items, revoked=False)


def cancel(server: Server, entries: Sequence[Entry]) -> int:
    """A worker must still get each task, to store its state, fail its chord and send its signals.

    The message itself is made to expire. So the cancel also holds on a stock worker.
    """
    items = _reread(server, entries)
    revokes.remember(server, filter(None, (summarize(item.message).task_id for item in items)))
    return _release(server, items, revoked=True)


def _reread(server: Server, entries: Sequence[Entry]) -> list[Delayed]:
    by_lane = defaultdict(list)
    for lane, entry in entries:
        by_lane[lane].append(entry)
    return [
        Delayed(0, lane, entry, message)
        for lane, names in by_lane.items()
        for entry, message in zip(
            names, server.shard_of(lane).call("HMGET", server.keys.parked(lane), *names), strict=True
        )
        if message is not None
    ]


def _release(server: Server, items: Sequence[Delayed], revoked: bool) -> int:
    fields = {"eta": None, "expires": LONG_AGO} if revoked else {"eta": None}
    by_lane = defaultdict(list)
    for item in items:
        by_lane[item.lane].append((item, with_fields(item.message, **fields)))
    return sum(
        interventions.release(server, lane, replacements, revoked) for lane, replacements in by_lane.items()
    )


def _lanes(server: Server, where: TaskFilter) -> list[Lane]:
    return [lane for lane in waiting_lanes(server) if where.queue in (None, lane.queue)]
