"""How much each queue and worker holds."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from beatqueue.broker import ages, census, dead_letters
from beatqueue.broker.delays import waiting_lanes
from beatqueue.broker.keys import NOTICES
from beatqueue.broker.leases import Leases, all_holders, lane_of, live_holders
from beatqueue.broker.partitions import lanes_of
from beatqueue.broker.server import Server
from beatqueue.queues.limits import read_limits
from beatqueue.queues.records import Depth, State, Worker, moment


def read_depths(server: Server, queues: Sequence[str]) -> list[Depth]:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    ready_since: defaultdict[str, list[datetime]] = defaultdict(list)
    now = server.now()

    lanes = set(lanes_of(server, queues))
    for lane, measure in census.measure(server, lanes.union(waiting_lanes(server))):
        counts[lane.queue].update(ready=measure.ready, delayed=measure.delayed)
        ready_since[lane.queue] += filter(
            None, (ages.ready_since(task, moment(now)) for task in measure.front)
        )
    for holder, deadline in all_holders(server).items():
        leases = Leases(server, holder)
        for queue, state in _held(leases, deadline > now):
            counts[queue][state] += 1
        for queue in leases.profile().queues if deadline > now else ():
            counts[queue]["consumers"] += 1
    for box in dead_letters.boxes(server):
        counts[box.queue]["dead"] += dead_letters.count_letters(server, box)

    held_by_stock, trimmed = census.count_held_by_stock(server), dead_letters.count_trimmed(server)
    paused, limits = census.paused_queues(server), read_limits(server)
    return [
        Depth(
            queue=queue,
            ready=counts[queue]["ready"],
            delayed=counts[queue]["delayed"],
            running=counts[queue]["running"],
            prefetched=counts[queue]["prefetched"] + held_by_stock[queue],
            orphaned=counts[queue]["orphaned"],
            dead=counts[queue]["dead"],
            trimmed=trimmed[queue],
            oldest_age=max(moment(now) - min(since), timedelta()) if (since := ready_since[queue]) else None,
            consumers=counts[queue]["consumers"],
            paused=queue in paused,
            limit=limits.get(queue),
        )
        for queue in queues
    ]


def read_workers(server: Server) -> list[Worker]:
    workers = []
    for holder, profile in sorted(live_holders(server).items(), key=lambda item: item[1].name):
        states = Counter(state for _, state in _held(Leases(server, holder), holder_lives=True))
        workers.append(Worker(profile.name, profile.queues, states["running"], states["prefetched"]))
    return workers


def state_of_lease(holder_lives: bool, marked: bool) -> State:
    if not holder_lives:
        return "orphaned"
    return "running" if marked else "prefetched"


def _held(leases: Leases, holder_lives: bool) -> Iterator[tuple[str, State]]:
    marks = leases.marks()
    for token in leases.tokens():
        if (lane := lane_of(token)).suffix != NOTICES:
            yield lane.queue, state_of_lease(holder_lives, token in marks)
