"""Which queues there are, and what each holds. Nothing here writes."""

import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import batched
from typing import NamedTuple

import msgspec

from beatqueue.broker.bindings import read_bindings, route
from beatqueue.broker.envelope import Summary, summarize
from beatqueue.broker.keys import NOTICES, Lane
from beatqueue.broker.paging import read_matching, run_paged
from beatqueue.broker.partitions import lanes_of
from beatqueue.broker.server import Server

logger = logging.getLogger(__name__)

LANES_PER_CALL = 100
_PAUSED = "paused:"


class Measure(NamedTuple):
    ready: int
    delayed: int
    front: list[Summary]


def measure(server: Server, lanes: Iterable[Lane]) -> Iterator[tuple[Lane, Measure]]:
    for shard, some in server.by_shard(lanes, lambda lane: lane).items():
        for page in batched(some, LANES_PER_CALL, strict=False):
            replies = shard.run("measure", [key for lane in page for key in shard.keys.for_lane(lane)], None)
            for lane, (ready, delayed, *front) in zip(page, replies, strict=True):
                if ready < 0:
                    logger.warning(
                        "Queue %r cannot be used: its key holds something that is not a list.", lane.queue
                    )
                yield lane, Measure(max(ready, 0), delayed, [summarize(message) for message in front])


def count_ready(server: Server, queues: Iterable[str], notices: bool = False) -> int:
    lanes = lanes_of(server, queues, (NOTICES,) * notices + server.keys.suffixes)
    return sum(server.shard_of(lane).call("LLEN", server.keys.ready(lane)) for lane in lanes)


def declared_queues(server: Server) -> set[str]:
    """Those that were declared through beatqueue."""
    return {name.decode() for shard in server.shards for name in shard.call("SMEMBERS", server.keys.queues)}


def exchanges(server: Server) -> set[str]:
    """Those with bindings. Stock keeps no list of them, so this walks every key of the database."""
    start = server.shards[0].tagged(server.keys.bindings(""))
    pattern = re.sub(r"[\\*?\[\]]", r"\\\g<0>", start) + "*"
    return {
        key.decode().removeprefix(start) for page in read_matching(server, pattern, "SCAN") for key in page
    }


def holds_tasks(server: Server, queue: str) -> bool:
    """Whether a list of this name has a task at its front, as an application's own list would not."""
    server = server.shard_of(Lane(queue))
    lists = (server.keys.ready(lane) for lane in server.keys.lanes(queue))
    return any(
        server.call("TYPE", key) == b"list" and summarize(server.call("LINDEX", key, -1) or b"").task
        for key in lists
    )


def paused_queues(server: Server) -> set[str]:
    fields = (field.decode() for field in server.call("HKEYS", server.keys.control))
    return {field.removeprefix(_PAUSED) for field in fields if field.startswith(_PAUSED)}


def count_held_by_stock(server: Server) -> Counter[str]:
    """By queue: what stock workers have fetched and not acknowledged."""
    by_route: Counter[bytes] = Counter()
    for sent_to, count in run_paged(server, "tally", server.keys.stock_unacked, {}):
        by_route[sent_to] += count
    by_queue: Counter[str] = Counter()
    for sent_to, count in by_route.items():
        by_queue.update(dict.fromkeys(queues_of_stock_entry(server, sent_to)[:1], count))
    return by_queue


def queues_of_stock_entry(server: Server, entry: bytes) -> list[str]:
    """`entry` is a JSON array that ends in an exchange and a routing key."""
    try:
        *_, exchange, routing_key = msgspec.json.decode(entry)
    except ValueError:
        return []
    return sorted(route(read_bindings(server, exchange), routing_key)) if exchange else [routing_key]
