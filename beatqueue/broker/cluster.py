"""Valkey Cluster: which node has each shard, and links that follow their shard from node to node."""

import socket
import time
from binascii import crc_hqx
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cache
from itertools import count
from typing import Any

from beatqueue.broker.address import Address
from beatqueue.broker.errors import BrokerError, ConfigurationError
from beatqueue.broker.link import Link, Redirected, Word
from beatqueue.broker.script import Script

SLOTS = 16_384
# Part of the format: it decides where each queue's keys are.
SHARDS = 16
MAX_IDLE_SOCKETS = 32
MIGRATION_PAUSE_SECONDS = 0.01
_KEYLESS = frozenset(("CLIENT", "CLUSTER", "HELLO", "INFO", "PING", "PSUBSCRIBE", "PUBLISH", "PUNSUBSCRIBE"))
_KEYLESS |= {"SCAN", "SUBSCRIBE", "TIME", "UNSUBSCRIBE", "WAIT"}


def hash_tag(key: str) -> str:
    inside, closed, _ = key.partition("{")[2].partition("}")
    return inside if closed else ""


def slot_of(key: str) -> int:
    return crc_hqx((hash_tag(key) or key).encode(), 0) % SLOTS


def tags_for(prefix: str) -> tuple[str, ...]:
    """What follows `prefix` in the keys of each shard. A prefix with a hash tag is one shard by itself."""
    if hash_tag(prefix):
        return ("",)
    if "{" in prefix:
        raise ConfigurationError(
            f"global_keyprefix is {prefix!r}. On Cluster, a {{ must start a hash tag, as in '{{shop}}:'."
        )
    return _spread_tags()


@cache
def _spread_tags() -> tuple[str, ...]:
    """One in each sixteenth of the slots, so that equal ranges of slots get equal shares."""
    found: dict[int, str] = {}
    for number in count():
        found.setdefault(slot_of(tag := f"{{bq{number}}}") * SHARDS // SLOTS, tag)
        if len(found) == SHARDS:
            break
    return tuple(found[index] for index in range(SHARDS))


class Cluster:
    """What a process knows of the nodes, and its idle sockets to them."""

    def __init__(self, address: Address, slots: list[int]) -> None:
        self._address = address
        self._slots = slots
        self._nodes: dict[tuple[str, int], Address] = {}
        self._seeds = [self._node(*place) for place in address.places]
        self._to_ask = self._seeds
        self._owners: dict[int, Address] = {}
        self._is_stale = True
        self._idle: defaultdict[tuple[str, int], list[socket.socket]] = defaultdict(list)

    def owner(self, slot: int, timeout: float) -> Address:
        if self._is_stale or slot not in self._owners:
            self._is_stale = False
            self._read_map(timeout)
        if slot not in self._owners:
            raise ConnectionError(f"no node of the cluster serves slot {slot}")
        return self._owners[slot]

    def last_owner(self, slot: int) -> tuple[str, int] | None:
        node = self._owners.get(slot)
        return (node.host, node.port) if node else None

    def doubt(self, node: Address) -> None:
        self._is_stale = True
        self._to_ask = sorted(self._to_ask, key=lambda other: other is node)
        for connection in self._idle.pop((node.host, node.port), ()):
            connection.close()

    def follow(self, redirection: Redirected, slot: int, sender: Address) -> Address:
        """Return the node that a MOVED or ASK reply names."""
        host, _, port = redirection.place.rpartition(":")
        node = self._node(host or sender.host, int(port))
        if redirection.code == "MOVED":
            self._owners[slot] = node
        return node

    def take_socket(self, node: Address) -> socket.socket | None:
        try:
            return self._idle[node.host, node.port].pop()
        except IndexError:
            return None

    def keep_socket(self, node: Address, connection: socket.socket) -> None:
        if len(idle := self._idle[node.host, node.port]) < MAX_IDLE_SOCKETS:
            idle.append(connection)
        else:
            connection.close()

    def close(self) -> None:
        idle, self._idle = self._idle, defaultdict(list)
        for connections in idle.values():
            for connection in connections:
                connection.close()

    def _node(self, host: str, port: int) -> Address:
        """Always the same object for the same place, as links compare them by identity."""
        return self._nodes.setdefault((host, port), self._address.at(host, port))

    def _read_map(self, timeout: float) -> None:
        give_up_at, problems = time.monotonic() + timeout / 2, []
        for node in self._to_ask:
            with closing(Link(node)) as link:
                link.timeout = timeout / 2
                try:
                    self._learn(link.call("CLUSTER", "SLOTS"), node)
                    return
                except BrokerError as error:
                    problems.append(str(error))
                    self._to_ask = sorted(self._to_ask, key=lambda other: other is node)
            if time.monotonic() > give_up_at:
                break
        if not self._owners:
            raise ConnectionError(f"no node gave the map of the cluster. {' '.join(problems)}")

    def _learn(self, ranges: list[Any], asked: Address) -> None:
        known = []
        for first, last, *members in ranges:
            # A node that does not know its own name means the host that was asked.
            nodes = [self._node((host or b"").decode() or asked.host, port) for host, port, *_ in members]
            self._owners |= {slot: nodes[0] for slot in self._slots if first <= slot <= last}
            known += nodes
        # The last to fail stays last.
        current = {id(node): node for node in (*known, *self._seeds)}
        kept = [node for node in self._to_ask if current.pop(id(node), None)]
        self._to_ask = [*kept[:1], *current.values(), *kept[1:]]


class ShardFinder:
    def __init__(self, cluster: Cluster, slot: int) -> None:
        self.cluster, self.slot = cluster, slot
        self.doubt, self.close = cluster.doubt, cluster.close

    def find(self, timeout: float) -> Address:
        return self.cluster.owner(self.slot, timeout)


class ShardLink(Link):
    """Puts its shard's tag into every key. Between uses, its socket serves the other shards of its node."""

    is_for_a_shard = True
    _finder: ShardFinder

    def __init__(
        self,
        address: Address,
        finder: ShardFinder,
        tagged: Callable[[str], str],
        on_close: Callable[[int], None] | None = None,
    ) -> None:
        super().__init__(address, on_close, finder)
        self._tagged = tagged
        self._asked: Address | None = None

    def call(self, *words: Word) -> Any:
        words, give_up_at = self._with_tags(words), time.monotonic() + self.timeout
        try:
            for tries in count():
                try:
                    if self._asked is not None:
                        super().call("ASKING")
                    return super().call(*words)
                except Redirected as redirection:
                    if time.monotonic() > give_up_at:
                        raise
                    self._redirect(redirection)
                    if tries > 1 or redirection.code == "TRYAGAIN":
                        time.sleep(MIGRATION_PAUSE_SECONDS)
        finally:
            if self._asked is not None:
                self.rest()
                self._asked = None

    def send(self, *words: Word) -> None:
        super().send(*self._with_tags(words))

    def call_script(self, script: Script, keys: Sequence[str], *arguments: Word) -> Any:
        # While a slot moves, a script could start where all its keys are, and fail halfway once it had
        # emptied one. With one more key, which never exists, it is refused until the move is over.
        return super().call_script(script.with_spare_key(), (*keys, ""), *arguments)

    def rest(self) -> None:
        connection, self._socket = self._socket, None
        if connection is not None:
            self._finder.cluster.keep_socket(self.node, connection)

    def _redirect(self, redirection: Redirected) -> None:
        self.rest()
        self._asked = None
        if redirection.place:
            node = self._finder.cluster.follow(redirection, self._finder.slot, self.node)
            self._asked = node if redirection.code == "ASK" else None

    def _find(self) -> Address:
        return self._asked or super()._find()

    def _connect(self) -> None:
        self._socket = self._finder.cluster.take_socket(self.node)
        if self._socket is None:
            super()._connect()

    def _check_role(self) -> None:
        """A replica answers MOVED."""

    def _with_tags(self, words: tuple[Word, ...]) -> tuple[Word, ...]:
        if (command := words[0]) in _KEYLESS:
            return words
        start, stop = 1, 2
        if command in ("EVAL", "EVALSHA"):
            start, stop = 3, 3 + int(words[2])
        elif command == "BZPOPMIN":
            stop = len(words) - 1
        elif command in ("DEL", "EXISTS", "MGET", "UNLINK"):
            stop = len(words)
        keys = [
            self._tagged(key.decode() if isinstance(key, bytes) else str(key)) for key in words[start:stop]
        ]
        return (*words[:start], *keys, *words[stop:])
