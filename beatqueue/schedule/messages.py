"""The one way that a run becomes a task message, whether a slot or a person started it."""

from functools import lru_cache
from typing import Any

from celery.beat import BeatLazyFunc

from beatqueue.schedule.clock import to_datetime
from beatqueue.schedule.jobs import Job
from beatqueue.schedule.names import REPORT_HEADER, SLOT_HEADER, RunId, name_at_broker, task_id

type Arguments = tuple[list[Any], dict[str, Any]]


def arguments_of(job: Job) -> Arguments:
    """Runs the app's own code, which may raise anything."""
    return list(map(_evaluated, job.args)), {name: _evaluated(value) for name, value in job.kwargs.items()}


def publish(app: Any, namespace: str, job: Job, run: RunId, arguments: Arguments, **options: Any) -> None:
    # kombu's own retry could repeat a message. The claim is the retry.
    options = {"task_id": task_id(*run), "retry": False, **job.options, **options}
    headers = options["headers"] = {
        **(options.get("headers") or {}),
        "celery_beat_task": True,
        SLOT_HEADER: _iso(run.slot),
        REPORT_HEADER: namespace,
    }
    if not job.traits.overlap:
        lock = f"schedule:{name_at_broker(namespace, run.key)}"
        headers["beatqueue_unique"] = {"key": lock, "until": "finished"}
    if task := app.tasks.get(job.task):
        task.apply_async(*arguments, **options)
    else:
        app.send_task(job.task, *arguments, **options)


def _evaluated(value: Any) -> Any:
    return value() if isinstance(value, BeatLazyFunc) else value


@lru_cache(maxsize=16)
def _iso(slot: int) -> str:
    return to_datetime(slot).isoformat()
