"""Whether the server is fit to hold tasks."""

from collections.abc import Iterator

from beatqueue.broker import census, delays, stock
from beatqueue.broker.durability import find_blocker, find_flaws
from beatqueue.broker.errors import BrokerError, Unavailable
from beatqueue.cli.checks.findings import Finding, Level, Patient
from beatqueue.cli.text import counted, show

WARN_AT_PERCENT = 75
RISK_AT_PERCENT = 90
MEBIBYTE = 2**20


def check_version(patient: Patient) -> Iterator[Finding]:
    if patient.server is None:
        return
    if (facts := patient.facts) is None:
        yield from (Finding("warning", "server", flaw.problem, flaw.fix) for flaw in find_flaws(None))
    elif blocker := find_blocker(facts):
        yield Finding("risk", "server", blocker.problem, blocker.fix)
    else:
        yield Finding("ok", "server", f"{facts.product} {facts.version} at {patient.server.address}.")


def check_access(patient: Patient) -> Iterator[Finding]:
    if (server := patient.server) is None:
        return
    if patient.facts is not None and b"role:slave" in server.call("INFO", "replication"):
        yield Finding("risk", "server", "It is a read-only replica.", "Point broker_url at the primary.")
    try:
        server.call("EVAL", "return 1", 0)
    except Unavailable:
        raise
    except BrokerError as error:
        fix = "Let this user run scripts (ACL SETUSER <user> +@scripting)."
        yield Finding("risk", "server", f"beatqueue needs Lua scripts. {error}", fix)


def check_eviction(patient: Patient) -> Iterator[Finding]:
    if (facts := patient.facts) is None:
        return
    for flaw in find_flaws(facts._replace(aof=True)):
        yield Finding("risk" if flaw.evicts_tasks else "warning", "eviction", flaw.problem, flaw.fix)
    if facts.policy == "noeviction":
        yield Finding("ok", "eviction", "maxmemory-policy is noeviction.")
    elif facts.policy is None:
        fix = "Ask its provider to confirm that it is noeviction."
        yield Finding("warning", "eviction", "The server does not report its maxmemory-policy.", fix)


def check_persistence(patient: Patient) -> Iterator[Finding]:
    if (facts := patient.facts) is None:
        return
    for flaw in find_flaws(facts._replace(policy="noeviction")):
        yield Finding("risk", "persistence", flaw.problem, flaw.fix)
    if facts.aof:
        yield Finding("ok", "persistence", "AOF is on.")
    elif facts.aof is None:
        fix = "Ask its provider to confirm that writes survive a restart."
        yield Finding("warning", "persistence", "The server does not report whether AOF is on.", fix)


def check_memory(patient: Patient) -> Iterator[Finding]:
    if (facts := patient.facts) is None:
        return
    used, command = (
        f"{facts.used_bytes / MEBIBYTE:,.1f} MiB",
        f"{facts.product.lower()}-cli CONFIG SET maxmemory",
    )
    if not facts.limit_bytes:
        text = f"{used} used, with no limit. A backlog can grow until the system kills the server."
        yield Finding(
            "note", "memory", text, f"Run `{command} <size>`, with about half of the machine's memory."
        )
        return
    percent = 100 * facts.used_bytes // facts.limit_bytes
    text = f"{used} of {facts.limit_bytes / MEBIBYTE:,.1f} MiB used ({percent}%)."
    if percent < WARN_AT_PERCENT:
        yield Finding("ok", "memory", text)
        return
    fix = f"Let workers drain the queues, or run `{command} {2 * facts.used_bytes // MEBIBYTE + 1}mb`."
    level: Level = "risk" if percent >= RISK_AT_PERCENT else "warning"
    yield Finding(level, "memory", f"{text} Sends fail once it is full.", fix)


def check_stranded_tasks(patient: Patient) -> Iterator[Finding]:
    if (server := patient.server) is None:
        return
    if paused := sorted(census.paused_queues(server)):
        yield Finding("warning", "queues", f"Paused: {show(paused)}.", "Run `beatqueue queues resume --all`.")
    waiting = sum(delays.count_delayed(server, lane) for lane in delays.waiting_lanes(server))
    if waiting and not server.call("ZCOUNT", server.keys.promoters, server.now(), "+inf"):
        text = f"No beatqueue worker or scheduler is alive to release {counted(waiting, 'delayed task')}."
        yield Finding(
            "warning", "queues", text, "Start one or, to return to stock, run `beatqueue rollback`."
        )
    if held := stock.count_unacked(server):
        seconds = server.options.visibility_timeout
        text = f"Stock workers hold {counted(held, 'task')}. If one is killed, its tasks wait {seconds:g} s."
        yield Finding("note", "queues", text, "Stop stock workers with TERM, so that they hand theirs back.")
