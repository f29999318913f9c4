"""What needs attention, in words. Pure functions of what was read."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta

from beatqueue.client.wire import Concern, Health
from beatqueue.phrases import counted, show_duration
from beatqueue.queues.records import Depth, ErrorGroup, ServerHealth, Worker
from beatqueue.schedule.refusals import Refusal
from beatqueue.schedule.views import Schedule

LATE_SLOT = timedelta(seconds=10)
LATE_TASK = timedelta(minutes=1)
VERY_LATE_TASK = timedelta(minutes=15)


def of_outages(health: Health) -> Iterator[Concern]:
    if problem := health.broker_problem:
        yield Concern(topic="broker_away", severe=True, title="The broker is away", detail=problem)
    if problem := health.database_problem:
        title = "The database is away, so schedules show their last known state"
        yield Concern(topic="database_away", severe=True, title=title, detail=problem)


def of_schedulers(health: Health, jobs: Mapping[str, int]) -> Iterator[Concern]:
    lag, active = timedelta(seconds=health.lag_seconds or 0), jobs["idle"] + jobs["running"]
    if active and not health.has_live_scheduler and health.status != "down":
        detail = f"It has {counted(active, 'schedule')} to send. Run `celery beat -S beatqueue:Scheduler`."
        yield Concern(topic="no_scheduler", severe=True, title="No scheduler is running", detail=detail)
    elif lag > LATE_SLOT:
        detail = "A slot is due and has not been sent. The schedulers' logs say why."
        yield Concern(
            topic="scheduler_late",
            severe=True,
            title=f"Schedules are {show_duration(lag)} late",
            detail=detail,
        )


def of_failing(jobs: Sequence[Schedule], total: int) -> Iterator[Concern]:
    for job in jobs:
        yield Concern(
            topic="failing_job",
            severe=job.enabled,
            title=f"{job.name} is failing" if job.enabled else f"{job.name} failed, and is {job.state}",
            detail=job.last_error or f"Its latest run: {job.last_outcome}.",
            since=job.failing_since,
            job=job.id,
        )
    if (others := total - len(jobs)) > 0:
        yield Concern(
            topic="failing_job", severe=True, title=f"{counted(others, 'more job')} failing", detail=""
        )


def of_refusals(refusals: Sequence[Refusal], most: int) -> Iterator[Concern]:
    for one in refusals[:most]:
        title = f"{one.id} is refused, and does not run" if one.kind == "job" else f"{one.id} failed to load"
        yield Concern(topic="refused_job", severe=True, title=title, detail=one.reason)
    if others := len(refusals[most:]):
        yield Concern(
            topic="refused_job", severe=True, title=f"{counted(others, 'more job')} refused", detail=""
        )


def of_queues(depths: Sequence[Depth], workers: Sequence[Worker], has_switched: bool) -> Iterator[Concern]:
    """Stock workers cannot be seen, so an app that has not switched is never said to lack one."""
    if has_switched and not workers and not any(depth.prefetched for depth in depths):
        waiting = sum(depth.ready for depth in depths)
        detail = f"{counted(waiting, 'task')} waiting. Start one with `celery worker`."
        yield Concern(topic="no_worker", severe=waiting > 0, title="No worker is running", detail=detail)
    for depth in depths:
        yield from _of_queue(depth, is_unserved=has_switched and not (depth.consumers or depth.prefetched))


def _of_queue(depth: Depth, is_unserved: bool) -> Iterator[Concern]:
    name, age = depth.queue, depth.oldest_age or timedelta()
    waiting = f"{counted(depth.ready, 'task')} waiting" + (
        f", the oldest for {show_duration(age)}." if age else "."
    )
    if depth.paused:
        yield Concern(
            topic="queue_paused", severe=False, title=f"Queue {name} is paused", detail=waiting, queue=name
        )
    elif is_unserved and depth.ready:
        detail = f"{waiting} Start a worker with `--queues {name}`."
        yield Concern(
            topic="no_consumer", severe=True, title=f"Queue {name} has no worker", detail=detail, queue=name
        )
    elif age > LATE_TASK:
        advice = (
            "It has a limit, which may be too tight." if depth.limit else "Its workers are not keeping up."
        )
        yield Concern(
            topic="queue_late",
            severe=age > VERY_LATE_TASK,
            title=f"Queue {name} is {show_duration(age)} behind",
            detail=f"{counted(depth.ready, 'task')} waiting, {depth.running:,} running. {advice}",
            queue=name,
        )
    if depth.orphaned:
        title = f"A lost worker holds {counted(depth.orphaned, 'task')} of {name}"
        detail = "Any live worker or scheduler recovers them within seconds."
        yield Concern(topic="orphaned_tasks", severe=False, title=title, detail=detail, queue=name)


def of_server(server: ServerHealth) -> Iterator[Concern]:
    for risk in server.risks:
        yield Concern(
            topic="unsafe_server", severe=risk.severe, title=risk.problem.rstrip("."), detail=risk.fix
        )


def of_dead(named: Sequence[ErrorGroup], others: Sequence[ErrorGroup]) -> Iterator[Concern]:
    for group in named:
        yield Concern(
            topic="dead_letters",
            severe=False,
            title=f"{counted(group.count, 'dead letter')} of {group.task or 'an unreadable task'}",
            detail=group.error,
            since=group.first_at,
            group=group.key,
            reason=group.reason,
        )
    if others:
        title = f"{counted(sum(group.count for group in others), 'more dead letter')}"
        yield Concern(
            topic="dead_letters",
            severe=False,
            title=title,
            detail=f"With {counted(len(others), 'other error')}.",
        )
