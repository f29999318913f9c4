"""A process's way to one server: its idle links, and how long it keeps trying."""

import logging
import os
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import count
from typing import Any, ClassVar, Self

from beatqueue.broker.address import Address
from beatqueue.broker.cluster import Cluster, ShardFinder, ShardLink, slot_of, tags_for
from beatqueue.broker.errors import Unavailable
from beatqueue.broker.finders import finder_for
from beatqueue.broker.keys import Keys, Lane
from beatqueue.broker.link import Link, Word
from beatqueue.broker.link import pairs as pairs
from beatqueue.broker.options import Options
from beatqueue.broker.replication import Replicas
from beatqueue.broker.script import load_script

logger = logging.getLogger(__name__)

MICROSECONDS = 1_000_000
MAX_IDLE_LINKS = 32
SCAN_PAGE = 500
# Enough to ride out a dropped connection, without making every request wait on a server that is down.
HURRIED_PAUSES_SECONDS = (0, 0.05, 0.15, 0.3)
PATIENT_PAUSE_SECONDS = 0.2
PATIENT_TIMEOUT_SECONDS = 1.5
REMIND_EVERY_SECONDS = 30
# Shards between one partition of a queue and the next. It shares no factor with their number.
PARTITION_STRIDE = 5


class Server:
    """Every command may run twice, since one whose reply is lost is sent again.

    A hurried process raises `Unavailable` within `publish_timeout`. A patient one, which is
    what a worker is, keeps trying for as long as `Server.is_patient` says.

    On Cluster, its own commands go to the first shard, which has the keys that belong to no queue.
    """

    is_patient: ClassVar[Callable[[], bool]] = staticmethod(lambda: False)
    _shared: ClassVar[list[Any]] = []

    def __init__(self, address: Address, options: Options, always_hurried: bool = False) -> None:
        self.address = address
        self.options = options
        self.keys = Keys(options, address.db)
        self._always_hurried = always_hurried
        self._idle: list[Link] = []
        self._pid = os.getpid()
        self._finder = finder_for(address)
        # Of a shard: the cluster that it is part of.
        self.whole = self
        wanted = options.wait_for_replicas
        self.replicas = Replicas(wanted, self.keys.control) if wanted else None

    @classmethod
    def shared(cls, address: Address, options: Options) -> Self:
        """The process's one `Server` for these settings."""
        for server in cls._shared:
            if server.address == address and server.options == options:
                return server  # type: ignore[no-any-return]
        cls._shared.append(server := cls(address, options))
        return server

    @classmethod
    def close_shared(cls) -> None:
        for server in cls._shared:
            server.close()

    def call(self, *words: Word) -> Any:
        return self.borrow(lambda link: link.call(*words))

    def run(self, script: str, keys: Sequence[str], request: object, *messages: bytes) -> Any:
        def attempt(link: Link) -> Any:
            reply = link.evaluate(load_script(script), keys, request, *messages)
            if self.replicas:
                self.replicas.prefer(link)
            return reply

        return self.borrow(attempt)

    @cached_property
    def shards(self) -> Sequence[Server]:
        """One server is its own only shard. The first use asks the server what it is."""
        if self.address.sentinel:
            return (self,)
        link = Link(self.address, finder=self._finder)
        if self.insist(link, Link.hello).mode != "cluster":
            self._idle.append(link)
            return (self,)
        link.close()
        prefix = self.keys.prefix
        slots = {tag: slot_of(prefix + tag) for tag in tags_for(prefix)}
        cluster = Cluster(self.address, list(slots.values()))
        shards = [Shard(self, tag, ShardFinder(cluster, slot)) for tag, slot in slots.items()]
        # Another thread may have got here first.
        return vars(self).setdefault("shards", shards)  # type: ignore[no-any-return]

    @property
    def is_cluster(self) -> bool:
        return isinstance(self.shards[0], Shard)

    def shard_of(self, lane: Lane) -> Server:
        shards = self.shards
        if len(shards) == 1:
            return shards[0]
        return shards[(zlib.crc32(lane.queue.encode()) + PARTITION_STRIDE * lane.partition) % len(shards)]

    def by_shard[T](self, items: Iterable[T], lane_of: Callable[[T], Lane]) -> dict[Server, list[T]]:
        """A shard with no items is left out."""
        if len(self.shards) == 1:
            return {self.shards[0]: found} if (found := list(items)) else {}
        groups = defaultdict(list)
        for item in items:
            groups[self.shard_of(lane_of(item))].append(item)
        return groups

    def by_node(self) -> dict[object, list[Server]]:
        """The shards of each primary, as far as they are known."""
        groups = defaultdict(list)
        for shard in self.shards:
            groups[shard.node if isinstance(shard, Shard) else None].append(shard)
        return dict(groups.items())

    def partition_here(self, queue: str) -> int:
        """Of a shard: which partition of `queue` it would have."""
        return 0

    def tagged(self, key: str) -> str:
        """Of a shard: the name that `key` has on the server."""
        return key

    def new_link(self, on_close: Callable[[int], None] | None = None) -> Link:
        if (first := self.shards[0]) is not self:
            return first.new_link(on_close)
        return Link(self.address, on_close, self._finder)

    def scan(self, command: str, key: str, page: int = SCAN_PAGE) -> Iterator[tuple[bytes, bytes]]:
        """The pairs of a hash or sorted set, by HSCAN or ZSCAN. A pair may come twice."""
        cursor: Word = 0
        while cursor != b"0":
            cursor, flat = self.call(command, key, cursor, "COUNT", page)
            yield from pairs(flat)

    def now(self) -> int:
        """The server's clock, in microseconds since the epoch."""
        seconds, microseconds = self.call("TIME")
        return int(seconds) * MICROSECONDS + int(microseconds)

    def borrow[T](self, action: Callable[[Link], T]) -> T:
        if self._pid != os.getpid():
            self._pid = os.getpid()
            self.close()
        try:
            link = self._idle.pop()
        except IndexError:
            link = self._another_link()
        try:
            return self.insist(link, action)
        finally:
            link.rest()
            if len(self._idle) < MAX_IDLE_LINKS:
                self._idle.append(link)
            else:
                link.close()

    def insist[T](self, link: Link, action: Callable[[Link], T]) -> T:
        """Do `action` on `link`, again and again while the server is away and patience lasts."""
        started = time.monotonic()
        # Half, so that a connection that died silently leaves time to open another.
        link.timeout = PATIENT_TIMEOUT_SECONDS if self._patient() else self.options.publish_timeout / 2
        reported_at = None
        for failures in count():
            try:
                result = action(link)
                break
            except Unavailable as error:
                now = time.monotonic()
                if not self._patient():
                    link.timeout = self._pause_briefly(failures, started, error)
                elif failures:
                    if reported_at is None or now - reported_at > REMIND_EVERY_SECONDS:
                        logger.warning("beatqueue is waiting for the broker. %s", error)
                        reported_at = now
                    time.sleep(PATIENT_PAUSE_SECONDS)
        if reported_at is not None:
            logger.warning("beatqueue reached the broker again after %.1f s.", time.monotonic() - started)
        return result

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
        if self._finder is not None:
            self._finder.close()
        if (first := vars(self).get("shards", (self,))[0]) is not self:
            first.close()

    def _another_link(self) -> Link:
        link = self.new_link()
        try:
            # Finding out what the server is leaves a link idle.
            return self._idle.pop()
        except IndexError:
            return link

    def _patient(self) -> bool:
        return not self._always_hurried and Server.is_patient()

    def _pause_briefly(self, failures: int, started: float, error: Unavailable) -> float:
        """Return the time left for another try, or raise `error` if there is none."""
        if failures >= len(HURRIED_PAUSES_SECONDS):
            raise error
        pause = HURRIED_PAUSES_SECONDS[failures]
        # The margin lets the error reach the caller inside the timeout.
        left = started + self.options.publish_timeout * 0.95 - time.monotonic() - pause
        if left <= 0:
            raise error
        time.sleep(pause)
        return left


class Shard(Server):
    """The keys of a cluster that carry one hash tag. It stands for a server that has only these."""

    _finder: ShardFinder

    def __init__(self, whole: Server, tag: str, finder: ShardFinder) -> None:
        vars(self).update(vars(whole), _idle=[], _finder=finder, shards=(self,))
        if self.replicas:
            self.replicas = Replicas(self.options.wait_for_replicas, self.keys.control)
        self._start = self.keys.prefix + tag

    @property
    def node(self) -> object:
        return self._finder.cluster.last_owner(self._finder.slot)

    def partition_here(self, queue: str) -> int:
        numbers = range(len(self.whole.shards))
        return next(number for number in numbers if self.whole.shard_of(Lane(queue, "", number)) is self)

    def tagged(self, key: str) -> str:
        return self._start + key.removeprefix(self.keys.prefix)

    def new_link(self, on_close: Callable[[int], None] | None = None) -> Link:
        return ShardLink(self.address, self._finder, self.tagged, on_close)


def microseconds(seconds: float) -> int:
    return round(seconds * MICROSECONDS)


# At once, because `worker -B` goes on to close every descriptor, and their numbers get reused.
os.register_at_fork(after_in_child=Server.close_shared)
