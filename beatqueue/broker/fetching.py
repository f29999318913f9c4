"""The consumer's round trip: acknowledge, mark and fetch, in one script."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from beatqueue.broker.errors import ConfigurationError
from beatqueue.broker.keys import NOTICES, Keys, Lane
from beatqueue.broker.leases import Leases, Move, Profile, serial_of
from beatqueue.broker.link import Link
from beatqueue.broker.script import load_script
from beatqueue.broker.server import MICROSECONDS, Server, microseconds, pairs

MAX_FETCH = 256
# Lua passes about 8,000 arguments to one command, and a queue has up to eleven lists.
MAX_LISTS = 7500


class Sources:
    """The lists to fetch from. Priority outranks the order of the queues, as on stock."""

    def __init__(self, keys: Keys, queues: Sequence[str], notices: bool = False) -> None:
        self.queues = tuple(queues)
        self.suffixes = ((NOTICES,) if notices else ()) + keys.suffixes
        if len(queues) * len(self.suffixes) > MAX_LISTS:
            most = MAX_LISTS // len(self.suffixes)
            raise ConfigurationError(f"One consumer can read {most} queues at most. Split them with -Q.")
        self.markers = [keys.wake(queue) for queue in queues]
        lists = [keys.ready(Lane(queue, suffix)) for suffix in self.suffixes for queue in queues]
        self.keys = (keys.control, keys.due, keys.locks, *self.markers, *lists)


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


def pop(server: Server, sources: Sources) -> Haul:
    """Take one message with no lease, for a consumer that does not acknowledge."""
    request = {"count": 1, "serial": 0, "queues": sources.queues, "suffixes": sources.suffixes}
    return _haul(server.run("fetch", (*server.keys.for_holder(""), *sources.keys), request), 0)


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

    def enlist(self, profile: Profile | None = None) -> None:
        self.profile = profile or self.profile
        self.leases.enlist(self.profile)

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
        keys = self._keys + sources.keys
        request: dict[str, Any] = {
            "holder": self.leases.holder,
            "lease": microseconds(self.profile.lease_seconds),
            "acks": acks,
            "unmarks": unmarks,
            "marks": marks or {},
            "count": count,
            "mark_count": mark_count,
            "mark": mark,
            "queues": sources.queues,
            "suffixes": sources.suffixes,
        }

        def attempt(link: Link) -> Any:
            # A try whose reply was lost may have used its serials.
            request["serial"] = self._next_serial
            self._next_serial += count
            return link.evaluate(load_script("fetch"), keys, request)

        while len(reply := self.leases.server.borrow(attempt)) == 1:
            self.enlist()
        haul = _haul(reply, request["serial"])
        self._next_serial = request["serial"] + len(haul.fetched)
        self.tokens.difference_update(acks, haul.not_held)
        self.tokens.update([item.token for item in haul.fetched])
        if reply[1] != len(self.tokens):
            self._reconcile()
        return haul

    def _reconcile(self) -> None:
        """Agree with the server again, after a lost reply, a reaping or a loss of data."""
        known = self.tokens.copy()
        held = self.leases.tokens()
        self.tokens.difference_update(known.difference(held))
        strays = [token for token in held if token not in known]
        # A server that lost its last writes holds again what has already run.
        self.leases.ack(token for token in strays if self._has_started(serial_of(token)))
        self.leases.requeue([Move(token) for token in strays])


def _haul(reply: list[Any], serial: int) -> Haul:
    acked, _, latest_revoke, not_held, coming, lists, limited = reply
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
    )
