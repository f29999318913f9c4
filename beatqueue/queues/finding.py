"""Where a task is."""

from collections.abc import Iterator, Sequence
from typing import Any

from beatqueue.broker import census, search
from beatqueue.broker.envelope import Summary
from beatqueue.broker.leases import Leases, all_holders, lane_of
from beatqueue.broker.partitions import lanes_of
from beatqueue.broker.server import Server
from beatqueue.queues import delayed, letters
from beatqueue.queues.depths import state_of_lease
from beatqueue.queues.filters import DeadFilter, TaskFilter
from beatqueue.queues.records import Sighting, State, Whereabouts, moment
from beatqueue.queues.results import stored_state
from beatqueue.queues.shown import shown_arguments


def locate(app: Any, server: Server, queues: Sequence[str], task_id: str) -> Whereabouts:
    # In the order in which a task moves, so that it cannot slip behind the search.
    sightings = [
        *_delayed(server, task_id),
        *_ready(server, queues, task_id),
        *_held(server, task_id),
        *_dead(server, task_id),
        *_completed(server, task_id),
    ]
    # Except by going back to wait, as a retry does.
    sightings = sightings or list(_delayed(server, task_id))
    revoked = server.call("ZSCORE", server.keys.revoked, task_id)
    revoked_at = moment(int(float(revoked))) if revoked else None
    return Whereabouts(task_id, tuple(sightings), revoked_at, stored_state(app, task_id))


def _delayed(server: Server, task_id: str) -> Iterator[Sighting]:
    for task in map(delayed.describe, delayed.select(server, TaskFilter(ids=[task_id]))):
        yield Sighting("delayed", task.queue, task.task, task.args, task.kwargs, task.sent_at, task.due_at)


def _ready(server: Server, queues: Sequence[str], task_id: str) -> Iterator[Sighting]:
    for lane, measure in census.measure(server, lanes_of(server, queues)):
        for summary in search.search_ready(server, lane, task_id) if measure.ready else ():
            yield _sighting("ready", lane.queue, summary)


def _held(server: Server, task_id: str) -> Iterator[Sighting]:
    now = server.now()
    for holder, deadline in all_holders(server).items():
        leases = Leases(server, holder)
        for token, summary in search.search_held(server, holder, task_id).items():
            state = state_of_lease(deadline > now, token in leases.marks())
            yield _sighting(state, lane_of(token).queue, summary, leases.profile().name)
    for queue, summary in search.search_held_by_stock(server, task_id):
        yield _sighting("held-by-stock", queue, summary)


def _dead(server: Server, task_id: str) -> Iterator[Sighting]:
    for letter in letters.describe(server, letters.select(server, DeadFilter(ids=[task_id]))):
        yield Sighting(
            "dead", letter.queue, letter.task, letter.args, letter.kwargs, worker=letter.worker, letter=letter
        )


def _completed(server: Server, task_id: str) -> Iterator[Sighting]:
    for task in letters.describe_completed(server, letters.select(server, TaskFilter(ids=[task_id]))):
        yield Sighting("completed", task.queue, task.task, task.args, task.kwargs, worker=task.worker)


def _sighting(state: State, queue: str, task: Summary, worker: str | None = None) -> Sighting:
    return Sighting(state, queue, task.task, *shown_arguments(task), task.sent_at, task.eta, worker)
