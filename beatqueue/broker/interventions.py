"""The changes that an operator makes to queues and single messages."""

import hashlib
from collections.abc import Mapping, Sequence

from beatqueue.broker.dead_letters import Box
from beatqueue.broker.delays import Delayed
from beatqueue.broker.envelope import Stamp
from beatqueue.broker.keys import NOTICES, Lane
from beatqueue.broker.server import Server


def set_paused(server: Server, queue: str, paused: bool) -> None:
    # On every shard, as the queue may yet get more partitions.
    for shard in server.shards:
        shard.run("pause", [server.keys.control], {"queue": queue, "paused": paused})


def replay(server: Server, box: Box, suffix: str, messages: Mapping[str, bytes]) -> int:
    """Queue `messages` in place of the letters with those ids. Return how many were there."""
    keys = server.keys
    names = (
        *keys.for_box(str(box)),
        *keys.for_lane(box.lane(suffix)),
        keys.ready(box.lane(NOTICES)),
    )
    request = {"box": str(box), "ids": list(messages), "notice": str(Stamp(dead=box.reason))}
    return int(server.shard_of(box.lane()).run("replay", names, request, *messages.values()))


def release(server: Server, lane: Lane, replacements: Sequence[tuple[Delayed, bytes]], revoked: bool) -> int:
    """Queue a message now in place of each delayed one. Return how many were still waiting."""
    entries = [
        (old.entry, hashlib.sha1(old.message, usedforsecurity=False).hexdigest()) for old, _ in replacements
    ]
    stamp = Stamp(early=True, revoked=revoked)
    request = {"lane": str(lane), "stamp": str(stamp), "revoked": revoked, "entries": entries}
    keys = (server.keys.due, server.keys.locks, *server.keys.for_lane(lane))
    return int(server.shard_of(lane).run("release", keys, request, *(new for _, new in replacements)))


def swap(server: Server, lane: Lane, index: int, old: bytes, new: bytes) -> bool:
    return bool(server.shard_of(lane).run("swap", [server.keys.ready(lane)], {"index": index}, old, new))
