"""Which of some task ids the broker still has a message for, wherever it is."""

import re
from collections.abc import Iterator

from beatqueue.broker.census import declared_queues
from beatqueue.broker.delays import waiting_lanes
from beatqueue.broker.keys import NOTICES, Lane
from beatqueue.broker.leases import all_holders
from beatqueue.broker.server import Server

PAGE = 100
_TASK_ID = re.compile(rb'"(?:correlation_)?id": ?"([0-9a-f-]{36})"')


def cross_off(server: Server, missing: set[str]) -> Iterator[None]:
    """Remove from `missing` each id that is found. It yields between pages, so that it holds up nothing.

    A message that goes back to wait meanwhile, as a retry does, may be overlooked.
    """
    for page in (page for shard in server.shards for page in _pages(shard)):
        missing.difference_update(found.decode() for raw in page for found in _TASK_ID.findall(raw))
        if not missing:
            return
        yield


def _pages(server: Server) -> Iterator[list[bytes]]:
    """In the order in which a task moves. Leases come first too, as that is where most are found."""
    keys = server.keys
    yield from _leased(server)
    lanes = waiting_lanes(server)
    for lane in lanes:
        yield from _values(server, keys.parked(lane))
    for queue in sorted({*declared_queues(server), *(lane.queue for lane in lanes)}):
        for lane in (*keys.lanes(queue), Lane(queue, NOTICES)):
            # From the end where messages come in, so none slips past. They push the rest further on.
            for start in range(0, 2 * server.call("LLEN", keys.ready(lane)), PAGE):
                if not (page := server.call("LRANGE", keys.ready(lane), start, start + PAGE - 1)):
                    break
                yield page
    yield from _leased(server)


def _leased(server: Server) -> Iterator[list[bytes]]:
    for holder in all_holders(server):
        yield from _values(server, server.keys.held(holder))
    yield from _values(server, server.keys.stock_unacked)


def _values(server: Server, key: str) -> Iterator[list[bytes]]:
    cursor = b""
    while cursor != b"0":
        cursor, flat = server.call("HSCAN", key, cursor or 0, "COUNT", PAGE)
        yield flat[1::2]
