"""`Celery.send_task`, for the calls that fit a template."""

from collections.abc import Mapping
from typing import Any

from beatqueue.tasks.celery_internals import batch_of
from beatqueue.tasks.publish.ids import new_id
from beatqueue.tasks.publish.template import CALL_OPTIONS
from beatqueue.tasks.publish.templates import find_template

_PER_CALL = CALL_OPTIONS | {"task_id", "producer", "result_cls", "task_type", "add_to_parent"}


def send_by_template(app: Any, name: str, args: Any, kwargs: Any, options: dict[str, Any]) -> Any:
    """Return the result handle, or None if nothing was sent and the call is Celery's to make."""
    task, producer, args, kwargs = options.get("task_type"), options.get("producer"), args or (), kwargs or {}
    if task is None or not isinstance(args, list | tuple) or not isinstance(kwargs, dict | Mapping):
        return None
    # Somebody's own producer keeps its own connection, serializer and batch.
    batch = producer and batch_of(producer)
    if producer and not batch:
        return None
    fixed, call = split(options)
    template = find_template(app, task, name, fixed, producer)
    if template is None or (batch and batch.channel.server is not template.publisher.server):
        return None

    task_id = options.get("task_id") or new_id()
    if parent := app.current_worker_task:
        call |= lineage(parent, call)
    if not template.ignore_result:
        app.backend.on_task_call(producer, task_id)
    template.publish(task_id, args, kwargs, app.thread_oid, call, batch)
    result = (options.get("result_cls") or app.AsyncResult)(task_id)
    result.ignored = template.ignore_result
    if parent and options.get("add_to_parent", True):
        parent.add_trail(result)
    return result


def split(options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options that choose a template, and those that are filled into it."""
    fixed, call = options.copy(), {}
    for name in _PER_CALL.intersection(options):
        if (value := fixed.pop(name)) is not None and name in CALL_OPTIONS:
            call[name] = value
    return fixed, call


def lineage(parent: Any, call: dict[str, Any]) -> dict[str, Any]:
    request = parent.request
    return {
        "root_id": call.get("root_id") or request.root_id or request.id,
        "parent_id": call.get("parent_id") or request.id,
    }
