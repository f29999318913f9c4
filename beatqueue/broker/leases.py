"""Leases, and the ways in which one ends. The holder and whoever reaps it use the same ones."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any, NamedTuple

import msgspec

from beatqueue.broker.envelope import Stamp
from beatqueue.broker.keys import Lane
from beatqueue.broker.server import Server, microseconds, pairs

MAX_LEASES_PER_CALL = 500
RERUN_MARK = " rerun"


class Profile(msgspec.Struct, frozen=True):
    """What a reaper must know about a holder that can no longer be asked."""

    name: str = "unknown"
    lease_seconds: float = 0
    max_deliveries: int = 5
    queues: tuple[str, ...] = ()
    # The tasks that may run again after a crash. None for a consumer that is not a worker: all may.
    rerun_tasks: frozenset[str] | None = frozenset()
    # Whether its worker runs other tasks under other holders, any of which could bring them all down.
    has_siblings: bool = False


class Move(NamedTuple):
    """A leased message on its way back to its lane."""

    token: str
    stamp: Stamp | None = None  # None keeps the one it has.
    if_mark: str | None = None
    delay_seconds: float | None = None
    task_id: str = ""


def serial_of(token: str) -> int:
    """A token is "<serial> <lane>", and is unique within its holder."""
    return int(token.partition(" ")[0])


def lane_of(token: str) -> Lane:
    return Lane.parse(token.partition(" ")[2])


def mark_until(deadline: float, rerun: bool = False) -> str:
    """A mark says that a message may start until `deadline`, on its holder's monotonic clock."""
    return f"{deadline:.6f}{RERUN_MARK if rerun else ''}"


def deadline_of(mark: str) -> float:
    return float(mark.removesuffix(RERUN_MARK))


@dataclass(frozen=True)
class Leases:
    """The leases of one holder. With `if_expired`, nothing is changed once the holder renews."""

    server: Server
    holder: str
    if_expired: bool = False

    @property
    def keys(self) -> tuple[str, str, str]:
        return self.server.keys.for_holder(self.holder)

    @property
    def guard(self) -> dict[str, Any]:
        return {"holder": self.holder, "if_expired": self.if_expired}

    def profile(self) -> Profile:
        stored = self.server.call("HGET", self.server.keys.profiles, self.holder)
        return msgspec.json.decode(stored, type=Profile) if stored else Profile()

    def tokens(self) -> list[str]:
        """Oldest first."""
        stored = self.server.call("HKEYS", self.server.keys.held(self.holder))
        return sorted((token.decode() for token in stored), key=serial_of)

    def marks(self) -> dict[str, str]:
        stored = self.server.call("HGETALL", self.server.keys.marks(self.holder))
        return {token.decode(): mark.decode() for token, mark in pairs(stored)}

    def message(self, token: str) -> bytes | None:
        message: bytes | None = self.server.call("HGET", self.server.keys.held(self.holder), token)
        return message

    def enlist(self, profile: Profile) -> None:
        keys = self.server.keys
        request = {"holder": self.holder, "lease": microseconds(profile.lease_seconds)}
        self.server.run("enlist", (keys.holders, keys.profiles), request, msgspec.json.encode(profile))

    def renew(self) -> None:
        request = {"holder": self.holder, "lease": microseconds(self.server.options.lease_seconds)}
        self.server.run("extend", self.keys[:1], request)

    def discharge(self) -> None:
        self.server.run("discharge", (*self.keys, self.server.keys.profiles), self.guard)

    def ack(self, tokens: Iterable[str]) -> int:
        """Return how many of them were still held."""
        pages = batched(tokens, MAX_LEASES_PER_CALL, strict=False)
        return sum(self.server.run("ack", self.keys, page) for page in pages)

    def unmark(self, marks: dict[str, str]) -> None:
        for page in batched(marks.items(), MAX_LEASES_PER_CALL, strict=False):
            self.server.run("unmark", (self.server.keys.marks(self.holder),), dict(page))

    def requeue(self, moves: Sequence[Move], to_back: bool = False) -> int:
        """Messages keep the order of `moves`. Return how many of them were still held."""
        by_lane = defaultdict(list)
        for move in moves if to_back else reversed(moves):
            by_lane[lane_of(move.token)].append(_describe(move))
        keys, moved = self.server.keys, 0
        for lane, leases in by_lane.items():
            for page in batched(leases, MAX_LEASES_PER_CALL, strict=False):
                request = self.guard | {"lane": str(lane), "to_back": to_back, "leases": page}
                names = (*self.keys, keys.due, keys.locks, *keys.for_lane(lane))
                moved += self.server.run("requeue", names, request)
        return moved


def _describe(move: Move) -> dict[str, Any]:
    lease: dict[str, Any] = {"token": move.token}
    if move.stamp is not None:
        lease["stamp"] = str(move.stamp)
    if move.if_mark is not None:
        lease["mark"] = move.if_mark
    if move.delay_seconds is not None:
        lease |= {"delay": microseconds(move.delay_seconds), "id": move.task_id}
    return lease


def all_holders(server: Server) -> dict[str, int]:
    """Each holder, with the time at which its leases run out."""
    stored = server.call("ZRANGE", server.keys.holders, 0, -1, "WITHSCORES")
    return {name.decode(): int(float(deadline)) for name, deadline in pairs(stored)}


def live_holders(server: Server) -> dict[str, Profile]:
    now = server.now()
    return {
        name: Leases(server, name).profile()
        for name, deadline in all_holders(server).items()
        if deadline > now
    }
