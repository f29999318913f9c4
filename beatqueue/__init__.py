"""A Celery broker on Valkey that loses no task, and a scheduler that runs as many replicas."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from beatqueue.app.app import Celery, Loader
    from beatqueue.queues.filters import DeadFilter, TaskFilter
    from beatqueue.queues.queues import Queues
    from beatqueue.schedule.api.schedules import Schedules
    from beatqueue.schedule.crons.context import CronContext
    from beatqueue.schedule.crons.decorator import cron
    from beatqueue.schedule.scheduler import Scheduler
    from beatqueue.schedule.timetables import next_runs
    from beatqueue.tasks.decorator import task
    from beatqueue.tasks.errors import PayloadError, PermanentError
    from beatqueue.worker.activation import Transport
    from beatqueue.worker.pool.pool import Pool

# Imported on first use, so that a web process loads no SQLAlchemy and the keeper no Celery.
_HOMES = {
    "Celery": "beatqueue.app.app",
    "cron": "beatqueue.schedule.crons.decorator",
    "CronContext": "beatqueue.schedule.crons.context",
    "DeadFilter": "beatqueue.queues.filters",
    "Loader": "beatqueue.app.app",
    "next_runs": "beatqueue.schedule.timetables",
    "PayloadError": "beatqueue.tasks.errors",
    "PermanentError": "beatqueue.tasks.errors",
    "Pool": "beatqueue.worker.pool.pool",
    "Queues": "beatqueue.queues.queues",
    "Scheduler": "beatqueue.schedule.scheduler",
    "Schedules": "beatqueue.schedule.api.schedules",
    "task": "beatqueue.tasks.decorator",
    "TaskFilter": "beatqueue.queues.filters",
    "Transport": "beatqueue.worker.activation",
}

__all__ = [
    "Celery",
    "CronContext",
    "DeadFilter",
    "Loader",
    "PayloadError",
    "PermanentError",
    "Pool",
    "Queues",
    "Scheduler",
    "Schedules",
    "TaskFilter",
    "Transport",
    "cron",
    "next_runs",
    "task",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'beatqueue' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_HOMES[name]), name)
    import_module("beatqueue.telemetry.activation").install()
    return value


def __dir__() -> list[str]:
    return list(__all__)
