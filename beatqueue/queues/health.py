"""Whether the server is fit to hold tasks."""

from collections.abc import Iterator

from beatqueue.broker.durability import Facts, find_blocker, find_flaws
from beatqueue.queues.records import Risk, ServerHealth

WARN_AT_PERCENT = 75
SEVERE_AT_PERCENT = 90
MEBIBYTE = 2**20


def health_of(facts: Facts | None) -> ServerHealth:
    if facts is None:
        risks = tuple(Risk("server", flaw.problem, flaw.fix, severe=False) for flaw in find_flaws(None))
        return ServerHealth(None, None, None, None, None, None, risks)
    return ServerHealth(
        product=facts.product,
        version=facts.version,
        policy=facts.policy,
        aof=facts.aof,
        used_bytes=facts.used_bytes,
        limit_bytes=facts.limit_bytes or None,
        risks=tuple(_find_risks(facts)),
    )


def describe_memory(facts: Facts) -> str:
    used = f"{facts.used_bytes / MEBIBYTE:,.1f} MiB"
    if not facts.limit_bytes:
        return f"{used} used, with no limit."
    return f"{used} of {facts.limit_bytes / MEBIBYTE:,.1f} MiB used ({_percent_used(facts)}%)."


def set_memory_command(facts: Facts, size: str) -> str:
    return f"`{facts.cli} CONFIG SET maxmemory {size}`"


def _find_risks(facts: Facts) -> Iterator[Risk]:
    if blocker := find_blocker(facts):
        yield Risk("server", blocker.problem, blocker.fix, severe=True)
    for flaw in find_flaws(facts._replace(aof=True)):
        yield Risk("eviction", flaw.problem, flaw.fix, severe=flaw.evicts_tasks)
    if facts.policy is None:
        fix = "Ask its provider to confirm that it is noeviction."
        yield Risk("eviction", "The server does not report its maxmemory-policy.", fix, severe=False)
    for flaw in find_flaws(facts._replace(policy="noeviction")):
        yield Risk("persistence", flaw.problem, flaw.fix, severe=True)
    if facts.aof is None:
        fix = "Ask its provider to confirm that writes survive a restart."
        yield Risk("persistence", "The server does not report whether AOF is on.", fix, severe=False)
    if (percent := _percent_used(facts)) >= WARN_AT_PERCENT:
        command = set_memory_command(facts, f"{2 * facts.used_bytes // MEBIBYTE + 1}mb")
        problem = f"{describe_memory(facts)} Sends fail once it is full."
        yield Risk(
            "memory",
            problem,
            f"Let workers drain the queues, or run {command}.",
            percent >= SEVERE_AT_PERCENT,
        )


def _percent_used(facts: Facts) -> int:
    return 100 * facts.used_bytes // facts.limit_bytes if facts.limit_bytes else 0
