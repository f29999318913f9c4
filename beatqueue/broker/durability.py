"""Whether the server is fit to hold tasks. Read from INFO, since hosted services block CONFIG."""

import logging
from typing import NamedTuple

from beatqueue.broker.errors import BrokerError, Unavailable, UnsafeServer
from beatqueue.broker.server import Server

logger = logging.getLogger(__name__)

OLDEST_VERSION = (7, 0)
_MAKE_IT_LAST = "and put the same in the server's configuration file or parameter group"


class Facts(NamedTuple):
    product: str
    version: str
    policy: str | None
    used_bytes: int
    limit_bytes: int
    aof: bool | None
    cluster: bool
    # On Cluster, the options of the command line client that reach this node.
    node: str = ""

    @property
    def cli(self) -> str:
        return f"{self.product.lower()}-cli{self.node}"

    def __str__(self) -> str:
        aof = {True: "on", False: "off", None: "not reported"}[self.aof]
        kind = f"{self.product} {self.version}{' Cluster' if self.cluster else ''}"
        return f"{kind}, maxmemory-policy {self.policy or 'not reported'}, AOF {aof}"


class Flaw(NamedTuple):
    problem: str
    fix: str
    evicts_tasks: bool = False

    def __str__(self) -> str:
        return f"{self.problem} {self.fix}"


def read_facts(server: Server) -> Facts | None:
    """None if the server will not say. On Cluster, those of the primary that is worst off."""
    if len(server.shards) == 1:
        return _read_facts(server)
    server.call("PING")
    return max((_read_facts(shards[0]) for shards in server.by_node().values()), key=_gravity)


def _gravity(facts: Facts | None) -> tuple[float, ...]:
    flaws = find_flaws(facts)
    fullness = facts.used_bytes / facts.limit_bytes if facts and facts.limit_bytes else 0
    return bool(facts and find_blocker(facts)), any(flaw.evicts_tasks for flaw in flaws), len(flaws), fullness


def _read_facts(server: Server) -> Facts | None:
    try:
        reply, node = server.borrow(lambda link: (link.call("INFO"), link.node))
    except Unavailable:
        raise
    except BrokerError:
        return None
    info = dict(line.split(":", 1) for line in reply.decode(errors="replace").splitlines() if ":" in line)
    return Facts(
        product="Valkey" if "valkey_version" in info else "Redis",
        version=info.get("valkey_version") or info.get("redis_version", "unknown"),
        policy=info.get("maxmemory_policy"),
        used_bytes=int(info.get("used_memory", 0)),
        limit_bytes=int(info.get("maxmemory", 0)),
        aof=info["aof_enabled"] == "1" if "aof_enabled" in info else None,
        cluster=info.get("cluster_enabled") == "1",
        node=f" -h {node.host} -p {node.port}" if info.get("cluster_enabled") == "1" else "",
    )


def find_blocker(facts: Facts) -> Flaw | None:
    """A reason why beatqueue cannot run on this server at all."""
    version = tuple(int(part) for part in facts.version.split(".")[:2] if part.isdecimal())
    if version and version < OLDEST_VERSION:
        return Flaw(f"{facts.product} {facts.version} is too old.", "Upgrade to Valkey 7.2+ or Redis 7.0+.")
    return None


def find_flaws(facts: Facts | None) -> list[Flaw]:
    if facts is None:
        problem = "The server refused INFO, so its eviction policy and AOF were not checked."
        return [Flaw(problem, "Allow INFO for this user (ACL SETUSER <user> +info).")]
    flaws = []
    cli = facts.cli
    if facts.policy not in ("noeviction", None):
        evicts = facts.policy.startswith("allkeys") and facts.limit_bytes > 0
        if evicts:
            effect = "the server deletes queued tasks when its memory is full"
        elif facts.policy.startswith("allkeys"):
            effect = "the server will delete queued tasks if it is ever given a memory limit"
        else:
            effect = "task results can be evicted, though queued tasks cannot"
        fix = f"Run `{cli} CONFIG SET maxmemory-policy noeviction`, {_MAKE_IT_LAST}."
        flaws.append(Flaw(f"maxmemory-policy is {facts.policy}: {effect}.", fix, evicts))
    if facts.aof is False:
        problem = "AOF is off: a restart of the server loses every task queued since its last snapshot."
        flaws.append(Flaw(problem, f"Run `{cli} CONFIG SET appendonly yes`, {_MAKE_IT_LAST}."))
    return flaws


def enforce(server: Server) -> Facts | None:
    """Warn or raise `UnsafeServer`, as the `durability` option says."""
    facts, level = read_facts(server), server.options.durability
    if facts is not None and (blocker := find_blocker(facts)):
        raise UnsafeServer(f"beatqueue will not start on {server.address}. {blocker}")
    flaws = [] if level == "off" else find_flaws(facts)
    found = " ".join(map(str, flaws))
    if any(level == "strict" or flaw.evicts_tasks for flaw in flaws):
        raise UnsafeServer(
            f"beatqueue will not start on {server.address}. {found} "
            "To accept the risk instead, set broker_transport_options['durability'] to 'off'."
        )
    if flaws:
        logger.warning("beatqueue found a risk on %s. %s", server.address, found)
    return facts
