"""Messages that wait on the server until they are due."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import NamedTuple

from beatqueue.broker.envelope import Stamp
from beatqueue.broker.keys import NOTICES, Lane
from beatqueue.broker.server import SCAN_PAGE, Server, pairs

READ_PAGE = 100


class Delayed(NamedTuple):
    due: int
    lane: Lane
    entry: str
    message: bytes


def promote(server: Server, lane: Lane, due_or_not: bool = False) -> int:
    """Move one batch to the lane's list, and return its size."""
    keys = (server.keys.due, *server.keys.for_lane(lane))
    return int(server.shard_of(lane).run("promote", keys, {"lane": str(lane), "all": due_or_not}))


def hasten(server: Server, lane: Lane, entries: Sequence[str], revoked: bool = False) -> int:
    """Let these entries run now, or be ended as `revoked` now. Return how many of them were waiting."""
    keys = (server.keys.due, server.keys.locks, *server.keys.for_lane(lane))
    request = {"lane": str(lane), "stamp": str(Stamp(early=True, revoked=revoked)), "revoked": revoked}
    pages = batched(entries, SCAN_PAGE, strict=False)
    return sum(server.shard_of(lane).run("hasten", keys, request | {"entries": page}) for page in pages)


def waiting_lanes(server: Server) -> list[Lane]:
    """The lanes that have delayed tasks."""
    names = (name for shard in server.shards for name in shard.call("ZRANGE", shard.keys.due, 0, -1))
    lanes = (Lane.parse(name.decode()) for name in names)
    return [lane for lane in lanes if lane.suffix != NOTICES]


def count_delayed(server: Server, lane: Lane) -> int:
    return int(server.shard_of(lane).call("ZCARD", server.keys.delayed(lane)))


def find_delayed(server: Server, lane: Lane, entry: str) -> Delayed | None:
    server = server.shard_of(lane)
    due = server.call("ZSCORE", server.keys.delayed(lane), entry)
    message = due and server.call("HGET", server.keys.parked(lane), entry)
    return Delayed(int(float(due)), lane, entry, message) if message else None


def read_delayed(server: Server, lanes: Sequence[Lane]) -> Iterator[Delayed]:
    """Soonest first."""
    return heapq.merge(*(_read_lane(server.shard_of(lane), lane) for lane in lanes))


def _read_lane(server: Server, lane: Lane) -> Iterator[Delayed]:
    # By time, not by rank, so that what is promoted meanwhile does not shift the pages.
    since, seen_at_that_time = 0, 0
    window = ("+inf", "BYSCORE", "WITHSCORES", "LIMIT")
    while page := server.call(
        "ZRANGE", server.keys.delayed(lane), since, *window, seen_at_that_time, READ_PAGE
    ):
        messages = server.call("HMGET", server.keys.parked(lane), *page[::2])
        for (entry, score), message in zip(pairs(page), messages, strict=True):
            due = int(float(score))
            since, seen_at_that_time = due, seen_at_that_time + 1 if due == since else 1
            if message is not None:
                yield Delayed(due, lane, entry.decode(), message)
