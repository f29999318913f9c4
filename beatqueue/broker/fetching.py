"""The consumer's round trip: acknowledge, mark and fetch, in one script."""

import math
import secrets
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from beatqueue.broker.errors import ConfigurationError
from beatqueue.broker.keys import NOTICES, Keys, Lane
from beatqueue.broker.leases import Leases, Move, Profile, lane_of, serial_of
from beatqueue.broker.link import Link
from beatqueue.broker.rounds import Round, places_by_shard
from beatqueue.broker.script import load_script
from beatqueue.broker.server import MICROSECONDS, Server, microseconds, pairs

MAX_FETCH = 256
# The script knows it too.
MAX_FETCH_BYTES = 16 * 1024 * 1024
# Lua passes about 8,000 arguments to one command, and a queue has up to eleven lists.
MAX_LISTS = 7500


class Sources:
    """The lists to fetch from. Priority outranks the order of the queues, as on stock."""

    def __init__(self, keys: Keys, queues: Sequence[str], notices: bool = False) -> None:
        self.queues = tuple(queues)
        self.notices = notices
        self.suffixes = ((NOTICES,) if notices else ()) + keys.suffixes
        if len(queues) * len(self.suffixes) > MAX_LISTS:
            most = MAX_LISTS // len(self.suffixes)
            raise ConfigurationError(f"One consumer can read {most} queues at most. Split them with -Q.")
        markers = [keys.wake(queue) for queue in queues]
        lists = [keys.ready(Lane(queue, suffix)) for suffix in self.suffixes for queue in queues]
        self.keys = (keys.control, keys.due, keys.locks, *markers, *lists)


class Fetched(NamedTuple):
    token: str
    serial: int
    lane: Lane
    message: bytes


class Haul(NamedTuple):
    fetched: list[Fetched]
    # How many of the acknowledged leases were still held.
    acked: int
    # Tokens that were to be marked, and that the holder has lost.
    not_held: list[str]
    latest_revoke: int
    # Lanes of any queue with a delayed message due soon, and the seconds until then.
    coming: list[tuple[Lane, float]]
    limited_queues: list[str]
    # Whether another idle consumer is polling all of these queues.
    is_covered: bool = False
    # The position of a list that is known to have more messages, or -1.
    first_with_messages: int = -1


NO_HAUL = Haul([], 0, [], 0, [], [], True)

# Takes a shard, its lists, how many messages to fetch, how many were fetched before, and more of the request.
type _Visit = Callable[[Server, Sources, int, int, dict[str, Any]], Haul]


def pop(server: Server, sources: Sources) -> Haul:
    """Take one message with no lease, for a consumer that does not acknowledge."""

    def visit(shard: Server, sources: Sources, count: int, _: int, extra: dict[str, Any]) -> Haul:
        request = {"count": count, "serial": 0, "queues": sources.queues, "suffixes": sources.suffixes}
        return _haul(shard.run("fetch", (*shard.keys.for_holder(""), *sources.keys), request | extra), 0)

    return visit(server, sources, 1, 0, {}) if len(server.shards) == 1 else _tour(server, sources, 1, visit)


class Holder:
    """Takes leases under one name, which outlives any connection. Only one thread may fetch."""

    def __init__(
        self, server: Server, profile: Profile, has_started: Callable[[int], bool] = lambda serial: False
    ) -> None:
        self.leases = Leases(server, secrets.token_hex(6))
        self.profile = profile
        # The tokens that this process is dealing with. Whoever ends a lease removes it, afterwards.
        self.tokens: set[str] = set()
        self._has_started = has_started
        self._keys = self.leases.keys
        self._next_serial = 1
        self._joined: set[Server] = set()
        self._latest_revokes: dict[Server, int] = {}

    def enlist(self, profile: Profile | None = None) -> None:
        self.profile = profile or self.profile
        server = self.leases.server
        if len(server.shards) > 1:
            self._joined.update(places_by_shard(server, self.profile.queues))
        self.leases.enlist(self.profile, self._joined)

    def fetch(
        self,
        sources: Sources,
        count: int,
        acks: Sequence[str] = (),
        marks: Mapping[str, str] | None = None,
        unmarks: Sequence[str] = (),
        mark_count: int = 0,
        mark: str = "",
    ) -> Haul:
        """Lease up to `count` messages, and give the first `mark_count` of them `mark`."""
        server = self.leases.server
        request: dict[str, Any] = {
            "holder": self.leases.holder,
            "lease": microseconds(self.profile.lease_seconds),
            "acks": acks,
            "unmarks": unmarks,
            "marks": marks or {},
            "count": count,
            "mark_count": mark_count,
            "mark": mark,
        }
        if len(server.shards) > 1:
            return self._fetch_from_shards(sources, request)
        haul, held = self._exchange(server, sources, request)
        if held != len(self.tokens):
            self._reconcile(self.leases, self.tokens.copy())
        return haul

    def _fetch_from_shards(self, sources: Sources, whole: dict[str, Any]) -> Haul:
        server = self.leases.server
        acks, unmarks, marks = (
            server.by_shard(whole[name], lane_of) for name in ("acks", "unmarks", "marks")
        )

        def visit(shard: Server, sources: Sources, count: int, before: int, extra: dict[str, Any]) -> Haul:
            extra |= {"acks": acks.pop(shard, ()), "unmarks": unmarks.pop(shard, ()), "count": count}
            extra["marks"] = {token: whole["marks"][token] for token in marks.pop(shard, ())}
            extra["mark_count"] = max(whole["mark_count"] - before, 0)
            haul, held = self._exchange(shard, sources, whole | extra)
            self._latest_revokes[shard] = haul.latest_revoke
            if held != len(known := self._tokens_on(shard)):
                self._reconcile(Leases(shard, self.leases.holder), known)
            return haul

        haul = _tour(server, sources, whole["count"], visit)
        for shard in {*acks, *unmarks, *marks}:
            haul = _joined(haul, visit(shard, Sources(server.keys, ()), 0, 0, {})._replace(is_covered=True))
        return haul._replace(latest_revoke=max(self._latest_revokes.values(), default=0))

    def _tokens_on(self, shard: Server) -> set[str]:
        by_lane = defaultdict(list)
        for token in self.tokens.copy():
            by_lane[token.partition(" ")[2]].append(token)
        shard_of = self.leases.server.shard_of
        return {
            token for lane, some in by_lane.items() if shard_of(Lane.parse(lane)) is shard for token in some
        }

    def _exchange(self, shard: Server, sources: Sources, request: dict[str, Any]) -> tuple[Haul, int]:
        """Also returns how many leases the shard now holds."""
        keys = self._keys + sources.keys
        request["queues"], request["suffixes"] = sources.queues, sources.suffixes

        def attempt(link: Link) -> Any:
            # A try whose reply was lost may have used its serials.
            request["serial"] = self._next_serial
            self._next_serial += request["count"]
            reply = link.evaluate(load_script("fetch"), keys, request)
            # A failover that forgot a mark would let an early-ack task start twice.
            if shard.replicas and len(reply) > 1 and (reply[5] or request["marks"]):
                shard.replicas.prefer(link)
            return reply

        while len(reply := shard.borrow(attempt)) == 1:
            self._joined.add(shard)
            self.enlist()
        haul = _haul(reply, request["serial"])
        self._next_serial = request["serial"] + len(haul.fetched)
        self.tokens.difference_update(request["acks"], haul.not_held)
        self.tokens.update([item.token for item in haul.fetched])
        return haul, reply[1]

    def _reconcile(self, leases: Leases, known: set[str]) -> None:
        """Agree with the server again, after a lost reply, a reaping or a loss of data."""
        held = leases.tokens()
        self.tokens.difference_update(known.difference(held))
        strays = [token for token in held if token not in known]
        # A server that lost its last writes holds again what has already run.
        leases.ack(token for token in strays if self._has_started(serial_of(token)))
        leases.requeue([Move(token) for token in strays])


def _tour(server: Server, sources: Sources, count: int, visit: _Visit) -> Haul:
    """Fetch from the shards of a cluster as if they were one server."""
    total = NO_HAUL
    if not count:
        return total
    stops = Round(server, sources.queues, sources.suffixes, sources.notices)
    for _ in range(2):
        for stop in stops:
            here = Sources(server.keys, [lane.queue for lane in stop.lanes], sources.notices)
            extra = {"partitions": [lane.partition for lane in stop.lanes], "reach": stop.reach}
            haul = visit(stop.shard, here, count - len(total.fetched), len(total.fetched), extra)
            due_in = min((wait for lane, wait in haul.coming if lane.queue in here.queues), default=math.inf)
            stops.report(stop, haul.first_with_messages, due_in)
            total = _joined(total, haul)
            if sum(len(item.message) for item in total.fetched) > MAX_FETCH_BYTES:
                return total._replace(is_covered=False, first_with_messages=0)
            if len(total.fetched) == count or (haul.fetched and haul.limited_queues):
                break
        if total.fetched:
            return total._replace(is_covered=False)
        stops.doubt()
    return total


def _joined(first: Haul, second: Haul) -> Haul:
    return Haul(
        first.fetched + second.fetched,
        first.acked + second.acked,
        first.not_held + second.not_held,
        max(first.latest_revoke, second.latest_revoke),
        first.coming + second.coming,
        first.limited_queues + second.limited_queues,
        first.is_covered and second.is_covered,
    )


def _haul(reply: list[Any], serial: int) -> Haul:
    acked, _, latest_revoke, not_held, coming, lists, limited, is_covered, first_with_messages = reply
    fetched = []
    for name, messages in pairs(lists):
        lane = Lane.parse(name := name.decode())
        for message in messages:
            fetched.append(Fetched(f"{serial} {name}", serial, lane, message))
            serial += 1
    return Haul(
        fetched,
        acked,
        not_held and [token.decode() for token in not_held],
        latest_revoke,
        coming and [(Lane.parse(lane.decode()), wait / MICROSECONDS) for lane, wait in pairs(coming)],
        limited and [queue.decode() for queue in limited],
        is_covered == 1,
        first_with_messages,
    )
