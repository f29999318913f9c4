"""A real Valkey Cluster on loopback."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from redis import RedisError

from beatqueue.broker.cluster import SLOTS
from beatqueue.testing.ports import lasting_port
from beatqueue.testing.sentinel import QUICK_SYNC, is_in_sync
from beatqueue.testing.valkey import Valkey
from beatqueue.testing.waiting import wait_for


class ValkeyCluster:
    """`options` are command-line words for every node. With `replicated`, each primary has a replica."""

    def __init__(
        self,
        directory: Path,
        *options: str,
        primaries: int = 3,
        replicated: bool = False,
        node_timeout_ms: int = 1500,
    ) -> None:
        self._primaries = primaries
        self._bus_ports = [lasting_port() for _ in range(primaries * (1 + replicated))]
        options += ("--cluster-enabled", "yes", "--cluster-node-timeout", str(node_timeout_ms), *QUICK_SYNC)
        # A replica that has never been written to is not offered for a failover.
        options += ("--repl-ping-replica-period", "1", "--cluster-replica-validity-factor", "0")
        options += ("--cluster-allow-replica-migration", "no")
        self.nodes = [
            Valkey(directory / f"node-{number}", *options, "--cluster-port", str(port))
            for number, port in enumerate(self._bus_ports)
        ]
        self.url = self.nodes[0].url

    def start(self) -> None:
        primaries, replicas = self.nodes[: self._primaries], self.nodes[self._primaries :]
        for number, node in enumerate(self.nodes):
            node.start()
            _cluster(node, "SET-CONFIG-EPOCH", number + 1)
        for number, node in enumerate(primaries):
            first, after = (SLOTS * each // len(primaries) for each in (number, number + 1))
            _cluster(node, "ADDSLOTSRANGE", first, after - 1)
        for number, node in enumerate(self.nodes):
            for other, bus_port in zip(self.nodes[:number], self._bus_ports, strict=False):
                _cluster(node, "MEET", "127.0.0.1", other.port, bus_port)
        for primary, replica in zip(primaries, replicas, strict=False):
            self._attach(replica, _cluster(primary, "MYID"))
        wait_for(self.is_whole, "the cluster to form")

    @property
    def primaries(self) -> list[Valkey]:
        return [node for node in self.nodes if node.process.running and is_primary(node)]

    def owner(self, slot: int) -> Valkey:
        ranges = _cluster(next(node for node in self.nodes if node.process.running), "SLOTS")
        port = next(members[0][1] for first, last, *members in ranges if first <= slot <= last)
        return next(node for node in self.nodes if node.port == port)

    def count_keys(self, slot: int) -> int:
        return int(_cluster(self.owner(slot), "COUNTKEYSINSLOT", slot))

    def replica_of(self, primary: Valkey) -> Valkey:
        infos: dict[Valkey, Any] = {node: node.client.info("replication") for node in self.nodes}
        return next(node for node, info in infos.items() if info.get("master_port") == primary.port)

    def is_whole(self) -> bool:
        """Whether every node is up, in sync, and agreed on who serves what."""
        with suppress(RedisError):
            maps = [sorted(_cluster(node, "SLOTS")) for node in self.nodes]
            ports = [
                [(first, last, [each[1] for each in rest]) for first, last, *rest in found] for found in maps
            ]
            return (
                all(each == ports[0] for each in ports)
                and len({port for *_, members in ports[0] for port in members}) == len(self.nodes)
                and all(b"cluster_state:ok" in _cluster(node, "INFO") for node in self.nodes)
                and all(is_primary(node) or is_in_sync(node) for node in self.nodes)
            )
        return False

    def move_slot(self, slot: int, target: Valkey, halfway: Callable[[], object] = lambda: None) -> None:
        """As `valkey-cli --cluster reshard` does. `halfway` is called once the first key has moved."""
        if (source := self.owner(slot)) is target:
            return
        target_id = _cluster(target, "MYID")
        _cluster(target, "SETSLOT", slot, "IMPORTING", _cluster(source, "MYID"))
        _cluster(source, "SETSLOT", slot, "MIGRATING", target_id)

        def move(most: int) -> bool:
            if keys := _cluster(source, "GETKEYSINSLOT", slot, most):
                source.client.execute_command(
                    "MIGRATE", "127.0.0.1", target.port, "", 0, 10_000, "KEYS", *keys
                )
            return bool(keys)

        move(1)
        halfway()
        while move(10):
            pass
        for node in dict.fromkeys((target, source, *self.primaries)):
            _cluster(node, "SETSLOT", slot, "NODE", target_id)

    def kill(self) -> None:
        for node in self.nodes:
            node.kill()

    def _attach(self, replica: Valkey, primary_id: bytes) -> None:
        wait_for(lambda: primary_id in _cluster(replica, "NODES"), "the nodes to meet")
        _cluster(replica, "REPLICATE", primary_id)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


def _cluster(node: Valkey, *words: Any) -> Any:
    return node.client.execute_command("CLUSTER", *words)


def is_primary(node: Valkey) -> bool:
    info: Any = node.client.info("replication")
    return bool(info["role"] == "master")
