"""Tells Celery of a task that died without it: the result, errbacks, chords, signals and events."""

from contextlib import suppress
from typing import Any

import msgspec
from billiard.einfo import ExceptionInfo
from celery import signals, states
from celery.app.task import Context
from celery.exceptions import InvalidTaskError, NotRegistered, Reject, WorkerLostError

from beatqueue.broker.dead_letters import Reason
from beatqueue.broker.envelope import STAMP_KEY, Stamp, Summary
from beatqueue.transport.message import Message


def announce_death(consumer: Any, message: Message) -> None:
    request = _request_of(message)
    name = request.get("task")
    task = consumer.app.tasks.get(name) if isinstance(name, str) else None
    backend = consumer.app.backend if task is None else task.backend
    ignored = request.ignore_result if "ignore_result" in vars(request) else task and task.ignore_result
    store = not ignored or bool(task and task.store_errors_even_if_ignored)
    # A worker may be lost between storing the result and acknowledging.
    with suppress(NotImplementedError, AttributeError):
        if (
            store
            and backend.persistent
            and backend.get_task_meta(request.id, cache=False)["status"] == states.SUCCESS
        ):
            return

    try:
        raise _error_for(Reason(message.stamp.dead), name)
    except Exception as raised:
        error, failure = raised, ExceptionInfo()
    backend.mark_as_failure(request.id, error, request=request, store_result=store)
    if task is not None:
        task.request_stack.push(request)
        try:
            signals.task_failure.send(
                sender=task,
                task_id=request.id,
                exception=error,
                args=request.args,
                kwargs=request.kwargs,
                traceback=error.__traceback__,
                einfo=failure,
            )
        finally:
            task.request_stack.pop()
    if consumer.event_dispatcher:
        consumer.event_dispatcher.send("task-failed", uuid=request.id, exception=repr(error))


def bare_notice(summary: Summary) -> bytes:
    """Stands in for the notice of a message that cannot be read."""
    headers = {"id": summary.task_id, "task": summary.task}
    stamp = summary.stamp if summary.stamp.dead else Stamp(dead=Reason.INVALID)
    return msgspec.json.encode({STAMP_KEY: stamp, "headers": headers, "properties": {}})


def _request_of(message: Message) -> Any:
    fields = {"id": message.properties.get("correlation_id"), **message.headers}
    # The body of an invalid message may be unreadable, which leaves only its result to store.
    with suppress(Exception):
        payload = message.decode()
        if isinstance(payload, dict):
            fields |= payload
        else:
            fields["args"], fields["kwargs"], links = payload
            fields |= links or {}
    fields |= {name: message.properties.get(name) for name in ("reply_to", "correlation_id")}
    return Context(fields, delivery_info=message.delivery_info)


def _error_for(reason: Reason, name: object) -> Exception:
    where = f"It is in the dead letters, as {reason}."
    error: Exception
    match reason:
        case Reason.UNKNOWN_TASK:
            error = NotRegistered(name)
        case Reason.INVALID:
            error = InvalidTaskError(f"The task's message is invalid. {where}")
        case Reason.REJECTED:
            error = Reject(f"The task was rejected. {where}", False)
        case _:
            error = WorkerLostError(f"The task was cut short. {where}")
    return error
