"""Prometheus metrics. They are read from the broker and the database, so every process gives the same."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict

from beatqueue.admin import survey
from beatqueue.admin.desk import Desk
from beatqueue.admin.errors import BROKER_TROUBLE, DATABASE_TROUBLE
from beatqueue.broker.errors import ConfigurationError
from beatqueue.queues.records import Depth

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_STATES = ("ready", "delayed", "running", "prefetched", "orphaned", "dead")
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

type Sample = tuple[Mapping[str, str], float | None]


def exposition(desk: Desk) -> str:
    health = survey.health(desk)
    families = [
        _single("broker_up", "Whether the broker answers.", health.broker_problem is None),
        _single("database_up", "Whether the scheduler's database answers.", health.database_problem is None),
        _single("scheduler_up", "Whether a scheduler is alive.", health.has_live_scheduler),
        _single("scheduler_lag_seconds", "How long the oldest due slot has waited.", health.lag_seconds),
    ]
    if health.broker_problem is None:
        with suppress(ConfigurationError, *BROKER_TROUBLE):
            families += list(_of_queues(desk))
    if health.database_problem is None:
        with suppress(*DATABASE_TROUBLE):
            families += [_single("schedulers", "Live schedulers.", len(health.schedulers)), *_of_jobs(desk)]
    return "".join(families)


def _of_queues(desk: Desk) -> Iterator[str]:
    depths, server = desk.queues.depths(), desk.queues.server()

    def by_queue(values: Iterable[float]) -> list[Sample]:
        return [({"queue": depth.queue}, value) for depth, value in zip(depths, values, strict=True)]

    yield _family(
        "queue_tasks",
        "Tasks by state.",
        (
            ({"queue": depth.queue, "state": state}, getattr(depth, state))
            for depth in depths
            for state in _STATES
        ),
    )
    yield _family(
        "queue_demand", "Tasks that need a worker now. Scale on this.", by_queue(map(_demand, depths))
    )
    yield _family("queue_oldest_age_seconds", "How long the oldest ready task has waited.", map(_age, depths))
    yield _family(
        "queue_consumers", "Live beatqueue consumers.", by_queue(depth.consumers for depth in depths)
    )
    yield _family("queue_paused", "Whether it is paused.", by_queue(depth.paused for depth in depths))
    yield _family(
        "dead_letters_trimmed_total", "Dropped by their bounds.", by_queue(depth.trimmed for depth in depths)
    )
    yield _family(
        "tasks_ended_total",
        "Runs that completed, were retried or became dead letters.",
        (
            ({"queue": counts.queue, "outcome": outcome}, count)
            for counts in desk.queues.throughput(1)
            for outcome, count in asdict(counts.ever).items()
        ),
    )
    yield _single("workers", "Live beatqueue workers.", len(desk.queues.workers()))
    yield _single("broker_memory_used_bytes", "The server's memory in use.", server.used_bytes)
    yield _single(
        "broker_memory_limit_bytes", "The server's memory limit, if it has one.", server.limit_bytes
    )


def _of_jobs(desk: Desk) -> Iterator[str]:
    counts = desk.schedules.counts()
    states = (
        ({"state": state}, count) for state, count in counts.items() if state not in ("total", "failing")
    )
    yield _family("schedules", "Schedules by state.", states)
    yield _single("schedules_failing", "Schedules whose latest run failed.", counts["failing"])
    yield _single("schedules_rejected", "Jobs and files that were refused.", len(desk.schedules.refused()))


def _demand(depth: Depth) -> int:
    """More workers would not drain a paused queue, and none may be taken from tasks that run."""
    return depth.running + depth.prefetched + (0 if depth.paused else depth.ready + depth.orphaned)


def _age(depth: Depth) -> Sample:
    """Unknown if only stock producers have sent to it."""
    seconds = None if depth.oldest_age is None else depth.oldest_age.total_seconds()
    return {"queue": depth.queue}, seconds if depth.ready else 0


def _single(name: str, meaning: str, value: float | None) -> str:
    return _family(name, meaning, [({}, value)])


def _family(name: str, meaning: str, samples: Iterable[Sample]) -> str:
    name = f"beatqueue_{name}"
    lines = [f"# HELP {name} {meaning}", f"# TYPE {name} {'counter' if name.endswith('_total') else 'gauge'}"]
    for labels, value in samples:
        if value is not None:
            pairs = ",".join(f'{label}="{text.translate(_ESCAPES)}"' for label, text in labels.items())
            lines.append(f"{name}{{{pairs}}} {+value}" if pairs else f"{name} {+value}")
    return "\n".join(lines) + "\n"
