"""Sending a run by its task's template, where `apply_async` would only check the call and pass it on."""

from collections.abc import Callable
from typing import Any

from celery import Task

from beatqueue.tasks.celery_internals import batch_of, default_options
from beatqueue.tasks.publish.direct import _is_from, is_unhooked
from beatqueue.tasks.publish.shortcut import split
from beatqueue.tasks.publish.templates import find_template

# Takes the task id, the arguments, the keywords and the headers.
type Shortcut = Callable[[str, Any, Any, dict[str, Any]], None]


def find_shortcut(app: Any, name: str, options: dict[str, Any], producer: Any) -> Shortcut | None:
    """`producer` is in a batch of our transport."""
    if (task := app.tasks.get(name)) is None or (check := _checker(task)) is None:
        return None
    fixed, call = split(default_options(task) | options)
    if call or (template := find_template(app, task, name, fixed, producer)) is None:
        return None
    batch, reply_to = batch_of(producer), app.thread_oid

    def send(task_id: str, args: Any, kwargs: Any, headers: dict[str, Any]) -> None:
        args, kwargs = check(args, kwargs)
        template.publish(task_id, args, kwargs, reply_to, {"headers": headers}, batch)

    return send


def _checker(task: Any) -> Callable[[Any, Any], Any] | None:
    if hasattr(task, "beatqueue_schema"):
        return task.to_wire if is_unhooked(task) and not task.beatqueue_schema.sent.has_secrets else None
    if (
        not _is_from(task.apply_async, "celery.app.task")
        or not any(_is_from(task.app.send_task, home) for home in ("celery.app.base", "beatqueue.app.app"))
        or type(task).shadow_name is not Task.shadow_name
        or (task.soft_time_limit and task.time_limit and task.soft_time_limit > task.time_limit)
    ):
        return None

    def check_arity(args: Any, kwargs: Any) -> Any:
        if task.typing and hasattr(task, "__header__"):
            task.__header__(*args, **kwargs)
        return args, kwargs

    return check_arity
