"""Queues, and the table of bindings that stock also reads and writes."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from beatqueue.broker.delays import waiting_lanes
from beatqueue.broker.keys import Lane
from beatqueue.broker.partitions import lanes_of, partitions_of
from beatqueue.broker.server import Server, microseconds


class Binding(NamedTuple):
    routing_key: str
    # A regular expression on a topic exchange, and empty on a direct one.
    pattern: str
    queue: str


def declare_queue(server: Server, queue: str, lasting: bool, expires_seconds: float | None) -> int:
    """Return its number of ready messages. Declaring it again restarts its time to expire."""
    keys = server.keys
    sets = [keys.queues] if lasting and expires_seconds is None else []
    lists = [keys.ready(lane) for lane in keys.lanes(queue)]
    entry = {"queue": queue, "suffixes": keys.suffixes}
    shards = (
        server.shard_of(Lane(queue, "", number)) for number in partitions_of(server, queue, fresh=False)
    )
    return sum(_declare(shard, queue, sets, lists, expires_seconds, entry) for shard in shards)


def forget_queue(server: Server, queue: str) -> None:
    for lane in lanes_of(server, [queue], [""]):
        server.shard_of(lane).call("SREM", server.keys.queues, queue)


def bind(server: Server, exchange: str, binding: Binding, expires_seconds: float | None) -> None:
    member, sets = server.options.sep.join(binding), [server.keys.bindings(exchange)]
    if expires_seconds is None:
        sets.append(server.keys.permanent_bindings(exchange))
    _declare(server, member, sets, [], expires_seconds, {"exchange": exchange, "member": member})


def declare_fanout(server: Server, exchange: str) -> None:
    _declare(server, exchange, [server.keys.fanouts], [], None, None)


def is_fanout(server: Server, exchange: str) -> bool:
    """Stock workers record no type, but the queue of a `Broadcast` shows it by its name."""
    return bool(server.call("SISMEMBER", server.keys.fanouts, exchange)) or any(
        binding.queue.startswith("bcast.") for binding in read_bindings(server, exchange)
    )


def unbind(server: Server, exchange: str, binding: Binding) -> None:
    for key in (server.keys.bindings(exchange), server.keys.permanent_bindings(exchange)):
        server.call("SREM", key, server.options.sep.join(binding))


def read_bindings(server: Server, exchange: str) -> set[Binding]:
    members = server.call("SMEMBERS", server.keys.bindings(exchange))
    rows = (member.decode().split(server.options.sep, 2) for member in members)
    return {Binding(*row) for row in rows if len(row) == 3}


def route(bindings: Iterable[Binding], routing_key: str) -> set[str]:
    return {
        binding.queue
        for binding in bindings
        if (re.match(binding.pattern, routing_key) if binding.pattern else binding.routing_key == routing_key)
    }


def purge(server: Server, queue: str) -> int:
    """Delete its ready and delayed messages, and return how many there were."""
    purged = 0
    for shard, lanes in server.by_shard(lanes_of(server, [queue]), lambda lane: lane).items():
        lanes = list({*lanes, *(lane for lane in waiting_lanes(shard) if lane.queue == queue)})
        keys = [key for lane in lanes for key in shard.keys.for_lane(lane)]
        purged += shard.run("purge", [shard.keys.due, *keys], [str(lane) for lane in lanes])
    return purged


def expire(server: Server, entry: bytes) -> None:
    subject, keys = msgspec.json.decode(entry), server.keys
    request = {"entry": entry.decode()}
    if "exchange" in subject:
        names = [keys.bindings(subject["exchange"])]
        request["member"] = subject["member"]
    else:
        lanes = [Lane(subject["queue"], suffix) for suffix in subject["suffixes"]]
        names = [key for lane in lanes for key in keys.for_lane(lane)]
    server.run("expire", [keys.expiring, *names], request)


def _declare(
    server: Server,
    member: str,
    sets: list[str],
    lists: list[str],
    expires_seconds: float | None,
    entry: object,
) -> int:
    request: dict[str, Any] = {"member": member, "set_count": len(sets)}
    if expires_seconds is not None:
        request |= {"expires": microseconds(expires_seconds), "entry": msgspec.json.encode(entry).decode()}
    return int(server.run("declare", [server.keys.expiring, *sets, *lists], request))
