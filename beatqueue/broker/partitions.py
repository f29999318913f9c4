"""On Cluster, one queue can be split over several shards. Each part is a partition."""

import random
import time
from collections.abc import Iterable, Sequence
from weakref import WeakKeyDictionary

from beatqueue.broker.keys import Lane
from beatqueue.broker.server import Server

BELIEVE_SECONDS = 2
MOST_REMEMBERED = 10_000

# By queue: a number of partitions, and until when to believe it.
_read: WeakKeyDictionary[Server, dict[str, tuple[int, float]]] = WeakKeyDictionary()
_written: WeakKeyDictionary[Server, dict[str, tuple[int, float]]] = WeakKeyDictionary()


def partitions_of(server: Server, queue: str, fresh: bool = True) -> range:
    """All that any producer has used. The number never falls, so no task is left behind."""
    if len(server.shards) == 1:
        return range(1)
    known, now = _read.setdefault(server, {}), time.monotonic()
    number, until = known.get(queue, (1, 0))
    if fresh or now >= until:
        stored = server.shard_of(Lane(queue)).call("HGET", server.keys.control, f"partitions:{queue}")
        number = max(number, int(stored or 1), dict(server.options.partitions).get(queue, 1))
        if len(known) > MOST_REMEMBERED:
            known.clear()
        known[queue] = number, now + BELIEVE_SECONDS
    return range(number)


def lanes_of(server: Server, queues: Iterable[str], suffixes: Sequence[str] | None = None) -> list[Lane]:
    """Every list of these queues, in every partition."""
    return [
        Lane(queue, suffix, partition)
        for queue in queues
        for partition in partitions_of(server, queue)
        for suffix in suffixes or server.keys.suffixes
    ]


def next_partition(server: Server, queue: str) -> int:
    """For a producer: any one, by chance."""
    if not (wanted := dict(server.options.partitions).get(queue)) or len(server.shards) == 1:
        return 0
    known, now = _written.setdefault(server, {}), time.monotonic()
    number, until = known.get(queue, (1, 0))
    if now >= until:
        request = {"queue": queue, "count": wanted}
        number = server.shard_of(Lane(queue)).run("partition", (server.keys.control,), request)
        known[queue] = number, now + BELIEVE_SECONDS
    return random.randrange(number)
