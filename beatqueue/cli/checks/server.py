"""Whether the server is fit to hold tasks."""

from collections.abc import Iterator

from beatqueue.broker import census, delays, stock
from beatqueue.broker.errors import BrokerError, Unavailable
from beatqueue.cli.checks.findings import Finding, Patient
from beatqueue.cli.text import counted, show
from beatqueue.queues.health import describe_memory, health_of, set_memory_command


def check_health(patient: Patient) -> Iterator[Finding]:
    if patient.server is None:
        return
    facts, risks = patient.facts, health_of(patient.facts).risks
    for risk in risks:
        yield Finding("risk" if risk.severe else "warning", risk.topic, risk.problem, risk.fix)
    if facts is None:
        return
    memory = Finding("ok", "memory", describe_memory(facts))
    if not facts.limit_bytes:
        text = f"{memory.text} A backlog can grow until the system kills the server."
        fix = f"Run {set_memory_command(facts, '<size>')}, with about half of the machine's memory."
        memory = Finding("note", "memory", text, fix)
    sound = [
        Finding("ok", "server", f"{facts.product} {facts.version} at {patient.server.address}."),
        Finding("ok", "eviction", "maxmemory-policy is noeviction."),
        Finding("ok", "persistence", "AOF is on."),
        memory,
    ]
    yield from (finding for finding in sound if all(risk.topic != finding.topic for risk in risks))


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
