"""The command line of the chaos run."""

import shutil
import signal
import tempfile
import time
from fnmatch import fnmatch
from pathlib import Path

import click

from beatqueue.cli.output import print_json
from beatqueue.transport.transport import TRANSPORT_PATH
from chaos.faults import KINDS
from chaos.fleet import POOL_PATH
from chaos.plan import Plan
from chaos.run import Outcome, Run
from chaos.topologies import TOPOLOGIES

POOLS = ("prefork", "solo", "threads", "gevent", POOL_PATH)
CHILDLESS_POOLS = ("solo", "threads", "gevent", "eventlet")
TRANSPORTS = {"beatqueue": TRANSPORT_PATH, "stock": "redis"}
EXAMPLES_SHOWN = 10
FAULTS_HELP = f"Faults: {', '.join(KINDS)}." + "".join(
    f" On {name} also: {', '.join(kind.faults)}." for name, kind in TOPOLOGIES.items() if kind.faults
)


def choose_kinds(
    patterns: tuple[str, ...], pools: tuple[str, ...], transport: str, topology: str
) -> tuple[str, ...]:
    absent = {"child": set(pools) <= set(CHILDLESS_POOLS), "keeper": transport == "stock"}
    possible = [kind for kind in KINDS if not absent.get(kind.partition("-")[2])]
    possible += TOPOLOGIES[topology].faults
    for pattern in patterns:
        if not any(fnmatch(kind, pattern) for kind in possible):
            raise click.UsageError(f"No fault matches {pattern!r}. This run can have: {', '.join(possible)}.")
    return tuple(kind for kind in possible if any(fnmatch(kind, pattern) for pattern in patterns or ["*"]))


def report(outcome: Outcome) -> None:
    kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(outcome.faults.items()))
    click.echo(f"{outcome.faults.total():>11,}  faults: {kinds or 'none'}")
    for name, count in outcome.audit.counts.items():
        click.echo(f"{count:>11,}  {name}")
    for name, numbers in outcome.audit.breaches.items():
        examples = f", such as {numbers[:EXAMPLES_SHOWN]}" if numbers else ""
        click.echo(f"{len(numbers):>11,}  {name}{examples}")
    wrong = set(map(str, outcome.audit.breaches["dead for a wrong reason"][:EXAMPLES_SHOWN]))
    for letter in outcome.letters:
        if letter.task_id in wrong:
            click.echo(f"Task {letter.task_id} died on {letter.worker} as {letter.reason}: {letter.error}")
    for complaint in outcome.complaints:
        click.echo(complaint)


@click.command(context_settings={"show_default": True}, epilog=FAULTS_HELP)
@click.option("-n", "--tasks", type=click.IntRange(1, 100_000_000), default=1_000_000)
@click.option("-f", "--faults", type=click.IntRange(min=0), default=200)
@click.option("-s", "--seed", type=int, default=1)
@click.option(
    "-P", "--pool", "pools", multiple=True, default=POOLS, help="One worker for each. Repeat for more."
)
@click.option("--topology", type=click.Choice(TOPOLOGIES), default="single")
@click.option("--transport", type=click.Choice(TRANSPORTS), default="beatqueue")
@click.option("--lease", type=click.FloatRange(min=0.5), default=2.0, help="In seconds.")
@click.option("--patience", type=click.FloatRange(min=1), help="Idle seconds before giving up on tasks.")
@click.option(
    "--only", "patterns", multiple=True, help="A fault, or a pattern such as 'kill-*'. Repeat for more."
)
@click.option("--json", "as_json", is_flag=True, help="Print the counts as JSON.")
def main(
    tasks: int,
    faults: int,
    seed: int,
    pools: tuple[str, ...],
    topology: str,
    transport: str,
    lease: float,
    patience: float | None,
    patterns: tuple[str, ...],
    as_json: bool,
) -> None:
    """Run tasks on real workers and a real Valkey, break things meanwhile, and account for every task.

    It passes only if each task succeeded or is a dead letter for a right reason, no early-ack task
    started twice, none started ahead of its time, and no worker crashed or hung by itself.

    On beatqueue's transport, 3% of the tasks share keyed concurrency limits, which only a frozen or dead
    worker's runs may exceed. About 1.5% more are sent through the outbox by a process that is often killed:
    each committed one must be sent once, and no other at all.
    """
    if (topology, transport) == ("cluster", "stock"):
        raise click.UsageError("Stock Celery cannot run on a cluster.")
    if transport == "stock":
        pools = tuple(pool for pool in pools if pool != POOL_PATH)
    kinds = choose_kinds(patterns, pools, transport, topology)
    plan = Plan(
        tasks, faults, seed, pools, topology, TRANSPORTS[transport], lease, kinds, patience or 4 * lease + 20
    )
    directory, started = Path(tempfile.mkdtemp(prefix="beatqueue-chaos-")), time.monotonic()
    # So that the servers and workers are ended too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    def log(text: str) -> None:
        click.echo(f"{time.strftime('%X')} {text}", err=True)

    log(f"Logs are in {directory}, and are kept if the run fails.")
    outcome = Run(plan, directory, log).execute()
    if as_json:
        print_json({"faults": outcome.faults, "complaints": outcome.complaints, **vars(outcome.audit)})
    else:
        report(outcome)
    log(
        f"{'Passed' if outcome.passed else 'FAILED'} in {time.monotonic() - started:.0f} s, with seed {seed}."
    )
    if not outcome.passed:
        raise SystemExit(1)
    shutil.rmtree(directory)


if __name__ == "__main__":
    main()
