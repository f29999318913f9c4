"""A Celery broker on Valkey that loses no task, and a scheduler that runs as many replicas."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from beatqueue.app.app import Celery, Loader
    from beatqueue.queues.filters import DeadFilter, TaskFilter
    from beatqueue.queues.queues import Queues
    from beatqueue.schedule.scheduler import Scheduler
    from beatqueue.tasks.decorator import task
    from beatqueue.tasks.errors import PayloadError, PermanentError
    from beatqueue.worker.activation import Transport

# Imported on first use, so that a web process loads no SQLAlchemy and the keeper no Celery.
_HOMES = {
    "DeadFilter": "beatqueue.queues.filters",
    "TaskFilter": "beatqueue.queues.filters",
    "Queues": "beatqueue.queues.queues",
    "Celery": "beatqueue.app.app",
    "Loader": "beatqueue.app.app",
    "PayloadError": "beatqueue.tasks.errors",
    "PermanentError": "beatqueue.tasks.errors",
    "Scheduler": "beatqueue.schedule.scheduler",
    "task": "beatqueue.tasks.decorator",
    "Transport": "beatqueue.worker.activation",
}

__all__ = [
    "Celery",
    "DeadFilter",
    "Loader",
    "PayloadError",
    "PermanentError",
    "Queues",
    "Scheduler",
    "TaskFilter",
    "Transport",
    "task",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'beatqueue' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return list(__all__)
