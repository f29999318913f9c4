"""The servers under a run, and the ways to disturb them."""

import signal
import time
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any, Protocol

from beatqueue.broker.cluster import slot_of, tags_for
from beatqueue.testing.cluster import ValkeyCluster, is_primary
from beatqueue.testing.sentinel import SentinelGroup
from beatqueue.testing.valkey import Valkey
from beatqueue.testing.waiting import wait_for
from chaos.plan import QUEUES

FAILOVER = "failover"
# Each write is on disk before its reply, so that any loss is beatqueue's.
DURABLE = ("--appendfsync", "always")


class Topology(Protocol):
    # Those that only this topology has.
    faults: tuple[str, ...] = ()

    @property
    def settings(self) -> dict[str, Any]:
        """Celery's settings for reaching it."""

    def start(self) -> None: ...
    def close(self) -> None: ...
    def drop_connections(self, chance: Random) -> None: ...
    def stop_server(self, chance: Random, how: signal.Signals) -> Callable[[], None]:
        """Signal a server, and return the function that brings it back."""

    def is_whole(self) -> bool:
        """Whether it has got over the last fault."""

    def strike(self, kind: str, chance: Random) -> Callable[[], None]:
        """Cause one of its own `faults`, and return the function that mends it."""
        raise LookupError(kind)


class Single(Topology):
    def __init__(self, directory: Path) -> None:
        self._server = Valkey(directory / "valkey", *DURABLE)

    @property
    def settings(self) -> dict[str, Any]:
        return {"broker_url": self._server.url}

    def start(self) -> None:
        self._server.start()

    def close(self) -> None:
        self._server.kill()

    def is_whole(self) -> bool:
        return True

    def drop_connections(self, chance: Random) -> None:
        _drop_connections(self._server)

    def stop_server(self, chance: Random, how: signal.Signals) -> Callable[[], None]:
        return _stop(self._server, how, self._server.start)


class Sentinel(Topology):
    """A primary, two replicas and three sentinels. Sends wait for a replica."""

    faults = (FAILOVER, "kill-sentinel")

    def __init__(self, directory: Path) -> None:
        self._group = SentinelGroup(directory, *DURABLE, replicas=2)

    @property
    def settings(self) -> dict[str, Any]:
        options = self._group.transport_options | {"wait_for_replicas": 1}
        return {"broker_url": self._group.url, "broker_transport_options": options}

    def start(self) -> None:
        self._group.start()

    def close(self) -> None:
        self._group.kill()

    def is_whole(self) -> bool:
        return self._group.is_whole()

    def drop_connections(self, chance: Random) -> None:
        _drop_connections(self._group.primary)

    def stop_server(self, chance: Random, how: signal.Signals) -> Callable[[], None]:
        primary = self._group.primary
        return _stop(primary, how, lambda: self._group.revive(primary))

    def strike(self, kind: str, chance: Random) -> Callable[[], None]:
        if kind != FAILOVER:
            sentinel = chance.choice(self._group.sentinels)
            return _stop(sentinel, signal.SIGKILL, sentinel.start)
        old = self._group.primary
        bring_back = self.stop_server(chance, chance.choice((signal.SIGKILL, signal.SIGSTOP)))
        wait_for(lambda: self._group.primary is not old, "a replica to be promoted")
        return bring_back


class Cluster(Topology):
    """Three primaries with a replica each. One queue has partitions, and sends wait for a replica."""

    faults = (FAILOVER, "reshard")

    def __init__(self, directory: Path) -> None:
        self._cluster = ValkeyCluster(directory, *DURABLE, replicated=True)

    @property
    def settings(self) -> dict[str, Any]:
        options = {"wait_for_replicas": 1, "partitions": {QUEUES[0]: 3}}
        # More than one, since a process may start while a node is down.
        urls = ";".join(node.url for node in self._cluster.nodes[:3])
        return {"broker_url": urls, "broker_transport_options": options}

    def start(self) -> None:
        self._cluster.start()

    def close(self) -> None:
        self._cluster.kill()

    def is_whole(self) -> bool:
        return self._cluster.is_whole()

    def drop_connections(self, chance: Random) -> None:
        _drop_connections(chance.choice(self._cluster.primaries))

    def stop_server(self, chance: Random, how: signal.Signals) -> Callable[[], None]:
        primary = chance.choice(self._cluster.primaries)
        return _stop(primary, how, primary.start)

    def strike(self, kind: str, chance: Random) -> Callable[[], None]:
        cluster = self._cluster
        slots = [slot_of(tag) for tag in tags_for("")]
        # Every shard has a key or two for housekeeping.
        slot = chance.choice([slot for slot in slots if cluster.count_keys(slot) > 2] or slots)
        old = cluster.owner(slot)
        if kind != FAILOVER:
            target = chance.choice([node for node in cluster.primaries if node is not old])
            cluster.move_slot(slot, target, halfway=lambda: time.sleep(chance.uniform(0, 0.5)))
            return lambda: None
        replica = cluster.replica_of(old)
        bring_back = _stop(old, chance.choice((signal.SIGKILL, signal.SIGSTOP)), old.start)
        wait_for(lambda: is_primary(replica), "a replica to be promoted")
        return bring_back


def _drop_connections(server: Valkey) -> None:
    server.client.connection_pool.disconnect()
    for kind in ("normal", "pubsub"):
        server.client.client_kill_filter(_type=kind)


def _stop(server: Valkey, how: signal.Signals, start: Callable[[], None]) -> Callable[[], None]:
    process = server.process
    process.signal(how)
    if how == signal.SIGSTOP:
        return lambda: process.signal(signal.SIGCONT)
    process.wait()
    # With it goes any child that was rewriting the AOF.
    server.kill()
    return start


TOPOLOGIES: dict[str, type[Single | Sentinel | Cluster]] = {
    "single": Single,
    "sentinel": Sentinel,
    "cluster": Cluster,
}
