"""A real primary with replicas, and the sentinels that watch them, on loopback."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from redis import RedisError

from beatqueue.testing.process import Process
from beatqueue.testing.valkey import Valkey, find_server
from beatqueue.testing.waiting import wait_for

MASTER_NAME = "broker"
QUICK_SYNC = ("--repl-diskless-sync-delay", "0")


class Sentinel(Valkey):
    def start(self) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)
        # A sentinel keeps what it has learnt in its configuration file.
        if not (file := self.directory / "sentinel.conf").exists():
            file.write_text("\n".join(["bind 127.0.0.1", f"port {self.port}", *self.options, ""]))
        command = [find_server(), str(file), "--sentinel", "--dir", str(self.directory)]
        self.process = Process(command, self.directory / "sentinel.log")
        self.process.wait_for_output("+monitor")

    def primary_port(self) -> int:
        return int(self.client.execute_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", MASTER_NAME)[1])


class SentinelGroup:
    """`options` are command-line words for the primary and its replicas."""

    def __init__(
        self, directory: Path, *options: str, replicas: int = 1, sentinels: int = 3, down_after_ms: int = 1000
    ) -> None:
        first = Valkey(directory / "node-0", *QUICK_SYNC, *options)
        follow = (*QUICK_SYNC, *options, "--replicaof", "127.0.0.1", str(first.port))
        self.nodes = [first, *(Valkey(directory / f"node-{n + 1}", *follow) for n in range(replicas))]
        lines = (
            f"sentinel monitor {MASTER_NAME} 127.0.0.1 {first.port} {sentinels // 2 + 1}",
            f"sentinel down-after-milliseconds {MASTER_NAME} {down_after_ms}",
            f"sentinel failover-timeout {MASTER_NAME} 3000",
        )
        self.sentinels = [Sentinel(directory / f"sentinel-{n}", *lines) for n in range(sentinels)]
        self.url = ";".join(f"sentinel://127.0.0.1:{sentinel.port}/0" for sentinel in self.sentinels)
        self.transport_options: dict[str, Any] = {"master_name": MASTER_NAME}

    def start(self) -> None:
        for node in self.nodes:
            node.start()
        # Sentinels ask for the list of replicas at once, and then only every ten seconds.
        wait_for(lambda: all(map(is_in_sync, self.nodes[1:])), "the replicas to sync")
        for sentinel in self.sentinels:
            sentinel.start()
        wait_for(self.is_whole, "the sentinels to find each other")

    @property
    def primary(self) -> Valkey:
        """As the last sentinel that runs sees it."""
        port = next(each for each in reversed(self.sentinels) if each.process.running).primary_port()
        return next(node for node in self.nodes if node.port == port)

    def is_whole(self) -> bool:
        """Whether it could fail over now."""
        with suppress(RedisError):
            primary = self.primary
            return all(is_in_sync(node) for node in self.nodes if node is not primary) and all(
                self._sees_all(sentinel, primary) for sentinel in self.sentinels
            )
        return False

    def revive(self, node: Valkey) -> None:
        """Start a node again, as a replica if another has taken its place."""
        primary = self.primary
        node.options = without_replicaof(node.options)
        if primary is not node:
            node.options += ("--replicaof", "127.0.0.1", str(primary.port))
        node.start()

    def kill(self) -> None:
        for server in (*self.sentinels, *self.nodes):
            server.kill()

    def _sees_all(self, sentinel: Sentinel, primary: Valkey) -> bool:
        master: Any = sentinel.client.sentinel_master(MASTER_NAME, return_responses=True)
        replicas: Any = sentinel.client.sentinel_slaves(MASTER_NAME)
        fit = [each for each in replicas if each["flags"] == "slave" and each["master-link-status"] == "ok"]
        found = master["port"], master["flags"], master["num-other-sentinels"], len(fit)
        return found == (primary.port, "master", len(self.sentinels) - 1, len(self.nodes) - 1)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


def is_in_sync(replica: Valkey) -> bool:
    info: Any = replica.client.info("replication")
    return bool(info.get("master_link_status") == "up")


def without_replicaof(options: Sequence[str]) -> tuple[str, ...]:
    return tuple(options[: options.index("--replicaof")] if "--replicaof" in options else options)
