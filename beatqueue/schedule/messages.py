"""The one way that a run becomes a task message, whether a slot or a person started it."""

from functools import lru_cache
from typing import Any

from celery.beat import BeatLazyFunc

from beatqueue.schedule.clock import to_datetime
from beatqueue.schedule.jobs import Job
from beatqueue.schedule.names import REPORT_HEADER, SLOT_HEADER, RunId, lock_name, task_id
from beatqueue.schedule.shortcuts import Shortcut, find_shortcut
from beatqueue.tasks.celery_internals import batch_of

type Arguments = tuple[list[Any], dict[str, Any]]


def arguments_of(job: Job) -> Arguments:
    """Runs the app's own code, which may raise anything."""
    return list(map(_evaluated, job.args)), {name: _evaluated(value) for name, value in job.kwargs.items()}


class Messenger:
    """Make one for each batch. It remembers what it worked out about each task, and the app may change."""

    def __init__(self, app: Any, namespace: str, producer: Any = None) -> None:
        self._app = app
        self._namespace = namespace
        self._producer = producer
        self._batch = producer and batch_of(producer)
        self._seen: set[tuple[str, str]] = set()
        self._shortcuts: dict[tuple[str, str], Shortcut | None] = {}

    def publish(self, job: Job, run: RunId, arguments: Arguments) -> None:
        options = dict(job.options)
        own_id = options.pop("task_id", None)
        run_id = own_id if own_id and not run.manual else task_id(*run)
        headers = {
            **(options.pop("headers", None) or {}),
            "celery_beat_task": True,
            SLOT_HEADER: _iso(run.slot),
            REPORT_HEADER: self._namespace,
        }
        if not job.traits.overlap:
            lock = lock_name(self._namespace, run.key)
            headers["beatqueue_unique"] = {"key": lock, "until": "finished"}
        if self._batch is not None and (shortcut := self._shortcut(job.task, options)):
            shortcut(run_id, *arguments, headers)
            return
        # kombu's own retry could repeat a message. The claim is the retry.
        options = {
            "retry": False,
            **options,
            "task_id": run_id,
            "headers": headers,
            "producer": self._producer,
        }
        if task := self._app.tasks.get(job.task):
            task.apply_async(*arguments, **options)
        else:
            self._app.send_task(job.task, *arguments, **options)

    def _shortcut(self, name: str, options: dict[str, Any]) -> Shortcut | None:
        """From a task's second run in the batch on, since a template costs more to make than one message."""
        if (key := (name, repr(options))) not in self._seen:
            self._seen.add(key)
            return None
        if key not in self._shortcuts:
            self._shortcuts[key] = find_shortcut(self._app, name, options, self._producer)
        return self._shortcuts[key]


def _evaluated(value: Any) -> Any:
    return value() if isinstance(value, BeatLazyFunc) else value


@lru_cache(maxsize=16)
def _iso(slot: int) -> str:
    return to_datetime(slot).isoformat()
