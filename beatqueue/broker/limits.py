"""Concurrency and rate limits across all workers. A task asks at the moment that it could start."""

import time
from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec.structs import replace

from beatqueue.broker.envelope import Stamp
from beatqueue.broker.keys import Lane
from beatqueue.broker.leases import Leases, lane_of
from beatqueue.broker.locks import Seconds, digest
from beatqueue.broker.partitions import lanes_of
from beatqueue.broker.server import MICROSECONDS, Server, microseconds, pairs

LIMITS_HEADER = "beatqueue_limits"
MAX_CONCURRENCY = 10_000
MAX_RATE_COUNT = 100_000
MAX_LIMITS_PER_TASK = 16
# The due time, in 2100, of a task that waits for its turn. The scripts know it too.
NO_DUE_TIME = 4_102_444_800 * MICROSECONDS

_QUEUE_PREFIX = "limit:"
# A turn is a time in tens of microseconds, behind all turns of a more urgent priority step.
_TURNS_PER_STEP = 9 * 10**14
_last_turn = 0


class Rule(msgspec.Struct, frozen=True, kw_only=True):
    """At most `concurrency` tasks at once, and at most `rate[0]` starts in any `rate[1]` seconds."""

    concurrency: Annotated[int, msgspec.Meta(ge=1, le=MAX_CONCURRENCY)] | None = None
    rate: tuple[Annotated[int, msgspec.Meta(ge=1, le=MAX_RATE_COUNT)], Seconds] | None = None

    def for_scripts(self) -> dict[str, int]:
        rule = {"concurrency": self.concurrency} if self.concurrency else {}
        return rule | {"count": self.rate[0], "period": microseconds(self.rate[1])} if self.rate else rule


class _KeyedRule(Rule, frozen=True):
    key: str


class Limit(NamedTuple):
    name: str
    # None for a queue's limit, which the server holds.
    rule: Rule | None = None

    @property
    def queue(self) -> str | None:
        return self.name.removeprefix(_QUEUE_PREFIX) if self.name.startswith(_QUEUE_PREFIX) else None

    def for_scripts(self) -> dict[str, Any]:
        if self.queue is not None:
            return {"name": self.name, "queue": self.queue}
        return {"name": self.name, "rule": self.rule.for_scripts()} if self.rule else {"name": self.name}


class Admission(StrEnum):
    STARTED = "started"
    FREE = "free"  # It could have started, had it asked to.
    WAITS = "waits"  # Its lease has ended, and it is parked until its turn.
    GATED = "gated"  # Its queue has no room. It is still leased.
    GONE = "gone"  # Its lease had ended already.


def limits_of(header: object) -> list[Limit]:
    """Raises `ValueError` if the header is malformed."""
    rules = msgspec.convert(header, Annotated[list[_KeyedRule], msgspec.Meta(max_length=MAX_LIMITS_PER_TASK)])
    if len({rule.key for rule in rules}) < len(rules):
        raise ValueError(f"two limits in {LIMITS_HEADER} have the same key")
    return [Limit(digest(rule.key), rule) for rule in rules]


def queue_limit(queue: str) -> Limit:
    return Limit(_QUEUE_PREFIX + queue)


def admit(
    leases: Leases, token: str, task_id: str, stamp: Stamp, limits: Sequence[Limit], takes: bool = True
) -> Admission:
    lane = lane_of(token)
    server = leases.server.shard_of(lane)
    turn = stamp.turn or _next_turn(server, lane)
    request = {
        "token": token,
        "lane": str(lane),
        "id": task_id,
        "stamp": str(replace(stamp, due=True, turn=turn)),
        "turn": str(turn),
        "had_turn": bool(stamp.turn),
        "takes": takes,
        "limits": [limit.for_scripts() for limit in limits],
    }
    keys = [*_common_keys(server, lane), *leases.keys[1:]]
    keys += [key for limit in limits for key in server.keys.for_limit(limit.name)]
    admission, elsewhere = server.run("admit", keys, request)
    for name, needed in pairs(elsewhere):
        _advance(server, Limit(name.decode()), Lane.parse(needed.decode()))
    return Admission(admission.decode())


def release(leases: Leases, token: str, limits: Sequence[Limit]) -> None:
    """Also passes on the turn of a task that ends without having started."""
    lane = lane_of(token)
    shard = leases.server.shard_of(lane)
    for limit in limits:
        _advance(shard, limit, lane, permit=(shard.tagged(leases.keys[1]), token))


def review(server: Server) -> int:
    """Mend one batch of limits after crashes and purges, or forget them. Return its size."""
    names = server.call("ZRANGE", server.keys.limit_reviews, "-inf", server.now(), "BYSCORE", "LIMIT", 0, 50)
    for limit in (Limit(name.decode()) for name in names):
        _advance(server, limit, Lane(limit.queue or ""), review=True)
    return len(names)


def set_queue_limit(server: Server, queue: str, rule: Rule | None) -> None:
    """Raises `ValueError` if the rule is out of range. Tasks already fetched are not counted."""
    request = {"queue": queue}
    if rule is not None and (checked := msgspec.convert(msgspec.to_builtins(rule), Rule).for_scripts()):
        request["rule"] = msgspec.json.encode(checked).decode()
        _refuse_if_partitioned(server, queue)
    server.shard_of(Lane(queue)).run("limit_queue", (server.keys.control, server.keys.wake(queue)), request)


def read_queue_limits(server: Server) -> dict[str, Rule]:
    rules = {}
    for field, stored in (
        pair for shard in server.shards for pair in pairs(shard.call("HGETALL", shard.keys.control))
    ):
        if (queue := Limit(field.decode()).queue) is not None:
            rule = msgspec.json.decode(stored)
            rate = (rule["count"], rule["period"] / MICROSECONDS) if "count" in rule else None
            rules[queue] = Rule(concurrency=rule.get("concurrency"), rate=rate)
    return rules


def _refuse_if_partitioned(server: Server, queue: str) -> None:
    others = [lane for lane in lanes_of(server, [queue]) if lane.partition]
    in_use = (
        server.shard_of(lane).call("EXISTS", server.keys.ready(lane), server.keys.delayed(lane))
        for lane in others
    )
    if others and (queue in dict(server.options.partitions) or any(in_use)):
        raise ValueError(
            f"{queue!r} is split into partitions, and a limit cannot span them. Take it out of "
            "broker_transport_options['partitions'] and let it drain, or put limits on its tasks."
        )


def _advance(server: Server, limit: Limit, lane: Lane, **extra: object) -> None:
    while True:
        keys = (*_common_keys(server, lane), *server.keys.for_limit(limit.name))
        if not (needed := server.run("vacate", keys, limit.for_scripts() | {"lane": str(lane)} | extra)):
            return
        lane, extra = Lane.parse(needed.decode()), {}


def _common_keys(server: Server, lane: Lane) -> tuple[str, ...]:
    keys = server.keys
    return keys.due, keys.locks, keys.control, keys.limit_rules, keys.limit_reviews, *keys.for_lane(lane)


def _next_turn(server: Server, lane: Lane) -> int:
    global _last_turn
    _last_turn = max(_last_turn + 1, time.time_ns() // 10_000)
    suffixes = server.keys.suffixes
    return _last_turn + _TURNS_PER_STEP * (
        min(suffixes.index(lane.suffix), 9) if lane.suffix in suffixes else 0
    )
