"""Leases, and the ways in which one ends. The holder and whoever reaps it use the same ones."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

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
    # On Cluster: the numbers of the shards on which it is enlisted.
    shards: tuple[int, ...] = ()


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
        return next(filter(None, map(self._profile_on, self.server.shards)), Profile())

    def tokens(self) -> list[str]:
        """Oldest first."""
        key = self.server.keys.held(self.holder)
        return sorted(
            (token.decode() for shard in self._shards() for token in shard.call("HKEYS", key)), key=serial_of
        )

    def marks(self) -> dict[str, str]:
        key = self.server.keys.marks(self.holder)
        stored = (pair for shard in self._shards() for pair in pairs(shard.call("HGETALL", key)))
        return {token.decode(): mark.decode() for token, mark in stored}

    def message(self, token: str) -> bytes | None:
        shard = self.server.shard_of(lane_of(token))
        message: bytes | None = shard.call("HGET", shard.keys.held(self.holder), token)
        return message

    def enlist(self, profile: Profile, shards: Collection[Server] = ()) -> None:
        """On the first shard, whose copy of the profile names the rest, and then on `shards`."""
        keys, every = self.server.keys, self.server.shards
        numbers = tuple(number for number, shard in enumerate(every) if not number or shard in shards)
        stored = msgspec.json.encode(replace(profile, shards=numbers) if len(every) > 1 else profile)
        request = {"holder": self.holder, "lease": microseconds(profile.lease_seconds)}
        for number in numbers:
            every[number].run("enlist", (keys.holders, keys.profiles), request, stored)

    def discharge(self) -> None:
        for shard in reversed(self._shards()):
            shard.run("discharge", (*self.keys, shard.keys.profiles), self.guard)

    def ack(self, tokens: Iterable[str]) -> int:
        """Return how many of them were still held."""
        return sum(shard.run("ack", self.keys, page) for shard, page in self._pages(tokens))

    def unmark(self, marks: dict[str, str]) -> None:
        for shard, page in self._pages(marks):
            shard.run("unmark", (shard.keys.marks(self.holder),), {token: marks[token] for token in page})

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
                moved += self.server.shard_of(lane).run("requeue", names, request)
        return moved

    def _profile_on(self, shard: Server) -> Profile | None:
        stored = shard.call("HGET", shard.keys.profiles, self.holder)
        return msgspec.json.decode(stored, type=Profile) if stored else None

    def _shards(self) -> Sequence[Server]:
        """Those on which it may have leases."""
        every = self.server.shards
        profile = self._profile_on(every[0]) if len(every) > 1 else None
        return [every[number] for number in profile.shards] if profile else every

    def _pages(self, tokens: Iterable[str]) -> Iterator[tuple[Server, tuple[str, ...]]]:
        # With no tokens, the server is not even asked what it is.
        for shard, some in self.server.by_shard(found, lane_of).items() if (found := list(tokens)) else ():
            for page in batched(some, MAX_LEASES_PER_CALL, strict=False):
                yield shard, page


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
    found: dict[str, int] = {}
    for shard in server.shards:
        for name, deadline in pairs(shard.call("ZRANGE", shard.keys.holders, 0, -1, "WITHSCORES")):
            found[name.decode()] = max(found.get(name.decode(), 0), int(float(deadline)))
    return found


def live_holders(server: Server) -> dict[str, Profile]:
    now = server.now()
    return {
        name: Leases(server, name).profile()
        for name, deadline in all_holders(server).items()
        if deadline > now
    }
